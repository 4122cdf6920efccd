"""The settings that `compare` tries for each model."""

import tomllib
from collections.abc import Mapping
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import Any

from swarmfield.errors import InputError, require_choice
from swarmfield.files import PathLike
from swarmfield.models import MODELS
from swarmfield.models.record import Settings
from swarmfield.training.settings import checked

Grid = PathLike | Mapping[str, Any]

SIZES = ("depth", "width", "heads", "learning_rate")
KEYS = (*SIZES, "neighbours", "symmetry", "pooling", "radius")
_MOST_POINTS = 10_000


def grid_points(grid: Grid | None, base: Settings, models: list[str]) -> dict[str, list[Settings]]:
    """A size at the top level applies to each model that has it; a model's table, to it alone."""
    source = "The grid" if grid is None or isinstance(grid, Mapping) else str(grid)
    entries = _entries(grid)
    tables = {name: table for name, table in entries.items() if isinstance(table, Mapping)}
    try:
        shared = _lists({key: entries[key] for key in entries if key not in tables}, SIZES)
        for name in tables:
            require_choice("A table's name", name, MODELS)
        points = {}
        for model in models:
            lists = {
                key: each for key, each in shared.items() if getattr(MODELS[model].traits, key)
            }
            points[model] = _combinations(
                replace(base, model=model), lists | _lists(tables.get(model, {}), KEYS)
            )
    except InputError as error:
        raise InputError(f"{source}: {error}") from None
    return points


def _entries(grid: Grid | None) -> Mapping[str, Any]:
    if grid is None or isinstance(grid, Mapping):
        return grid or {}
    try:
        return tomllib.loads(Path(grid).read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise InputError(f"{grid} cannot be read: {error.strerror}. Check the path.") from None
    except ValueError as error:
        raise InputError(
            f"{grid} is not TOML ({error}). Write lines like depth = [3, 4]."
        ) from None


def _lists(entries: Mapping[str, Any], keys: tuple[str, ...]) -> dict[str, list[Any]]:
    lists = {}
    for name, values in entries.items():
        key = str(name).replace("-", "_")
        require_choice("A key", key, keys)
        lists[key] = list(values) if isinstance(values, list | tuple) else [values]
        if not lists[key] or any(type(value) is bool for value in lists[key]):
            raise InputError(f"{name} is {values!r}. List the values to try, as in [3, 4].")
    return lists


def _combinations(base: Settings, lists: dict[str, list[Any]]) -> list[Settings]:
    points = []
    for values in product(*lists.values()):
        points.append(checked(replace(base, **dict(zip(lists, values, strict=True)))))
        if len(points) > _MOST_POINTS:
            raise InputError(f"It has over {_MOST_POINTS:,} points for one model. List fewer.")
    return list(dict.fromkeys(points))
