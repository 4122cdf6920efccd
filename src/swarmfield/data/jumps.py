"""Jumps: steps that no particle took, left by a glitch or a swap of identities.

A step is judged against the trial so far, the rest of its frame, and the track's last three. No
later step has a say, so a forecast cannot learn the future from where tracks are cut. One
threshold for a whole recording would also cut the fast start off a system that settles.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from swarmfield.arrays import Flags, Floats, Ints
from swarmfield.data.swaps import find_swaps
from swarmfield.data.tracks import Tracks

_TOO_FAST = 5.0
_TOO_SUDDEN = 20.0
_SLIGHT = 0.1  # a change of velocity below this share of the usual speed is never a jump
_RECENT = 3
_NO_FASTER = 1.1
_OVERSHOOT = 1.25


@dataclass(frozen=True)
class Breaks:
    """For each step, in track order."""

    jumps: Flags
    bounces: Flags  # real, but no derivative can span one
    swaps: Ints  # pairs of jumps, (swaps, 2)


def find_breaks(tracks: Tracks, order: Ints, steps: Floats, intervals: Floats) -> Breaks:
    """For steps to the rows `order`, whose intervals are NaN where a track starts or resumes."""
    frame, frame_trials = tracks.frame_of_row[order], tracks.frame_trials
    velocities = steps / intervals[:, None]
    speeds = np.linalg.norm(velocities, axis=1)
    usual_speed = _usual(speeds, frame, frame_trials)

    # On smooth tracks this finds swaps between close particles. Taking the nearest of the recent
    # velocities keeps the step after a jump from counting as another.
    changes, unbroken = np.full(len(speeds), np.nan), np.isfinite(speeds)
    for back in range(1, _RECENT + 1):
        change = np.linalg.norm(velocities - np.roll(velocities, back, axis=0), axis=1)
        unbroken &= np.isfinite(change)
        changes = np.fmin(changes, np.where(unbroken, change, np.nan))
    usual_change = np.fmax(
        _usual(changes, frame, frame_trials), _SLIGHT * usual_speed / _TOO_SUDDEN
    )
    sudden = _stands_out(changes, usual_change, _TOO_SUDDEN)
    # A wall or a collision turns a particle or stops it, whereas an error nearly always adds speed.
    bounces = sudden.copy()
    bounces[sudden] = speeds[sudden] <= _NO_FASTER * np.fmax.reduce(_recent(speeds, sudden), axis=1)
    jumps = _stands_out(speeds, usual_speed, _TOO_FAST) | (sudden & ~bounces)

    if tracks.space.walled:
        # Noise hides a bounce from that test, but the step before one already heads through a wall.
        began = np.roll(tracks.positions[order], 1, axis=0)
        onward = _OVERSHOOT * np.roll(velocities, 1, axis=0) * intervals[:, None]
        moving = np.isfinite(onward[:, 0])
        inside = ~tracks.space.outside(began[moving])
        bounces[moving] |= inside & tracks.space.outside((began + onward)[moving])

    def swaps_after(earlier: Floats) -> Ints:
        misses = steps - earlier * intervals[:, None]
        usual_miss = usual_change * intervals
        return find_swaps(tracks.space, tracks.positions[order], misses, usual_miss, frame)

    earlier = np.roll(velocities, 1, axis=0)
    swaps = swaps_after(earlier)
    if len(swaps):  # the step of a swap says nothing of the next, which may be the swap back
        earlier[(swaps + 1) % len(earlier)] = earlier[swaps[:, ::-1]]
        swaps = swaps_after(earlier)
    jumps[swaps] = True
    return Breaks(jumps, bounces & ~jumps, swaps)


def _recent(sizes: Floats, steps: Flags) -> Floats:
    """The sizes that precede each of these steps in its track, then NaN."""
    recent: Floats = sizes[
        np.maximum(np.flatnonzero(steps)[:, None] - np.arange(1, _RECENT + 1), 0)
    ]
    recent[np.logical_or.accumulate(np.isnan(recent), axis=1)] = np.nan
    return recent


def _usual(sizes: Floats, frame: Ints, frame_trials: Ints) -> Floats:
    # Standing still says nothing of how far a step goes, in pixels or between bursts.
    by_frame = pd.Series(np.where(sizes > 0, sizes, np.nan)).groupby(frame)
    brisk = by_frame.quantile(0.9).groupby(frame_trials).shift()
    so_far = brisk.groupby(frame_trials).expanding().quantile(0.9, "lower").to_numpy()
    # In a group of four or fewer, one swap moves the median.
    speaks = (by_frame.count() > 4) | np.isnan(so_far)
    return np.asarray(np.fmax(so_far, by_frame.median().where(speaks).to_numpy())[frame])


def _stands_out(sizes: Floats, usual: Floats, factor: float) -> Flags:
    suspects = sizes > factor * usual
    recent = _recent(sizes, suspects)
    known = np.isfinite(recent).sum(axis=1)
    lower_median = np.sort(recent, axis=1)[np.arange(len(recent)), np.maximum(known - 1, 0) // 2]
    outliers = np.zeros(len(sizes), dtype=bool)
    outliers[suspects] = (known == 0) | (sizes[suspects] > factor * lower_median)
    return outliers
