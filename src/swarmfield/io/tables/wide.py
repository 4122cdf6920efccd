"""Tables with a row for each frame and the columns x1, y1, x2, y2, ..."""

import re
from collections import Counter
from dataclasses import replace

import numpy as np

from swarmfield.arrays import Floats
from swarmfield.data import FRAMES, Observations, Units
from swarmfield.errors import InputError
from swarmfield.io.arrays import dense
from swarmfield.io.decoding import open_text
from swarmfield.io.formats import File, ReadOptions
from swarmfield.io.tables import headers, text
from swarmfield.io.tables.clocks import with_clock, with_times_and_frames
from swarmfield.io.tables.headings import columns_named

_LONG_FORM = {"x", "id", "trial", "trackid", "track", "particle", "individual"}


def find_header(file: File) -> headers.Header | None:
    if header := headers.header_with(file, "trajectories1", "trajectories2", unless=_LONG_FORM):
        # How idtracker.ai heads the columns of a single animal.
        names = {"trajectories1": "x1", "trajectories2": "y1"}
        return replace(header, headings=[*map(names.get, header.names, header.headings)])
    return headers.header_with(file, "x1", "y1", unless=_LONG_FORM)


def read(file: File, options: ReadOptions, rate: float | None = None) -> Observations:
    """With a stated `rate`, the result counts frames."""
    header = headers.require_header(file, find_header(file), "x1, y1, x2, y2, ...")
    header = headers.with_units_row(file, header)
    ids = [name[1:] for name in header.names if re.fullmatch(r"x\d+", name)]
    axes = "xyz" if f"z{ids[0]}" in header.names else "xy"
    wanted = [axis + each for each in ids for axis in axes]
    counts, index = Counter(header.names), {name: n for n, name in enumerate(header.names)}
    if odd := [name for name in wanted if counts[name] != 1]:
        raise InputError(f"{file}: the column {odd[0]!r} is missing or repeated. Give it once.")
    indices = [index[name] for name in wanted]
    clock = columns_named(header.headings, {name: name for name in ("frame", "time", "date")})
    for name in ("t", "seconds", "timestamp", "datetime"):
        clock = columns_named(header.headings, {"time": name}) | clock
    table = text.load(file, header, [*indices, *clock.values()])
    cells = table.numbers(indices)

    # The clock is found for whole rows, each of which is seen if any particle in it is.
    any_seen = np.where(np.isfinite(cells).any(axis=1, keepdims=True), 0.0, np.nan)
    lines = with_clock(Observations(str(file), any_seen), table, clock, options)
    if "frame" not in clock:
        lines = _with_counted_rows(lines, _row_numbers(file, header, len(cells)), rate, options)
    positions = cells.reshape(len(cells), len(ids), len(axes))
    stated = Units(table.unit(*indices), lines.units.time)
    rows = dense.on_grid(str(file), positions, stated, lines.time, ids)
    rows = replace(rows, unused=table.unused, spare=table.spare(rows_a_line=len(ids)))
    return replace(rows, place=lambda row: table.place(row // len(ids)))


def _with_counted_rows(
    lines: Observations, number: Floats, rate: float | None, options: ReadOptions
) -> Observations:
    if lines.time is None:
        return lines.timed(number, FRAMES)
    # Times tell of rows that were deleted, unless they are too coarse to tell frames apart.
    if rate:
        steady = np.allclose(lines.time - number / rate, 0, atol=6e-4, equal_nan=True)
        return lines.timed(number if steady else np.round(lines.time * rate), FRAMES)
    steps = np.diff(lines.time[np.isfinite(lines.time)])
    if options.fps and len(steps) and 0 < steps.max() < 1.6 * np.median(steps):
        return lines.timed(number, FRAMES)
    return with_times_and_frames(lines, lines.time, lines.units.time, number)


def _row_numbers(file: File, header: headers.Header, count: int) -> Floats:
    """A row of empty cells is a frame in which nobody was seen, and a blank line is no frame."""
    with open_text(file) as stream:
        filled = np.array([bool(line.strip(" \n")) for line in stream][header.lines_above :])
    filled = filled if len(filled) == count else np.ones(count)
    return np.where(filled, np.cumsum(filled) - 1.0, np.nan)
