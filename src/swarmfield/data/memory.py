"""Motion in equal steps of time: the last step, those before it, and those that follow.

For a law with memory, a particle's velocity is its mean over the last step, and its memory holds
the changes of that velocity from one step to the next, the latest first. What lies beyond the ends
of a segment is NaN. A step may span several frames, and ends between two frames are interpolated.
"""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from swarmfield.arrays import Floats, Ints
from swarmfield.data.motion import Motion

_JITTER = 0.1  # of a frame; a time that is this near to a frame's is taken for it
_CHUNK = 2**15  # rows


def with_memory(motion: Motion, step: float, steps: int) -> Motion:
    """A particle that has not been seen for one whole step keeps the velocity that it has."""
    rows, d = np.arange(len(motion.states)), motion.tracks.dimension
    states = motion.states.copy()
    memory = np.empty((len(rows), steps, d), dtype=np.float32)
    offsets = _frame_offsets(motion, -step * np.arange(1, steps + 2, dtype=np.float64))
    for part in np.array_split(rows, len(rows) // _CHUNK + 1):
        velocities = np.diff(_displacements(motion, part, offsets), axis=1, prepend=0.0) / -step
        states[part, d:] = np.where(np.isnan(velocities[:, 0]), states[part, d:], velocities[:, 0])
        memory[part] = -np.diff(velocities, axis=1)
    return replace(motion, states=states, lag=np.zeros(len(rows)), memory=memory)


def coming_changes(motion: Motion, rows: Ints, step: float, steps: int) -> NDArray[np.float32]:
    """The change of velocity in each of the next steps, (rows, steps, d)."""
    d, found = motion.tracks.dimension, []
    offsets = _frame_offsets(motion, step * np.arange(1, steps + 1, dtype=np.float64))
    for part in np.array_split(rows, len(rows) // _CHUNK + 1):
        velocities = np.diff(_displacements(motion, part, offsets), axis=1, prepend=0.0) / step
        changes = np.diff(velocities, axis=1, prepend=motion.states[part, None, d:])
        found.append(changes.astype(np.float32))
    return np.concatenate(found)


def _frame_offsets(motion: Motion, leads: Floats) -> Floats:
    """How many frames away each lead time is, (frames, leads); infinite past a gap in the clock."""
    tracks = motion.tracks
    offsets = np.full((tracks.frame_count, len(leads)), np.inf)
    for frames in tracks.unbroken_frames():
        if len(frames) > 1:
            clock = tracks.frame_times[frames] - tracks.frame_times[frames[0]]
            padded = np.pad(clock, 1, "reflect", reflect_type="odd")
            places = np.interp(clock[:, None] + leads, padded, np.arange(-1, len(clock) + 1))
            nearest = places.round()
            places = np.where(np.abs(places - nearest) <= _JITTER, nearest, places)
            offsets[frames] = places - np.arange(len(clock))[:, None]
    return offsets


def _displacements(motion: Motion, rows: Ints, offsets: Floats) -> Floats:
    segments, away = motion.segments, offsets[motion.tracks.frame_of_row[rows]]
    rows = rows[:, None]
    within = (-segments.before[rows] <= away) & (away <= segments.after[rows])
    whole, fraction = np.divmod(np.where(within, away, 0.0), 1.0)
    moved = segments.path[segments.along(rows, whole.astype(np.int64))] - segments.path[rows]
    if fraction.any():
        beyond = segments.path[segments.along(rows, whole.astype(np.int64) + 1)]
        moved += fraction[..., None] * (beyond - segments.path[rows] - moved)
    moved[~within] = np.nan
    return np.asarray(moved)
