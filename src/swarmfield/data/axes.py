"""The names of the columns that hold a vector, one for each axis."""

from collections.abc import Callable, Collection, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from swarmfield.arrays import Floats

Columns = Mapping[str, NDArray[Any]]  # each has one entry a row

PLACE, DIRECTION = "x", "v"


def axis_names(quantity: str, dimension: int) -> list[str]:
    """Column names for the position (`x`), the velocity (`v`) or the acceleration (`a`)."""
    if dimension > 3:
        return [f"{quantity}{axis}" for axis in range(dimension)]
    return [axis if quantity == "x" else quantity + axis for axis in "xyz"[:dimension]]


def vector_keys(name: str, quantity: str, dimension: int) -> list[str]:
    """The columns of an input that is a place (goal_x, ...) or a direction (wind_vx, ...)."""
    return [f"{name}_{axis}" for axis in axis_names(quantity, dimension)]


def vectors_among(keys: Collection[str], quantity: str, dimension: int) -> list[str]:
    """The names of the places, or of the directions, that have all their columns."""
    [first, *_] = vector_keys("", quantity, dimension)
    names = (key.removesuffix(first) for key in keys if key.endswith(first))
    return [n for n in names if all(key in keys for key in vector_keys(n, quantity, dimension))]


def with_vectors_changed(
    columns: Columns,
    dimension: int,
    places: Callable[[Floats], Floats],
    directions: Callable[[Floats], Floats],
) -> dict[str, NDArray[Any]]:
    """The columns with each place and direction (rows, d) changed, perhaps to another d."""
    flat = dict.fromkeys(key for key, values in columns.items() if values.ndim == 1)
    changed: dict[str, Columns] = {}
    for quantity, change in ((PLACE, places), (DIRECTION, directions)):
        for name in vectors_among(flat, quantity, dimension):
            keys = vector_keys(name, quantity, dimension)
            new = change(np.column_stack([columns[key] for key in keys])).T
            changed |= {key: {} for key in keys}
            changed[keys[0]] = dict(zip(vector_keys(name, quantity, len(new)), new, strict=True))
    parts = (changed.get(key, {key: values}) for key, values in columns.items())
    return {key: values for part in parts for key, values in part.items()}
