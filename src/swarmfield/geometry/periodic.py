"""A box whose axes may wrap round, each with its own length."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import cast

import numpy as np

from swarmfield.arrays import Floats
from swarmfield.errors import InputError, require_positive
from swarmfield.geometry.libraries import Points, library_of, like
from swarmfield.geometry.space import Flat


@dataclass(frozen=True)
class Periodic(Flat):
    """`lengths` holds one period an axis, or None for an open one. Shifts land in [0, length)."""

    lengths: Sequence[float | None]

    def __post_init__(self) -> None:
        for length in self.lengths:
            require_positive("A length in `periodic`", length)
        object.__setattr__(self, "lengths", tuple(n and float(n) for n in self.lengths))

    @classmethod
    def parse(cls, lengths: str | Sequence[float | None]) -> "Periodic":
        """From `"4,none"` or `(4, None)`."""
        if not isinstance(lengths, str):
            return cls(tuple(lengths) if np.iterable(lengths) else (cast(float, lengths),))
        words = [word.strip().lower() for word in lengths.split(",")]
        try:
            parsed = [None if word == "none" else float(word) for word in words]
        except ValueError:
            raise InputError(
                f"`periodic` is {lengths!r}. Give a length for each axis, or none for an open one, "
                "as in `periodic='4,4'` or `periodic='10,none'`."
            ) from None
        return cls(parsed)

    @property
    def dimension(self) -> int:
        return len(self.lengths)

    @property
    def wraps(self) -> bool:
        return any(self.lengths)

    def displacement(self, start: Points, end: Points) -> Points:
        step = end - start
        return step - self._whole_periods(step, offset=0.5) if self.wraps else step

    def shift(self, points: Points, step: Points) -> Points:
        moved = points + step
        return moved - self._whole_periods(moved, offset=0.0) if self.wraps else moved

    def embed(self, points: Points) -> Points:
        library = library_of(points)
        columns = []
        for axis, length in enumerate(self.lengths):
            if length is None:
                columns.append(points[..., axis])
            else:
                radius = length / math.tau
                angle = points[..., axis] / radius
                columns += [radius * library.cos(angle), radius * library.sin(angle)]
        return cast(Points, library.stack(columns, -1))

    def embedded_names(self, axes: list[str]) -> list[str]:
        names = []
        for axis, length in zip(axes, self.lengths, strict=True):
            radius = f"{(length or 0) / math.tau:.6g}"
            waves = [f"{radius} {wave}({axis} / {radius})" for wave in ("cos", "sin")]
            names += waves if length else [axis]
        return names

    def periods(self, dimension: int) -> Floats:
        lengths = [length or 0.0 for length in self.lengths]
        return np.array(lengths + [0.0] * (dimension - len(lengths)))

    def _whole_periods(self, points: Points, offset: float) -> Points:
        library = library_of(points)
        periods = like(self.periods(points.shape[-1]), points)
        turns = library.floor(points / library.where(periods > 0, periods, 1.0) + offset)
        return cast(Points, periods * turns)

    def __str__(self) -> str:
        sides = ",".join("none" if length is None else f"{length:g}" for length in self.lengths)
        return f"the periodic box {sides}"
