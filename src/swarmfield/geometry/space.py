"""A Space is a displacement between two points and a shift that moves one.

Points are NumPy arrays or torch tensors with the coordinates on the last axis.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from swarmfield.arrays import Flags, Floats, Ints
from swarmfield.geometry.libraries import Points

if TYPE_CHECKING:
    from scipy.spatial import KDTree


@dataclass(frozen=True)
class Space(ABC):
    """The geometry that particles move in."""

    curved = False  # if so, a step leaves the Space and has to be brought back
    walled = False

    @property
    def wraps(self) -> bool:
        """Whether some axis is periodic."""
        return False

    @property
    def dimension(self) -> int | None:
        """None for a Space that suits any."""
        return None

    @abstractmethod
    def displacement(self, start: Points, end: Points) -> Points:
        """The shortest step from `start` to `end`."""

    @abstractmethod
    def shift(self, points: Points, step: Points) -> Points:
        """Where `points` arrive after `step`."""

    def travel(self, points: Points, step: Points, velocities: Points) -> tuple[Points, Points]:
        """As `shift`, with the velocities on arrival. These may have no coordinates."""
        arrived = self.shift(points, step)
        return arrived, self.tangent(arrived, velocities) if velocities.shape[-1] else velocities

    def wrapped(self, points: Floats) -> Floats:
        """With each axis that wraps in [0, period)."""
        periods = self.periods(points.shape[-1])
        if not periods.any():
            return points
        wrapped = np.mod(points, periods, out=points.copy(), where=periods > 0)
        wrapped[wrapped == periods] = 0  # a tiny negative coordinate rounds up to the period
        return wrapped

    def tangent(self, points: Points, vectors: Points) -> Points:
        """The part of each vector that lies along the Space at its point."""
        return vectors

    def constrained(self, states: Points, field: Points) -> Points:
        """A velocity or an acceleration, changed so as to keep these states in the Space."""
        return field

    def require_inside(self, points: Floats, source: str, rows: Ints | None = None) -> None:
        """Refuse points (particles, d) that are not in the Space. `rows` are the input's."""
        return

    def outside(self, points: Floats) -> Flags:
        """Which of the points (particles, d) lie beyond a wall."""
        return np.zeros(len(points), dtype=bool)

    def brought_inside(self, points: Floats) -> Floats:
        """The points, with those beyond a wall moved to the nearest place within."""
        return points

    def scattered(self, count: int, dimension: int, rng: np.random.Generator) -> Floats:
        """Uniform points: over the whole Space where it is bounded, and else on [0, 1]."""
        periods = self.periods(dimension)
        return rng.random((count, dimension)) * np.where(periods > 0, periods, 1.0)

    def embed(self, points: Points) -> Points:
        """Coordinates with no seam, in units of length, for functions of position."""
        return points

    def embedded_names(self, axes: list[str]) -> list[str]:
        """What to call the coordinates of `embed`."""
        return axes

    def periods(self, dimension: int) -> Floats:
        """The length after which each axis repeats, or 0 where it does not."""
        return np.zeros(dimension)

    def tree(self, points: Floats) -> "KDTree":
        """A KD-tree under this Space's distance. Columns beyond the Space's own are flat."""
        from scipy.spatial import KDTree

        periods = self.periods(points.shape[-1])
        boxsize = periods if periods.any() else None
        return KDTree(self.wrapped(points), balanced_tree=False, boxsize=boxsize)


@dataclass(frozen=True)
class Flat(Space):
    """Unbounded Euclidean space of any dimension."""

    def displacement(self, start: Points, end: Points) -> Points:
        return end - start

    def shift(self, points: Points, step: Points) -> Points:
        return points + step

    def __str__(self) -> str:
        return "open space"
