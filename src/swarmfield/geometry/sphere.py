"""The unit sphere, in any dimension."""

from dataclasses import dataclass

import numpy as np

from swarmfield.arrays import Floats, Ints
from swarmfield.errors import InputError
from swarmfield.geometry.libraries import Points, dot, library_of
from swarmfield.geometry.space import Space

_ROUNDING = 1e-4  # what coordinates saved with four decimals can be off by


@dataclass(frozen=True)
class Sphere(Space):
    """Points keep their d coordinates, and a displacement is the chord."""

    curved = True

    def shift(self, points: Points, step: Points) -> Points:
        moved = points + step
        lengths: Points = library_of(moved).linalg.vector_norm(moved, axis=-1, keepdims=True)
        return moved / lengths

    def tangent(self, points: Points, vectors: Points) -> Points:
        return vectors - dot(points, vectors) * points

    def constrained(self, states: Points, field: Points) -> Points:
        points, velocities = states[..., : field.shape[-1]], states[..., field.shape[-1] :]
        return self.tangent(points, field) - dot(velocities, velocities) * points

    def scattered(self, count: int, dimension: int, rng: np.random.Generator) -> Floats:
        return self.shift(np.zeros(dimension), rng.standard_normal((count, dimension)))

    def require_inside(self, points: Floats, source: str, rows: Ints | None = None) -> None:
        lengths = np.linalg.norm(points, axis=1)
        off = np.abs(lengths - 1) > _ROUNDING
        if points.shape[1] < 2:
            raise InputError(f"{source} has 1 dimension, and a sphere needs 2 or more. Add some.")
        if not off.any():
            return
        worst = int(np.argmax(np.where(off, np.abs(lengths - 1), 0)))
        place = "" if rows is None else f", in row {int(rows[worst]) + 1}"
        remedy = "Use `normalise` to scale every point to length 1"
        raise InputError(
            f"{source}: {off.sum():,} of {len(off):,} points are off the unit sphere, by up to "
            f"{abs(lengths[worst] - 1):.3g} (a length of {lengths[worst]:.6g}{place}). "
            f"{remedy if lengths[off].all() else 'Remove the points at the origin'}."
        )

    def __str__(self) -> str:
        return "the unit sphere"
