"""A path for each starting particle to follow, on the grid of times that training steps through.

With ids it is the recorded one. Without, optimal transport gives each steered particle a place in
each target cloud, and training alternates with matching again.
"""

from dataclasses import dataclass

import numpy as np
from scipy.interpolate import CubicSpline, make_interp_spline

from swarmfield.analysis.transport import transport
from swarmfield.arrays import Floats, spread_evenly
from swarmfield.control.targets import Flow
from swarmfield.geometry import Sphere

_MATCHED_FRAMES = 9
_GUESSED = 0.05  # the weight of a time at which the target says nothing


@dataclass(frozen=True)
class Paths:
    flow: Flow
    points: Floats  # (grid, particles, d)
    weights: Floats  # (grid,)


def paths_for(flow: Flow, grid: Floats, steered: Floats | None) -> Paths:
    """`steered` is where the particles go now, on the grid; None if they stand still."""
    if flow.followed:
        points = CubicSpline(flow.times, np.stack(flow.clouds))(grid)
    else:
        if steered is None:
            steered = np.broadcast_to(flow.clouds[0], (len(grid), *flow.clouds[0].shape))
        frames = spread_evenly(np.arange(len(flow.times)), _MATCHED_FRAMES)
        now = make_interp_spline(grid, steered, k=1)(flow.times[frames])
        misses = [_matched(x, flow.clouds[n]) - x for x, n in zip(now[1:], frames[1:], strict=True)]
        points = steered + make_interp_spline(flow.times[frames], [0 * now[0], *misses], k=1)(grid)
    # Halfway to the opposite point, a chord has no direction to be projected along.
    points = Sphere().shift(np.asarray(points), np.full(points.shape[-1], 1e-9))
    nearest = np.abs(grid[:, None] - flow.times).min(axis=1)
    return Paths(flow, points, np.where(nearest <= 0.51 * (grid[1] - grid[0]), 1.0, _GUESSED))


def _matched(points: Floats, cloud: Floats) -> Floats:
    """The mean of where each point's mass goes. Squared costs give a map without crossings."""
    plan, _ = transport(points, cloud, Sphere(), power=2)
    return np.asarray(plan @ cloud * len(points))
