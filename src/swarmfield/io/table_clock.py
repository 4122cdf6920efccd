"""A table's clock, from its `time` column, its `frame` column or both."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pandas as pd

from swarmfield.arrays import Floats
from swarmfield.data.assembly import Observations
from swarmfield.data.clock import unrounded
from swarmfield.data.tracks import FRAMES
from swarmfield.io.cells import Table
from swarmfield.io.headings import Column, bare
from swarmfield.io.options import ReadOptions
from swarmfield.notes import note

_UNTIMED = "gives no time for a row that has a position. Fill it in, or delete the row"
_SERIALS = (25_569, 73_051)  # 1970 to 2100, as spreadsheets count days
_DAY = 86_400


def with_clock(
    rows: Observations, table: Table, columns: Mapping[str, Column], options: ReadOptions
) -> Observations:
    frame = table.cells(columns["frame"].index).numbers() if "frame" in columns else None
    if frame is not None and (options.fps is not None or "time" not in columns):
        table.cells(columns["frame"].index).refuse(rows.seen & ~np.isfinite(frame), _UNTIMED)
        if "time" in columns and columns["time"] != columns["frame"]:
            note(f"{rows.source}: the clock comes from the frames and `fps`, not from its times.")
        return _timed(rows, frame, FRAMES)
    if "time" not in columns:
        return rows
    cells = table.cells(columns["time"].index)
    time, unit = cells.times()
    cells.refuse(rows.seen & ~np.isfinite(time), _UNTIMED)
    unit = unit or columns["time"].unit
    if unit is None and frame is not None and np.array_equal(time, frame, equal_nan=True):
        unit = FRAMES
    if unit is None and _are_date_serials(rows.source, columns["time"].heading, time):
        # Spreadsheets keep times to the millisecond, and the rest is rounding.
        time, unit = np.round((time - np.nanmin(time)) * _DAY, 3), "s"
    if frame is None or unit == FRAMES:
        return _timed(rows, time, unit)
    return with_times_and_frames(rows, time, unit, frame)


def with_times_and_frames(
    rows: Observations, time: Floats, unit: str | None, frame: Floats
) -> Observations:
    """The times, mended from the frame numbers if they were rounded."""
    seen = rows.seen
    if not seen.any() or not np.isfinite(frame[seen]).all():
        return _timed(rows, time, unit)
    rebuilt = time.copy()
    rebuilt[seen] = unrounded(time[seen], frame[seen])
    if not np.array_equal(rebuilt, time, equal_nan=True):
        note(f"{rows.source}: the times are rounded, so the clock is rebuilt from the frames.")
        steady = pd.Series(rebuilt).where(seen).groupby(frame).transform("max")
        time = steady.fillna(pd.Series(time)).to_numpy()
    frames, seconds = np.ptp(frame[seen]), np.ptp(time[seen])
    one_rate = unit == "s" and rows.trial is None and frames > 0 and seconds > 0
    rate = float(f"{frames / seconds:.9g}") if one_rate else None
    return replace(_timed(rows, time, unit), frame_rate=rate)


def _timed(rows: Observations, time: Floats, unit: str | None) -> Observations:
    return replace(rows, time=time, units=replace(rows.units, time=unit))


def _are_date_serials(source: str, heading: str, time: Floats) -> bool:
    first, last = np.fmin.reduce(time, initial=np.inf), np.fmax.reduce(time, initial=-np.inf)
    if not _SERIALS[0] < first < last < _SERIALS[1]:
        return False
    instants = np.unique(time[np.isfinite(time)])
    # No recording that starts after seven hours has over 1,000 frames a second.
    sure = "date" in bare(heading)[0] or np.median(np.diff(instants)) < 1e-3
    if sure:
        note(
            f"{source}: {heading!r} holds a spreadsheet's dates, which count days, so it becomes "
            "seconds since the first. If it does not, head it with its unit, as in 'time (s)'."
        )
    elif (instants % 1).any():
        note(
            f"{source}: {heading!r} is read as it stands, though it could be a spreadsheet's "
            "dates. If so, head it 'datetime' to get seconds."
        )
    return bool(sure)
