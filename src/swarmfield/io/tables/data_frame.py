"""Any table with a row for each particle and time: what text, Parquet and pandas input share."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pandas as pd

from swarmfield.arrays import Floats
from swarmfield.data import FRAMES, Units
from swarmfield.data.assembly import Observations, finite_rows
from swarmfield.data.clock import unrounded
from swarmfield.io.formats import ReadOptions
from swarmfield.io.tables.cells import Table
from swarmfield.io.tables.headings import LABELS, Layout, find_layout, name_and_unit
from swarmfield.notes import note

_UNTIMED = "gives no time for a row that has a position. Fill it in, or delete the row"
_SERIALS = (25_569, 73_051)  # 1970 to 2100, as spreadsheets count days
_DAY = 86_400


def read(source: str, frame: pd.DataFrame, options: ReadOptions) -> Observations:
    if any(name is not None and name not in frame.columns for name in frame.index.names):
        frame = frame.reset_index(allow_duplicates=True)
    headings = list(options.names)[: frame.shape[1]] or [str(name) for name in frame.columns]
    layout = find_layout(source, headings, options.headings)
    columns = {n: frame.iloc[:, n].reset_index(drop=True) for n in layout.columns.values()}
    return observations(Table(source, headings, columns), layout, options)


def observations(table: Table, layout: Layout, options: ReadOptions) -> Observations:
    cells = {role: table.cells(index) for role, index in layout.columns.items()}
    length_unit, positions = table.unit(*layout.position), table.numbers(layout.position)
    seen = finite_rows(positions)
    labels = {role: cells[role].checked_labels(seen) for role in LABELS if role in cells}
    rows = Observations(
        table.source,
        positions,
        trial=labels.get("trial"),
        id=labels.get("id"),
        velocities=table.numbers(layout.velocity) if layout.velocity else None,
        kind=labels.get("kind"),
        units=Units(length_unit),
        place=table.place,
    )
    if rows.trial is not None:
        cells["trial"].refuse(seen & rows.trial.isna(), "names no trial. Fill it in")
    return with_clock(rows, table, layout.columns, options)


def with_clock(
    rows: Observations, table: Table, columns: Mapping[str, int], options: ReadOptions
) -> Observations:
    frame = table.cells(columns["frame"]).numbers() if "frame" in columns else None
    if frame is not None and (options.fps is not None or "time" not in columns):
        table.cells(columns["frame"]).refuse(rows.seen & ~np.isfinite(frame), _UNTIMED)
        if "time" in columns and columns["time"] != columns["frame"]:
            note(f"{rows.source}: the clock comes from the frames and `fps`, not from its times.")
        return rows.timed(frame, FRAMES)
    if "time" not in columns:
        return rows
    cells = table.cells(columns["time"])
    time, unit = cells.times()
    cells.refuse(rows.seen & ~np.isfinite(time), _UNTIMED)
    unit = unit or table.unit(columns["time"])
    if unit is None and frame is not None and np.array_equal(time, frame, equal_nan=True):
        unit = FRAMES
    if unit is None and _are_date_serials(rows.source, table.headings[columns["time"]], time):
        # Spreadsheets keep times to the millisecond, and the rest is rounding.
        time, unit = np.round((time - np.nanmin(time)) * _DAY, 3), "s"
    if frame is None or unit == FRAMES:
        return rows.timed(time, unit)
    return with_times_and_frames(rows, time, unit, frame)


def with_times_and_frames(
    rows: Observations, time: Floats, unit: str | None, frame: Floats
) -> Observations:
    """The times, mended from the frame numbers if they were rounded."""
    seen = rows.seen
    if not seen.any() or not np.isfinite(frame[seen]).all():
        return rows.timed(time, unit)
    rebuilt = time.copy()
    rebuilt[seen] = unrounded(time[seen], frame[seen])
    if not np.array_equal(rebuilt, time, equal_nan=True):
        note(f"{rows.source}: the times are rounded, so the clock is rebuilt from the frames.")
        steady = pd.Series(rebuilt).where(seen).groupby(frame).transform("max")
        time = steady.fillna(pd.Series(time)).to_numpy()
    frames, seconds = np.ptp(frame[seen]), np.ptp(time[seen])
    one_rate = unit == "s" and rows.trial is None and frames > 0 and seconds > 0
    rate = float(f"{frames / seconds:.9g}") if one_rate else None
    return replace(rows.timed(time, unit), frame_rate=rate)


def _are_date_serials(source: str, heading: str, time: Floats) -> bool:
    first, last = np.fmin.reduce(time, initial=np.inf), np.fmax.reduce(time, initial=-np.inf)
    if not _SERIALS[0] < first < last < _SERIALS[1]:
        return False
    instants = np.unique(time[np.isfinite(time)])
    # No recording that starts after seven hours has over 1,000 frames a second.
    sure = "date" in name_and_unit(heading)[0] or np.median(np.diff(instants)) < 1e-3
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
