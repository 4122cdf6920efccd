"""Several sources as one: each brings trials of its own."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from swarmfield.arrays import Floats
from swarmfield.data import Observations
from swarmfield.data.coordinates import DEGREES
from swarmfield.data.tracks import FRAMES, Labels, Units, coded, uniform_labels
from swarmfield.data.units import converted
from swarmfield.errors import InputError
from swarmfield.geometry import Flat
from swarmfield.io.formats import stem
from swarmfield.notes import note


def merge(parts: Sequence[Observations]) -> Observations:
    if len(parts) == 1:
        return parts[0]
    sources = pd.Index([part.source for part in parts])
    if sources.has_duplicates:
        raise InputError(f"{sources[sources.duplicated()][0]} is given twice. Give each file once.")
    return stacked(parts, _distinct_trials(parts))


def common_units(parts: Sequence[Observations]) -> Units:
    return Units(
        next((part.units.length for part in parts if part.units.length), None),
        next((part.units.time for part in parts if part.units.time), None),
    )


def stacked(parts: Sequence[Observations], trials: list[Labels]) -> Observations:
    """The rows of each part in turn, in the first units that are stated, and with these trials."""
    for part in parts[1:]:
        require_alike(parts[0], part)
    units = common_units(parts)
    parts = [_converted(part, units) for part in parts]
    if other := next((part for part in parts if part.space != parts[0].space), None):
        raise InputError(
            f"{other.source} is in {other.space or Flat()}, and {parts[0].source} in "
            f"{parts[0].space or Flat()}. Read them separately, or set one box with `periodic`."
        )
    starts = np.cumsum([0, *(len(part.positions) for part in parts)])

    def place(row: int) -> str:
        index = int(np.searchsorted(starts, row, side="right")) - 1
        return f"{parts[index].source} {parts[index].place(row - int(starts[index]))}"

    def joined(labels: list[Labels | None]) -> Labels | None:
        if all(each is None for each in labels):
            return None
        blanks = (uniform_labels(len(part.positions), None) for part in parts)
        return _join([b if each is None else each for each, b in zip(labels, blanks, strict=True)])

    def filled(arrays: list[Floats | None]) -> Any:
        """With NaN for the rows of a source that has no such array, or None if no source has."""
        if not (shapes := [each.shape[1:] for each in arrays if each is not None]):
            return None
        blanks = (np.broadcast_to(np.nan, (len(part.positions), *shapes[0])) for part in parts)
        return np.concatenate([b if a is None else a for a, b in zip(arrays, blanks, strict=True)])

    names = dict.fromkeys(name for part in parts for name in part.columns)
    return Observations(
        f"{parts[0].source} and {len(parts) - 1} more",
        np.concatenate([part.positions for part in parts]),
        time=filled([part.time for part in parts]),
        trial=_join(trials),
        id=joined([part.id for part in parts]),
        velocities=filled([part.velocities for part in parts]),
        kind=joined([part.kind for part in parts]),
        units=units,
        place=place,
        space=parts[0].space,
        columns={name: filled([part.columns.get(name) for part in parts]) for name in names},
        origins=tuple(origin for part in parts for origin in part.origins),
        spare=tuple(each for part in parts for each in part.spare),
    )


def _converted(part: Observations, units: Units) -> Observations:
    scaled = converted(part, units)
    for quantity, own, common in (
        ("lengths", part.units.length, units.length),
        ("times", part.units.time, units.time),
    ):
        if own != common:
            change = f"converted from {own} to" if own else "of no stated unit are taken to be in"
            note(f"{part.source}: {quantity} {change} {common}, as in the other files.")
    return scaled


def require_alike(first: Observations, second: Observations) -> None:
    if (own := second.positions.shape[1]) != (other := first.positions.shape[1]):
        fault = f"it has {own} dimensions, not {other}. Read them separately"
    elif (first.time is None) != (second.time is None):
        fault = "only one of them has times. Give both a time column"
    elif (first.units.time == FRAMES) != (second.units.time == FRAMES):
        fault = "one counts frames and the other has times. Pass `fps`"
    elif (first.units.length == DEGREES) != (second.units.length == DEGREES):
        fault = "only one of them holds longitude and latitude. Read them separately"
    else:
        return
    raise InputError(f"{second.source} cannot join {first.source}: {fault}.")


def _distinct_trials(parts: Sequence[Observations]) -> list[Labels]:
    """Each source's own trial labels where none collide; else labels led by the file's name."""
    own = [part.trial for part in parts if part.trial is not None]
    names = [str(name) for trials in own for name in trials.categories]
    if len(own) == len(parts) and len(set(names)) == len(names):
        return own
    stems = [stem(Path(part.source)) for part in parts]
    if len(set(stems)) < len(stems):
        stems = [part.source for part in parts]
    return [
        uniform_labels(len(part.positions), name)
        if part.trial is None
        else coded(part.trial.codes, [f"{name}/{own}" for own in part.trial.categories])
        for part, name in zip(parts, stems, strict=True)
    ]


def _join(labels: list[Labels]) -> Labels:
    used = [each.remove_unused_categories() for each in labels]
    whole = all(each.categories.dtype.kind == "i" for each in used if len(each.categories))
    alike = [coded(each.codes, each.categories.astype(int if whole else str)) for each in used]
    return pd.api.types.union_categoricals(alike)
