"""Any table with a row for each particle and time: what text, Parquet and pandas input share."""

from dataclasses import replace

import numpy as np
import pandas as pd

from swarmfield.arrays import Flags, Floats
from swarmfield.data import Units
from swarmfield.data.assembly import Observations, finite_rows
from swarmfield.data.coordinates import DEGREES
from swarmfield.data.units import canonical_unit, is_length, ratio
from swarmfield.io.formats import ReadOptions
from swarmfield.io.tables import trials
from swarmfield.io.tables.cells import Cells, Table
from swarmfield.io.tables.clocks import with_clock
from swarmfield.io.tables.headings import (
    HEMISPHERES,
    LABELS,
    SAMPLE,
    UNIT,
    Layout,
    find_layout,
    listed,
    name_and_unit,
    rivalry,
)
from swarmfield.notes import note


def with_index_as_columns(frame: pd.DataFrame) -> pd.DataFrame:
    named = any(name is not None and name not in frame.columns for name in frame.index.names)
    return frame.reset_index(allow_duplicates=True) if named else frame


def read(source: str, frame: pd.DataFrame, options: ReadOptions) -> Observations:
    frame = with_index_as_columns(frame)
    headings = list(options.names)[: frame.shape[1]] or [str(name) for name in frame.columns]
    layout = find_layout(source, headings, options.headings)
    wanted = (n for indices in layout.indices() for n in indices)
    columns = {n: frame.iloc[:, n].reset_index(drop=True) for n in wanted}
    return observations(Table(source, headings, columns, whole=frame), layout, options)


def observations(table: Table, layout: Layout, options: ReadOptions) -> Observations:
    for twin, role in layout.twins.items():
        if not table.columns[twin].equals(table.columns[layout.columns[role]]):
            raise rivalry(table.source, table.headings, role, [twin, layout.columns[role]])
    positions = _positions(table, layout)
    seen = finite_rows(positions)
    columns = {**layout.columns, **_track_column(table, layout, seen)}
    cells = {role: table.cells(index) for role, index in columns.items()}
    labels = {role: cells[role].checked_labels(seen) for role in LABELS if role in cells}
    unit = (
        DEGREES
        if layout.in_degrees
        else table.unit(*layout.position) or stated_unit(cells.get(UNIT))
    )
    velocity = layout.velocity[: positions.shape[1]]
    rows = Observations(
        table.source,
        positions,
        trial=labels.get("trial"),
        id=labels.get("id"),
        velocities=table.numbers(velocity) if velocity else None,
        kind=labels.get("kind"),
        units=Units(unit),
        place=table.place,
        spare=table.spare({*columns.values(), *layout.twins}),
    )
    if rows.trial is not None:
        cells["trial"].refuse(seen & rows.trial.isna(), "names no trial. Fill it in")
    used = {*columns.values(), *layout.twins}
    for index in layout.separating:
        if separated := trials.separated(rows, table, index, columns, options):
            rows, used = separated, used | {index}
    rows = replace(with_clock(rows, table, columns, options), unused=table.only(used).unused)
    rows = _with_velocities_in_its_units(rows, table, velocity)
    if rows.unused and (lacking := _lacking(rows)):
        note(
            f"{rows.source}: no column was found for {lacking}. If one of {listed(rows.unused)} "
            f"is, name it, as in `columns='{'id' if rows.id is None else 'frame'}=NAME'`."
        )
    return trials.with_draws(rows, cells[SAMPLE]) if SAMPLE in cells else rows


def _positions(table: Table, layout: Layout) -> Floats:
    positions = table.numbers(layout.position)
    if layout.in_degrees:
        for axis, name in enumerate(HEMISPHERES.values()):
            if name in layout.columns:
                letters = table.cells(layout.columns[name]).filled().str.upper()
                negative = letters.isin(["S", "W"]).to_numpy()
                positions[negative, axis] = -np.abs(positions[negative, axis])
        positions[:, 2:] *= ratio(table.unit(*layout.position[2:]), "m") or 1
    if positions.shape[1] != 3:
        return positions
    if np.isnan(positions[:, 2]).all() and not np.isnan(positions[:, 0]).all():
        note(f"{table.source}: z is empty throughout, so the tracks are read in 2-D.")
        return positions[:, :2]
    x, z = (table.unit(layout.position[axis]) for axis in (0, 2))
    if is_length(x or "") and not z and np.nan_to_num(positions[:, 2]).any():
        note(f"{table.source}: z states no unit, and is taken to be in {x}, as x is.")
    return positions


def _with_velocities_in_its_units(rows: Observations, table: Table, at: list[int]) -> Observations:
    stated = {name_and_unit(table.headings[index])[1] for index in at}
    if rows.velocities is None or len(stated) > 1:
        return rows
    length, _, time = (canonical_unit(part) for part in (stated.pop() or "").partition("/"))
    factor = (ratio(length, rows.units.length) or 1) / (ratio(time, rows.units.time) or 1)
    if factor == 1:
        return rows
    note(f"{rows.source}: the velocities are converted to the units of the positions and times.")
    return replace(rows, velocities=factor * rows.velocities)


def _lacking(rows: Observations) -> str:
    return " or ".join(name for name, v in (("ids", rows.id), ("times", rows.time)) if v is None)


def stated_unit(cells: Cells | None) -> str | None:
    if cells is None:
        return None
    labels = cells.labels()
    units = [canonical_unit(str(name)) for name in labels.categories]
    if len({*units}) > 1 and all(is_length(unit or "") for unit in units):
        of_row = pd.Series(units).reindex(labels.codes).reset_index(drop=True)
        first = of_row.dropna().iloc[0]
        cells.refuse(of_row.notna() & (of_row != first), f"is not {first}. Convert to one unit")
    return units[0] if len({*units}) == 1 else None


def _track_column(table: Table, layout: Layout, seen: Flags) -> dict[str, int]:
    """Many trackers number each detection in `id`, and its track in another column."""
    if layout.tracks is None:
        return {}
    own, rival = layout.columns["id"], layout.tracks
    names = repr(table.headings[own]), table.headings[rival]
    repeats = [table.columns[n][seen].dropna().duplicated().any() for n in (own, rival)]
    clock = layout.columns.get("frame", layout.columns.get("time"))
    if repeats == [False, True] and clock is not None and table.columns[clock].nunique() > 1:
        note(f"{table.source}: {names[0]} differs in every row, so the ids are {names[1]!r}.")
        return {"id": rival}
    note(
        f"{table.source}: reading column {names[0]} as id. If the tracks are in {names[1]!r}, "
        f"pass `columns='id={names[1]}'`."
    )
    return {}
