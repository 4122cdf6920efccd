"""A study's conditions as columns, so that the table written from it does not lose them."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from swarmfield.data import Tracks
from swarmfield.data.spare import Sheet, by_recording
from swarmfield.errors import InputError
from swarmfield.io.inputs import standard_names, with_inputs
from swarmfield.io.tables import further
from swarmfield.io.tables.cells import Cells
from swarmfield.io.tables.headings import SAMPLE, UNIT

_ALSO_READ = {"species", "z", "vz", SAMPLE, UNIT}  # from the written table, as something else


def with_conditions(tracks: Tracks) -> Tracks:
    """For writing only, since a column may then hold text."""
    studies = list(dict.fromkeys(each.study for each in tracks.spare if each.study))
    if not studies:
        return tracks
    taken = standard_names(tracks.dimension) | _ALSO_READ
    held = set(map(further.plain, tracks.columns))
    for study in studies:
        for name, form in further.vector_names(study, tracks):
            with suppress(InputError):  # what is no place after all is written as it stands
                tracks = with_inputs(tracks, [name], required=False)
                if found := further.find(study, name, tracks, [form]):
                    held |= set(map(further.plain, found.headings))
    stated = {study: dict(_columns(study)) for study in studies}
    columns: dict[str, NDArray[Any]] = {}
    for file, where, _ in by_recording(tracks.spare, tracks.input_row):
        for heading, values in stated[file.study].items() if file.study else ():
            if (name := further.plain(heading)) in held - taken:
                continue
            key = f"study_{heading}" if name in taken else heading
            if key not in columns:
                texts = any(s[heading].dtype == object for s in stated.values() if heading in s)
                columns[key] = np.full(len(tracks), None if texts else np.nan)
            value = values[file.study_row]
            text = columns[key].dtype == object and isinstance(value, float)
            columns[key][where] = (None if np.isnan(value) else str(value)) if text else value
    return replace(tracks, columns={**tracks.columns, **columns})


def _columns(study: Sheet) -> Iterator[tuple[str, NDArray[Any]]]:
    for index, column in study.columns.items():
        cells = further.cells(study, index, np.arange(len(column)))
        yield study.headings[index].strip(), _as_written(cells)


def _as_written(cells: Cells) -> NDArray[Any]:
    """Numbers if all are, unless that would change a label such as 007."""
    if not cells.filled().str.fullmatch(r"0\d+|\d{16,}", na=False).any():
        with suppress(InputError):
            return cells.numbers()
    labels = cells.labels()
    return np.array([*map(str, labels.categories), None], object).take(labels.codes)
