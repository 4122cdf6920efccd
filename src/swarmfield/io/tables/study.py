"""A study's table: how it is told from a recording, and what each of its rows says."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from swarmfield.arrays import Ints
from swarmfield.data.spare import Sheet
from swarmfield.errors import InputError
from swarmfield.io.formats import File, ReadOptions
from swarmfield.io.tables import further, parquet, sheets
from swarmfield.io.tables.cells import Cells
from swarmfield.io.tables.headers import Header, head, rows_below, splits
from swarmfield.io.tables.headings import known_names, listed, names_a_position

_NUMBERS = ("fps", "resample")
_SWITCHES = ("y_down", "cut_duplicates", "sphere", "normalise")
_TEXTS = ["format", "columns", "point", "periodic", "arena", "exit", "encoding", "dates"]
_TEXTS += ["missing", "scale", "variable", "axes", "kinds"]
_ROLES = {n.replace("_", ""): n for n in ("path", "trial", *_NUMBERS, *_SWITCHES, *_TEXTS)}
_ROLES |= {"trialid": "trial", "framerate": "fps", "exits": "exit", "normalize": "normalise"}
_SHAPE = re.compile(r"\s*(box|circle)\s*:", re.I)


@dataclass(frozen=True)
class Row:
    number: int  # in the sheet
    where: str
    typed: str  # the path, as the study has it
    path: Path
    trial: int | str | None
    flags: dict[str, Any]
    outlines: list[Path]  # the files of its arena and its exits


@dataclass(frozen=True)
class Study:
    sheet: Sheet
    folder: Path

    @property
    def conditions(self) -> Sheet:
        headings = self.sheet.headings
        columns = {
            index: column
            for index, column in self.sheet.columns.items()
            if not (_role(headings[index]) or sheets.is_row_number(headings[index]))
        }
        return replace(self.sheet, columns=columns)

    def rows(self) -> list[Row]:
        if not len(numbers := sheets.filled_rows(self.sheet)):
            raise InputError(f"{self.sheet.source} lists no recording. Give each a row.")
        cells = self._cells(numbers)
        cells["path"].refuse(cells["path"].filled().isna(), "names no recording. Fill it in")
        stated = {role: _values(role, column) for role, column in cells.items()}
        return [
            self._row(int(number), {k: v[n] for k, v in stated.items() if v[n] is not None})
            for n, number in enumerate(numbers)
        ]

    def _cells(self, numbers: Ints) -> dict[str, Cells]:
        cells: dict[str, Cells] = {}
        for index in self.sheet.columns:
            if (role := _role(self.sheet.headings[index])) in cells:
                rivals = listed([each for each in self.sheet.headings if _role(each) == role])
                raise InputError(f"{self.sheet.source}: {rivals} mean the same. Keep one of them.")
            if role:
                cells[role] = further.cells(self.sheet, index, numbers)
        return cells

    def _row(self, number: int, flags: dict[str, Any]) -> Row:
        outlines: list[Path] = []

        def placed(shape: str) -> str:
            if _SHAPE.match(shape):
                return shape
            outlines.append(self.located(shape))
            return str(outlines[-1])

        if "arena" in flags:
            flags["arena"] = placed(str(flags["arena"]))
        if (exits := flags.get("exit")) is not None:
            parts = exits.split(";") if isinstance(exits, str) else exits
            flags["exit"] = [placed(str(part)) for part in parts if str(part).strip()]
        typed, trial = str(flags.pop("path")), flags.pop("trial", None)
        where = f"{self.sheet.source}, {self.sheet.place(number)}"
        return Row(number, where, typed, self.located(typed), trial, flags, outlines)

    def located(self, typed: str) -> Path:
        """A study that was written on Windows parts its folders with backslashes."""
        path = self.folder / typed.strip()
        return path if exists(path) else self.folder / typed.strip().replace("\\", "/")


def exists(path: Path) -> bool:
    try:
        return path.exists()
    except OSError:  # as for a text that is too long to be a name
        return False


def in_file(file: File, format: str, options: ReadOptions) -> Study | None:
    """`format` is what the file was recognised as. A tracker's table is never a study."""
    if format == "parquet" and _fits(parquet.headings(file), options):
        return in_frame(file.name, parquet.load(file), options)
    if format not in ("csv", "xlsx") or "path" not in "".join(head(file)).lower():
        return None
    header = sheets.best_header(file, lambda way: _fits(way.headings, options))
    if header is None or any(_recordings_headers(file, header, options)):
        return None
    at = [_role(heading) for heading in header.headings].index("path")
    paths = [cell for row in rows_below(file, header) for cell in row.headings[at : at + 1]]
    if _is_renamed(paths, file.name.parent, options):
        return None
    labels = [n for n, each in enumerate(header.headings) if _role(each) not in (None, *_NUMBERS)]
    return Study(sheets.from_text(file, header, labels), file.name.parent)


