"""One clock from a table's columns of frames, times and dates, which need not agree."""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from swarmfield.arrays import Floats, Ints
from swarmfield.data import FRAMES, Observations
from swarmfield.data.clock import unrounded
from swarmfield.data.units import is_unit
from swarmfield.errors import InputError
from swarmfield.io.formats import ReadOptions
from swarmfield.io.tables import dates
from swarmfield.io.tables.cells import Table
from swarmfield.io.tables.headings import name_and_unit
from swarmfield.notes import note, silenced

_UNTIMED = "gives no time for a row that has a position. Fill it in, or delete the row"
_SERIALS = (25_569, 73_051)  # 1970 to 2100, as spreadsheets count days


class _Times(NamedTuple):
    values: Floats
    unit: str | None
    of_day: bool = False  # as 12:59:58, which may also be a duration
    dated: bool = False


def with_clock(
    rows: Observations, table: Table, columns: Mapping[str, int], options: ReadOptions
) -> Observations:
    frame = table.cells(columns["frame"]).numbers() if "frame" in columns else None
    if frame is not None and (options.fps is not None or "time" not in columns):
        table.cells(columns["frame"]).refuse(rows.seen & ~np.isfinite(frame), _UNTIMED)
        if "time" in columns and columns["time"] != columns["frame"]:
            note(f"{rows.source}: the clock comes from the frames and `fps`, not from its times.")
        return rows.timed(frame, FRAMES)
    if (index := columns.get("time", columns.get("date"))) is None:
        return rows
    time, unit, of_day, dated = _times(rows, table, index, options, "date" in columns)
    table.cells(index).refuse(rows.seen & ~np.isfinite(time), _UNTIMED)
    date = None if dated else columns.get("date")
    if date is not None and date != index and _changes(rows, table.columns[date]):
        time = _with_dates(rows, _Times(time, unit, of_day), table, date, options)
    elif of_day:
        time = dates.past_midnight(rows.source, time, _trials(rows), _ids(rows))
    if unit is None and frame is not None and np.array_equal(time, frame, equal_nan=True):
        unit = FRAMES
    if frame is None or unit == FRAMES:
        return rows.timed(time, unit)
    return with_times_and_frames(rows, _reconciled(rows, time, frame), unit, frame)


def stamps(
    rows: Observations, table: Table, columns: Mapping[str, int], options: ReadOptions
) -> Floats | None:
    """The frames or else the times, before anything is mended."""
    if "frame" in columns:
        return table.cells(columns["frame"]).numbers()
    if "time" not in columns:
        return None
    with silenced():
        return _times(rows, table, columns["time"], options, "date" in columns).values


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


def _times(
    rows: Observations, table: Table, index: int, options: ReadOptions, beside_dates: bool
) -> _Times:
    """Numbers as they are, with their stated unit; dates and durations in seconds."""
    cells, heading, unit = table.cells(index), table.headings[index], table.unit(index)
    if (spelled := dates.parsed(cells, options.dates, beside_dates)) is not None:
        dated = spelled.dtype.kind == "M"
        return _Times(dates.seconds(spelled), "s", of_day=not dated, dated=dated)
    time, named_date = cells.numbers(), "date" in name_and_unit(heading)[0]
    if is_unit(unit or ""):
        return _Times(time, unit)
    otherwise = "If it does not, head it with its unit, as in 'time (s)'."
    if (found := dates.from_digits(cells, time, named_date)) is not None:
        note(f"{rows.source}: {heading!r} spells dates in digits. {otherwise}")
        return _Times(found, "s", dated=True)
    if beside_dates and not named_date and (found := dates.of_day_from_digits(time)) is not None:
        note(f"{rows.source}: {heading!r} spells times of day in digits. {otherwise}")
        return _Times(found, "s", of_day=True)
    if unit is None and _are_date_serials(rows.source, heading, time, named_date):
        # Spreadsheets keep times to the millisecond, and the rest is rounding.
        return _Times(np.round((time - np.nanmin(time)) * dates.DAY, 3), "s", dated=True)
    return _Times(time, unit)


def _are_date_serials(source: str, heading: str, time: Floats, named_date: bool) -> bool:
    first, last = np.fmin.reduce(time, initial=np.inf), np.fmax.reduce(time, initial=-np.inf)
    if not _SERIALS[0] < first < last < _SERIALS[1]:
        return False
    instants = np.unique(time[np.isfinite(time)])
    # No recording that starts after seven hours has over 1,000 frames a second.
    sure = named_date or np.median(np.diff(instants)) < 1e-3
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


