"""Scenario: what is imposed on a run from outside. That is given paths, and inputs over time.

A Scenario is written for the rows of some Tracks, each of which is a particle at the start of a
run. A particle appears at its path's first time, and follows the path while it lasts. Then it moves
by the law, or if it is driven it leaves. Any other particle leaves when it reaches an exit.

`advance` is given all the particles that will ever take part, and moves only those that are there.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np
import torch
from torch import Tensor

from swarmfield.arrays import Flags, Floats, Ints
from swarmfield.core import Cloud, Field, describe
from swarmfield.core.cloud import with_columns
from swarmfield.data import Motion
from swarmfield.data.inputs import CLOCK, DRIVEN, driven_rows, input_columns
from swarmfield.dynamics.state import State
from swarmfield.dynamics.timetables import Timetable
from swarmfield.geometry import ARENA
from swarmfield.geometry.routes import reaches_exit

ROW = "row number"  # the column that says which of a Scenario's rows each particle is
PLACE = "place number"  # and the one that says where it stood in the Cloud that `advance` was given
_GONE = "has left"


@dataclass(frozen=True)
class Script:
    """A Timetable, and the key in it of each row, or -1."""

    keys: Ints
    table: Timetable

    def at(self, rows: Ints, times: Floats, lean: float) -> tuple[Flags, Tensor]:
        """For a script of single numbers: which rows it has begun for, and their values."""
        keys = self.keys[rows]
        begun = keys >= 0
        begun[begun] = self.table.first(keys[begun]) <= times[begun] + lean
        return begun, self.table.at(keys[begun], times[begun], lean)[0][:, 0]


@dataclass(frozen=True)
class Scenario:
    clock: Floats  # at the start, for each row
    slack: float  # times that differ by less than this differ only by rounding
    paths: Script | None = None  # of the positions, and after them any measured velocities
    inputs: Mapping[str, Script] = field(default_factory=dict)  # by column
    # A recording's is for short forecasts from many of its frames. Nobody arrives in those, and
    # each particle's displacement is wanted to the end.
    recorded: bool = False
    pace: Floats | None = None  # of each cloud's clock, if they differ

    @classmethod
    def of_recording(cls, law: Field, motion: Motion, lead_in: float = -1.0) -> "Scenario | None":
        """The driven particles and the inputs do what they did. None for a closed group.

        The others follow their own tracks for the first `lead_in` of them.
        """
        tracks, driven = motion.tracks, driven_rows(motion.tracks)
        columns = input_columns(describe(law).inputs, tracks)
        if not (driven.any() or describe(law).inputs or tracks.space.exits):
            return None
        nameless = -1 - np.arange(len(tracks))
        individual = np.where(tracks.id.codes < 0, nameless, tracks.individual_of_row)

        def script(rows: Flags, values: Floats) -> Script:
            keys = np.full(len(tracks), -1)
            keys[rows] = np.unique(individual[rows], return_inverse=True)[1]
            return Script(keys, Timetable.of(keys[rows], tracks.time[rows], values[rows]))

        _, first, places = np.unique(individual, return_index=True, return_inverse=True)
        inputs = {
            name: script(np.isfinite(values), values[:, None])
            for name, values in ((name, tracks.columns[name]) for name in columns)
            if (values != values[first][places])[np.isfinite(values)].any()
        }
        states = motion.states.copy()
        states[:, : tracks.dimension] = motion.segments.path
        led = driven | (tracks.time - tracks.time[first][places] <= lead_in)
        paths = script(led, states) if led.any() else None
        slack = rounding_of(tracks.time, 1e3 * (tracks.frame_interval or 1.0))
        return cls(tracks.time, slack, paths, inputs, recorded=True)

    def replayed(self, rows: Ints, clocks: Floats) -> tuple["Scenario", Ints]:
        """For runs of these rows that start at these times; and the rows' new numbers."""
        flat = rows.ravel()
        inputs = {name: replace(each, keys=each.keys[flat]) for name, each in self.inputs.items()}
        paths = self.paths and replace(self.paths, keys=self.paths.keys[flat])
        numbers = np.where(rows >= 0, np.arange(rows.size).reshape(rows.shape), -1)
        return Scenario(np.repeat(clocks, rows.shape[1]), self.slack, paths, inputs), numbers

    @property
    def imposes(self) -> bool:
        return bool(self.paths or self.inputs)

    @property
    def has_arrivals(self) -> bool:
        return not self.recorded and not self.at_start(np.arange(len(self.clock))).all()

    def at_start(self, rows: Ints) -> Flags:
        """Which of the rows are there when their run begins."""
        return self.lifetimes(rows)[0] <= self.slack

    def lifetimes(self, rows: Ints) -> tuple[Floats, Floats]:
        """When each row's path begins and ends, counted from its start; -inf if it has none."""
        times = np.full((2, *rows.shape), -np.inf)
        if self.paths:
            keys, table = self.paths.keys[rows], self.paths.table
            led = (keys >= 0) & (rows >= 0)
            ends = np.stack([table.first(keys[led]), table.last(keys[led])])
            times[:, led] = ends - self.clock[rows[led]]
        return times[0], times[1]


