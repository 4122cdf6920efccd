"""The top of a text table: its separator, its header, and the titles and units around that."""

import csv
import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

from swarmfield.data.units import is_unit
from swarmfield.errors import InputError
from swarmfield.io.decoding import is_text, open_text
from swarmfield.io.formats import MOST_COLUMNS, File, ReadOptions, once_per_file
from swarmfield.io.tables.headings import known_names, name_and_unit, names_a_position

_DELIMITERS = (",", ";", "\t", "|", " ")
_ANGLES = ("deg", "degrees", "\N{DEGREE SIGN}")
_HEAD_LINES = 200
_HEAD_CHARACTERS = 1 << 21
_NUMBER = re.compile(r"\s*[+\-\N{MINUS SIGN}]?(\d+([.,]\d*)?|[.,]\d+)([eE][+-]?\d+)?\s*")


@dataclass(frozen=True)
class Header:
    delimiter: str
    headings: list[str]
    lines_above: int  # of the first row: titles, comments and the header itself

    @cached_property
    def names(self) -> list[str]:
        """The headings in lower case, without spaces, punctuation and units."""
        return [name_and_unit(heading)[0] for heading in self.headings]


@once_per_file
def head(file: File) -> list[str]:
    """The first lines, without their ends. A file that is not text has none."""
    if not is_text(file):
        return []
    with open_text(file) as stream:
        text = stream.read(_HEAD_CHARACTERS)
    *whole, rest = text.split("\n", _HEAD_LINES)
    ended = len(whole) < _HEAD_LINES and len(text) < _HEAD_CHARACTERS
    if not (whole or ended):
        raise InputError(f"{file}: line 1 is over the limit of 2 MB. Give each row a line.")
    lines = [*whole, rest] if ended and rest else whole
    for number, line in enumerate(lines, start=1):
        if (count := 1 + max(map(line.count, _DELIMITERS[:-1]))) > MOST_COLUMNS:
            raise InputError(
                f"{file}: line {number} has {count:,} columns, and the limit is {MOST_COLUMNS:,}. "
                "Give each particle and time a row of its own."
            )
    return lines


def split(line: str, delimiter: str) -> list[str]:
    try:
        if delimiter == " ":
            line = " ".join(line.split())
        return next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
    except csv.Error:
        return []


def is_number(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell))


def rows_below(file: File, header: Header) -> list[Header]:
    """The filled lines of the head that follow the header, each as if it were one."""
    rows = [split(line, header.delimiter) for line in head(file)[header.lines_above :]]
    return [
        Header(header.delimiter, cells, header.lines_above + n + 1)
        for n, cells in enumerate(rows)
        if any(cell.strip() for cell in cells)
    ]


def header_with(file: File, *names: str, unless: Collection[str] = ()) -> Header | None:
    """The first line with all these names (see `Header.names`) and none of those in `unless`."""
    return header_where(file, lambda found: {*names} <= {*found} and {*found}.isdisjoint(unless))


def header_where(file: File, fits: Callable[[list[str]], bool]) -> Header | None:
    """The first line whose names fit: how a tracker's table is told from others."""
    return next((way for way in _header_candidates(file) if fits(way.names)), None)


def require_header(file: File, header: Header | None, needs: str) -> Header:
    if header is None:
        raise InputError(f"{file} has no header with {needs}. Check the file, or drop `format`.")
    return header


def find_header(file: File, options: ReadOptions) -> Header:
    """The line before the rows that names a position; failing that, the first line."""
    filled = [(line, number) for number, line in enumerate(head(file)) if line.strip()]
    if not filled:
        raise InputError(
            f"{file} is empty, or is not text. Give a table with columns such as time, id, x and y."
        )
    if options.names:
        return headerless(file, list(options.names))
    header, _ = _header_and_first_row(file, options.headings)
    header = header or max(splits(*filled[0]), key=lambda way: len(way.headings))
    return with_units_row(file, header)


def splits(line: str, number: int) -> list[Header]:
    return [Header(d, split(line.lstrip("# "), d), number + 1) for d in _DELIMITERS]


def _header_and_first_row(
    file: File, renamed: Mapping[str, str]
) -> tuple[Header | None, int | None]:
    """A label may be spelled like a heading, so no line after the first row is looked at."""

    def merit(way: Header) -> tuple[bool, int]:
        return not any(map(is_number, way.headings)), known_names(way.names)

    header, x = None, 0
    for number, line in enumerate(head(file)):
        sure = header and merit(header) > (False, 1)  # and so no title such as "X,640"
        if header and sure and any(map(is_number, split(line, header.delimiter)[x : x + 1])):
            return header, number
        if not re.search(r"[^\W\d]", line):
            continue
        ways = splits(line, number)
        fitting = [way for way in ways if names_a_position(way.headings, renamed) is not None]
        way = next((way for way in fitting if len(way.headings) > 1), next(iter(fitting), None))
        if way and (header is None or merit(way) >= merit(header)):
            header, x = way, names_a_position(way.headings, renamed) or 0
    return header, None


@once_per_file
def _header_candidates(file: File) -> list[Header]:
    lines = head(file)[: _header_and_first_row(file, {})[1]]
    worded = [(line, n) for n, line in enumerate(lines) if re.match(r"\W*[^\W\d]", line)]
    return [way for line in worded for way in splits(*line) if len(way.headings) > 1]


def with_units_row(file: File, header: Header) -> Header:
    """Join a row of units under the header, if there is one, to the headings."""
    row = next(iter(rows_below(file, header)), None)
    if row is None or any(map(is_number, row.headings)):
        return header
    units = [cell.strip().strip("()[]") for cell in row.headings]
    bracketed = any(re.fullmatch(r"\s*(\(.+\)|\[.+\])\s*", cell) for cell in row.headings)
    known = [is_unit(unit) or unit.lower() in _ANGLES for unit in units if unit.strip("-")]
    if not (bracketed or 2 * sum(known) >= len(known)):
        return header
    if header.delimiter == " " and len(units) != len(header.headings):
        raise InputError(
            f"{file}, line {row.lines_above}: {len(units)} units stand under "
            f"{len(header.headings)} headings. Give each column a unit, or - for none."
        )
    units += [""] * len(header.headings)
    headings = [
        f"{heading} ({unit})" if unit.strip("-") and name_and_unit(heading)[1] is None else heading
        for heading, unit in zip(header.headings, units, strict=False)
    ]
    return replace(row, headings=headings)


def headerless(file: File, names: list[str]) -> Header:
    x = next((n for n, name in enumerate(names) if names_a_position([name], {}) == 0), 0)
    for number, line in enumerate(head(file)):
        # The comma comes last, since it may be a decimal mark.
        for delimiter in () if line.startswith("#") else (";", "\t", "|", ",", " "):
            cells = split(line, delimiter)
            enough = len(cells) >= len(names)
            if enough and (is_number(cells[x]) or sum(map(is_number, cells)) > 1):
                return Header(delimiter, names, number)
    raise InputError(
        f"{file}: the columns are to be {','.join(names)}, but no line near the top has that many "
        f"cells with a number under {names[x]!r}. In `columns`, name each column in order."
    )
