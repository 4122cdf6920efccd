"""An arena: a Space with walls, off which a step bounces like a billiard ball.

A shape says where its walls are, in NumPy. It may span only the first axes, as a tank's outline
does, and the others are then open.
"""

from abc import abstractmethod
from dataclasses import dataclass

import numpy as np

from swarmfield.arrays import Flags, Floats
from swarmfield.geometry.libraries import Points, as_numpy, library_of, like
from swarmfield.geometry.space import Flat

MARGIN = 1e-9  # of the arena's size; rounding cannot carry a point across it
_MOST_BOUNCES = 16  # in one step


@dataclass(frozen=True)
class Walled(Flat):
    walled = True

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

    def walls(self, points: Points) -> tuple[Points, Points]:
        """Distances (..., walls), negative outside, and inward normals (..., walls, d)."""
        flat = as_numpy(points).reshape(-1, points.shape[-1])
        depths, normals = self._walls(flat[:, : self.axes])
        normals = np.pad(normals, [(0, 0), (0, 0), (0, flat.shape[1] - self.axes)])
        inward = like(normals.reshape(*points.shape[:-1], *normals.shape[1:]), points)
        # This is zero, and gives the distances their gradient.
        moved = (points - like(flat.reshape(points.shape), points))[..., None, :]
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
        """A point that starts outside moves freely until it is in."""
        free = super().shift(points, step)
        starts, steps, ends = (
            np.broadcast_to(as_numpy(each), free.shape).reshape(-1, free.shape[-1])
            for each in (points, step, free)
        )
        reaching = self._exits(starts[:, : self.axes], steps[:, : self.axes])[0] <= 1
        reaching |= self.outside(ends)
        reaching[reaching] = ~self.outside(starts[reaching])
        if not reaching.any():
            return free, velocities
        arrived, turns = self._bounced(starts[reaching], steps[reaching])
        ends = ends.copy()
        ends[reaching] = super().shift(arrived, np.zeros_like(arrived))
        chosen = like(reaching.reshape(*free.shape[:-1], 1).astype(float), free) > 0
        positions = library_of(free).where(chosen, like(ends.reshape(free.shape), free), free)
        if velocities.shape != free.shape:
            return positions, velocities
        turned = np.broadcast_to(as_numpy(velocities), free.shape).reshape(ends.shape).copy()
        turned[reaching] = (turns @ turned[reaching, :, None])[..., 0]
        mirrored = like(turned.reshape(free.shape), free)
        return positions, library_of(free).where(chosen, mirrored, velocities)

    def _bounced(self, starts: Floats, steps: Floats) -> tuple[Floats, Floats]:
        """Where each step ends, and the product of its reflections, (count, d, d)."""
        d, points, left = starts.shape[1], starts.copy(), steps.copy()
        turns = np.tile(np.eye(d), (len(starts), 1, 1))
        for _ in range(_MOST_BOUNCES):
            fractions, normals = self._exits(points[:, : self.axes], left[:, : self.axes])
            if not (hit := fractions <= 1).any():
                break
            share, normal = fractions[hit, None], np.pad(normals[hit], [(0, 0), (0, d - self.axes)])
            mirror = np.eye(d) - 2 * normal[:, :, None] * normal[:, None]
            points[hit] += share * left[hit]
            left[hit] = (mirror @ ((1 - share) * left[hit])[..., None])[..., 0]
            turns[hit] = mirror @ turns[hit]
        ends = points + left
        # A step that is not finite stays so, for the integrator to report.
        finite = np.isfinite(ends).all(axis=1)
        ends[finite] = self.brought_inside(ends[finite])
        return ends, turns
