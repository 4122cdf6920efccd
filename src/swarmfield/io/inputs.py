"""Further columns as inputs: numbers, places and directions that a law may depend on."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from swarmfield.arrays import Floats, Ints
from swarmfield.data import Tracks
from swarmfield.data.axes import DIRECTION, PLACE, axis_names, vector_keys, vectors_among
from swarmfield.data.inputs import TIME, names_in
from swarmfield.data.spare import MOST_SPARE, Sheet, Spare, by_recording
from swarmfield.data.tracks import INTERNAL
from swarmfield.data.units import ratio
from swarmfield.errors import InputError
from swarmfield.io.tables import further
from swarmfield.io.tables.further import FORMS, NUMBER, Found, keys_of, plain
from swarmfield.io.tables.headings import listed
from swarmfield.notes import note

_RESERVED = {"weights", "memory", "lag", *INTERNAL}


def parse_inputs(names: str | Sequence[str] | None) -> tuple[str, ...]:
    words = names or ()
    if not isinstance(words, Sequence) or not all(isinstance(word, str) for word in words):
        raise InputError(f"`inputs` is {names!r}. Name columns, as in `inputs='light,goal'`.")
    return names_in(words)


def standard_names(dimension: int) -> set[str]:
    axes = (name for each in "xva" for name in axis_names(each, dimension))
    return {"trial", "time", "frame", "id", "kind", *axes}


def with_inputs(tracks: Tracks, names: Sequence[str], required: bool = True) -> Tracks:
    """The tracks with each named input in `columns`, from the columns that reading set aside.

    A number has the key NAME, a place NAME_x, NAME_y, ... and a direction NAME_vx, NAME_vy, ...
    Empty cells are NaN. Without `required`, so are the rows of a file that lacks an input which
    another file has, and an input that none has is skipped.
    """
    for name in parse_inputs(names):
        if name != TIME:
            require_free(name, tracks, tracks.source)
        if name != TIME and not _is_held(name, tracks):
            tracks = _with_input(tracks, name, required)
    return tracks


def require_free(name: str, tracks: Tracks, source: str) -> None:
    if plain(name) in standard_names(tracks.dimension) or name in _RESERVED:
        what = "is reserved" if name in _RESERVED else "is that of a standard column"
        remedy = "For the clock, write 'time'" if plain(name) == TIME else "Rename or drop it"
        raise InputError(
            f"{source}: an input cannot be called {name!r}, since that name {what}. {remedy}."
        )


def _is_held(name: str, tracks: Tracks) -> bool:
    forms = [keys_of(name, form, tracks.dimension) for form in FORMS]
    if any(all(key in tracks.columns for key in keys) for keys in forms):
        return True
    for keys in forms:
        if len(lacking := [key for key in keys if key not in tracks.columns]) < len(keys):
            raise InputError(
                f"{tracks.source}: the input {name!r} needs the columns {listed(keys)}, and "
                f"{lacking[0]!r} is missing. Add it."
            )
    return False


def _with_input(tracks: Tracks, name: str, required: bool) -> Tracks:
    parts: list[tuple[Found, Ints, Floats]] = []
    for file, where, rows in by_recording(tracks.spare, tracks.input_row):
        if located := _located(file, rows, name, tracks):
            parts.append((located[0], where, located[1]))
        elif required or _is_past_the_limit(file.table, name, tracks):
            raise _missing(file, name, tracks)
    if not parts:
        if required:
            raise _missing(Spare(tracks.source, 0), name, tracks)
        return tracks
    first = parts[0][0]
    keys = keys_of(name, first.form, tracks.dimension)
    values = np.full((len(keys), len(tracks)), np.nan)
    for found, where, numbers in parts:
        values[:, where] = numbers.T * _factor(name, found, first)
    columns = {**tracks.columns, **dict(zip(keys, values, strict=True))}
    if first.form == NUMBER:
        _refuse_part_of_a_vector(name, list(columns), tracks)
    used = {heading for found, *_ in parts for heading in found.headings}
    origins = tuple(
        replace(each, unused_columns=tuple(n for n in each.unused_columns if n not in used))
        for each in tracks.origins
    )
    return replace(tracks, columns=columns, origins=origins)


def _located(file: Spare, rows: Ints, name: str, tracks: Tracks) -> tuple[Found, Floats] | None:
    """A study's cell comes before the recording's own column, unless the cell is empty."""
    own = file.table and further.find(file.table, name, tracks)
    if stated := file.study and further.find(file.study, name, tracks):
        values = further.values(stated, np.array([file.study_row]), file, tracks)
        if own is None:
            return stated, values
        if not np.isnan(values).all():
            note(f"{file.source}: {name!r} is taken from the study, not from its own column.")
            return stated, values
    return (own, further.values(own, rows // file.rows_a_line, file, tracks)) if own else None


def _factor(name: str, found: Found, first: Found) -> float:
    """What brings a number to its unit in the first file."""
    units = (found.units[0], first.units[0])
    if found.form != first.form:
        theirs, own = FORMS[first.form], FORMS[found.form]
    elif found.form != NUMBER or None in units or units[0] == units[1]:
        return 1.0
    elif factor := ratio(*units):
        return factor
    else:
        theirs, own = f"in {units[1]}", f"in {units[0]}"
    raise InputError(
        f"The input {name!r} is {theirs} in {first.sheet.source}, and {own} in "
        f"{found.sheet.source}. Give it alike in both."
    )


def _refuse_part_of_a_vector(name: str, keys: list[str], tracks: Tracks) -> None:
    """Such numbers would pass for a place, though they were not moved as one."""
    for form in (PLACE, DIRECTION):
        for whole in vectors_among(keys, form, tracks.dimension):
            if name in vector_keys(whole, form, tracks.dimension):
                raise InputError(
                    f"The column {name!r} is part of {FORMS[form]}. Name the input {whole!r}."
                )


def _spellings(name: str, dimension: int) -> set[str]:
    keys = [key for form in FORMS for key in keys_of(name, form, dimension)]
    return {plain(key) for key in [*keys, f"{name}_lon", f"{name}_lat"]}


def _is_past_the_limit(sheet: Sheet | None, name: str, tracks: Tracks) -> bool:
    if sheet is None or not sheet.cut:
        return False
    return not _spellings(name, tracks.dimension).isdisjoint(map(plain, sheet.headings))


def _missing(file: Spare, name: str, tracks: Tracks) -> InputError:
    if _is_past_the_limit(file.table, name, tracks):
        return InputError(
            f"{file.source}: only the first {MOST_SPARE} further columns were kept, and the input "
            f"{name!r} is not among them. Move it to the left, or give `inputs` when reading."
        )
    sheets = [sheet for sheet in (file.table, file.study) if sheet]
    headings = [heading.strip() for sheet in sheets for heading in sheet.headings]
    headings = [*filter(None, headings), *(n for n in tracks.columns if n not in INTERNAL)]
    if file.table and plain(name) in map(plain, file.table.headings):
        return InputError(
            f"{file.source}: the column {name!r} is read as a position, a time or a label, so it "
            "cannot be an input too. Copy it under another name."
        )
    number, *vectors = (listed(further.wanted(name, form, tracks)) for form in FORMS)
    held = f"Its columns are {listed(headings)}" if headings else "It has no further columns"
    return InputError(
        f"{file.source} lacks the input {name!r}: a column {number} for a number, {vectors[0]} for "
        f"a place, or {vectors[1]} for a direction. {held}. Add the input, or correct its name."
    )


def within_limit(sheet: Sheet, names: Sequence[str]) -> Sheet:
    """The first columns and those that the named inputs may need, no longer tied to the source."""
    starts = tuple(map(plain, names))
    kept = [
        index
        for count, index in enumerate(sheet.columns)
        if count < MOST_SPARE or (starts and plain(sheet.headings[index]).startswith(starts))
    ]
    columns = {index: _storable(sheet.columns[index]) for index in kept}
    return replace(sheet, columns=columns, cut=len(kept) < len(sheet.columns))


def _storable(column: pd.Series) -> pd.Series:
    """A DataFrame's cells may hold any object, and Tracks must still pickle."""
    odd = column.dtype == object and pd.api.types.infer_dtype(column) in ("mixed", "mixed-integer")
    if odd:
        column = column.map(lambda cell: cell if pd.api.types.is_scalar(cell) else str(type(cell)))
    return column.reset_index(drop=True)