def rounding_of(clock: Floats, duration: float) -> float:
    return max(1e-9 * duration, 4 * float(np.spacing(np.abs(clock).max() + duration)))


def in_their_places(state: State, values: Tensor, size: int) -> Tensor:
    """Values (batch, particles, ...) of a state, laid out as the Cloud of everyone, with NaN."""
    there = state.origin.present
    places = (there.nonzero()[:, 0], state.origin.columns[PLACE][there])
    everyone = values.new_full((len(values), size, *values.shape[2:]), torch.nan)
    return everyone.index_put(places, values[there])


def with_rows(cloud: Cloud, rows: Ints) -> Cloud:
    """The cloud of these rows, ready for their Scenario."""
    return with_columns(cloud, {ROW: rows})


class Outside:
    """A Scenario, the clock and the exits, as they act on one run. Times count from its start."""

    def __init__(self, law: Field, everyone: Cloud, scenario: Scenario | None) -> None:
        self._law, self._scenario = law, scenario
        self._slack = scenario.slack if scenario else 0.0
        self._step = law.step if describe(law).memory else None
        self._rows = rows = _numpy(everyone.columns[ROW]) if scenario else None
        self._real = _numpy(everyone.present)
        self._driven = _numpy(everyone.columns.get(DRIVEN, everyone.weights < 0))
        self._appears, self._ends = np.full((2, *self._real.shape), -np.inf)
        if scenario and rows is not None:
            self._appears, self._ends = scenario.lifetimes(np.where(self._real, rows, -1))
        # A driven particle that has no path is left to coast.
        self._leaves = np.where(self._driven & (self._ends > -np.inf), self._ends, np.inf)
        places = torch.arange(everyone.size).expand(len(everyone), -1)
        self._everyone = with_columns(everyone, {PLACE: places, _GONE: ~self._real})
        late = np.argwhere(self._appears > self._slack)
        self._waiting = late[np.argsort(self._appears[*late.T], kind="stable")]
        self._arrivals, self._admitted = self._appears[*self._waiting.T], 0

    def changes(self) -> tuple[Floats, Floats]:
        """The times at which something jumps, and those at which it only changes its course."""
        scenario, jumps, bends = self._scenario, [np.empty(0)], [np.empty(0)]
        if scenario is None or scenario.recorded or self._rows is None:
            return jumps[0], bends[0]
        rows = np.unique(self._rows[self._real])
        for script in filter(None, (scenario.paths, *scenario.inputs.values())):
            pairs = np.column_stack([script.keys[rows], scenario.clock[rows]])
            keys, clocks = np.unique(pairs[pairs[:, 0] >= 0], axis=0).T
            listed, place = script.table.rows_of(keys.astype(np.int64))
            times = script.table.times[listed] - clocks[place]
            inner = (np.diff(place, prepend=-1) == 0) & (np.diff(place, append=-1) == 0)
            bends.append(times[inner])
            jumps.append(times[~inner | (np.diff(times, prepend=np.nan) == 0)])
        return np.concatenate(jumps), np.concatenate(bends)

    def opening(self) -> Cloud:
        """Those who are there at the start."""
        cloud = self._everyone
        if len(self._waiting):
            there = torch.from_numpy((self._appears <= self._slack) & self._real)
            cloud = _packed(cloud.with_weights(cloud.weights * there.to(cloud.weights)), there)
        return cloud

    def joined(self, state: State, until: float) -> State:
        """With a place for everyone who will have appeared by then, and for nobody who has left."""
        count = int(np.searchsorted(self._arrivals, until + self._slack, side="right"))
        if count == self._admitted:
            return state
        newcomers, self._admitted = self._waiting[self._admitted : count], count
        cloud, (groups, places) = state.cloud, newcomers[np.argsort(newcomers[:, 0])].T
        slots = np.arange(len(groups)) - np.searchsorted(groups, groups)
        members = np.zeros((len(cloud), slots.max() + 1), dtype=np.int64)
        real = np.zeros(members.shape, dtype=bool)
        members[groups, slots], real[groups, slots] = places, True
        new = self._everyone.take(torch.from_numpy(members).to(cloud.states.device))
        # The displacements travel as a column, so that they keep their owners.
        columns: dict[str, Tensor | Ints] = {PLACE: np.where(real, members, -1)}
        columns["behind"] = torch.zeros_like(new.states[..., : state.dimension])
        if (memory := cloud.columns.get("memory")) is not None:
            columns["memory"] = memory.new_full((*members.shape, *memory.shape[2:]), torch.nan)
        both = with_columns(cloud, {"behind": state.travelled}).map(
            lambda own, theirs: torch.cat([own, theirs], dim=1),
            with_columns(new.with_weights(0 * new.weights), columns),
        )
        both = _packed(both, torch.from_numpy(np.hstack([_numpy(cloud.present), real])))
        space = self._law.space.at(both.columns.get(ARENA))
        start = State.at_start(space, with_columns(both, {"behind": None}), self._law.order)
        return replace(start, behind=both.columns["behind"], at_origin=True)

    def felt(self, cloud: Cloud, time: float, ending: bool) -> Cloud:
        """As the law is to find it. At the `ending` of a piece, what jumps has not yet jumped."""
        lean = -self._slack if ending else self._slack
        cloud = self._with_inputs(cloud, time, lean)
        if CLOCK in cloud.columns:
            began = _numpy(cloud.columns[CLOCK])
            if self._scenario and self._rows is not None:
                began = self._scenario.clock[self._rows[_who(cloud)]]
            cloud = with_columns(cloud, {CLOCK: began + self._paced(time)})
        if not (self._scenario and self._scenario.paths):
            return cloud
        who, now = _who(cloud), self._paced(time)
        there = self._there(cloud, now + lean, now + lean)
        led = there & (now + lean <= self._ends[who])
        return self._weighted(cloud, there).with_states(self._on_paths(cloud, led, now, lean))

    def settled(self, before: State, state: State, start: float, time: float) -> State:
        """After a step from `start` to `time`: on their paths, within the walls, or gone."""
        slack, space, d = self._slack, state.space, state.dimension
        began, now = self._paced(start), self._paced(time)
        earlier, who = before.cloud, _who(state.origin)
        there = self._there(state.origin, now + slack, now - slack)
        new = there & ~_numpy(earlier.present)
        led = there & (new | (self._ends[who] > began + slack) | (self._ends[who] >= now - slack))
        if led.any():
            placed = self._on_paths(state.origin, led, now, -slack)
            state = state.placed(torch.from_numpy(led).to(placed.device), placed, before)
        steps = _numpy(state.travelled - before.travelled) * ~new[..., None]
        state = state.settled()
        if space.exits:
            ends = _numpy(state.cloud.states[..., :d])
            starts = np.where(new[..., None], ends, _numpy(earlier.states[..., :d]))
            out = reaches_exit(space, starts, steps) | reaches_exit(space, ends)
            out &= there & ~self._driven[who]
            there &= ~out
            gone = _numpy(state.origin.columns[_GONE]) | out
            state = replace(state, origin=with_columns(state.origin, {_GONE: gone}))
        origin = self._weighted(self._with_inputs(state.origin, time, slack), there)
        return replace(state, origin=origin)

    def is_empty(self, state: State, time: float) -> bool:
        """Whether nobody in the state is there, or will be."""
        return not self._there(state.origin, np.inf, self._paced(time) + self._slack).any()

    def _paced(self, time: float) -> Floats:
        pace = self._scenario.pace if self._scenario else None
        return np.asarray(time if pace is None else time * pace[:, None])

    def _there(self, cloud: Cloud, since: Floats | float, until: Floats | float) -> Flags:
        who = _who(cloud)
        staying = (who[1] >= 0) & ~_numpy(cloud.columns[_GONE]) & (until <= self._leaves[who])
        return np.asarray(staying & (self._appears[who] <= since))

    def _weighted(self, cloud: Cloud, there: Flags) -> Cloud:
        weights = self._everyone.weights[_who(cloud)]
        return cloud.with_weights(weights * torch.from_numpy(there).to(weights))

    def _with_inputs(self, cloud: Cloud, time: float, lean: float) -> Cloud:
        if not (self._scenario and self._scenario.inputs) or self._rows is None:
            return cloud
        rows, columns = self._rows[_who(cloud)], dict(cloud.columns)
        now = self._scenario.clock[rows] + self._paced(time)
        for name, script in self._scenario.inputs.items():
            columns[name] = _filled(columns[name].double(), *script.at(rows, now, lean))
        return with_columns(cloud, columns)

    def _on_paths(self, cloud: Cloud, led: Flags, time: Floats, lean: float) -> Tensor:
        """The states, with those that are `led` on their paths, or just past the ends of them."""
        scenario, law = self._scenario, self._law
        assert scenario and scenario.paths and self._rows is not None
        rows, table = self._rows[_who(cloud)][led], scenario.paths.table
        keys, d = scenario.paths.keys[rows], cloud.states.shape[-1] // law.order
        now = scenario.clock[rows] + np.broadcast_to(time, led.shape)[led]
        past_end = now - table.last(keys)
        now = np.minimum(now, table.last(keys))
        values, slopes = table.at(keys, now, lean)
        positions, velocities = values[:, :d], values[:, d:] if values.shape[1] > d else slopes
        if self._step:  # a law with memory knows a velocity as the mean over its last step
            stepped = (positions - table.at(keys, now - self._step)[0][:, :d]) / self._step
            whole = torch.from_numpy(now - self._step + self._slack >= table.first(keys))
            velocities = stepped.where(whole[:, None], velocities)

        arenas = cloud.columns.get(ARENA)
        space = law.space.at(None if arenas is None else _numpy(arenas)[led])
        freed = (past_end >= -self._slack) & ~self._driven[_who(cloud)][led]
        if space.walled and freed.any():  # the law must find it within the walls
            points = space.wrapped(_numpy(positions))
            positions = positions + torch.from_numpy(
                (space.brought_inside(points) - points) * freed[:, None]
            )
        if space.wraps or space.curved or (past_end > self._slack).any():
            onward = velocities * torch.from_numpy(past_end.clip(0))[:, None]
            positions = positions + torch.from_numpy(
                space.wrapped(_numpy(positions)) - _numpy(positions)
            )
            positions, velocities = space.travel(positions, onward, velocities)
        return _filled(cloud.states, led, torch.cat([positions, velocities][: law.order], dim=-1))


def _numpy(values: Tensor) -> np.ndarray:
    return values.detach().cpu().numpy()


def _who(cloud: Cloud) -> tuple[Ints, Ints]:
    """An index into arrays that are laid out as the Cloud of everyone is."""
    places = _numpy(cloud.columns[PLACE])
    return np.arange(len(places))[:, None], places


def _filled(values: Tensor, chosen: Flags, new: Tensor) -> Tensor:
    return values.index_put((torch.from_numpy(chosen).to(values.device),), new.to(values))


def _packed(cloud: Cloud, kept: Tensor) -> Cloud:
    """With as little padding as the kept particles allow. Padding is nobody."""
    kept = kept.to(cloud.states.device)
    cloud = with_columns(cloud, {PLACE: cloud.columns[PLACE].where(kept, -1)})
    return cloud.take((~kept).byte().argsort(stable=True)[:, : max(1, int(kept.sum(1).max()))])
