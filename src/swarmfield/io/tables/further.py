"""Which of a table's further columns hold an input, and their numbers in the tracks' terms."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from swarmfield.arrays import Floats, Ints
from swarmfield.data import Tracks
from swarmfield.data.axes import DIRECTION, PLACE, axis_names, vector_keys
from swarmfield.data.coordinates import Coordinates
from swarmfield.data.spare import Sheet, Spare
from swarmfield.data.units import canonical_unit, is_length, ratio
from swarmfield.errors import InputError
from swarmfield.io.tables.cells import Cells
from swarmfield.io.tables.headings import listed, name_and_unit

NUMBER = ""
FORMS = {NUMBER: "a number", PLACE: "a place", DIRECTION: "a direction"}
_DEGREES = ("lon longitude long lng", "lat latitude")
_UNIT = re.compile(r"\s*(\(.*\)|\[.*\]|/.+)$")


@dataclass(frozen=True)
class Found:
    """The columns of one input in one table."""

    sheet: Sheet
    form: str
    indices: list[int]

    @property
    def headings(self) -> list[str]:
        return [self.sheet.headings[index].strip() for index in self.indices]

    @property
    def units(self) -> list[str | None]:
        return [name_and_unit(heading)[1] for heading in self.headings]


def plain(heading: str) -> str:
    """What two spellings of one heading have in common."""
    return name_and_unit(heading)[0] or heading.strip()


def bare(heading: str) -> str:
    """A heading as it was typed, without a unit in brackets or after a slash."""
    return _UNIT.sub("", heading.strip()) or heading.strip()


def keys_of(name: str, form: str, dimension: int) -> list[str]:
    return [name] if form == NUMBER else vector_keys(name, form, dimension)


def wanted(name: str, form: str, like: Tracks) -> list[str]:
    """The headings that a table has for this form of an input."""
    keys = keys_of(name, form, like.dimension)
    in_degrees = form == PLACE and like.coordinates.origin
    return [f"{name}_lon", f"{name}_lat", *keys[2:]] if in_degrees else keys


def find(sheet: Sheet, name: str, like: Tracks, forms: Sequence[str] = (*FORMS,)) -> Found | None:
    names = {index: plain(sheet.headings[index]) for index in sheet.columns}

    def column(key: str) -> int | None:
        axis = key[len(name) + 1 :]
        words = next((each.split() for each in _DEGREES if axis == each[:3]), [])
        spellings = {plain(key), *(plain(f"{name}_{word}") for word in words)}
        loose = [index for index, each in names.items() if each in spellings]
        exact = [index for index in loose if sheet.headings[index].strip() == key]
        if len(matches := exact or loose) > 1:
            rivals = listed([sheet.headings[index] for index in matches])
            raise InputError(f"{sheet.source}: {rivals} could each be {key!r}. Keep one of them.")
        return next(iter(matches), None)

    found = []
    for form in forms:
        keys = wanted(name, form, like)
        indices = [column(key) for key in keys]
        if present := [index for index in indices if index is not None]:
            found.append(Found(sheet, form, present))
        if present and None in indices:
            raise InputError(
                f"{sheet.source}: the input {name!r} is {FORMS[form]}, and has "
                f"{listed(found[-1].headings)} but no column {keys[indices.index(None)]!r}. Add it."
            )
    if len(found) > 1:
        rivals = " or ".join(f"{FORMS[each.form]} ({listed(each.headings)})" for each in found)
        raise InputError(f"{sheet.source}: the input {name!r} could be {rivals}. Rename one.")
    if not found and like.coordinates.origin and column(f"{name}_x") is not None:
        raise InputError(
            f"{sheet.source}: the positions are in degrees, so the place {name!r} must be too. "
            f"Give it as {listed(wanted(name, PLACE, like))}."
        )
    return next(iter(found), None)


def vector_names(sheet: Sheet, like: Tracks) -> list[tuple[str, str]]:
    """The name and form of each input whose headings speak of a place or a direction."""
    headings = [sheet.headings[index] for index in sheet.columns]
    present = set(map(plain, headings))
    names: dict[tuple[str, str], tuple[str, str]] = {}
    for form in (DIRECTION, PLACE):
        axes = axis_names(form, like.dimension)
        axes += " ".join(_DEGREES).split() if form == PLACE and like.coordinates.origin else []
        ending = re.compile(rf"(.+?)([\W_]*)({'|'.join(axes)})([_ ](?:[cmk]?m|um|px))?", re.I)
        for heading in list(headings):
            if not (match := ending.fullmatch(bare(heading))):
                continue
            # Without a break before the axis, "lux" would be a place.
            whole = like.dimension > 1 and {*map(plain, wanted(match[1], form, like))} <= present
            if match[2] or whole:
                names.setdefault((plain(match[1]), form), (match[1], form))
                headings.remove(heading)
    return list(names.values())


def cells(sheet: Sheet, index: int, rows: Ints) -> Cells:
    heading = sheet.headings[index]
    return Cells(
        sheet.columns[index].iloc[rows].reset_index(drop=True),
        lambda row: f"{sheet.source}, {sheet.place(int(rows[row]))}, column {heading!r}",
        from_text=sheet.lines_above is not None,
        decimal_comma=sheet.decimal_comma,
    )


def values(found: Found, rows: Ints, file: Spare, like: Tracks) -> Floats:
    """(rows, columns), moved as the positions or the velocities of `file` were."""
    columns = [cells(found.sheet, index, rows) for index in found.indices]
    numbers = np.column_stack([each.quantities() for each in columns])
    if found.form == NUMBER:
        return numbers
    if found.form == PLACE and like.coordinates.origin:
        for column, degrees, limit in zip(columns, numbers.T, (360, 90), strict=False):
            column.refuse(np.abs(degrees) > limit, "is no place on Earth. Give decimal degrees")
        numbers[:, 2:] *= ratio(found.units[-1], "m") or 1
        metres = like.coordinates.from_file(numbers)
        return np.where(np.isfinite(metres), metres, np.nan)
    factors = [_factor(found, unit or "", file, like) for unit in found.units]
    return Coordinates(file.y_down).scaled(numbers * factors)


def _factor(found: Found, unit: str, file: Spare, like: Tracks) -> float:
    """A heading that states no unit has that of the file's positions or velocities."""
    length, _, time = (canonical_unit(part) for part in unit.partition("/"))
    if file.scale and is_length(length or "") and not is_length(file.length_unit or ""):
        # It is measured already, so the scale of the pixels does not apply.
        file = replace(file, length=1.0, length_unit=like.units.length)
    factor = ratio(length, file.length_unit)
    stated = {length, file.length_unit} - {None}
    if found.form == PLACE and factor is None and len(stated) > 1:
        raise InputError(
            f"{found.sheet.source}: {found.headings[0]!r} is in {length}, and the positions in "
            f"{file.length_unit}. Convert them to one unit."
        )
    per = 1.0 if found.form == PLACE else (ratio(time, file.time_unit) or 1) * file.time
    return (factor or 1) * file.length / per
