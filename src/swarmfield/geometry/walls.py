"""An arena: a Space with walls, off which a step bounces like a billiard ball.

A shape says where its walls are, in NumPy. It may span only the first axes, as a tank's outline
does, and the others are then open.
"""

from abc import abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np

from swarmfield.arrays import Flags, Floats
from swarmfield.geometry.libraries import Points, as_numpy, dot, gradient_carrier, library_of, like
from swarmfield.geometry.space import Flat

MARGIN = 1e-9  # of the arena's size; rounding cannot carry a point across it
_MOST_BOUNCES = 16  # in one step


@dataclass(frozen=True)
class Walled(Flat):
    walled = True

    @property
    def curvature(self) -> float:
        """Of the walls: how fast the normal turns along them."""
        return 0.0

    @property
    @abstractmethod
    def bounds(self) -> tuple[Floats, Floats]:
        """The least and the greatest coordinate on each axis that the shape spans."""

    @abstractmethod
    def outlines(self) -> list[Floats]:
        """Lines (points, 2) along the walls, for a shape of two axes."""

    @abstractmethod
    def _walls(self, points: Floats) -> tuple[Floats, Floats]:
        """As `walls`, for points (count, axes)."""

    @abstractmethod
    def _exits(self, points: Floats, steps: Floats) -> tuple[Floats, Floats]:
        """The fraction of each step at which it first leaves, or inf; and that wall's normal."""

    @abstractmethod
    def _nearest_inside(self, points: Floats) -> Floats: ...

    @property
    def axes(self) -> int:
        return len(self.bounds[0])

    @property
    def size(self) -> float:
        return float(np.linalg.norm(self.bounds[1] - self.bounds[0]))

    @property
    def outline(self) -> Any:
        """As a shapely polygon, for a shape of two axes."""
        import shapely

        return shapely.convex_hull(shapely.multipoints(np.vstack(self.outlines())))

    def first_wall(self, points: Floats, steps: Floats) -> Floats:
        """The fraction of each step (count, d) at which it meets a wall, or inf."""
        return self._exits(points[:, : self.axes], steps[:, : self.axes])[0]

    def met_by(self, points: Floats, steps: Floats) -> Flags:
        """Whether any part of each step (count, axes) lies within the shape."""
        raise NotImplementedError

    def walls(self, points: Points) -> tuple[Points, Points]:
        """Distances (..., walls), negative outside, and inward normals (..., walls, d)."""
        flat = as_numpy(points).reshape(-1, points.shape[-1])
        depths, normals = self._walls(flat[:, : self.axes])
        normals = np.pad(normals, [(0, 0), (0, 0), (0, flat.shape[1] - self.axes)])
        inward = like(normals.reshape(*points.shape[:-1], *normals.shape[1:]), points)
        moved = gradient_carrier(points)[..., None, :]
        return like(depths.reshape(inward.shape[:-1]), points) + (moved * inward).sum(-1), inward

    def outside(self, points: Floats) -> Flags:
        return np.asarray(self._walls(points[:, : self.axes])[0].min(axis=1) < 0)

    def brought_inside(self, points: Floats) -> Floats:
        inside, strays = points.copy(), self.outside(points)
        inside[strays, : self.axes] = self._nearest_inside(points[strays, : self.axes])
        return inside

    def scattered(self, count: int, dimension: int, rng: np.random.Generator) -> Floats:
        low, high = self.bounds
        found = np.empty((0, dimension))
        while len(found) < count:
            points = super().scattered(max(count, 1000), dimension, rng)
            points[:, : self.axes] = rng.uniform(low, high, (len(points), self.axes))
            found = np.vstack([found, points[~self.outside(points)]])
        return super().shift(found[:count], np.zeros(dimension))

    def shift(self, points: Points, step: Points) -> Points:
        return self.travel(points, step, step)[0]

    def travel(self, points: Points, step: Points, velocities: Points) -> tuple[Points, Points]:
        """A point that starts outside moves freely until it is in. Gradients follow a bounce."""
        free = super().shift(points, step)
        d, spread = free.shape[-1], library_of(free).broadcast_to
        starts, steps = (spread(each, free.shape).reshape(-1, d) for each in (points, step))
        ends, began = free.reshape(-1, d), as_numpy(starts)
        reaching = self.first_wall(began, as_numpy(steps)) <= 1
        reaching |= self.outside(as_numpy(ends))
        reaching[reaching] = ~self.outside(began[reaching])
        if not reaching.any():
            return free, velocities
        rows, moving = np.flatnonzero(reaching), velocities.shape == free.shape
        ends, turned = ends * 1, (velocities.reshape(-1, d) if moving else steps) * 1
        ends[rows], turned[rows] = self._bounced(starts[rows], steps[rows], turned[rows])
        return ends.reshape(free.shape), turned.reshape(free.shape) if moving else velocities

    def _bounced(self, points: Points, left: Points, velocities: Points) -> tuple[Points, Points]:
        """Where each step (count, d) ends, and the velocities after all its reflections."""
        unspanned = [(0, 0), (0, points.shape[1] - self.axes)]
        for _ in range(_MOST_BOUNCES):
            shares, normals = self._exits(*(as_numpy(v)[:, : self.axes] for v in (points, left)))
            if not (hit := shares[:, None] <= 1).any():
                break
            share = like(np.where(hit, shares[:, None], 0.0), points)
            normal = like(np.pad(np.where(hit, normals, 0.0), unspanned), points)
            bending = like(np.pad(hit * np.full(self.axes, self.curvature), unspanned), points)
            # A shape finds the hit in NumPy. These two terms say how it moves with the step.
            approach = dot(left, normal)
            miss = dot(gradient_carrier(points + share * left), normal)
            share = share - miss / library_of(points).where(approach < 0, approach, -1.0)
            points = points + share * left
            normal = normal - bending * gradient_carrier(points)
            left, velocities = (
                each - 2 * dot(each, normal) * normal for each in ((1 - share) * left, velocities)
            )
        ends = as_numpy(points + left).copy()
        # A step that is not finite stays so, for the solver to report.
        finite = np.isfinite(ends).all(axis=1)
        ends[finite] = super().shift(self.brought_inside(ends[finite]), np.zeros(ends.shape[1]))
        return like(ends, points) + gradient_carrier(points + left), velocities
