"""From the value of `arena` or `exit` to a Space with walls or exits."""

import math
import os
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple, cast

import numpy as np

from swarmfield.arrays import Floats
from swarmfield.errors import InputError
from swarmfield.geometry.routes import is_reachable
from swarmfield.geometry.several import Arenas, arenas_of
from swarmfield.geometry.shapes import Box, Circle, Polygon
from swarmfield.geometry.space import Flat, Space
from swarmfield.geometry.walls import Walled
from swarmfield.notes import note

_FORMS = "Give 'box:X0,Y0,X1,Y1', 'circle:CX,CY,R', or a .wkt file that holds one POLYGON."
_LARGEST_FILE = 10_000_000

Regions = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]


class Placement(NamedTuple):
    """How a file's coordinates, in which an arena is given, become those of its tracks."""

    points: Callable[[Floats], Floats] = np.array
    scale: float = 1.0
    keeps_boxes: bool = True  # as a map's projection does not


_AS_GIVEN = Placement()


def walled(
    space: Space,
    arena: str | os.PathLike[str],
    dimension: int | None,
    placed: Placement = _AS_GIVEN,
) -> Space:
    """An open or periodic space, with walls. `arena` is in the file's own coordinates.

    Without a `dimension`, it has the arena's.
    """
    text = _text(arena)
    if space.curved or (space.wraps and text.partition(":")[0].strip().lower() != "box"):
        raise InputError(
            f"The arena {text} cannot be in {space}. Only a box can have an axis that wraps, and "
            "the sphere has no walls. Drop `arena`, or else `periodic` or `sphere`."
        )
    found, *others = _shapes("arena", text, space, dimension, placed)
    if others:
        raise InputError(f"{text} holds {len(others) + 1} shapes, not one polygon. {_FORMS}")
    if found.axes < (dimension or 0):
        note(f"The arena has {found.axes} axes and the data {dimension}, so the rest are open.")
    return found


def with_exits(
    space: Space, exit: Regions, dimension: int | None, placed: Placement = _AS_GIVEN
) -> Space:
    """The space with these exits in place of its own. Semicolons separate them in a string."""
    if space.curved:
        raise InputError("The sphere has no way out. Drop `exit` or `sphere`.")
    given = [exit] if isinstance(exit, str | os.PathLike) else list(exit)
    texts = [part.strip() for each in given for part in _text(each).split(";") if part.strip()]
    regions = [r for text in texts for r in _shapes("exit", text, Flat(), dimension, placed)]
    if not regions:
        raise InputError(f"`exit` is empty. {_FORMS}")
    return opened(space, regions)


def opened(space: Space, exits: Sequence[Walled]) -> Space:
    """As `with_exits`, for shapes."""
    for region in exits if isinstance(space, Walled) else ():
        if not is_reachable(cast(Walled, space), region):
            raise InputError(
                f"The exit {str(region).removeprefix('the arena ').replace(' arena', '')} cannot "
                f"be reached, since it lies outside {space} or within an obstacle. Give an `exit` "
                "that touches the floor of the `arena`, in the same units."
            )
    return replace(space, exits=tuple(exits))


def completed(space: Space, own: Space) -> Space:
    """A recording's space, with the walls or the exits of a law's `own` where it states none."""
    if isinstance(space, Arenas):
        return Arenas(tuple(completed(part, own) for part in space.parts))
    if space == Flat():
        return own
    if replace(space, exits=()) == Flat():
        if isinstance(own, Arenas):
            return Arenas(tuple(opened(part, space.exits) for part in own.parts))
        return opened(own, space.exits)
    if space.exits or not own.exits:
        return space
    same = [part for part in arenas_of(own) if replace(part, exits=()) == space]
    first, *others = dict.fromkeys(part.exits for part in same or arenas_of(own))
    if others:
        raise InputError("The model was fitted with several different exits. Give `exit`.")
    return opened(space, first)


def _text(shape: str | os.PathLike[str]) -> str:
    return os.fspath(shape) if isinstance(shape, os.PathLike) else str(shape)


