"""Segments: stretches of one particle's track with no gap, no jump and no hard bounce.

Derivatives and forecasts stay inside a segment.

A jump is a step that no particle took, left by a glitch or a swap of identities. A step is judged
against the trial so far, the rest of its frame, and the track's last three. No later step has a
say, so a forecast cannot learn the future from where tracks are cut. One threshold for a whole
recording would also cut the fast start off a system that settles.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from swarmfield.arrays import Flags, Floats, Ints, place_in_run, run_starts
from swarmfield.data.inputs import driven_rows, space_at
from swarmfield.data.tracks import Tracks

_TOO_FAST = 5.0
_TOO_SUDDEN = 20.0
_SLIGHT = 0.1  # a change of velocity below this share of the usual speed is never a jump
_RECENT = 3
_SURGE = 2.0  # the factor by which a whole group's usual speed may grow in one frame
_NO_FASTER = 1.1
_OVERSHOOT = 1.25
_OUTLYING = 3.0  # times the usual residual
_BETTER = 2.0  # how many times nearer each must be to the other's course than to its own


@dataclass(frozen=True)
class Segments:
    """Where each row of some Tracks lies in its segment."""

    before: Ints  # how many rows precede this one
    after: Ints  # how many follow it
    path: Floats  # positions, unwrapped so that differences within a segment are displacements
    # The rows that end "gaps", "jumps" and "bounces", and the pairs of jumps that are "swaps".
    cuts: dict[str, Ints]
    _order: Ints
    _rank: Ints

    def along(self, rows: Ints, offset: Ints | int) -> Ints:
        """The row `offset` frames away, or the segment's end where that comes sooner."""
        within = np.clip(offset, -self.before[rows], self.after[rows])
        return np.asarray(self._order[self._rank[rows] + within])

    def mean_velocity(self, time: Floats, rows: Ints, offset: int) -> Floats:
        """Between each row and the one `offset` frames away."""
        other = self.along(rows, offset)
        return (self.path[other] - self.path[rows]) / (time[other] - time[rows])[:, None]


def find_segments(tracks: Tracks, ordinary: tuple[float, float] = (0.0, 0.0)) -> Segments:
    """`ordinary` is a speed and an acceleration that are known from elsewhere to be usual.

    In a few frames of a few walkers, a first step or a first turn would otherwise stand out.
    """
    order = np.lexsort((tracks.id.codes, tracks.trial.codes))
    ids, positions = tracks.id.codes[order], tracks.positions[order]
    same_track = ~run_starts(tracks.trial.codes[order], ids) & (ids >= 0)
    linked = same_track & (np.diff(tracks.tick[order], prepend=0) == 1)

    previous = np.roll(positions, 1, axis=0)
    steps = tracks.space.displacement(previous, positions)
    intervals = np.where(linked, np.diff(tracks.time[order], prepend=0.0), np.nan)
    cuts = {"gaps": same_track & ~linked, **_breaks(tracks, order, steps, intervals, *ordinary)}

    starts = ~linked | cuts["jumps"] | cuts["bounces"]
    age = place_in_run(starts)
    wraps = np.cumsum(steps - (positions - previous), axis=0)
    rank = np.empty_like(order)
    rank[order] = np.arange(len(order))
    return Segments(
        before=age[rank],
        after=place_in_run(np.roll(starts, -1)[::-1])[::-1][rank],
        path=(positions + (wraps - wraps[np.arange(len(order)) - age]))[rank],
        cuts={name: order[found] for name, found in cuts.items()},
        _order=order,
        _rank=rank,
    )


