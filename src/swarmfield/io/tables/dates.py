"""Dates, times of day and durations, as seconds."""

import re
import warnings

import numpy as np
import pandas as pd

from swarmfield.arrays import Floats, Ints
from swarmfield.io.tables.cells import Cells
from swarmfield.notes import note

DATE_ORDERS = ("day-first", "month-first")
DAY = 86_400
_DURATION = r"(\d+ DAYS?,? )?\+?\d+:[0-5]?\d:[0-5]\d(\.\d*)?"
_TIME_OF_DAY = r"\d\d?:\d\d(:\d\d(\.\d*)?)?\s*[AP]M"
_NUMERIC_DATE = r"(\d\d?)([/.-])\d\d?[/.-](\d{4}|\d\d)(?:\D|$)"
_MONTH = "(JAN|FEB|MAR|APR|MAY|JUN|JUL|AUG|SEP|OCT|NOV|DEC)"
# The parser would make a date of nearly anything, so it is given only these.
_DATE = rf"{_NUMERIC_DATE}|\d{{4}}[/.-]\d\d?[/.-]\d|\d{{8}}[T -]\d|.*{_MONTH}.*\d\d"
_COMPACT = {8: "%Y%m%d", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S", 17: "%Y%m%d%H%M%S%f"}
# Spellings that the parser would refuse or, worse, take for others.
_RESPELLED = {
    "_": " ",
    r"^(\d{4}):(\d\d):(\d\d) ": r"\1-\2-\3 ",  # a camera's
    r"(\d[ T]\d\d?)[.-](\d\d)[.-](\d\d)\b": r"\1:\2:\3",
    r"(\d[ T]\d\d?)[.-](\d\d)$": r"\1:\2",
    r"(:\d\d),(\d)": r"\1.\2",
    r"(:\d\d:\d\d):(\d{3})\b": r"\1.\2",
    r"([AP])\. ?M\.?": r"\1M",
    r"(?:GMT|UTC)([+-][\d:]+)(?: \(.*\))?": r"\1",
}
_WITHIN_HOUR = r":([0-5]\d)(?::([0-5]\d(?:\.\d*)?))?"
_ZONE = r":\d\d(?:\.\d*)?(?: ?[AP]M)? ?(Z|[A-Z]{3,4})$"
_UNREADABLE = (
    "is not a time that can be read without guessing. Write a number, or a date-time as "
    "2024-02-01 13:45:30.25"
)


def parsed(cells: Cells, order: str | None, dated: bool = False) -> pd.Series | None:
    """Dates, or else durations and times of day. None if the cells hold plain numbers.

    With `dated`, the cells are times of a day whose date stands in another column.
    """
    if cells.values.dtype.kind not in "OU":
        return cells.values if cells.values.dtype.kind in "Mm" else None
    text = cells.filled().str.upper()
    for odd, usual in _RESPELLED.items():
        text = text.str.replace(odd, usual, regex=True)
    zones = text.drop_duplicates().str.extract(_ZONE)[0].dropna().unique()
    if len(zones) == 1:  # it changes no interval
        text = text.str.removesuffix(zones[0]).str.rstrip()
    first = next(iter(text.dropna()), "")
    if re.match(_DATE, first):
        found = _dates(cells, text.where(_fit(text, f"(?:{_DATE}).*")), order)
    elif re.fullmatch(_TIME_OF_DAY, first):
        found = _parsed("1970-01-01 " + text.where(_fit(text, _TIME_OF_DAY)))
        found -= pd.Timestamp(0, tz="UTC")
    elif ":" in first or re.match(r"\d+[/-]\d+[/-]", first):
        # Alone, 12:30 may be hours and minutes, or minutes and seconds.
        text = text.mask(_fit(text, r"\d\d?:\d\d\.\d+"), "0:" + text)
        text = text.mask(_fit(text, r"\d\d?:\d\d") & dated, text + ":00")
        found = pd.to_timedelta(text.where(_fit(text, _DURATION)).str.lower(), errors="coerce")
    else:
        return None
    cells.refuse(found.isna() & text.notna(), _UNREADABLE)
    return found


def seconds(values: pd.Series) -> Floats:
    """Of durations, or since the earliest of some dates."""
    durations = values - values.min() if values.dtype.kind == "M" else values
    if not durations.count():
        return np.full(len(values), np.nan)
    return np.asarray(durations.dt.total_seconds().to_numpy(np.float64, na_value=np.nan))


def from_digits(cells: Cells, numbers: Floats, days_too: bool) -> Floats | None:
    """Numbers such as 20240314125958, if every one spells a date."""
    first = numbers[np.isfinite(numbers).argmax()] if len(numbers) else np.nan
    digits = len(f"{first:.0f}")
    if digits not in _COMPACT or (digits == 8 and not days_too) or not first > 1e7:
        return None
    whole = cells.values if cells.values.dtype.kind in "iu" else pd.Series(np.floor(numbers))
    text = whole.astype("Int64").astype("string")
    found = pd.to_datetime(text, format=_COMPACT[digits], errors="coerce")
    if not found.dt.year.between(1950, 2100)[text.notna()].all():
        return None
    return seconds(found) + (numbers % 1 if digits == 14 else 0)


def of_day_from_digits(numbers: Floats) -> Floats | None:
    """Numbers such as 125958, if every one spells a time of day."""
    hours, minutes, rest = numbers // 10_000, numbers // 100 % 100, numbers % 100
    invalid = (numbers < 0) | (hours > 23) | (minutes > 59) | (rest >= 60)
    # Round numbers of seconds or of milliseconds spell times too.
    if invalid.any() or not (hours > 0).any() or not (rest > 0).any():
        return None
    return np.asarray(3600 * hours + 60 * minutes + rest)


def past_midnight(source: str, time: Floats, trials: Ints, ids: Ints) -> Floats:
    """Times of day with no date, from a recording that may run into the next day."""
    stamps = np.unique(time[np.isfinite(time)])
    if len(stamps) < 2 or stamps[0] < 0 or stamps[-1] >= DAY:
        return time
    rows = pd.DataFrame({"trial": trials, "id": ids, "time": time}).dropna()
    days = _days_in_row_order(rows)
    if not days.any():
        pause = int(np.diff(stamps).argmax())
        overnight, daytime = stamps[0] + DAY - stamps[-1], stamps[pause + 1] - stamps[pause]
        if rows.time.iloc[0] <= stamps[pause] or overnight >= min(3600, daytime / 2):
            return time
        days = (rows.time <= stamps[pause]).astype(int)
    note(f"{source}: the clock runs past midnight, so its early times are taken as the next day's.")
    return np.asarray(time + DAY * days.reindex(range(len(time))).to_numpy())


def _days_in_row_order(rows: pd.DataFrame) -> pd.Series:
    """The midnights before each row, if every track goes forwards by under 12 hours a row."""
    track = [rows.trial, rows.id]
    steps = rows.time.groupby(track).diff().fillna(0)
    days = ((steps < 0) & bool((steps % DAY < DAY / 2).all())).groupby(track).cumsum()
    # A track that sees no midnight lies on the day that brings it nearer to those that do.
    crosses = days.groupby(track).transform("max") > 0
    overnight = (rows.time + DAY * days).where(crosses).groupby(rows.trial)
    own = rows.time.groupby(track)
    after = own.transform("min") + DAY - overnight.transform("max")
    before = overnight.transform("min") - own.transform("max")
    return pd.Series(days + (~crosses & (before > 0) & (after < before)))


def _dates(cells: Cells, text: pd.Series, order: str | None) -> pd.Series:
    parts = text.str.extract(f"^{_NUMERIC_DATE}")
    if parts[0].isna().all():
        return _parsed(text)
    dotted = (parts[1].dropna() == ".").all()  # and so day-first, if they can be
    # The parser swaps day and month in any one date that needs it, so each reading is checked.
    days = text.str.extract(r"^([\d/.-]+)")[0].where(parts[0].notna())
    leading, readings = pd.to_numeric(parts[0]).astype(float), []
    for each in [order] if order else DATE_ORDERS:
        day_first = each == "day-first"
        day = _parsed(days, day_first)  # alone, since a time zone may move it
        fits = (day.dt.day if day_first else day.dt.month) == leading
        found = _parsed(text.where(fits), day_first)
        readings.append(found.where(leading.notna(), _parsed(text.where(leading.isna()))))
    best, *others = sorted(readings, key=lambda found: -found.count())
    for other in others:
        if other.count() == best.count() and not dotted:
            cells.refuse(
                ~np.isclose(seconds(best), seconds(other), rtol=0, atol=1e-6, equal_nan=True),
                "may have the day or the month first. Pass `dates='day-first'` or "
                "`dates='month-first'`",
            )
    if order and best.count() < text.count():
        cells.refuse(best.isna() & text.notna(), f"is not a {order} date. Correct it, or `dates`")
    if (parts[2].str.len() == 2).any():
        leap = best.sort_values().diff().sort_index() > pd.Timedelta(days=300)
        cells.refuse(leap, "may have the year first. Write the year with four digits")
    return best


def _parsed(text: pd.Series, day_first: bool = False) -> pd.Series:
    """The parser is slow, so it sees each hour once, and the minutes and seconds are added."""
    within = text.str.extract(_WITHIN_HOUR).astype(float).fillna(0)
    codes, hours = pd.factorize(text.str.replace(_WITHIN_HOUR, ":00", n=1, regex=True))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # of time zones that it does not know
        found = pd.to_datetime(hours, format="mixed", dayfirst=day_first, utc=True, errors="coerce")
    rest = pd.to_timedelta((1e9 * (60 * within[0] + within[1])).round(), unit="ns")
    return pd.Series(pd.Series(found).reindex(codes).set_axis(text.index) + rest)


def _fit(text: pd.Series, pattern: str) -> pd.Series:
    return text.str.fullmatch(pattern).fillna(False).astype(bool)
