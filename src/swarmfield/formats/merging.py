"""Several sources as one: each brings trials of its own."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from swarmfield.errors import InputError
from swarmfield.tracks.assembly import Observations
from swarmfield.tracks.labels import Labels, coded, uniform_labels
from swarmfield.tracks.table import FRAMES, Units


def merge(parts: Sequence[Observations]) -> Observations:
    if len(parts) == 1:
        return parts[0]
    for index, part in enumerate(parts):
        for earlier in parts[:index]:
            _require_alike(earlier, part)
    starts = np.cumsum([0, *(len(part.positions) for part in parts)])

    def place(row: int) -> str:
        index = int(np.searchsorted(starts, row, side="right")) - 1
        return f"{parts[index].source} {parts[index].place(row - int(starts[index]))}"

    def joined(labels: list[Labels | None]) -> Labels | None:
        if all(each is None for each in labels):
            return None
        blanks = (uniform_labels(len(part.positions), None) for part in parts)
        return _join([b if each is None else each for each, b in zip(labels, blanks, strict=True)])

    times = [part.time for part in parts if part.time is not None]
    velocities = [
        np.full_like(part.positions, np.nan) if part.velocities is None else part.velocities
        for part in parts
    ]
    return Observations(
        f"{parts[0].source} and {len(parts) - 1} more",
        np.concatenate([part.positions for part in parts]),
        time=np.concatenate(times) if times else None,
        trial=_join(_distinct_trials(parts)),
        id=joined([part.id for part in parts]),
        velocities=np.concatenate(velocities),
        kind=joined([part.kind for part in parts]),
        units=Units(
            next((part.units.length for part in parts if part.units.length), None),
            next((part.units.time for part in parts if part.units.time), None),
        ),
        place=place,
    )


def _require_alike(first: Observations, second: Observations) -> None:
    dimensions = first.positions.shape[1], second.positions.shape[1]
    if first.source == second.source:
        raise InputError(f"{first.source} is given twice. Give each file once.")
    if dimensions[0] != dimensions[1]:
        fault = "{} dimensions, not {}. Read them separately".format(*dimensions)
    elif (first.time is None) != (second.time is None):
        fault = "times, and the other none, or the reverse. Give both a time column"
    elif (first.units.time == FRAMES) != (second.units.time == FRAMES):
        fault = "another clock: one counts frames and one has times. Pass --fps"
    elif conflict := first.units.conflict(second.units):
        fault = f"{conflict}. Convert them to one unit"
    else:
        return
    raise InputError(f"{second.source} cannot join {first.source}, which has {fault}.")


def _distinct_trials(parts: Sequence[Observations]) -> list[Labels]:
    """Each source's own trial labels where none collide; else labels led by the file's name."""
    own = [part.trial for part in parts if part.trial is not None]
    names = [str(name) for trials in own for name in trials.categories]
    if len(own) == len(parts) and len(set(names)) == len(names):
        return own
    stems = [Path(part.source).stem for part in parts]
    if len(set(stems)) < len(stems):
        stems = [part.source for part in parts]
    return [
        uniform_labels(len(part.positions), stem)
        if part.trial is None
        else coded(part.trial.codes, [f"{stem}/{name}" for name in part.trial.categories])
        for part, stem in zip(parts, stems, strict=True)
    ]


def _join(labels: list[Labels]) -> Labels:
    used = [each.remove_unused_categories() for each in labels]
    whole = all(each.categories.dtype.kind == "i" for each in used if len(each.categories))
    alike = [coded(each.codes, each.categories.astype(int if whole else str)) for each in used]
    return pd.api.types.union_categoricals(alike)
