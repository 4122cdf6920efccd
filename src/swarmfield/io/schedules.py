"""`read_schedule`: a table of inputs over time."""

import os
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from swarmfield.arrays import Floats, Ints
from swarmfield.data import FRAMES, Tracks
from swarmfield.data.spare import Sheet, Spare
from swarmfield.data.units import is_unit, ratio
from swarmfield.errors import InputError
from swarmfield.files import PathLike
from swarmfield.io.decoding import is_text
from swarmfield.io.inputs import require_free
from swarmfield.io.sources import accessing, only_sheet
from swarmfield.io.tables import dates, further, parquet, sheets
from swarmfield.io.tables.headers import with_units_row
from swarmfield.io.tables.headings import column_of, listed, name_and_unit, names_a_clock
from swarmfield.io.unpacking import unpacked
from swarmfield.io.unread import refuse_if_known
from swarmfield.notes import note

Schedule = PathLike | pd.DataFrame

_LABELS = ("trial", "id")
_REMARKS = ("remark", "note", "comment", "description")
_FORM = "Give a table with a time column and a column for each input, such as time,light."


def read_schedule(source: Schedule, like: Tracks) -> pd.DataFrame:
    """The rows in their order, on the clock and in the coordinates of `like`.

    The columns are `time`, `trial` and `id` if the table has them, and the inputs. A missing label
    means all. An input is spelt as in `like.columns` if it is there, and else as it is headed.
    """
    sheet = _sheet(source)
    roles = {
        role: index
        for role in ("time", "frame", *_LABELS)
        if (index := column_of(sheet.source, sheet.headings, role)) is not None
    }
    if not {"time", "frame"} & roles.keys():
        raise InputError(
            f"{sheet.source} has no time column; its columns are {listed(sheet.headings)}. {_FORM}"
        )
    rest = {
        index: column
        for index, column in sheet.columns.items()
        if index not in roles.values() and not _is_no_input(sheet.headings[index], like)
    }
    if not rest:
        raise InputError(f"{sheet.source} has no column for an input. {_FORM}")
    if not len(rows := sheets.filled_rows(sheet)):
        raise InputError(f"{sheet.source} has no rows. Give at least one time, with its inputs.")
    columns: dict[str, object] = {"time": _times(sheet, roles, rows, like)}
    for role in filter(roles.__contains__, _LABELS):
        labels = further.cells(sheet, roles[role], rows).labels()
        names = np.array([*map(str, labels.categories), None], object)
        columns[role] = pd.Series(names[labels.codes], dtype=object)
    return pd.DataFrame({**columns, **_inputs(replace(sheet, columns=rest), rows, like)})


def _is_no_input(heading: str, like: Tracks) -> bool:
    name = further.plain(heading)
    remark = name.removesuffix("s") in _REMARKS and name not in map(further.plain, like.columns)
    return remark or sheets.is_row_number(heading)


def _sheet(source: PathLike | pd.DataFrame) -> Sheet:
    if isinstance(source, pd.DataFrame):
        return sheets.from_frame("The schedule", source)
    if not isinstance(source, str | os.PathLike):
        raise InputError(f"`schedule` is a {type(source).__name__}. Give a path or a DataFrame.")
    with accessing(path := Path(source)), ExitStack() as scratch:
        file = only_sheet(unpacked(path, scratch))
        refuse_if_known(file)
        if parquet.recognises(file):
            return sheets.from_frame(str(file), parquet.load(file))
        if not is_text(file):
            raise InputError(f"{file} is not a table. Save the schedule as CSV, xlsx or Parquet.")
        header = sheets.best_header(
            file, lambda way: len(way.names) > 1 and names_a_clock(way.names)
        )
        header = header or sheets.best_header(file, lambda way: any(way.names))
        if header is None:
            raise InputError(f"{file} is empty. {_FORM}")
        labels = [n for n, name in enumerate(header.names) if name in _LABELS]
        return sheets.from_text(file, with_units_row(file, header), labels)


def _times(sheet: Sheet, roles: dict[str, int], rows: Ints, like: Tracks) -> Floats:
    ours = like.units.time
    counted = "frame" in roles and ("time" not in roles or ours == FRAMES)
    index = roles["frame" if counted else "time"]
    cells = further.cells(sheet, index, rows)
    unit = FRAMES if counted else name_and_unit(sheet.headings[index])[1]
    if (spelled := dates.parsed(cells, "day-first")) is None:
        time = cells.numbers()
    else:
        cells.refuse(
            spelled.notna() & (spelled.dtype.kind == "M"),
            "is a date. Give the time on the recording's clock, in seconds since its first row",
        )
        time, unit = dates.seconds(spelled), "s"
    cells.refuse(~np.isfinite(time), "gives no time. Fill it in, or delete the row")
    if unit == ours or not is_unit(unit or ""):
        return time
    rates = {origin.frame_rate for origin in like.origins}
    if unit == FRAMES and len(rates) == 1 and (rate := rates.pop()) and ratio("s", ours):
        time, unit = time / rate, "s"
    if ours is None:
        note(f"{sheet.source} counts {unit}, and {like.source} is taken to do so too.")
        return time
    if (factor := ratio(unit, ours)) is None:
        raise InputError(
            f"{sheet.source} has time in {unit} and {like.source} in {ours}, with no single frame "
            f"rate to convert them. Give the schedule's times in {ours}."
        )
    return time * factor


def _inputs(sheet: Sheet, rows: Ints, like: Tracks) -> dict[str, Floats]:
    done, units = like.coordinates, like.units
    own = like.origins[0].length_unit if like.origins else None
    file = Spare(
        sheet.source,
        len(rows),
        length_unit=own if done.scale else units.length,
        time_unit=units.time,
        length=done.scale or 1.0,
        y_down=done.y_down,
        scale=(done.scale, units.length or "") if done.scale else None,
    )
    found: dict[int, tuple[str, Floats]] = {}
    for name, form in further.vector_names(sheet, like):
        if vector := further.find(sheet, name, like, [form]):
            keys = further.keys_of(name, form, like.dimension)
            values = further.values(vector, rows, file, like).T
            found |= dict(zip(vector.indices, zip(keys, values, strict=True), strict=True))
    spelt = {further.plain(key): key for key in like.columns}
    inputs: dict[str, Floats] = {}
    for index in sheet.columns:
        heading = sheet.headings[index]
        require_free(further.bare(heading), like, sheet.source)
        name, numbers = found.get(index) or (
            further.bare(heading),
            further.cells(sheet, index, rows).quantities(),
        )
        name = name if name in like.columns else spelt.get(further.plain(name), name)
        if name in inputs:
            raise InputError(f"{sheet.source} has two columns for {name!r}. Keep one of them.")
        inputs[name] = numbers
    return inputs
