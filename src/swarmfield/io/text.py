"""The top of a text table: its encoding, its separator and the line that is its header."""

import codecs
import csv
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

from swarmfield.data.units import is_known
from swarmfield.errors import InputError
from swarmfield.io.file import File
from swarmfield.io.headings import bare, names_a_position
from swarmfield.io.options import ReadOptions

_DELIMITERS = (",", ";", "\t", "|", " ")
_HEAD_LINES = 200
_HEAD_BYTES = 1 << 21
_UTF16_MARKS = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
_NUMBER = re.compile(r"\s*[+\-\N{MINUS SIGN}]?(\d+([.,]\d*)?|[.,]\d+)([eE][+-]?\d+)?\s*")


@dataclass(frozen=True)
class Header:
    delimiter: str
    headings: list[str]
    lines_above: int  # of the first row: titles, comments and the header itself

    @cached_property
    def names(self) -> list[str]:
        """The headings without case, punctuation and units."""
        return [bare(heading)[0] for heading in self.headings]


def is_text(file: File) -> bool:
    return file.start.startswith(_UTF16_MARKS) or b"\0" not in file.start


def encodings(file: File) -> tuple[str, ...]:
    return ("utf-16",) if file.start.startswith(_UTF16_MARKS) else ("utf-8-sig", "cp1252")


def undecodable(file: File) -> InputError:
    return InputError(f"{file} is not text in UTF-8, UTF-16 or Windows-1252. Save it as UTF-8.")


def head(file: File) -> list[str]:
    """The first lines, without their ends. A file that is not text has none."""
    return file.once(_head)


def _head(file: File) -> list[str]:
    with file.path.open("rb") as stream:
        data = stream.read(_HEAD_BYTES if is_text(file) else 0)
    for encoding in encodings(file):
        try:
            text = codecs.getincrementaldecoder(encoding)().decode(data)
        except UnicodeError:
            continue
        *whole, rest = re.split(r"\r\n|\r|\n", text, maxsplit=_HEAD_LINES)
        ended = len(whole) < _HEAD_LINES and len(data) < _HEAD_BYTES
        if not (whole or ended):
            raise InputError(f"{file}: line 1 is over the limit of 2 MB. Give one row a line.")
        return [*whole, rest] if ended and rest else whole
    raise undecodable(file)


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


def header_where(file: File, fits: Callable[[list[str]], bool]) -> Header | None:
    """The first line whose names fit: how a tracker's table is told from others."""
    return next((way for way in file.once(_worded_lines) if fits(way.names)), None)


def require_header(file: File, header: Header | None, needs: str) -> Header:
    if header is None:
        raise InputError(f"{file} has no header with {needs}. Check the file, or drop `format`.")
    return header


def _ways(line: str, number: int) -> list[Header]:
    return [Header(d, split(line.lstrip("# "), d), number + 1) for d in _DELIMITERS]


def _worded_lines(file: File) -> list[Header]:
    worded = [(line, n) for n, line in enumerate(head(file)) if re.match(r"\W*[^\W\d]", line)]
    return [way for line in worded[:20] for way in _ways(*line) if len(way.headings) > 1]


def find_header(file: File, options: ReadOptions) -> Header:
    """The last line before the numbers that names a position; failing that, the first line."""
    filled = [(line, number) for number, line in enumerate(head(file)) if line.strip()]
    if not filled:
        raise InputError(
            f"{file} is empty, or is not text. Give a table with columns such as time, id, x and y."
        )
    if options.names:
        return headerless(file, list(options.names))
    header = None
    for line in filled:
        ways = _ways(*line)
        fitting = [way for way in ways if names_a_position(way.headings, options.headings)]
        if fitting:
            header = next((way for way in fitting if len(way.headings) > 1), fitting[0])
        elif header and any(map(is_number, ways[_DELIMITERS.index(header.delimiter)].headings)):
            break
    return with_units_row(file, header or max(_ways(*filled[0]), key=lambda way: len(way.headings)))


def with_units_row(file: File, header: Header) -> Header:
    """Join a row of units under the header, if there is one, to the headings."""
    row = next(iter(rows_below(file, header)), None)
    if row is None or any(map(is_number, row.headings)):
        return header
    units = [cell.strip().strip("()[]") for cell in row.headings]
    bracketed = any(re.fullmatch(r"\s*(\(.+\)|\[.+\])\s*", cell) for cell in row.headings)
    known = [is_known(unit) for unit in units if unit.strip("-")]
    if not (bracketed or 2 * sum(known) >= len(known)):
        return header
    if header.delimiter == " " and len(units) != len(header.headings):
        raise InputError(
            f"{file}, line {row.lines_above}: {len(units)} units stand under "
            f"{len(header.headings)} headings. Give each column a unit, or - for none."
        )
    units += [""] * len(header.headings)
    headings = [
        f"{heading} ({unit})" if unit.strip("-") and bare(heading)[1] is None else heading
        for heading, unit in zip(header.headings, units, strict=False)
    ]
    return replace(row, headings=headings)


def headerless(file: File, names: list[str]) -> Header:
    x = next((n for n, name in enumerate(names) if names_a_position([name], {})), 0)
    for number, line in enumerate(head(file)):
        # The comma comes last, since it may be a decimal mark.
        for delimiter in () if line.startswith("#") else (";", "\t", "|", ",", " "):
            cells = split(line, delimiter)
            enough = len(cells) >= len(names)
            if enough and (is_number(cells[x]) or sum(map(is_number, cells)) > 1):
                return Header(delimiter, names, number)
    raise InputError(
        f"{file}: the columns are to be {','.join(names)}, but no line near the top has that many "
        f"cells with a number under {names[x]!r}. Give `columns` one name a column, in order."
    )
