"""A Space is a displacement between two points and a shift that moves one.

Points are NumPy arrays or torch tensors with the coordinates on the last axis.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeVar

import numpy as np

from swarmfield.arrays import Floats, Ints

if TYPE_CHECKING:
    from scipy.spatial import KDTree
    from torch import Tensor

Points = TypeVar("Points", Floats, "Tensor")


@dataclass(frozen=True)
class Space(ABC):
    """The geometry that particles move in."""

    curved = False  # if so, a step leaves the Space and has to be brought back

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

    def tangent(self, points: Points, vectors: Points) -> Points:
        """The part of each vector that lies along the Space at its point."""
        return vectors

    def constrained(self, states: Points, field: Points) -> Points:
        """A velocity or an acceleration, changed so as to keep these states in the Space."""
        return field

    def require_inside(self, points: Floats, source: str, rows: Ints | None = None) -> None:
        """Refuse points (particles, d) that are not in the Space. `rows` are the input's."""
        return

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
        if not periods.any():
            return KDTree(points, balanced_tree=False)
        wrapped = np.mod(points, periods, out=points.copy(), where=periods > 0)
        wrapped[wrapped == periods] = 0  # a tiny negative coordinate rounds up to the period
        return KDTree(wrapped, balanced_tree=False, boxsize=periods)


@dataclass(frozen=True)
class Flat(Space):
    """Unbounded Euclidean space of any dimension."""

    def displacement(self, start: Points, end: Points) -> Points:
        return end - start

    def shift(self, points: Points, step: Points) -> Points:
        return points + step

    def __str__(self) -> str:
        return "open space"
