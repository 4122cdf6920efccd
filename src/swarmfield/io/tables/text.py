"""The rows of a text table, such as CSV."""

import csv
import re
import warnings
from collections.abc import Collection
from dataclasses import replace
from typing import Any, Literal

import pandas as pd
import pyarrow

from swarmfield.data import Observations
from swarmfield.errors import InputError
from swarmfield.io.decoding import encoding, has_stray_bytes, open_text, survey
from swarmfield.io.formats import SMALL_BYTES, File, ReadOptions, require_rows
from swarmfield.io.tables import data_frame
from swarmfield.io.tables.cells import Cells, Table
from swarmfield.io.tables.headers import Header, find_header, head, rows_below
from swarmfield.io.tables.headers import header_with as header_with  # for a new tracker's format
from swarmfield.io.tables.headings import Layout, find_layout

# Before 3.1, pandas rounds the last digit wrongly unless asked not to.
_OLD_PANDAS = tuple(map(int, pd.__version__.split(".")[:2])) < (3, 1)
_EXACT_FLOATS: dict[str, Any] = {"float_precision": "round_trip"} if _OLD_PANDAS else {}
_MISSING = ["", "nan", "NaN", "NA", "-"]
_TEXT = pd.ArrowDtype(pyarrow.string())  # the one type of text that pandas parses quickly


def read(file: File, options: ReadOptions, header: Header | None = None) -> Observations:
    """A table with a row for each particle and time. Its header is looked for unless given."""
    return read_with(file, options, header or find_header(file, options))[0]


def read_with(
    file: File, options: ReadOptions, header: Header, *names: str, layout: Layout | None = None
) -> tuple[Observations, dict[str, Cells]]:
    """The rows, and the cells of those further columns with these names that the table has."""
    layout = layout or find_layout(str(file), header.headings, options.headings)
    further = {name: header.names.index(name) for name in names if name in header.names}
    numbers, labels = layout.indices()
    labels += [index for index in further.values() if index not in numbers]
    table = load(file, header, numbers, labels, more_cells=bool(options.names))
    rows = data_frame.observations(table, layout, options)
    used = {header.headings[index].strip() for index in further.values()}
    rows = replace(rows, unused=tuple(name for name in rows.unused if name not in used))
    return rows, {name: table.cells(index) for name, index in further.items()}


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
    # With decimal commas 1.234 may be a thousand, so no column can be left to the parser.
    comma = _writes_decimal_commas(body, header.delimiter, numbers)
    as_text = {*labels, *unheaded, *(range(width) if comma else ())}
    parsed = _parsed(file, header, width, as_text, csv.QUOTE_MINIMAL)
    if stray_quote := parsed is None:  # as in a column of remarks, where it does no harm
        parsed = _parsed(file, header, width, as_text, csv.QUOTE_NONE)
    assert parsed is not None

    def place(row: int) -> str:
        return f"line {header.lines_above + row + 1}"

    for index in unheaded:
        if (spilled := parsed[index].notna()).any():
            raise _too_many_cells(f"{file}, {place(int(spilled.argmax()))}")
    columns = {index: parsed[index] for index in (*numbers, *labels)}
    table = Table(str(file), header.headings, columns, place, from_text=True, decimal_comma=comma)
    table = replace(table, whole=parsed, lines_above=header.lines_above)
    for index in columns if stray_quote else ():
        table.cells(index).refuse(
            columns[index].astype("string").str.startswith('"', na=False),
            "has a quotation mark, and one in this file is never closed. Close or delete that one",
        )
    for index in () if survey(file).ascii else labels:
        lost = columns[index].str.contains("\N{REPLACEMENT CHARACTER}", na=False)
        if lost.any() and has_stray_bytes(file):
            name = encoding(file).removesuffix("-sig")
            table.cells(index).refuse(lost, f"is not text in {name}. Pass another `encoding`")
    return table


def _require_size(file: File, width: int) -> None:
    """Every line becomes a row of full width, however short it is."""
    require_rows(file, lines := survey(file).lines)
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


def _parsed(
    file: File, header: Header, width: int, as_text: set[int], quoting: Literal[0, 3]
) -> pd.DataFrame | None:
    """None if a quotation mark that is left open swallows rows."""
    missing: dict[Any, list[str]] = {n: [""] if n in as_text else _MISSING for n in range(width)}
    # pandas reads a path on all cores, but miscounts the lines to skip if they hold a stray
    # quotation mark, or end in a bare carriage return.
    *titles, last = head(file)[: header.lines_above] or [""]
    odd = '"' in "".join(titles) or last.count('"') % 2 or re.search(b"\r[^\n]", file.start)
    skipped = header.lines_above if odd else 0
    # Skipping spaces and replacing stray bytes are slow, so pandas is asked only if need be.
    plain = survey(file).ascii and encoding(file) == "utf-8-sig"
    spaced = survey(file).spaces > sum(line.count(" ") for line in (*titles, last))
    try:
        with open_text(file) as stream, warnings.catch_warnings():
            for _ in range(skipped):
                stream.readline()
            warnings.simplefilter("error", pd.errors.ParserWarning)
            warnings.simplefilter("ignore", pd.errors.DtypeWarning)
            table: pd.DataFrame = pd.read_csv(
                stream if odd else file.path,
                sep=r"\s+" if header.delimiter == " " else header.delimiter,
                encoding=encoding(file),
                encoding_errors="strict" if plain else "replace",
                quoting=quoting,
                compression=None,
                skiprows=header.lines_above - skipped,
                header=None,
                names=list(range(width)),
                index_col=False,
                dtype=dict.fromkeys(as_text, _TEXT),
                keep_default_na=False,
                na_values=missing,
                skipinitialspace=spaced,
                skip_blank_lines=False,  # so that rows keep their line numbers
                **_EXACT_FLOATS,
            )
    except (pd.errors.ParserError, pd.errors.ParserWarning) as error:
        if "EOF inside string" in str(error):
            return None
        if line := re.search(r"fields in line (\d+)", str(error)):
            raise _too_many_cells(f"{file}, line {int(line[1]) + skipped}") from None
        raise InputError(
            f"{file} is not a well-formed table ({str(error).strip()}). Save it again as CSV."
        ) from None
    if header.lines_above + len(table) >= survey(file).lines:
        return table
    # A cell may hold line breaks, but hardly a whole row with numbers in it.
    between = re.escape(header.delimiter)
    row = rf"\n(?:[^\n{between}]*{between}){{{max(width - 2, 1)}}}"
    texts = (table[n].astype("string") for n in table if table[n].dtype.kind in "OU")
    rows = (text[text.str.contains(row, na=False)] for text in texts)
    swallowed = any(text.str.contains(rf"{between}-?\d").any() for text in rows)
    return None if swallowed and quoting == csv.QUOTE_MINIMAL else table


def _too_many_cells(where: str) -> InputError:
    return InputError(
        f"{where} has more cells than there are columns. Give every column a heading, and put "
        "quotation marks round any cell that holds the separator."
    )
