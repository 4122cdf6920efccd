"""Text tables, such as CSV: first the encoding, the separator and the header, and then the rows.

Arrow reads the rows of a regular table quickly, and pandas those of any other.
"""

import codecs
import csv
import os
import re
import warnings
from collections.abc import Callable, Collection, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pyarrow
import pyarrow.csv

from swarmfield.data import Observations
from swarmfield.data.units import is_unit
from swarmfield.errors import InputError
from swarmfield.io.formats import SMALL_BYTES, File, ReadOptions, once_per_file, require_rows
from swarmfield.io.tables import data_frame
from swarmfield.io.tables.cells import Table
from swarmfield.io.tables.headings import find_layout, name_and_unit, names_a_position

_DELIMITERS = (",", ";", "\t", "|", " ")
_HEAD_LINES = 200
_HEAD_BYTES = 1 << 21
_UTF16_MARKS = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
_NUMBER = re.compile(r"\s*[+\-\N{MINUS SIGN}]?(\d+([.,]\d*)?|[.,]\d+)([eE][+-]?\d+)?\s*")
# Before 3.1, pandas rounds the last digit wrongly unless asked not to.
_OLD_PANDAS = tuple(map(int, pd.__version__.split(".")[:2])) < (3, 1)
_EXACT_FLOATS: dict[str, Any] = {"float_precision": "round_trip"} if _OLD_PANDAS else {}
_MOST_THREADS = 8
_BLOCK, _STRETCH = 1 << 19, 1 << 26  # bytes
_MISSING = ["", "nan", "NaN", "NA"]
_Columns = dict[int, pd.Series]


@dataclass(frozen=True)
class Header:
    delimiter: str
    headings: list[str]
    lines_above: int  # of the first row: titles, comments and the header itself

    @cached_property
    def names(self) -> list[str]:
        """The headings in lower case, without spaces, punctuation and units."""
        return [name_and_unit(heading)[0] for heading in self.headings]


def read(file: File, options: ReadOptions, header: Header | None = None) -> Observations:
    """A table with a row for each particle and time. Its header is looked for unless given."""
    header = header or find_header(file, options)
    layout = find_layout(str(file), header.headings, options.headings)
    table = load(file, header, *layout.indices(), more_cells=bool(options.names))
    return data_frame.observations(table, layout, options)


def is_text(file: File) -> bool:
    return file.start.startswith(_UTF16_MARKS) or b"\0" not in file.start


def encodings(file: File) -> tuple[str, ...]:
    return ("utf-16",) if file.start.startswith(_UTF16_MARKS) else ("utf-8-sig", "cp1252")


def undecodable(file: File) -> InputError:
    return InputError(f"{file} is not text in UTF-8, UTF-16 or Windows-1252. Save it as UTF-8.")


@once_per_file
def head(file: File) -> list[str]:
    """The first lines, without their ends. A file that is not text has none."""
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
            raise InputError(f"{file}: line 1 is over the limit of 2 MB. Give each row a line.")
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


def _splits(line: str, number: int) -> list[Header]:
    return [Header(d, split(line.lstrip("# "), d), number + 1) for d in _DELIMITERS]


@once_per_file
def _header_candidates(file: File) -> list[Header]:
    worded = [(line, n) for n, line in enumerate(head(file)) if re.match(r"\W*[^\W\d]", line)]
    return [way for line in worded[:20] for way in _splits(*line) if len(way.headings) > 1]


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
        ways = _splits(*line)
        fitting = [way for way in ways if names_a_position(way.headings, options.headings)]
        if fitting:
            header = next((way for way in fitting if len(way.headings) > 1), fitting[0])
        elif header and any(map(is_number, ways[_DELIMITERS.index(header.delimiter)].headings)):
            break
    header = header or max(_splits(*filled[0]), key=lambda way: len(way.headings))
    return with_units_row(file, header)


def with_units_row(file: File, header: Header) -> Header:
    """Join a row of units under the header, if there is one, to the headings."""
    row = next(iter(rows_below(file, header)), None)
    if row is None or any(map(is_number, row.headings)):
        return header
    units = [cell.strip().strip("()[]") for cell in row.headings]
    bracketed = any(re.fullmatch(r"\s*(\(.+\)|\[.+\])\s*", cell) for cell in row.headings)
    known = [is_unit(unit) for unit in units if unit.strip("-")]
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
        f"cells with a number under {names[x]!r}. In `columns`, name each column in order."
    )


def load(
    file: File,
    header: Header,
    numbers: Collection[int],
    labels: Collection[int] = (),
    *,
    more_cells: bool = False,
) -> Table:
    """The columns at these indices. With `more_cells`, rows may be longer than the header."""
    body = [row.headings for row in rows_below(file, header)]
    width = max([len(header.headings), *map(len, body)])
    _require_size(file, width)
    unheaded = () if more_cells else range(len(header.headings), width)
    # With decimal commas 1.234 may be a thousand, so no column can be left to a parser.
    comma = _writes_decimal_commas(body, header.delimiter, numbers)
    as_text = {*labels, *unheaded, *(numbers if comma else ())}
    columns = None if comma else _with_arrow(file, header, width, set(numbers) - as_text, as_text)
    if columns is None:
        columns = _with_pandas(file, header, width, as_text)

    def place(row: int) -> str:
        return f"line {header.lines_above + row + 1}"

    for index in unheaded:
        if (spilled := columns[index].notna()).any():
            raise _too_many_cells(f"{file}, {place(int(spilled.argmax()))}")
    return Table(str(file), header.headings, columns, place, from_text=True, decimal_comma=comma)


