"""From the table `schedule` to the inputs of a Scenario."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
import torch

from swarmfield.arrays import Ints
from swarmfield.core import Field, describe
from swarmfield.data import Tracks
from swarmfield.data.inputs import CLOCK, FORMS, TIME, held, input_columns, require_values
from swarmfield.dynamics.scenario import Scenario, Script
from swarmfield.dynamics.timetables import Timetable
from swarmfield.errors import InputError
from swarmfield.io.schedules import Schedule, read_schedule
from swarmfield.io.tables.further import plain
from swarmfield.notes import note

_LABELS = ["trial", "id"]
_REMEDY = "Give it in `initial`, in `given` or in a `schedule`"


def scheduled(
    field: Field,
    everyone: Tracks,
    scenario: Scenario,
    trials: Sequence[str],
    schedule: Schedule | None,
    until: float,
) -> tuple[Tracks, Scenario]:
    """The scenario with the schedule's inputs, and everyone with all their inputs at the start."""
    inputs, scripts, d = describe(field).inputs, dict(scenario.inputs), everyone.dimension
    if schedule is not None:
        table = read_schedule(schedule, everyone)
        labels = pd.DataFrame(
            {"trial": np.array(trials)[everyone.frame_of_row], "id": everyone.id.astype(str)}
        )
        table = _checked(table.reindex(columns=[*dict.fromkeys([*table, *_LABELS])]), labels)
        if table.time.min() > everyone.time.max() + until or table.time.max() < everyone.time.min():
            note(
                f"No time of the `schedule` lies within the run, which starts at "
                f"{everyone.time.min():.12g}. Check that it is on the clock of the start."
            )
        for heading, name in _columns(field, [*table.columns.drop(["time", *_LABELS])], d).items():
            if len(filled := table[table[heading].notna()]):
                scripts[name] = _over(_script(filled, heading, labels), scripts.get(name))

    # Those who arrive share the conditions of those who are there.
    everyone = held(everyone, input_columns([each for each in inputs if each.shared], everyone))
    columns = dict(everyone.columns)
    for name, script in scripts.items():
        values = columns[name] = np.array(columns.get(name, np.full(len(everyone), np.nan)), float)
        rows = np.flatnonzero(script.keys >= 0)
        keys, now = script.keys[rows], everyone.time[rows]
        due = np.isnan(values[rows]) | (script.table.first(keys) <= now + scenario.slack)
        values[rows[due]] = script.table.at(keys[due], now[due], scenario.slack)[0][:, 0]
    everyone = replace(everyone, columns=columns)
    if any(each.name == TIME for each in inputs):
        everyone = replace(everyone, columns=columns | {CLOCK: everyone.time})
    for each in inputs:
        if each.found_in(everyone.columns, d) is None:
            wanted = ", ".join(each.columns(d))
            raise InputError(f"The law needs the input {each.name!r} ({wanted}). {_REMEDY}.")
    require_values(everyone, input_columns(inputs, everyone), _REMEDY)
    return everyone, replace(scenario, inputs=scripts)


def _checked(table: pd.DataFrame, labels: pd.DataFrame) -> pd.DataFrame:
    for name in _LABELS:
        if len(unknown := table[name][table[name].notna() & ~table[name].isin(labels[name])]):
            raise InputError(
                f"The `schedule` has the {name} '{unknown.iloc[0]}', and the run does not. Correct "
                "it, or leave the cell empty to mean all."
            )
    return table


def _columns(field: Field, headings: Sequence[str], dimension: int) -> dict[str, str]:
    """The column that each heading sets."""
    law = describe(field)
    if not (law.inputs or law.fitted_on):
        note("The law names no inputs, so the `schedule` acts only if it reads `cloud.columns`.")
        return {heading: heading for heading in headings}
    forms = [replace(e, form=form) for e in law.inputs for form in FORMS if e.form in (None, form)]
    known = {
        plain(name): name for each in forms for name in each.columns(dimension) if name != CLOCK
    }
    if unknown := [heading for heading in headings if plain(heading) not in known]:
        takes = f"It takes {', '.join(known.values())}" if known else "It takes none"
        raise InputError(
            f"The `schedule` has the column {unknown[0]!r}, which is not an input of the law. "
            f"{takes}. Remove the column, or fit a model with it in `inputs`."
        )
    return {heading: known[plain(heading)] for heading in headings}


def _script(rows: pd.DataFrame, heading: str, labels: pd.DataFrame) -> Script:
    """A row that names a particle comes before one for its trial, and that before one for all."""
    rows = rows.assign(key=rows.groupby(_LABELS, dropna=False).ngroup())
    keys: Ints = np.full(len(labels), -1)
    for named in ([], ["trial"], ["id"], _LABELS):
        exactly = (rows[_LABELS].notna() == np.isin(_LABELS, named)).all(axis=1)
        if len(own := rows.loc[exactly, [*named, "key"]].drop_duplicates()):
            found = (
                labels.merge(own, "left", on=named).key
                if named
                else labels.assign(key=own.key.item()).key
            )
            keys = np.where(found.notna(), found, keys).astype(np.int64)
    given = (rows.key.to_numpy(), rows.time.to_numpy(), rows[[heading]].to_numpy())
    return Script(keys, Timetable.of(*given))


def _over(script: Script, under: Script | None) -> Script:
    """One script that has the second's entries for the rows that the first leaves out."""
    if under is None:
        return script
    one, other, shift = script.table, under.table, script.table.keys[-1] + 1
    table = Timetable(
        np.append(one.keys, other.keys + shift),
        np.append(one.times, other.times),
        torch.cat([one.values, other.values]),
    )
    others = np.where(under.keys >= 0, under.keys + shift, -1)
    return Script(np.where(script.keys >= 0, script.keys, others), table)
