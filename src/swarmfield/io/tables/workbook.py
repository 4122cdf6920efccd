"""Excel workbooks. The sheet of tracks is written out as CSV, and read as any text table is."""

import csv
import warnings
import zipfile
from collections.abc import Callable, Iterator
from contextlib import closing
from datetime import timedelta
from itertools import islice
from pathlib import Path
from typing import Any

from swarmfield.errors import InputError
from swarmfield.io.formats import File, parsing, require_bytes
from swarmfield.io.tables.headers import is_number
from swarmfield.io.tables.headings import name_and_unit, names_a_clock, names_a_position
from swarmfield.notes import note

_SHEET_ROWS = 1_048_576  # all that a spreadsheet has
_SHEET_CELLS = 50_000_000


def is_workbook(file: File) -> bool:
    with parsing(file, "npz or xlsx"), zipfile.ZipFile(file.path) as archive:
        if "xl/workbook.xml" not in archive.namelist():
            return False
        expanded = sum(member.file_size for member in archive.infolist())
    require_bytes(file, expanded, file.size, text=True)
    return True


def sheets_as_text(file: File, scratch: Callable[[], Path]) -> list[File]:
    """Each sheet of tracks as CSV, a row to a line, so that one set of rules reads both."""
    from openpyxl import load_workbook

    with file.path.open("rb") as stream, parsing(file, "xlsx"), warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)  # of styles and extensions
        with closing(
            load_workbook(stream, read_only=True, data_only=True, keep_links=False)
        ) as book:
            tables, files = _likeliest(file, book.worksheets), []
            if len(tables) == 1 < len(book.worksheets):
                note(f"{file}: reading only the sheet {tables[0].title!r}.")
            for sheet in tables:
                with (target := scratch()).open("w", encoding="utf-8", newline="") as out:
                    csv.writer(out, lineterminator="\n").writerows(_rows(file, sheet))
                title = sheet.title if len(tables) > 1 else None
                files.append(File(file.name, target, from_workbook=True, sheet=title))
    return files


def _likeliest(file: File, sheets: list[Any]) -> list[Any]:
    """The sheets that name a position; failing that, those with rows of numbers.

    Failing that too, it is a study or a schedule, or else the first.
    """
    tops = [(sheet, list(islice(_rows(file, sheet), 200))) for sheet in sheets]
    named = [s for s, top in tops if any(names_a_position(row, {}) is not None for row in top)]
    numeric = [sheet for sheet, top in tops if any(sum(map(is_number, row)) > 1 for row in top)]
    headed = (sheet for sheet, top in tops if any(map(_heads_a_study_or_schedule, top)))
    return named or numeric or list(headed)[:1] or sheets[:1]


def _heads_a_study_or_schedule(row: list[str]) -> bool:
    names = [name_and_unit(cell)[0] for cell in row]
    return "path" in names or names_a_clock(names)


def _rows(file: File, sheet: Any) -> Iterator[list[str]]:
    sheet.reset_dimensions()  # the size that a sheet states is often wrong
    cells, characters, stored = 0, 0, file.size
    for number, values in enumerate(sheet.iter_rows(values_only=True)):
        cells += len(values)
        if number >= _SHEET_ROWS or cells > _SHEET_CELLS:
            raise InputError(
                f"{file}: the sheet {sheet.title!r} is past the limit of {_SHEET_ROWS:,} rows and "
                f"{_SHEET_CELLS:,} cells. Save it as CSV."
            )
        # A long text is stored once, however many cells show it.
        characters += sum(len(value) for value in values if isinstance(value, str))
        require_bytes(file, characters, stored, text=True)
        yield ["" if value is None else _text(value) for value in values]


def _text(value: object) -> str:
    if isinstance(value, timedelta):
        return f"{value.days} days {value - timedelta(value.days)}"
    return " ".join(str(value).splitlines())
