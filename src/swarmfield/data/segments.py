"""Segments: stretches of one particle's track with no gap, no jump and no hard bounce.

Derivatives and forecasts stay inside a segment.
"""

from dataclasses import dataclass

import numpy as np

from swarmfield.arrays import Floats, Ints, place_in_run, run_starts
from swarmfield.data.jumps import find_breaks
from swarmfield.data.tracks import Tracks


@dataclass(frozen=True)
class Segments:
    """Where each row of some Tracks lies in its segment."""

    before: Ints  # how many rows precede this one
    after: Ints  # how many follow it
    path: Floats  # positions, unwrapped so that differences within a segment are displacements
    gap_rows: Ints  # the first after each gap
    jump_rows: Ints
    bounce_rows: Ints
    swap_rows: Ints  # pairs among the jumps, (swaps, 2)
    _order: Ints
    _rank: Ints

    @property
    def gaps(self) -> int:
        return len(self.gap_rows)

    @property
    def jumps(self) -> int:
        return len(self.jump_rows)

    @property
    def bounces(self) -> int:
        return len(self.bounce_rows)

    def along(self, rows: Ints, offset: Ints | int) -> Ints:
        """The row `offset` frames away, or the segment's end where that comes sooner."""
        within = np.clip(offset, -self.before[rows], self.after[rows])
        return np.asarray(self._order[self._rank[rows] + within])

    def mean_velocity(self, time: Floats, rows: Ints, offset: int) -> Floats:
        """Between each row and the one `offset` frames away."""
        other = self.along(rows, offset)
        return (self.path[other] - self.path[rows]) / (time[other] - time[rows])[:, None]


def find_segments(tracks: Tracks) -> Segments:
    order = np.lexsort((tracks.id.codes, tracks.trial.codes))
    ids, positions = tracks.id.codes[order], tracks.positions[order]
    same_track = ~run_starts(tracks.trial.codes[order], ids) & (ids >= 0)
    linked = same_track & (np.diff(tracks.tick[order], prepend=0) == 1)

    previous = np.roll(positions, 1, axis=0)
    steps = tracks.space.displacement(previous, positions)
    intervals = np.where(linked, np.diff(tracks.time[order], prepend=0.0), np.nan)
    breaks = find_breaks(tracks, order, steps, intervals)

    starts = ~linked | breaks.jumps | breaks.bounces
    age = place_in_run(starts)
    wraps = np.cumsum(steps - (positions - previous), axis=0)
    rank = np.empty_like(order)
    rank[order] = np.arange(len(order))
    return Segments(
        before=age[rank],
        after=place_in_run(np.roll(starts, -1)[::-1])[::-1][rank],
        path=(positions + (wraps - wraps[np.arange(len(order)) - age]))[rank],
        gap_rows=order[same_track & ~linked],
        jump_rows=order[breaks.jumps],
        bounce_rows=order[breaks.bounces],
        swap_rows=order[breaks.swaps],
        _order=order,
        _rank=rank,
    )
