"""Curves over trials, as the paper draws them: the median, within the quartiles."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from swarmfield.arrays import Floats


def quartiles(curves: Mapping[tuple[str, str], Floats], name: str, x: Floats) -> pd.DataFrame:
    """Each curve is (x, trials), under its quantity and its series."""
    tables = []
    for (quantity, series), values in curves.items():
        lower, median, upper = np.quantile(values, [0.25, 0.5, 0.75], axis=1, method="nearest")
        columns = {"quantity": quantity, "series": series, name: x}
        tables.append(pd.DataFrame({**columns, "median": median, "lower": lower, "upper": upper}))
    return pd.concat(tables, ignore_index=True)


def last_medians(table: pd.DataFrame, name: str) -> pd.DataFrame:
    """A row for each series and a column for each quantity, at the largest x."""
    last = table[table[name] == table[name].max()]
    wide: pd.DataFrame = last.pivot_table("median", "series", "quantity", sort=False)
    return wide.rename_axis(columns=None).reset_index()
