"""Date-times that do not start with the year, as spreadsheets write them."""

import pandas as pd

_NUMERIC = r"^(\d\d?)[/.-](\d\d?)[/.-](\d{4})\b"
_MONTHS = "jan feb mar apr may jun jul aug sep oct nov dec"


def year_first(text: pd.Series) -> pd.Series:
    """NaT where a date could be read in two ways, as 01/02/2024 alone could."""
    dotted = text.dropna().str.match(r"\d+\.\d+\.").all()  # only ever written day first
    for number, name in enumerate(_MONTHS.split(), start=1):
        named = rf"(?i)^(\d\d?)[ -]{name}[a-z]*[ -](\d{{4}})"
        text = text.str.replace(named, rf"\2-{number}-\1", regex=True)
    readings = [
        pd.to_datetime(
            text.str.replace(_NUMERIC, order, regex=True),
            format="ISO8601",
            utc=True,
            errors="coerce",
        )
        for order in (r"\3-\2-\1", r"\3-\1-\2")
    ]
    day_first, month_first = readings
    if dotted or day_first.count() > month_first.count():
        return day_first
    if month_first.count() > day_first.count():
        return month_first
    return day_first.where(day_first == month_first)