def in_frame(name: Path, frame: pd.DataFrame, options: ReadOptions) -> Study | None:
    headings = [str(each) for each in (*frame.index.names, *frame.columns)]
    if not _fits(headings, options):
        return None
    study = Study(sheets.from_frame(str(name), frame), name.parent)
    paths = study.sheet.columns[[_role(each) for each in study.sheet.headings].index("path")]
    return None if _is_renamed([*map(str, paths[:200])], study.folder, options) else study


def _role(heading: str) -> str | None:
    role = _ROLES.get(further.plain(heading))
    # The cell "path/to/a.csv" would pass for that heading with a unit.
    return None if role == "path" and heading.strip().lower() != "path" else role


def _has_position(headings: Sequence[str], options: ReadOptions) -> bool:
    return any(names_a_position(headings, each) is not None for each in ({}, options.headings))


def _fits(headings: Sequence[str], options: ReadOptions) -> bool:
    has_path = any(heading.strip().lower() == "path" for heading in headings)
    return has_path and not _has_position(headings, options)


def _recordings_headers(file: File, header: Header, options: ReadOptions) -> Iterator[Header]:
    """Lines that would make the one with "path" a mere title, or a row with that label.

    A study's own row may hold "id,frame,x,y" in a cell, or have a treatment called X.
    """
    for number, line in enumerate(head(file)):
        is_row = number >= header.lines_above and header.delimiter in line.replace(" ", "")
        for way in splits(line, number):
            if is_row and (way.delimiter != header.delimiter or known_names(way.names) < 2):
                continue
            if len(way.headings) > 1 and _has_position(way.headings, options):
                yield way


def _is_renamed(paths: Sequence[str], folder: Path, options: ReadOptions) -> bool:
    """Names given in order may replace a recording's headings, or be for a study's files."""
    files = (folder / path.strip().replace("\\", "/") for path in paths if path.strip())
    return bool(options.names) and not any(map(exists, files))


def _values(role: str, cells: Cells) -> list[Any]:
    """What each row says of one flag, or None where the cell is empty."""
    if role == "trial":
        labels = cells.labels()
        return [[*labels.categories.tolist(), None][code] for code in labels.codes]
    if role in _NUMBERS:
        return [None if np.isnan(number) else float(number) for number in cells.numbers()]
    if role in _SWITCHES:
        complaint = "is neither yes nor no. Write one of them, or leave the cell empty"
        numbers = cells.quantities(complaint)
        cells.refuse(~np.isin(numbers, (0, 1)) & ~np.isnan(numbers), complaint)
        return [None if np.isnan(number) else bool(number) for number in numbers]
    return [
        _flag(role, cell, None if pd.isna(text) else text)
        for cell, text in zip(cells.values, cells.filled(), strict=True)
    ]


def _flag(role: str, cell: object, text: str | None) -> object:
    if isinstance(cell, dict | list | tuple):  # a DataFrame may hold the keyword's own value
        return cell
    if role == "periodic" and isinstance(cell, str) and cell.strip().lower() == "none":
        return "none"
    return text.removesuffix(".0") if text and isinstance(cell, float) else text
