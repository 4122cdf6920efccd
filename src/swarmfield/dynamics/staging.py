"""From the tables `given` and `schedule` to a Scenario, and the particles that take part in it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from swarmfield.arrays import Flags, Floats, Ints, run_starts
from swarmfield.core import Field, bind, describe
from swarmfield.core.placing import in_dimension
from swarmfield.data import Observations, Tracks, assemble
from swarmfield.data.inputs import CLOCK, DRIVEN, driven_rows, input_columns, space_at
from swarmfield.data.kinds import kind_labels
from swarmfield.dynamics.scenario import Scenario, Script, rounding_of
from swarmfield.dynamics.schedules import scheduled
from swarmfield.dynamics.timetables import Timetable
from swarmfield.errors import InputError
from swarmfield.geometry import ARENA, Space
from swarmfield.io.reading import Recording, as_tracks
from swarmfield.io.schedules import Schedule
from swarmfield.notes import counted, note


@dataclass(frozen=True)
class Stage:
    """Each trial of `everyone` is one frame, at the start of its run, even for later arrivals."""

    everyone: Tracks
    scenario: Scenario | None
    start_rows: Ints  # where each of them was in the start, or -1

    @property
    def opening(self) -> Tracks:
        """Those who are there at the start."""
        if self.scenario is None:
            return self.everyone
        there = self.scenario.at_start(np.arange(len(self.everyone)))
        return self.everyone.select(there, keep_clock=True)


def as_paths(given: Recording) -> Tracks:
    paths = as_tracks(given)
    if not paths.has_times or (paths.id.codes < 0).any():
        raise InputError(
            f"{paths.source}: each row of `given` needs a time and an id, which say whose path it "
            "is on. Add those columns, or fill them in."
        )
    return paths


def as_given(field: Field, given: Recording, start: Tracks) -> Tracks:
    """The paths, bound to the field. Whoever is in the start keeps the kind that they have."""
    paths = in_dimension(as_paths(given), start.dimension, None)
    if paths.dimension != start.dimension:
        raise InputError(
            f"{paths.source} has {paths.dimension} dimensions, and {start.source} has "
            f"{start.dimension}. Give both the same."
        )
    if conflict := start.units.conflict(paths.units):
        raise InputError(
            f"{start.source} measures {conflict} as {paths.source} does. Convert one, or read "
            "both with the same `fps` and `scale`."
        )
    if start.kind is not None:
        known = pd.DataFrame({"id": _texts(start.id), "kind": _texts(start.kind)}).drop_duplicates()
        by_id = known.drop_duplicates("id", keep=False).set_index("id").kind
        kinds = pd.Series(_texts(paths.id)).map(by_id)
        kinds = kinds if paths.kind is None else pd.Series(_texts(paths.kind)).fillna(kinds)
        paths = replace(paths, kind=_labels(kinds.to_numpy()) if kinds.notna().any() else None)
    if not field.space.curved:
        paths = replace(paths, space=field.space)
    return bind(field, paths, whole=False)[1]


def trial_names(start: Tracks) -> list[str]:
    return list(_texts(start.trial[start.frame_starts]))


def first_rows(field: Field, paths: Tracks) -> Tracks:
    """The start of a run that has no other: each trial's first frame. `staged` sets it moving."""
    start = paths.select(run_starts(paths.frame_trials)[paths.frame_of_row], keep_clock=True)
    return replace(start, velocities=np.zeros_like(start.positions) if field.order == 2 else None)


def staged(
    field: Field,
    start: Tracks,
    trials: Sequence[str],
    paths: Tracks | None,
    schedule: Schedule | None,
    until: float,
) -> Stage:
    """`trials` has the label that the tables know each of the start's frames by."""
    law, numbers = describe(field), np.arange(len(start))
    if not (paths or schedule is not None or law.inputs or law.driven or field.space.exits):
        return Stage(start, None, numbers)
    slack = rounding_of(start.time, until)
    everyone, start_rows, listed = start, numbers, (numbers[:0], numbers[:0])
    if paths is not None:
        everyone, start_rows, listed = _joined(field, start, trials, paths, until, slack)
    script = _paths(field, everyone, start_rows, paths, listed, until, slack)
    scenario = Scenario(everyone.time, slack, script, _inputs_on(field, everyone, paths, listed))
    if script is not None:
        everyone = _at_their_starts(field, everyone, script, slack)
    everyone, scenario = scheduled(field, everyone, scenario, trials, schedule, until)
    return Stage(everyone, scenario, start_rows)