def _trials(rows: Observations) -> Ints:
    return np.zeros(len(rows.seen), np.int64) if rows.trial is None else rows.trial.codes


def _ids(rows: Observations) -> Ints:
    return np.full(len(rows.seen), -1) if rows.id is None else rows.id.codes


def _changes(rows: Observations, column: pd.Series) -> bool:
    """Whether some trial has two values."""
    return bool((column[rows.seen].groupby(_trials(rows)[rows.seen]).nunique() > 1).any())


def _with_dates(
    rows: Observations, times: _Times, table: Table, index: int, options: ReadOptions
) -> Floats:
    time, heading, cells = times.values, table.headings[index], table.cells(index)
    if times.of_day and np.nanmax(time) < dates.DAY:
        days, unit, *_ = _times(rows, table, index, options, beside_dates=False)
        cells.refuse(rows.seen & ~np.isfinite(days), _UNTIMED)
        days = days if unit == "s" else days * dates.DAY
        # A count of days has no such leaps as the one from 140324 to 150324.
        leaps = np.diff(np.unique(days[rows.seen])) > 60 * dates.DAY
        if leaps.any() and cells.values.dtype.kind in "iuf" and cells.values.max() < 1e6:
            cells.refuse(rows.seen, "may be a date in six digits. Write it as 2024-03-14")
        if not (days[rows.seen] % dates.DAY).any():
            note(f"{rows.source}: the times are taken as times of day, on the days in {heading!r}.")
            return np.asarray(time + days - np.nanmin(time + days))
    day = [_trials(rows)[rows.seen], cells.labels().codes[rows.seen]]
    spans = pd.Series(time[rows.seen]).groupby(day).agg(["min", "max"]).sort_values("min")
    if (spans["min"] <= spans["max"].groupby(level=0).shift()).any():
        raise InputError(
            f"{rows.source}: the times start again when {heading!r} changes. If each date is a "
            f"recording of its own, pass `columns='trial={heading}'`. If the clock runs on, write "
            "the times as 23:59:59, or pass `columns='date='` to ignore the dates."
        )
    note(f"{rows.source}: the times run on from day to day, so {heading!r} is not added to them.")
    return time


def _reconciled(rows: Observations, time: Floats, frame: Floats) -> Floats:
    """Times under which the rows of one frame are together, where that is what frames mean."""
    kept = rows.seen & np.isfinite(frame)
    clocks = pd.DataFrame({"trial": _trials(rows), "id": _ids(rows), "frame": frame, "time": time})
    clocks = clocks[kept]
    frames = clocks.groupby(["trial", "frame"]).time
    earliest, latest = frames.min(), frames.max()
    spread, advances = (latest - earliest).max(), earliest.groupby("trial").diff().dropna()
    if not (spread > 0 or (advances < 0).any()):
        return time
    tracked = clocks[clocks.id >= 0]
    if tracked.duplicated(["trial", "id", "frame"]).any():  # the counter starts again
        return time
    time = time.copy()
    if (spread < advances / 2).all() and len(earliest) > 1:
        note(
            f"{rows.source}: times differ by up to {spread:.3g} within a frame. Its first is used."
        )
        time[kept] = frames.transform("min")
        return time
    tracks = tracked.groupby(["trial", "id"])[["frame", "time"]]
    starts, spans = tracks.min(), tracks.max() - tracks.min()
    varied = starts.groupby("trial").nunique().max() > 1
    if not varied["frame"]:
        note(f"{rows.source}: every track's frames start alike, so the times tell who is together.")
        return time
    if varied["time"] and not spread > 0:
        return time
    intervals = (spans.time / spans.frame).dropna()
    if varied["time"] or not np.allclose(intervals, intervals.median(), rtol=0.05):
        raise InputError(
            f"{rows.source}: the frames and the times disagree on who is together. Pass `fps` to "
            "go by the frames, or `columns='frame='` to go by the times."
        )
    note(f"{rows.source}: every track's time starts alike, so the frames tell who is together.")
    first = clocks.groupby("trial").frame.transform("min")
    time[:] = np.nan
    time[kept] = (clocks.frame - first) * spans.time.sum() / spans.frame.sum()
    return time
