"""Velocities of noisy tracks, from a Kalman filter over the last few frames.

The filter takes the velocity for a random walk of unit variance per time, and each position to
carry an error of variance `noise_ratio` (a time cubed). It knows nothing of the force, so under a
steady acceleration a it returns v - lag * a. It reports that lag, and whoever has a field adds
lag * a back. Without this, a fitted damping is wrong by tens of percent.
"""

import numpy as np

from swarmfield.arrays import Floats, Ints, fixed_sample
from swarmfield.data.segments import Segments

WINDOW = 10  # steps of history
_CHUNK = 50_000


def filter_velocities(
    time: Floats, segments: Segments, rows: Ints, noise_ratio: float
) -> tuple[Floats, Floats]:
    """The velocity and its lag, at rows that have at least one row before them."""
    chunks = np.array_split(rows, len(rows) // _CHUNK + 1)
    parts = [_run(time, segments, chunk, noise_ratio) for chunk in chunks]
    return np.concatenate([p[0] for p in parts]), np.concatenate([p[1] for p in parts])


def fit_noise(time: Floats, segments: Segments) -> tuple[float, float]:
    """The most likely noise ratio, and the standard deviation of position noise that it implies."""
    rows = fixed_sample(np.flatnonzero(segments.before >= 2), 20_000)
    if not len(rows):
        return 0.0, 0.0
    interval = float(np.median(time[rows] - time[segments.along(rows, -1)]))
    candidates = []
    for ratio in [0.0, *(interval**3 * np.logspace(-2, 3, 21))]:
        _, _, innovation, variance = _run(time, segments, rows, ratio)
        scaled = innovation / variance
        # A few tracking errors must not set the scale.
        forcing = max(float(np.minimum(scaled, np.quantile(scaled, 0.999)).mean()), 1e-300)
        cost = np.log(forcing) + np.log(variance).mean()
        candidates.append((cost, float(ratio), float(np.sqrt(ratio * forcing))))
    return min(candidates)[1:]


def _run(time: Floats, segments: Segments, rows: Ints, noise: float) -> tuple[Floats, ...]:
    """The velocity, its lag, the last squared innovation on one axis, and its expected value."""
    history = np.minimum(segments.before[rows], WINDOW)

    def sample(back: Ints | int) -> tuple[Floats, Floats]:
        earlier = segments.along(rows, -back)
        when = (time[earlier] - time[rows])[:, None]
        # One more axis follows t^2 / 2, whose true velocity at t = 0 is 0: its estimate is -lag.
        return when, np.hstack([segments.path[earlier] - segments.path[rows], when**2 / 2])

    (began, first), (now, position) = sample(history), sample(history - 1)
    step = now - began
    velocity = (position - first) / step
    xx, xv, vv = np.full_like(step, noise), noise / step, 2 * noise / step**2 + step / 3
    miss, variance = np.zeros_like(position), np.ones_like(step)
    for back in range(int(history.max(initial=0)) - 2, -1, -1):
        live = (back < history - 1)[:, None]
        when, seen = sample(back)
        step, now = np.where(live, when - now, 0.0), np.where(live, when, now)
        position = position + step * velocity
        xx = xx + 2 * step * xv + step**2 * vv + step**3 / 3
        xv, vv = xv + step * vv + step**2 / 2, vv + step
        miss, variance = seen - position, np.where(live, xx + noise, np.inf)
        position, velocity = position + xx / variance * miss, velocity + xv / variance * miss
        xx, xv, vv = xx - xx**2 / variance, xv - xx * xv / variance, vv - xv**2 / variance
    innovation = np.square(miss[:, :-1]).mean(axis=1)
    return velocity[:, :-1], -velocity[:, -1], innovation, variance[:, 0]
