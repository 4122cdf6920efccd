"""Any table with a row for each particle and time: what text, Parquet and pandas input share."""

import pandas as pd

from swarmfield.data.assembly import Observations, finite_rows
from swarmfield.data.tracks import Units
from swarmfield.errors import InputError
from swarmfield.io.cells import Cells, Table
from swarmfield.io.headings import Layout, find_layout
from swarmfield.io.options import ReadOptions
from swarmfield.io.table_clock import with_clock

LABELS = ("trial", "id", "kind")


def read(source: str, frame: pd.DataFrame, options: ReadOptions) -> Observations:
    if any(name is not None and name not in frame.columns for name in frame.index.names):
        frame = frame.reset_index(allow_duplicates=True)
    headings = list(options.names)[: frame.shape[1]] or [str(name) for name in frame.columns]
    layout = find_layout(source, headings, options.headings)
    used = [column.index for column in layout.columns.values()]
    columns = {n: frame.iloc[:, n].reset_index(drop=True) for n in used}
    return observations(Table(source, headings, columns), layout, options)


def observations(table: Table, layout: Layout, options: ReadOptions) -> Observations:
    def cells(role: str) -> Cells:
        return table.cells(layout.columns[role].index)

    position, velocity = (
        [layout.columns[role].index for role in roles]
        for roles in (layout.position, layout.velocity)
    )
    length_units = {layout.columns[role].unit for role in layout.position} - {None}
    if len(length_units) > 1:
        stated = " and ".join(sorted(map(str, length_units)))
        raise InputError(
            f"{table.source}: the coordinates are in {stated}. Convert them to one unit."
        )
    positions = table.numbers(position)
    seen = finite_rows(positions)
    labels = {role: cells(role).checked_labels(seen) for role in LABELS if role in layout.columns}
    rows = Observations(
        table.source,
        positions,
        trial=labels.get("trial"),
        id=labels.get("id"),
        velocities=table.numbers(velocity) if velocity else None,
        kind=labels.get("kind"),
        units=Units(next(iter(length_units), None)),
        place=table.place,
    )
    if rows.trial is not None:
        cells("trial").refuse(seen & rows.trial.isna(), "names no trial. Fill it in")
    return with_clock(rows, table, layout.columns, options)
