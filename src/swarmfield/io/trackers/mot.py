"""MOTChallenge: frame, id and a box in pixels, and then a score and what the year's rules add.

Results end in a place in the world, which is -1, -1, -1 in 2-D. Ground truth has a flag for a
score, which is 0 for a box to ignore, and then a class and how much of the box is visible.
"""

import configparser
import re
from dataclasses import replace
from pathlib import Path

import numpy as np

from swarmfield.data import Observations, Units
from swarmfield.errors import InputError
from swarmfield.io.arrays.stores import positive_number
from swarmfield.io.formats import File, Format, ReadOptions, once_per_file, parsing
from swarmfield.io.tables import headers, text
from swarmfield.io.tables.cells import as_labels
from swarmfield.io.tables.headings import Layout, find_layout, names_a_position

_BOX = ("bbleft", "bbtop", "bbwidth", "bbheight")
_START = ["frame", "id", "bb_left", "bb_top", "bb_width", "bb_height", "conf"]
_HEADINGS = {7: _START, 9: [*_START, "class", "visibility"], 10: [*_START, "x", "y", "z"]}
_PREFIXES = ("bb", "bbox", "box", "")


def recognises(file: File) -> bool:
    if (header := _with_header(file)) is None:
        return bool(_bare(file))
    x = names_a_position(header.headings, {})
    rows = [] if x is None else headers.rows_below(file, header)
    own = (cell.replace(",", ".") for row in rows for cell in row.headings[x:][:1])
    # A table with positions beside its boxes is a plain one.
    return all(
        re.fullmatch(r"\s*[-\N{MINUS SIGN}]1(\.0*)?\s*", cell)
        for cell in own
        if headers.is_number(cell)
    )


def files_in(folder: Path) -> list[Path]:
    return [path for path in [folder / "gt" / "gt.txt"] if path.is_file()]


def read(file: File, options: ReadOptions) -> Observations:
    header = headers.headerless(file, list(options.names)) if options.names else _with_header(file)
    header = header or _bare(file) or headers.headerless(file, _START[:6])
    box = _box(header.names)
    if box is None or "x" in options.headings:
        return text.read(file, options)
    corner = {"x": header.headings[box[0]].strip(), "y": header.headings[box[1]].strip(), "z": ""}
    columns = find_layout(str(file), header.headings, corner | dict(options.headings)).columns
    further = [header.names[n] for n in box[2:]] + ["conf", "class", "visibility"]
    bare = replace(options, names=() if _with_header(file) else tuple(header.headings))
    rows, cells = text.read_with(file, bare, header, *further, layout=Layout(columns, box[:2], []))

    sizes = np.column_stack([cells[name].numbers() for name in further[:2]])
    if (inverted := (sizes < 0).any(axis=1) & rows.seen).any():
        raise InputError(
            f"{file}, {rows.place(int(inverted.argmax()))}: the box has a negative width or "
            "height. Correct it, or name the columns with `columns`."
        )
    units = Units(rows.units.length or "px", rows.units.time)
    rows = replace(
        rows, positions=rows.positions + sizes / 2, units=units, point="centre of the box"
    )
    if {"conf", "class", "visibility"} <= cells.keys():
        rows = rows.without(cells["conf"].numbers() == 0, "that the ground truth says to ignore")
        kinds = cells["class"].labels()
        rows = replace(rows, kind=kinds) if len(kinds[rows.seen].unique()) > 1 else rows
    if rows.id is not None and -1 in rows.id.categories:
        rows = replace(rows, id=as_labels(rows.id.remove_categories(-1)))
    return replace(rows, frame_rate=_stated_rate(file) or rows.frame_rate)


def _box(names: list[str]) -> list[int] | None:
    for prefix in _PREFIXES:
        wanted = [prefix + name.removeprefix("bb") for name in _BOX]
        if set(wanted) <= set(names):
            return [names.index(name) for name in wanted]
    return None


def _with_header(file: File) -> headers.Header | None:
    return headers.header_where(file, lambda names: _box(names) is not None)


@once_per_file
def _bare(file: File) -> headers.Header | None:
    """Rows of numbers alone could be anything, so all of a layout's marks must be there."""
    for delimiter in (",", ";", "\t", " "):
        rows = [headers.split(line.rstrip(",;\t "), delimiter) for line in headers.head(file)]
        long = [n for n, row in enumerate(rows) if len(row) >= len(_START)]  # unlike a title
        if not long or (count := len(rows[long[0]])) not in _HEADINGS:
            continue
        whole = [rows[n] for n in long if len(rows[n]) == count]
        numeric = [row for row in whole if all(map(headers.is_number, row))]
        if 2 * len(numeric) > len(long) and headers.is_number(whole[0][0]) and _are_boxes(numeric):
            return headers.Header(delimiter, _HEADINGS[count], long[0])
    return None


def _are_boxes(cells: list[list[str]]) -> bool:
    values = np.char.replace(np.char.replace(cells, ",", "."), "\N{MINUS SIGN}", "-").astype(float)
    flagged = np.isin(values[:, 6], (0, 1)).all()
    marked = {
        7: (values[:, 1] == -1).all(),
        9: not (values[:, 7:8] % 1).any()
        and ((values[:, -1] == -1).all() or (flagged and (np.abs(values[:, -1]) <= 1).all())),
        10: (values[:, 7:] == -1).all() or (flagged and np.isin(values[:, -1], (0, -1)).all()),
    }[values.shape[1]]
    return bool(marked and not (values[:, :2] % 1).any() and (values[:, 4:6] > 0).mean() > 0.9)


def _stated_rate(file: File) -> float | None:
    """A sequence's folder holds `seqinfo.ini`, and its boxes in `gt` or `det`."""
    if not file.name.is_file():
        return None
    folder = file.name.resolve().parent
    path = (folder.parent if folder.name in ("gt", "det") else folder) / "seqinfo.ini"
    with parsing(File(path, path), "MOTChallenge"):
        info = configparser.ConfigParser()
        info.read(path, encoding="utf-8-sig")
        return positive_number(info.getfloat("Sequence", "frameRate", fallback=0.0))


FORMAT = Format(
    priority=115,
    recognises=recognises,
    read=read,
    columns=True,
    files_in=files_in,
    data_frames=True,
)
