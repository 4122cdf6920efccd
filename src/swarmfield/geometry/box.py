"""A rectangular arena. An axis that wraps round has no walls, which makes a corridor."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from swarmfield.arrays import Floats
from swarmfield.errors import InputError
from swarmfield.geometry.periodic import Periodic
from swarmfield.geometry.walls import Walled


@dataclass(frozen=True)
class Box(Walled, Periodic):
    low: Sequence[float]
    high: Sequence[float]

    def __post_init__(self) -> None:
        super().__post_init__()
        if len(self.low) != len(self.high) or not np.less(self.low, self.high).all():
            raise InputError(
                f"The arena's corners are {tuple(self.low)} and {tuple(self.high)}. Give the "
                "lowest corner first and the highest second, as in `arena='box:0,0,10,5'`."
            )
        if not len(self._walled_axes):
            raise InputError("Every axis of the arena wraps, so it has no wall. Drop `arena`.")

    @property
    def bounds(self) -> tuple[Floats, Floats]:
        return np.array(self.low), np.array(self.high)

    @property
    def _walled_axes(self) -> list[int]:
        return [axis for axis in range(len(self.low)) if not self.lengths[axis]]

    @property
    def _normals(self) -> Floats:
        inward = np.eye(self.axes)[self._walled_axes]
        return np.vstack([inward, -inward])

    def outlines(self) -> list[Floats]:
        (left, bottom), (right, top) = self.bounds
        sides = [
            [[(x, bottom), (x, top)] for x in (left, right)],
            [[(left, y), (right, y)] for y in (bottom, top)],
        ]
        return [np.array(line) for axis in self._walled_axes for line in sides[axis]]

    def _walls(self, points: Floats) -> tuple[Floats, Floats]:
        (low, high), axes, normals = self.bounds, self._walled_axes, self._normals
        depths = np.hstack([(points - low)[:, axes], (high - points)[:, axes]])
        return depths, np.broadcast_to(normals, (len(points), *normals.shape))

    def _exits(self, points: Floats, steps: Floats) -> tuple[Floats, Floats]:
        along = steps[:, self._walled_axes]
        approach = np.hstack([-along, along])
        fractions = np.full_like(approach, np.inf)
        with np.errstate(over="ignore", invalid="ignore"):
            np.divide(self._walls(points)[0].clip(0), approach, out=fractions, where=approach > 0)
        return fractions.min(axis=1), self._normals[fractions.argmin(axis=1)]

    def _nearest_inside(self, points: Floats) -> Floats:
        walled = np.isin(np.arange(self.axes), self._walled_axes)
        return np.where(walled, points.clip(*self.bounds), points)

    def __str__(self) -> str:
        corners = ",".join(f"{value:.12g}" for value in (*self.low, *self.high))
        return f"the arena box:{corners}" + f" in {Periodic.__str__(self)}" * self.wraps
