"""From the value of `arena` to a Space with walls."""

import math
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from swarmfield.arrays import Floats
from swarmfield.errors import InputError
from swarmfield.geometry.shapes import Box, Circle, Polygon
from swarmfield.geometry.space import Space
from swarmfield.geometry.walls import Walled
from swarmfield.notes import note

_FORMS = "Give 'box:X0,Y0,X1,Y1', 'circle:CX,CY,R', or a .wkt file that holds one POLYGON."
_LARGEST_FILE = 10_000_000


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
    text = os.fspath(arena) if isinstance(arena, os.PathLike) else str(arena)
    shape, _, numbers = text.partition(":")
    shape = shape.strip().lower()
    if space.curved or (space.wraps and shape != "box"):
        raise InputError(
            f"The arena {text} cannot be in {space}. Only a box can have an axis that wraps, and "
            "the sphere has no walls. Drop `arena`, or else `periodic` or `sphere`."
        )
    found: Walled
    if shape == "box":
        found = _box(text, _numbers(text, numbers), space, dimension, placed)
    elif shape == "circle":
        *centre, radius = _numbers(text, numbers)
        if len(centre) < 2:
            raise InputError(f"`arena` is {text!r}, which has too few numbers. {_FORMS}")
        found = Circle(tuple(placed.points(np.array([centre]))[0].tolist()), radius * placed.scale)
    else:
        found = _polygon(Path(text), placed)
    _require_axes(text, found.axes, dimension)
    if found.axes < (dimension or 0):
        note(f"The arena has {found.axes} axes and the data {dimension}, so the rest are open.")
    return found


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


def _polygon(path: Path, placed: Placement) -> Polygon:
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
    if len(parts) != 1 or parts[0].geom_type != "Polygon" or parts[0].is_empty:
        raise InputError(f"{path} holds {shape.wkt[:40]!r}, not one polygon. {_FORMS}")
    rings = (parts[0].exterior, *parts[0].interiors)
    try:
        return _outline([ring.coords[:-1] for ring in rings], placed)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def _outline(rings: Sequence[Sequence[Sequence[float]]], placed: Placement) -> Polygon:
    closed = (placed.points(np.array([*ring, ring[0]])[:, :2]).tolist() for ring in rings)
    return Polygon(tuple(tuple(map(tuple, ring)) for ring in closed))
