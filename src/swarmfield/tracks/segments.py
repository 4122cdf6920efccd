"""Segments: stretches of one particle's track with no gap and no jump.

Derivatives and forecasts stay inside a segment.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from swarmfield.arrays import Flags, Floats, Ints, place_in_run, run_starts
from swarmfield.tracks.table import Tracks

_JUMP_FACTOR = 5.0


@dataclass(frozen=True)
class Segments:
    """Where each row of some Tracks lies in its segment."""

    before: Ints  # how many rows precede this one
    after: Ints  # how many follow it
    path: Floats  # positions, unwrapped so that differences within a segment are displacements
    gaps: int
    jumps: int
    _order: Ints
    _rank: Ints

    def along(self, rows: Ints, offset: Ints | int) -> Ints:
        """The row `offset` frames away, or the segment's end where that comes sooner."""
        within = np.clip(offset, -self.before[rows], self.after[rows])
        return np.asarray(self._order[self._rank[rows] + within])


def find_segments(tracks: Tracks) -> Segments:
    order = np.lexsort((tracks.id.codes, tracks.trial.codes))
    ids, positions = tracks.id.codes[order], tracks.positions[order]
    same_track = ~run_starts(tracks.trial.codes[order], ids) & (ids >= 0)
    linked = same_track & (np.diff(tracks.tick[order], prepend=0) == 1)

    previous = np.roll(positions, 1, axis=0)
    steps = tracks.space.displacement(previous, positions)
    speeds = np.full(len(order), np.nan)
    intervals = np.diff(tracks.time[order], prepend=0.0)
    speeds[linked] = np.linalg.norm(steps[linked], axis=1) / intervals[linked]
    jumps = _jumps(speeds, tracks.frame_of_row[order], tracks.frame_trials)

    starts = ~linked | jumps
    age = place_in_run(starts)
    wraps = np.cumsum(steps - (positions - previous), axis=0)
    rank = np.empty_like(order)
    rank[order] = np.arange(len(order))
    return Segments(
        before=age[rank],
        after=place_in_run(np.roll(starts, -1)[::-1])[::-1][rank],
        path=(positions + (wraps - wraps[np.arange(len(order)) - age]))[rank],
        gaps=int((same_track & ~linked).sum()),
        jumps=int(jumps.sum()),
        _order=order,
        _rank=rank,
    )


def _jumps(speeds: Floats, frame: Ints, frame_trials: Ints) -> Flags:
    """Steps far faster than the trial so far, the rest of the frame, and the track's last three.

    No later step has a say, so a forecast cannot learn the future from where tracks are cut. One
    threshold for the whole recording would also cut the fast start off a system that settles.
    """
    # Standing still says nothing of how far a step goes, in pixels or between bursts.
    by_frame = pd.Series(np.where(speeds > 0, speeds, np.nan)).groupby(frame)
    brisk = by_frame.quantile(0.9).groupby(frame_trials).shift()
    so_far = brisk.groupby(frame_trials).expanding().quantile(0.9, "lower").to_numpy()
    # In a group of four or fewer, one swap moves the median.
    speaks = (by_frame.count() > 4) | np.isnan(so_far)
    usual = np.fmax(so_far, by_frame.median().where(speaks).to_numpy())[frame]

    suspects = np.flatnonzero(speeds > _JUMP_FACTOR * usual)
    recent = speeds[np.maximum(suspects[:, None] - np.arange(1, 4), 0)]
    recent[np.logical_or.accumulate(np.isnan(recent), axis=1)] = np.inf
    steps_known = np.isfinite(recent).sum(axis=1)
    lower_median = np.sort(recent, axis=1)[np.arange(len(suspects)), (steps_known == 3) * 1]
    jumps = np.zeros(len(speeds), dtype=bool)
    jumps[suspects] = (steps_known == 0) | (speeds[suspects] > _JUMP_FACTOR * lower_median)
    return jumps
