"""Any table, once it is a DataFrame: the step that text, Parquet and pandas input share."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from swarmfield.arrays import Floats
from swarmfield.errors import InputError
from swarmfield.formats.cells import Cells
from swarmfield.formats.headings import Layout, find_layout
from swarmfield.formats.options import ReadOptions
from swarmfield.notes import note
from swarmfield.tracks.assembly import Observations
from swarmfield.tracks.clock import unrounded
from swarmfield.tracks.table import FRAMES, Units

LABELS = ("trial", "id", "kind")
_SUMMARIES = ("total", "sum", "mean", "average")


def read(source: str, table: pd.DataFrame, options: ReadOptions) -> Observations:
    if any(name is not None and name not in table.columns for name in table.index.names):
        table = table.reset_index(allow_duplicates=True)
    headings = list(options.names)[: table.shape[1]] or [str(name) for name in table.columns]
    layout = find_layout(source, headings, options.headings)
    return observations(source, table, layout, options, lambda row: f"row {row + 1}")


def observations(
    source: str,
    table: pd.DataFrame,
    layout: Layout,
    options: ReadOptions,
    place: Callable[[int], str],
    *,
    from_text: bool = False,
    decimal_comma: bool = False,
) -> Observations:
    def cells(role: str) -> Cells:
        column = layout.columns[role]
        return Cells(
            table.iloc[:, column.index].reset_index(drop=True),
            lambda row: f"{source}, {place(row)}, column {column.heading!r}",
            from_text,
            decimal_comma,
        )

    def vectors(roles: list[str]) -> Floats:
        return np.column_stack([cells(role).numbers() for role in roles])

    positions = vectors(layout.position)
    seen = pd.Series(np.isfinite(positions).all(axis=1))
    labels = {role: cells(role).labels() for role in LABELS if role in layout.columns}
    for role, each in labels.items():
        summary = each.isin([name for name in each.categories if str(name).lower() in _SUMMARIES])
        if summary.sum() == 1:
            cells(role).refuse(seen & summary, "looks like a summary of other rows. Delete the row")
    if "trial" in labels:
        cells("trial").refuse(seen & labels["trial"].isna(), "names no trial. Fill it in")
    time, time_unit = _clock(source, cells, layout, options, seen)

    length_units = {layout.columns[role].unit for role in layout.position} - {None}
    if len(length_units) > 1:
        stated = " and ".join(sorted(map(str, length_units)))
        raise InputError(f"{source}: the coordinates are in {stated}. Convert them to one unit.")
    return Observations(
        source,
        positions,
        time=time,
        trial=labels.get("trial"),
        id=labels.get("id"),
        velocities=vectors(layout.velocity) if layout.velocity else None,
        kind=labels.get("kind"),
        units=Units(next(iter(length_units), None), time_unit),
        place=place,
    )


def _clock(
    source: str,
    cells: Callable[[str], Cells],
    layout: Layout,
    options: ReadOptions,
    seen: pd.Series,
) -> tuple[Floats | None, str | None]:
    untimed = "gives no time for a row that has a position. Fill it in, or delete the row"
    frame = cells("frame").numbers() if "frame" in layout.columns else None
    if frame is not None and (options.fps is not None or "time" not in layout.columns):
        cells("frame").refuse(seen & ~np.isfinite(frame), untimed)
        return options.clock(frame)
    if "time" not in layout.columns:
        return None, None

    time, unit = cells("time").times()
    cells("time").refuse(seen & ~np.isfinite(time), untimed)
    unit = unit or layout.columns["time"].unit
    if unit == FRAMES or (
        unit is None and frame is not None and np.array_equal(time, frame, equal_nan=True)
    ):
        return options.clock(time)
    if options.fps is not None:
        note(
            f"{source}: --fps is not used, since there is a time column and no frame column. "
            "If it counts frames, say so with --columns frame=NAME."
        )
    if frame is not None and np.isfinite(frame[seen]).all():
        rebuilt = time.copy()
        rebuilt[seen] = unrounded(time[seen], frame[seen])
        if not np.array_equal(rebuilt, time, equal_nan=True):
            note(f"{source}: the times are rounded, so the clock is rebuilt from the frames.")
            steady = pd.Series(rebuilt).where(seen).groupby(frame).transform("max")
            time = steady.fillna(pd.Series(time)).to_numpy()
    return time, unit