def _joined(
    field: Field, start: Tracks, trials: Sequence[str], paths: Tracks, until: float, slack: float
) -> tuple[Tracks, Ints, tuple[Ints, Ints]]:
    """Everyone, their rows in the start, and pairs of one of them and a row of their path."""
    runs = pd.DataFrame({"run": np.arange(start.frame_count), "began": start.frame_times})
    table = pd.DataFrame({"id": _texts(paths.id), "time": paths.time, "row": np.arange(len(paths))})
    if paths.has_trials and (paths.trial_count > 1 or start.has_trials):
        if unknown := sorted(set(_texts(paths.trial)) - set(trials)):
            raise InputError(
                f"{paths.source} has the trial '{unknown[0]}', and {start.source} does not. Label "
                "the trials alike, or drop that column to give every trial the same paths."
            )
        table = table.assign(trial=_texts(paths.trial)).merge(runs.assign(trial=trials))
    else:
        table = table.merge(runs, how="cross")
    elapsed = (table.time - table.began).groupby([table.run, table.id])
    table = table[
        (elapsed.transform("min") <= until + slack) & (elapsed.transform("max") >= -slack)
    ]
    if table.empty:
        raise InputError(
            f"{paths.source} has times from {paths.time.min():.12g} to {paths.time.max():.12g}, "
            f"and the run lasts from {start.time.min():.12g} to {start.time.max() + until:.12g}. "
            "Give the paths on the clock of the start."
        )

    own = pd.DataFrame({"run": start.frame_of_row, "id": _texts(start.id)})
    table = table.merge(own.assign(who=np.arange(len(start))), how="left", on=["run", "id"])
    arriving = table[table.who.isna()].groupby(["run", "id"], sort=False)
    new = arriving.row.min().reset_index()
    table.loc[table.who.isna(), "who"] = len(start) + arriving.ngroup()
    everyone = _with_arrivals(field, start, paths, new.row.to_numpy(), new.run.to_numpy())
    who = np.argsort(everyone.input_row)[table.who.to_numpy().astype(np.int64)]
    start_rows = np.where(everyone.input_row < len(start), everyone.input_row, -1)
    return everyone, start_rows, (who, table.row.to_numpy())


def _with_arrivals(field: Field, start: Tracks, paths: Tracks, rows: Ints, runs: Ints) -> Tracks:
    beside = np.append(np.arange(len(start)), start.frame_starts[runs])  # a row of the same run

    def both(own: NDArray[Any] | None, theirs: NDArray[Any] | None, blank: Any) -> Any:
        like: Any = theirs if own is None else own
        sizes = ((own, np.arange(len(start))), (theirs, rows))
        return np.concatenate(
            [np.full((len(at), *like.shape[1:]), blank) if v is None else v[at] for v, at in sizes]
        )

    blanks = {DRIVEN: False, "weights": 1.0, "memory": np.float32("nan")}
    columns = {
        name: start.columns[name][beside]
        if name in (ARENA, CLOCK) and name in start.columns
        else both(start.columns.get(name), paths.columns.get(name), blanks.get(name, np.nan))
        for name in {**start.columns, **paths.columns}
    }
    kinds = [None if each.kind is None else _texts(each.kind) for each in (start, paths)]
    named = None if kinds[0] is None and kinds[1] is None else both(kinds[0], kinds[1], None)
    found = Observations(
        start.source,
        both(start.positions, paths.positions, np.nan),
        time=start.time[beside],
        trial=start.trial[beside],
        id=_labels(both(_texts(start.id), _texts(paths.id), None)),
        velocities=both(start.velocities, None, 0.0) if field.order == 2 else None,
        kind=None if named is None else _labels(named, field.kinds),
        units=start.units,
        coordinates=start.coordinates,
        columns=columns,
    )
    return replace(assemble(found, start.space), has_trials=start.has_trials)


