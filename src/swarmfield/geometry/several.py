"""The Space of a study whose trials were recorded in different arenas."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NoReturn

import numpy as np

from swarmfield.arrays import Flags, Floats
from swarmfield.errors import InputError
from swarmfield.geometry.libraries import Points, library_of, like
from swarmfield.geometry.space import Space
from swarmfield.geometry.walls import Walled

ARENA = "arena number"  # the column that says which of the arenas each particle is in


@dataclass(frozen=True)
class Arenas(Walled):
    """Distances are the same in all its `parts`. For anything about walls, call `at` first."""

    parts: Sequence[Any]
    numbers: Any = field(default=None, compare=False, repr=False)

    def __post_init__(self) -> None:
        first = self.parts[0]
        if not all(part.walled for part in self.parts):
            raise InputError("Recordings in different places each need an `arena`. Give them one.")
        if any(bool(part.exits) != bool(first.exits) for part in self.parts):
            raise InputError("Only some of the recordings have an `exit`. Give all one, or none.")
        if any(
            (part.periods(first.axes) != first.periods(first.axes)).any() for part in self.parts
        ):
            raise InputError("The recordings wrap round differently. Give all the same `periodic`.")
        object.__setattr__(self, "exits", tuple(e for part in self.parts for e in part.exits))

    def at(self, numbers: Any) -> Space:
        if numbers is None:
            self._unassigned()
        numbers = np.asarray(numbers if isinstance(numbers, np.ndarray) else numbers.cpu()).ravel()
        if not len(numbers) or numbers.min() == numbers.max():
            part: Space = self.parts[int(numbers.max(initial=0))]
            return part
        return replace(self, numbers=numbers)

    def by_part(self, find: Callable[..., tuple[Points, ...]], *arrays: Points) -> list[Points]:
        """What `find(part, *arrays)` gives for each point, when it is asked in that one's arena."""
        if self.numbers is None:
            self._unassigned()
        shape, library = arrays[0].shape[:-1], library_of(arrays[0])
        flat = [each.reshape(len(self.numbers), each.shape[-1]) for each in arrays]
        groups = {n: np.flatnonzero(self.numbers == n) for n in np.unique(self.numbers)}
        found = [find(self.parts[n], *(each[rows] for each in flat)) for n, rows in groups.items()]
        back = np.argsort(np.concatenate(list(groups.values())))
        joined = (library.concatenate(results)[back] for results in zip(*found, strict=True))
        return [each.reshape(*shape, *each.shape[1:]) for each in joined]

    def walls(self, points: Points) -> tuple[Points, Points]:
        def padded(part: Walled, some: Points) -> tuple[Points, Points]:
            """Shapes have different numbers of walls. The spare ones are far off."""
            depths, normals = part.walls(some)
            spare: tuple[int, int] = (len(some), 2 * self.axes - depths.shape[1])
            far = like(np.full(spare, 1e3 * self.size), some)
            nowhere, join = like(np.zeros((*spare, some.shape[1])), some), library_of(some).hstack
            return join([depths, far]), join([normals, nowhere])

        depths, normals = self.by_part(padded, points)
        return depths, normals

    def travel(self, points: Points, step: Points, velocities: Points) -> tuple[Points, Points]:
        ends, turned = self.by_part(Walled.travel, points, step, velocities)
        return ends, turned

    def outside(self, points: Floats) -> Flags:
        return self.by_part(lambda part, some: (part.outside(some),), points)[0].astype(bool)

    def brought_inside(self, points: Floats) -> Floats:
        return self.by_part(lambda part, some: (part.brought_inside(some),), points)[0]

    @property
    def wraps(self) -> bool:
        return bool(self.parts[0].wraps)

    @property
    def dimension(self) -> int | None:
        return max(part.dimension or 0 for part in self.parts) or None

    @property
    def bounds(self) -> tuple[Floats, Floats]:
        axes = min(part.axes for part in self.parts)
        low, high = np.stack([np.array(part.bounds)[:, :axes] for part in self.parts], axis=1)
        return low.min(axis=0), high.max(axis=0)

    @property
    def axes(self) -> int:
        return int(max(part.axes for part in self.parts))

    def displacement(self, start: Points, end: Points) -> Points:
        step: Points = self.parts[0].displacement(start, end)
        return step

    def embed(self, points: Points) -> Points:
        embedded: Points = self.parts[0].embed(points)
        return embedded

    def periods(self, dimension: int) -> Floats:
        return np.asarray(self.parts[0].periods(dimension))

    def _unassigned(self, *_: object) -> NoReturn:
        raise InputError(
            f"There are {len(self.parts)} arenas, and nothing says which of them is meant. Give "
            "`arena`, or select the trials of one."
        )

    outlines = scattered = _walls = _exits = _nearest_inside = _unassigned  # type: ignore[assignment]

    def __str__(self) -> str:
        return f"{len(self.parts)} arenas"


def has_walls_of(space: Space, other: Space) -> bool:
    """Whether each arena of the first is one of the other's, whatever the exits."""
    known = [replace(part, exits=()) for part in arenas_of(other)]
    return all(replace(part, exits=()) in known for part in arenas_of(space))


def arenas_of(space: Space) -> Sequence[Space]:
    return space.parts if isinstance(space, Arenas) else [space]
