"""Text tables: CSV and its kin, as programs, people and spreadsheets save them."""

import codecs
import csv
import re
import warnings
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import pandas as pd

from swarmfield.errors import InputError
from swarmfield.formats import data_frame
from swarmfield.formats.headings import Layout, find_layout, names_a_position
from swarmfield.formats.options import ReadOptions
from swarmfield.tracks.assembly import Observations

_DELIMITERS = (",", ";", "\t", "|", " ")
_HEAD_LINES = 200
# Before 3.1, pandas rounds the last digit wrongly unless asked not to.
_OLD_PANDAS = tuple(map(int, pd.__version__.split(".")[:2])) < (3, 1)
_EXACT_FLOATS: dict[str, Any] = {"float_precision": "round_trip"} if _OLD_PANDAS else {}
_UTF16_MARKS = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)


@dataclass(frozen=True)
class _Dialect:
    delimiter: str
    headings: list[str]
    lines_above: int  # titles, comments and the header


def recognises(start: bytes) -> bool:
    return start.startswith(_UTF16_MARKS) or b"\0" not in start


def read(path: Path, options: ReadOptions) -> Observations:
    with path.open("rb") as file:
        wide = file.read(2) in _UTF16_MARKS
    for encoding in ("utf-16",) if wide else ("utf-8-sig", "cp1252"):
        try:
            return _read(path, encoding, options)
        except UnicodeError:
            continue
    raise InputError(f"{path} is not text in UTF-8, UTF-16 or Windows-1252. Save it as UTF-8.")


def _read(path: Path, encoding: str, options: ReadOptions) -> Observations:
    with path.open(encoding=encoding) as file:
        head = list(islice(file, _HEAD_LINES))
    if not any(line.strip() for line in head):
        raise InputError(f"{path} is empty. Give a table with columns such as time, id, x and y.")
    dialect = _headerless(head, options) if options.names else _find_header(head, options)
    layout = find_layout(str(path), dialect.headings, options.headings)
    body = [_split(line, dialect.delimiter) for line in head[dialect.lines_above :]]
    width = max([len(dialect.headings), *map(len, body)])
    table = _parse(path, encoding, dialect, layout, width)

    def place(row: int) -> str:
        return f"line {dialect.lines_above + row + 1}"

    if not options.names:
        spilled = table.iloc[:, len(dialect.headings) :].notna().any(axis=1)
        if spilled.any():
            raise _too_many_cells(f"{path}, {place(int(spilled.argmax()))}")
    decimal_comma = _writes_decimal_commas(body, dialect, layout)
    if decimal_comma:  # 1.234 may then be a thousand, so no column can be left to pandas
        table = _parse(path, encoding, dialect, layout, width, as_text=True)
    return data_frame.observations(
        str(path), table, layout, options, place, from_text=True, decimal_comma=decimal_comma
    )


def _split(line: str, delimiter: str) -> list[str]:
    try:
        if delimiter == " ":
            line = " ".join(line.split())
        return next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
    except csv.Error:
        return []


def _find_header(head: list[str], options: ReadOptions) -> _Dialect:
    """The last line before the numbers that names a position; failing that, the first line."""
    splits = [
        [_Dialect(d, _split(line.lstrip("# "), d), number + 1) for d in _DELIMITERS]
        for number, line in enumerate(head)
        if line.strip()
    ]
    header = None
    for ways in splits:
        fitting = [way for way in ways if names_a_position(way.headings, options.headings)]
        if fitting:
            header = next((way for way in fitting if len(way.headings) > 1), fitting[0])
        elif header and any(map(_is_number, ways[_DELIMITERS.index(header.delimiter)].headings)):
            break
    return header or max(splits[0], key=lambda way: len(way.headings))


def _headerless(head: list[str], options: ReadOptions) -> _Dialect:
    names = list(options.names)
    x = next((n for n, name in enumerate(names) if names_a_position([name], {})), 0)
    for number, line in enumerate(head):
        # The comma comes last, since it may be a decimal mark.
        for delimiter in () if line.startswith("#") else (";", "\t", "|", ",", " "):
            cells = _split(line, delimiter)
            enough = len(cells) >= len(names)
            if enough and (_is_number(cells[x]) or sum(map(_is_number, cells)) > 1):
                return _Dialect(delimiter, names, number)
    raise InputError(
        f"--columns gives {len(names)} names, but no line near the top of the file has that many "
        f"cells with a number under {names[x]!r}. Give one name a column, in the file's order."
    )


def _is_number(cell: str) -> bool:
    return bool(re.fullmatch(r"\s*[+-]?(\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d+)?\s*", cell))


def _writes_decimal_commas(body: list[list[str]], dialect: _Dialect, layout: Layout) -> bool:
    numeric = [c.index for role, c in layout.columns.items() if role not in data_frame.LABELS]
    cells = [row[n].strip() for row in body for n in numeric if n < len(row)]
    commas = [cell for cell in cells if re.fullmatch(r"[+-]?[\d.]*,\d+([eE][+-]?\d+)?", cell)]
    if any(re.fullmatch(r"[+-]?(0\.\d+|[\d,]*\.(\d\d?|\d{4,}))", cell) for cell in cells):
        return False
    plain = any(not re.fullmatch(r"[+-]?[1-9]\d{0,2},\d{3}", cell) for cell in commas)
    return plain or (bool(commas) and dialect.delimiter == ";")


def _parse(
    path: Path, encoding: str, dialect: _Dialect, layout: Layout, width: int, as_text: bool = False
) -> pd.DataFrame:
    text = [c.index for role, c in layout.columns.items() if as_text or role in data_frame.LABELS]
    missing: dict[Any, list[str]] = {
        n: [""] if n in text else ["", "nan", "NaN"] for n in range(width)
    }
    with path.open(encoding=encoding) as file, warnings.catch_warnings():
        for _ in range(dialect.lines_above):
            file.readline()
        warnings.simplefilter("error", pd.errors.ParserWarning)
        warnings.simplefilter("ignore", pd.errors.DtypeWarning)
        try:
            table: pd.DataFrame = pd.read_csv(
                file,
                sep=r"\s+" if dialect.delimiter == " " else dialect.delimiter,
                header=None,
                names=list(range(width)),
                index_col=False,
                dtype=dict.fromkeys(text, str),
                keep_default_na=False,
                na_values=missing,
                skipinitialspace=True,
                skip_blank_lines=False,  # so that rows keep their line numbers
                **_EXACT_FLOATS,
            )
        except (pd.errors.ParserError, pd.errors.ParserWarning) as error:
            if line := re.search(r"fields in line (\d+)", str(error)):
                where = f"{path}, line {int(line[1]) + dialect.lines_above}"
                raise _too_many_cells(where) from None
            raise InputError(
                f"{path} is not a well-formed table ({str(error).strip()}). Look for an unclosed "
                "quotation mark, or save it again as CSV."
            ) from None
    return table


def _too_many_cells(where: str) -> InputError:
    return InputError(
        f"{where} has more cells than there are columns. Give every column a heading, and put "
        "quotation marks round any cell that holds the separator."
    )
