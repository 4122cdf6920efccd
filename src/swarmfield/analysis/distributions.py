"""What a recording and a simulation are compared by: speeds, turns, spacings and order."""

from dataclasses import dataclass

import numpy as np

from swarmfield.analysis.kinematics import Kinematics
from swarmfield.arrays import Floats, Ints, fixed_sample

AUTOCORRELATION = "velocity_autocorrelation"
OF_THE_GROUP = ("polarisation", "rotation", "radius")  # one value a frame, and none for a kind

_LAGS, _ORIGINS = 14, 30_000
_LONGEST_LAG = 24  # frames; the sampling error of longer lags would hide a departure at short ones
_FOLLOWED = 0.2  # at a lag that fewer tracks last for, those few would stand for them all


@dataclass(frozen=True)
class Sample:
    """Finite values, and the row of the tracks that each belongs to."""

    values: Floats
    rows: Ints


def samples(motion: Kinematics) -> dict[str, Sample]:
    """Angles are in degrees, from 0 to 180. Rotation is unsigned, as a mill may turn either way."""
    tracks, segments, headings = motion.tracks, motion.segments, motion.headings
    rows, speeds = np.arange(len(tracks)), np.linalg.norm(motion.velocities, axis=1)
    # The last row of a track only repeats the step before it.
    stepping = rows if tracks.velocities is not None else rows[segments.after >= 1]
    turning = rows[segments.after >= 2]
    following = segments.along(turning, 1)
    spacings, neighbours = motion.nearest
    paired = stepping[neighbours[stepping] != stepping]
    frames = motion.frames
    # One particle is always polarised, and has no centre to circle.
    order = frames[list(OF_THE_GROUP)].abs().where(frames.particles > 1)
    found = {
        "speed": (speeds[stepping], stepping),
        "turning_angle": (_angles(headings[turning], headings[following]), turning),
        "speed_change": (speeds[following] - speeds[turning], turning),
        "nearest_distance": (spacings, rows),
        "neighbour_angle": (_angles(headings[paired], headings[neighbours[paired]]), paired),
        **{name: (order[name].to_numpy(), tracks.frame_starts) for name in OF_THE_GROUP},
    }
    return {
        name: Sample(values[np.isfinite(values)], at[np.isfinite(values)])
        for name, (values, at) in found.items()
    }


def usable_lags(motion: Kinematics, rows: Ints) -> Ints:
    """In frames, as far as a fair share of these rows can be followed."""
    after = motion.segments.after[rows]
    if not (after > 1).any():
        return np.empty(0, dtype=np.int64)
    longest = min(np.quantile(after[after > 1], 1 - _FOLLOWED) - 1, after.max() / 4, _LONGEST_LAG)
    return np.unique(np.geomspace(1, max(longest, 1), _LAGS).round()).astype(np.int64)


def velocity_products(motion: Kinematics, rows: Ints, lag: int) -> tuple[Floats, Ints]:
    """For a sample of the rows: v . v', v . v and v' . v', where v' is `lag` frames later."""
    first = fixed_sample(rows[motion.segments.after[rows] > lag], _ORIGINS)
    now, later = motion.velocities[first], motion.velocities[motion.segments.along(first, lag)]
    return np.stack([now * later, now * now, later * later]).sum(axis=2), first


def _angles(first: Floats, second: Floats) -> Floats:
    """Between unit vectors. The arc cosine would lose the smallest angles to rounding."""
    apart, together = (np.linalg.norm(each, axis=1) for each in (first - second, first + second))
    return np.asarray(np.degrees(2 * np.arctan2(apart, together)))
