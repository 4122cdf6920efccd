"""A round arena: a disc, or with a centre of three coordinates a ball."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from swarmfield.arrays import Floats
from swarmfield.errors import require_positive
from swarmfield.geometry.walls import MARGIN, Walled


@dataclass(frozen=True)
class Circle(Walled):
    centre: Sequence[float]
    radius: float

    def __post_init__(self) -> None:
        require_positive("The arena's radius", self.radius)

    @property
    def bounds(self) -> tuple[Floats, Floats]:
        return np.array(self.centre) - self.radius, np.array(self.centre) + self.radius

    @property
    def curvature(self) -> float:
        return 1 / self.radius

    def outlines(self) -> list[Floats]:
        angles = np.linspace(0, 2 * np.pi, 97)
        return [
            np.array(self.centre) + self.radius * np.column_stack([np.cos(angles), np.sin(angles)])
        ]

    def _walls(self, points: Floats) -> tuple[Floats, Floats]:
        inward = np.array(self.centre) - points
        with np.errstate(over="ignore", invalid="ignore"):
            distances = np.linalg.norm(inward, axis=1, keepdims=True)
            normals = inward / np.where(distances > 0, distances, 1.0)
        return self.radius - distances, normals[:, None]

    def _exits(self, points: Floats, steps: Floats) -> tuple[Floats, Floats]:
        """The larger root of |p + t s| = 1, for p and s in units of the radius."""
        p, s = (points - np.array(self.centre)) / self.radius, steps / self.radius
        with np.errstate(all="ignore"):
            a, b, room = (s * s).sum(1), (p * s).sum(1), (1 - (p * p).sum(1)).clip(0)
            fractions = np.nan_to_num((np.sqrt(b * b + a * room) - b) / a, nan=np.inf)
            return fractions, self._walls(points + fractions.clip(0, 1)[:, None] * steps)[1][:, 0]

    def _nearest_inside(self, points: Floats) -> Floats:
        inward = self._walls(points)[1][:, 0]
        return np.asarray(np.array(self.centre) - (self.radius - MARGIN * self.size) * inward)

    def __str__(self) -> str:
        return "the arena circle:" + ",".join(f"{n:.12g}" for n in (*self.centre, self.radius))