def _require_size(file: File, width: int) -> None:
    """Every line becomes a row of full width, however short it is."""
    end = ord("\r" if b"\r" in file.start else "\n")

    def lines_from(first: int) -> int:
        block, found = bytearray(_BLOCK), 0
        with file.path.open("rb", buffering=0) as stream:
            stream.seek(first)
            for _ in range(_STRETCH // _BLOCK):
                size = stream.readinto(block) or 0
                found += int(np.count_nonzero(np.frombuffer(block, np.uint8, size) == end))
                if not size:
                    break
        return found

    with ThreadPoolExecutor(_MOST_THREADS) as pool:
        lines = sum(pool.map(lines_from, range(0, file.size, _STRETCH)))
    require_rows(file, lines)
    if 8 * lines * width > max(SMALL_BYTES, 16 * file.size):
        raise InputError(
            f"{file} has {lines:,} lines and {width:,} columns in only {file.size:,} bytes. "
            "Delete its empty lines."
        )


def _writes_decimal_commas(body: list[list[str]], delimiter: str, numbers: Collection[int]) -> bool:
    cells = [row[n].strip() for row in body for n in numbers if n < len(row)]
    commas = [cell for cell in cells if re.fullmatch(r"[+-]?[\d.]*,\d+([eE][+-]?\d+)?", cell)]
    if any(re.fullmatch(r"[+-]?(0\.\d+|[\d,]*\.(\d\d?|\d{4,}))", cell) for cell in cells):
        return False
    plain = any(not re.fullmatch(r"[+-]?[1-9]\d{0,2},\d{3}", cell) for cell in commas)
    return plain or (bool(commas) and delimiter == ";")


def _with_arrow(
    file: File, header: Header, width: int, numbers: set[int], labels: set[int]
) -> _Columns | None:
    """None unless the text is UTF-8, the rows are alike, and every number is plainly one."""
    if header.delimiter == " " or "utf-16" in encodings(file):
        return None
    label = pyarrow.dictionary(pyarrow.int32(), pyarrow.string())
    types = {str(n): label if n in labels else pyarrow.float64() for n in numbers | labels}
    try:
        # Given a name, Arrow would unzip the file by its ending.
        with _on_all_cores(), pyarrow.OSFile(str(file.path)) as stream:
            table = pyarrow.csv.read_csv(
                stream,
                pyarrow.csv.ReadOptions(
                    skip_rows=header.lines_above,
                    column_names=[str(n) for n in range(width)],
                    block_size=1 << 23,
                ),
                # An unclosed quotation mark would swallow rows, so quoting is undone below.
                pyarrow.csv.ParseOptions(
                    delimiter=header.delimiter, quote_char=False, ignore_empty_lines=False
                ),
                pyarrow.csv.ConvertOptions(
                    column_types=types, include_columns=list(types), null_values=_MISSING
                ),
            )
            found = table.to_pandas(split_blocks=True)  # the columns in parallel
    except (pyarrow.ArrowException, UnicodeError):
        return None
    columns = {n: pd.Series(found[str(n)].to_numpy(), copy=False) for n in numbers}
    for n in labels:
        cells = found[str(n)].cat
        names = cells.categories.str.replace(r'^\s*"([^"]*)"$', r"\1", regex=True)
        if names.has_duplicates or names.str.contains('"').any():
            return None
        columns[n] = cells.rename_categories(names)
        if "" in names:
            columns[n] = columns[n].cat.remove_categories("")
    return columns


@contextmanager
def _on_all_cores() -> Iterator[None]:
    """Arrow obeys OMP_NUM_THREADS, which is often 1 for the sake of linear algebra."""
    usual = pyarrow.cpu_count()
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    pyarrow.set_cpu_count(max(usual, min(cores or 1, _MOST_THREADS)))
    try:
        yield
    finally:
        pyarrow.set_cpu_count(usual)


def _with_pandas(file: File, header: Header, width: int, as_text: set[int]) -> _Columns:
    missing: dict[Any, list[str]] = {n: [""] if n in as_text else _MISSING for n in range(width)}
    for encoding in encodings(file):
        try:
            with file.path.open(encoding=encoding) as stream, warnings.catch_warnings():
                for _ in range(header.lines_above):
                    stream.readline()
                warnings.simplefilter("error", pd.errors.ParserWarning)
                warnings.simplefilter("ignore", pd.errors.DtypeWarning)
                table: pd.DataFrame = pd.read_csv(
                    stream,
                    sep=r"\s+" if header.delimiter == " " else header.delimiter,
                    header=None,
                    names=list(range(width)),
                    index_col=False,
                    dtype=dict.fromkeys(as_text, str),
                    keep_default_na=False,
                    na_values=missing,
                    skipinitialspace=True,
                    skip_blank_lines=False,  # so that rows keep their line numbers
                    **_EXACT_FLOATS,
                )
        except UnicodeError:
            continue
        except (pd.errors.ParserError, pd.errors.ParserWarning) as error:
            if line := re.search(r"fields in line (\d+)", str(error)):
                raise _too_many_cells(f"{file}, line {int(line[1]) + header.lines_above}") from None
            raise InputError(
                f"{file} is not a well-formed table ({str(error).strip()}). Look for an unclosed "
                "quotation mark, or save it again as CSV."
            ) from None
        return {n: table[n] for n in range(width)}
    raise undecodable(file)


def _too_many_cells(where: str) -> InputError:
    return InputError(
        f"{where} has more cells than there are columns. Give every column a heading, and put "
        "quotation marks round any cell that holds the separator."
    )
