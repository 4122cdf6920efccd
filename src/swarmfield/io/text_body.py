"""The rows of a text table. Arrow reads a tidy one quickly, and pandas any other."""

import os
import re
import warnings
from collections.abc import Collection, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

import numpy as np
import pandas as pd
import pyarrow
import pyarrow.csv

from swarmfield.errors import InputError
from swarmfield.io import limits, text
from swarmfield.io.cells import Table
from swarmfield.io.file import File
from swarmfield.io.text import Header

# Before 3.1, pandas rounds the last digit wrongly unless asked not to.
_OLD_PANDAS = tuple(map(int, pd.__version__.split(".")[:2])) < (3, 1)
_EXACT_FLOATS: dict[str, Any] = {"float_precision": "round_trip"} if _OLD_PANDAS else {}
_MOST_THREADS = 8
_BLOCK, _STRETCH = 1 << 19, 1 << 26  # bytes
_MISSING = ["", "nan", "NaN", "NA"]
_Columns = dict[int, pd.Series]


def load(
    file: File,
    header: Header,
    numbers: Collection[int],
    labels: Collection[int] = (),
    *,
    more_cells: bool = False,
) -> Table:
    """The columns at these indices. With `more_cells`, rows may be longer than the header."""
    body = [row.headings for row in text.rows_below(file, header)]
    width = max([len(header.headings), *map(len, body)])
    _require_size(file, width)
    unheaded = () if more_cells else range(len(header.headings), width)
    # With decimal commas 1.234 may be a thousand, so no column can be left to a parser.
    comma = _writes_decimal_commas(body, header.delimiter, numbers)
    as_text = {*labels, *unheaded, *(numbers if comma else ())}
    columns = None if comma else _tidy(file, header, width, set(numbers) - as_text, as_text)
    if columns is None:
        columns = _untidy(file, header, width, as_text)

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
    limits.require_rows(file, lines)
    if 8 * lines * width > max(limits.SMALL_BYTES, 16 * file.size):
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


def _tidy(
    file: File, header: Header, width: int, numbers: set[int], labels: set[int]
) -> _Columns | None:
    """None unless the text is UTF-8, the rows are alike, and every number is plainly one."""
    if header.delimiter == " " or "utf-16" in text.encodings(file):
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


def _untidy(file: File, header: Header, width: int, as_text: set[int]) -> _Columns:
    for encoding in text.encodings(file):
        try:
            table = _parse(file, encoding, header, width, as_text)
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
    raise text.undecodable(file)


def _parse(
    file: File, encoding: str, header: Header, width: int, as_text: set[int]
) -> pd.DataFrame:
    missing: dict[Any, list[str]] = {n: [""] if n in as_text else _MISSING for n in range(width)}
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
    return table


def _too_many_cells(where: str) -> InputError:
    return InputError(
        f"{where} has more cells than there are columns. Give every column a heading, and put "
        "quotation marks round any cell that holds the separator."
    )
