"""Tables with a row for each frame and the columns x1, y1, x2, y2, ..."""

import re
from dataclasses import replace

import numpy as np

from swarmfield.arrays import Floats
from swarmfield.data.assembly import Observations
from swarmfield.data.tracks import FRAMES, Units
from swarmfield.errors import InputError
from swarmfield.io import dense, text, text_body
from swarmfield.io.file import File
from swarmfield.io.headings import bare, columns_named
from swarmfield.io.options import ReadOptions
from swarmfield.io.table_clock import with_clock, with_times_and_frames

_LONG_FORM = {"x", "id", "trial", "trackid", "track", "particle", "individual"}


def recognises(file: File) -> bool:
    return _header(file) is not None


def read(file: File, options: ReadOptions, rate: float | None = None) -> Observations:
    """With a stated `rate`, the result counts frames."""
    header = text.require_header(file, _header(file), "x1, y1, x2, y2, ...")
    header = text.with_units_row(file, header)
    ids = [name[1:] for name in header.names if re.fullmatch(r"x\d+", name)]
    axes = "xyz" if f"z{ids[0]}" in header.names else "xy"
    wanted = [axis + each for each in ids for axis in axes]
    if odd := [name for name in wanted if header.names.count(name) != 1]:
        raise InputError(f"{file}: the column {odd[0]!r} is missing or repeated. Give it once.")
    indices = [header.names.index(name) for name in wanted]
    units = {bare(header.headings[n])[1] for n in indices} - {None}
    if len(units) > 1:
        raise InputError(f"{file}: the coordinates have several units. Convert them to one.")
    clock = columns_named(header.headings, {"frame": "frame", "time": "time"})
    for name in ("t", "seconds", "timestamp", "datetime"):
        clock = columns_named(header.headings, {"time": name}) | clock
    table = text_body.load(file, header, [*indices, *(column.index for column in clock.values())])
    cells = table.numbers(indices)

    # The clock is found for whole rows, each of which is seen if any particle in it is.
    any_seen = np.where(np.isfinite(cells).any(axis=1, keepdims=True), 0.0, np.nan)
    lines = with_clock(Observations(str(file), any_seen), table, clock, options)
    if "frame" not in clock:
        lines = _with_counted_rows(lines, _row_numbers(file, header, len(cells)), rate, options)
    rows = dense.on_grid(
        str(file),
        cells.reshape(len(cells), len(ids), len(axes)),
        Units(next(iter(units), None), lines.units.time),
        lines.time,
        ids,
    )
    return replace(rows, place=lambda row: table.place(row // len(ids)))


def _with_counted_rows(
    lines: Observations, number: Floats, rate: float | None, options: ReadOptions
) -> Observations:
    in_frames = Units(time=FRAMES)
    if lines.time is None:
        return replace(lines, time=number, units=in_frames)
    # Times tell of rows that were deleted, unless they are too coarse to tell frames apart.
    if rate and np.allclose(lines.time - number / rate, 0, atol=6e-4, equal_nan=True):
        return replace(lines, time=number, units=in_frames)
    if rate:
        return replace(lines, time=np.round(lines.time * rate), units=in_frames)
    steps = np.diff(lines.time[np.isfinite(lines.time)])
    if options.fps and len(steps) and 0 < steps.max() < 1.6 * np.median(steps):
        return replace(lines, time=number, units=in_frames)
    return with_times_and_frames(lines, lines.time, lines.units.time, number)


def _row_numbers(file: File, header: text.Header, count: int) -> Floats:
    """A row of empty cells is a frame in which nobody was seen, and a blank line is no frame."""
    with file.path.open(encoding=text.encodings(file)[0], errors="replace") as stream:
        filled = np.array([bool(line.strip(" \n")) for line in stream][header.lines_above :])
    filled = filled if len(filled) == count else np.ones(count)
    return np.where(filled, np.cumsum(filled) - 1.0, np.nan)


def _header(file: File) -> text.Header | None:
    return text.header_where(file, lambda n: {"x1", "y1"} <= set(n) and not _LONG_FORM & set(n))