def _paths(
    field: Field,
    everyone: Tracks,
    start_rows: Ints,
    paths: Tracks | None,
    listed: tuple[Ints, Ints],
    until: float,
    slack: float,
) -> Script | None:
    """A path that begins later is joined to its particle's place at the start."""
    (who, rows), d, states = listed, everyone.dimension, everyone.states(field.order)
    parts, width = [], d
    first = np.full(len(everyone), np.inf)
    if paths is not None:
        measured = paths.velocities is not None and np.isfinite(paths.velocities).all()
        width = d * (field.order if measured else 1)
        parts.append((who, paths.time[rows], paths.states(width // d)[rows]))
        np.minimum.at(first, who, paths.time[rows])
    joined = (start_rows >= 0) & (everyone.time + slack < first) & (first < np.inf)
    # A law with memory takes its velocity from the step before.
    for back in (0.0, field.step) if describe(field).memory and field.step else (0.0,):
        earlier = states[joined]
        earlier[:, :d] -= back * earlier[:, -d:]
        parts.append((np.flatnonzero(joined), everyone.time[joined] - back, earlier[:, :width]))
    if len(still := np.flatnonzero(driven_rows(everyone) & (first == np.inf))):
        note(
            f"{everyone.source}: no path is `given` for {counted(len(still), 'driven particle')}, "
            f"such as id '{everyone.id[still[0]]}'. They stand still."
        )
        at_rest = np.pad(states[still, :d], [(0, 0), (0, width - d)])
        parts += [(still, everyone.time[still] + later, at_rest) for later in (-until, 2 * until)]

    owners, times, values = map(np.concatenate, zip(*parts, strict=True))
    if not len(owners):
        return None
    order = np.lexsort((times, owners))
    owners, times, values = owners[order], times[order], values[order]
    starts, points, space = run_starts(owners), values[:, :d], everyone.space
    steps = space.displacement(np.roll(points, 1, axis=0), points) * ~starts[:, None]
    if space.walled and paths is not None:
        space = space_at(everyone, owners)
        _check_walls(
            space, paths.source, everyone.id[owners], times, points, steps, starts & ~joined[owners]
        )
    if space.wraps:  # a path takes the short way across the edge
        turns = np.cumsum(
            (steps - np.diff(points, axis=0, prepend=points[:1])) * ~starts[:, None], 0
        )
        points += turns - turns[np.flatnonzero(starts)[starts.cumsum() - 1]]
    keys = np.full(len(everyone), -1)
    keys[owners[starts]] = np.arange(starts.sum())
    return Script(keys, Timetable.of(keys[owners], times, values))


def _check_walls(
    space: Space, source: str, ids: Any, times: Floats, points: Floats, steps: Floats, first: Flags
) -> None:
    """Recorded heads do sway across the line of a wall, so only a start there is refused."""
    outside = space.outside(points)
    if len(rows := np.flatnonzero(outside & first)):
        place = ", ".join(f"{value:.6g}" for value in points[rows[0]])
        raise InputError(
            f"{source}: the path of id '{ids[rows[0]]}' starts inside a wall or an obstacle, at "
            f"({place}) and time {times[rows[0]]:.12g}. Start it within the arena."
        )
    missed = space.displacement(space.shift(points - steps, steps), points)
    if len(rows := np.flatnonzero(outside | (np.abs(missed).sum(1) > 1e-6 * np.abs(steps).max()))):
        note(
            f"{source}: the paths cross a wall in {counted(len(rows), 'step')}, such as that of id "
            f"'{ids[rows[0]]}' to time {times[rows[0]]:.12g}. They are followed as they are given."
        )


def _inputs_on(
    field: Field, everyone: Tracks, paths: Tracks | None, listed: tuple[Ints, Ints]
) -> dict[str, Script]:
    """The inputs that change along the paths."""
    (who, rows), scripts = listed, {}
    for name in input_columns(describe(field).inputs, paths) if paths else ():
        assert paths is not None
        values = paths.columns[name][rows]
        known = np.isfinite(values)
        if (values != everyone.columns[name][who])[known].any():
            keys = np.full(len(everyone), -1)
            keys[who[known]] = np.unique(who[known], return_inverse=True)[1]
            table = Timetable.of(keys[who[known]], paths.time[rows][known], values[known, None])
            scripts[name] = Script(keys, table)
    return scripts


def _at_their_starts(field: Field, everyone: Tracks, script: Script, slack: float) -> Tracks:
    led, d = script.keys >= 0, everyone.dimension
    values, slopes = (
        v.numpy() for v in script.table.at(script.keys[led], everyone.time[led], -slack)
    )
    positions, velocities = everyone.positions.copy(), everyone.velocities
    positions[led] = everyone.space.wrapped(values[:, :d])
    if field.order == 2 and velocities is not None:
        velocities = velocities.copy()
        velocities[led] = values[:, d:] if values.shape[1] > d else slopes
    return replace(everyone, positions=positions, velocities=velocities)


def _texts(labels: Any) -> NDArray[np.object_]:
    """Labels from two tables are the same if they are spelt the same."""
    return np.asarray(np.array([*map(str, labels.categories), None], dtype=object)[labels.codes])


def _labels(texts: NDArray[np.object_], names: tuple[str, ...] = ()) -> Any:
    if names:
        return kind_labels(pd.Index(names).get_indexer(pd.Index(texts)).astype(np.int64), names)
    codes, found = pd.factorize(texts)
    labels = kind_labels(codes, tuple(found))
    return labels.reorder_categories(labels.categories.sort_values())