def _shapes(
    role: str, text: str, space: Space, dimension: int | None, placed: Placement
) -> list[Walled]:
    """The messages are written for an arena, and an exit takes them over."""
    shape, _, numbers = text.partition(":")
    found: list[Walled]
    try:
        if shape.strip().lower() == "box":
            found = [_box(text, _numbers(text, numbers), space, dimension, placed)]
        elif shape.strip().lower() == "circle":
            found = [_circle(text, _numbers(text, numbers), placed)]
        else:
            found = [*_polygons(Path(text), placed)]
        _require_axes(text, found[0].axes, dimension)
    except InputError as error:
        raise InputError(re.sub(r"(?<=`)arena|(?<=The )arena", role, str(error))) from None
    return found


def _circle(text: str, numbers: list[float], placed: Placement) -> Circle:
    *centre, radius = numbers
    if len(centre) < 2:
        raise InputError(f"`arena` is {text!r}, which has too few numbers. {_FORMS}")
    return Circle(tuple(placed.points(np.array([centre]))[0].tolist()), radius * placed.scale)


def _require_axes(text: str, axes: int, dimension: int | None) -> None:
    if axes > (dimension or axes):
        raise InputError(
            f"The arena {text} has {axes} axes, but the data has {dimension}. Give it as many."
        )


def _numbers(text: str, numbers: str) -> list[float]:
    try:
        values = [float(word) for word in numbers.split(",")]
    except ValueError:
        values = [math.nan]
    if not all(map(math.isfinite, values)):
        raise InputError(f"`arena` is {text!r}, which is not a list of finite numbers. {_FORMS}")
    return values


def _box(
    text: str, numbers: list[float], space: Space, dimension: int | None, placed: Placement
) -> Walled:
    if len(numbers) % 2:
        raise InputError(f"`arena` is {text!r}, which is not two corners. {_FORMS}")
    corners = np.reshape(numbers, (2, -1))
    _require_axes(text, corners.shape[1], dimension)
    if not placed.keeps_boxes and corners.shape[1] == 2:
        (west, south), (east, north) = corners
        return _outline([[(west, south), (east, south), (east, north), (west, north)]], placed)
    if not placed.keeps_boxes:
        raise InputError(f"`arena` is {text!r}. On a map, give box:WEST,SOUTH,EAST,NORTH.")
    rising, corners = corners[0] <= corners[1], placed.points(corners)
    corners = np.where(rising == (corners[0] <= corners[1]), corners, corners[::-1])
    lengths = [length or None for length in space.periods(dimension or corners.shape[1]).tolist()]
    for axis, (length, (low, high)) in enumerate(zip(lengths, corners.T, strict=False)):
        if length and not math.isclose(high - low, length, rel_tol=1e-6):
            raise InputError(
                f"The arena {text} is {high - low:g} long on an axis whose period is {length:g}. "
                "Make them equal."
            )
        corners[:, axis] = (0, length) if length else (low, high)
    return Box(lengths, tuple(corners[0].tolist()), tuple(corners[1].tolist()))


def _polygons(path: Path, placed: Placement) -> list[Polygon]:
    import shapely

    try:
        with path.open(encoding="utf-8-sig") as file:
            shape = shapely.from_wkt(file.read(_LARGEST_FILE))
    except (OSError, ValueError, shapely.errors.ShapelyError) as error:
        cause = getattr(error, "strerror", None) or error
        raise InputError(
            f"`arena` is {str(path)!r}, which cannot be read ({cause}). {_FORMS}"
        ) from None
    parts = shapely.get_parts(shape)
    if not len(parts) or any(part.geom_type != "Polygon" or part.is_empty for part in parts):
        raise InputError(f"{path} holds {shape.wkt[:40]!r}, not one polygon. {_FORMS}")
    try:
        return [_outline([r.coords[:-1] for r in shapely.get_rings(p)], placed) for p in parts]
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def _outline(rings: Sequence[Sequence[Sequence[float]]], placed: Placement) -> Polygon:
    closed = (placed.points(np.array([*ring, ring[0]])[:, :2]).tolist() for ring in rings)
    return Polygon(tuple(tuple(map(tuple, ring)) for ring in closed))