def _breaks(
    tracks: Tracks, order: Ints, steps: Floats, intervals: Floats, speed: float, acceleration: float
) -> dict[str, Any]:
    """Which steps are jumps, which are bounces, and which pairs of the jumps are swaps.

    The steps lead to the rows `order`, and their intervals are NaN where a track starts or resumes.
    A bounce is real, but no derivative can span one.
    """
    frame, frame_trials = tracks.frame_of_row[order], tracks.frame_trials
    velocities = steps / intervals[:, None]
    speeds = np.linalg.norm(velocities, axis=1)
    driven = driven_rows(tracks)[order]

    def usual(sizes: Floats, surge: float = np.inf) -> Floats:
        """A dog is not judged by the sheep."""
        found = _usual(sizes, frame, frame_trials, surge)
        if np.isfinite(sizes[driven]).any():
            found[driven] = np.fmax(found[driven], np.nanquantile(sizes[driven], 0.9))
        return found

    # A whole group can jump too, where a stretch was cut from the recording or the camera moved.
    usual_speed = np.maximum(usual(speeds, _SURGE), speed)

    # On smooth tracks this finds swaps between close particles. Taking the nearest of the recent
    # velocities keeps the step after a jump from counting as another.
    changes, unbroken = np.full(len(speeds), np.nan), np.isfinite(speeds)
    for back in range(1, _RECENT + 1):
        change = np.linalg.norm(velocities - np.roll(velocities, back, axis=0), axis=1)
        unbroken &= np.isfinite(change)
        changes = np.fmin(changes, np.where(unbroken, change, np.nan))
    usual_change = np.fmax(usual(changes), _SLIGHT * usual_speed / _TOO_SUDDEN)
    sudden = _stands_out(changes, np.maximum(usual_change, acceleration * intervals), _TOO_SUDDEN)
    # A wall or a collision turns a particle or stops it, whereas an error nearly always adds speed.
    bounces = sudden.copy()
    bounces[sudden] = speeds[sudden] <= _NO_FASTER * np.fmax.reduce(_recent(speeds, sudden), axis=1)
    jumps = _stands_out(speeds, usual_speed, _TOO_FAST) | (sudden & ~bounces)

    if tracks.space.walled:
        # Noise hides a bounce from that test, but the step before one already heads through a wall.
        began = np.roll(tracks.positions[order], 1, axis=0)
        onward = _OVERSHOOT * np.roll(velocities, 1, axis=0) * intervals[:, None]
        moving = np.isfinite(onward[:, 0])
        space = space_at(tracks, order[moving])
        bounces[moving] |= ~space.outside(began[moving]) & space.outside((began + onward)[moving])

    def swaps_after(earlier: Floats) -> Ints:
        residuals = steps - earlier * intervals[:, None]
        return _swaps(tracks, order, residuals, usual_change * intervals)

    earlier = np.roll(velocities, 1, axis=0)
    swaps = swaps_after(earlier)
    if len(swaps):  # the step of a swap says nothing of the next, which may be the swap back
        earlier[(swaps + 1) % len(earlier)] = earlier[swaps[:, ::-1]]
        swaps = swaps_after(earlier)
    jumps[swaps] = True
    return {"jumps": jumps, "swaps": swaps, "bounces": bounces & ~jumps}


def _recent(sizes: Floats, steps: Flags) -> Floats:
    """The sizes that precede each of these steps in its track, then NaN."""
    recent: Floats = sizes[
        np.maximum(np.flatnonzero(steps)[:, None] - np.arange(1, _RECENT + 1), 0)
    ]
    recent[np.logical_or.accumulate(np.isnan(recent), axis=1)] = np.nan
    return recent


def _usual(sizes: Floats, frame: Ints, frame_trials: Ints, surge: float) -> Floats:
    # Standing still says nothing of how far a step goes, in pixels or between bursts.
    by_frame = pd.Series(np.where(sizes > 0, sizes, np.nan)).groupby(frame)
    upper_decile = by_frame.quantile(0.9).groupby(frame_trials).shift()
    so_far = upper_decile.groupby(frame_trials).expanding().quantile(0.9, "lower").to_numpy()
    # In a group of four or fewer, one swap moves the median.
    reliable = (by_frame.count() > 4) | np.isnan(so_far)
    together = by_frame.median().where(reliable).clip(upper=surge * np.fmax(so_far, upper_decile))
    return np.asarray(np.fmax(so_far, together.to_numpy())[frame])


def _stands_out(sizes: Floats, usual: Floats, factor: float) -> Flags:
    suspects = sizes > factor * usual
    recent = _recent(sizes, suspects)
    known = np.isfinite(recent).sum(axis=1)
    lower_median = np.sort(recent, axis=1)[np.arange(len(recent)), np.maximum(known - 1, 0) // 2]
    outliers = np.zeros(len(sizes), dtype=bool)
    outliers[suspects] = (known == 0) | (sizes[suspects] > factor * lower_median)
    return outliers


def _swaps(tracks: Tracks, order: Ints, residuals: Floats, usual_residual: Floats) -> Ints:
    """Pairs of rows, (swaps, 2): two particles that each turn up where the other was heading.

    That tells far more than one odd step does, so it finds swaps that noise would otherwise hide.
    The residuals lead from where each row was expected to where it is.
    """
    sizes, frame = np.linalg.norm(residuals, axis=1), tracks.frame_of_row[order]
    outliers = np.flatnonzero(sizes > _OUTLYING * usual_residual)
    outliers = outliers[np.bincount(frame[outliers])[frame[outliers]] > 1]
    if not len(outliers):
        return np.empty((0, 2), dtype=np.int64)
    # One more axis holds the frames further apart than any residual, so one tree serves them all.
    layer = frame[outliers, None] * sizes[outliers].max()
    positions = tracks.positions[order[outliers]]
    expected = np.hstack([positions - residuals[outliers], layer])
    found = tracks.space.tree(expected).query(np.hstack([positions, layer]))
    distance, nearest = map(np.asarray, found)
    fits = _BETTER * distance < sizes[outliers]
    own = np.arange(len(outliers))
    mutual = fits & fits[nearest] & (nearest[nearest] == own) & (own < nearest)
    return np.column_stack([outliers[mutual], outliers[nearest[mutual]]])
