"""Replays: everyone arrives as they were recorded to, and the law does the rest.

A run that continued one frame of a passing crowd would only empty the room.
"""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import torch

from swarmfield.analysis.reruns import Rerun, modelled, whole_steps
from swarmfield.arrays import Flags, Floats, Ints, spread_evenly
from swarmfield.core import Field
from swarmfield.data import Tracks
from swarmfield.data.inputs import driven_rows, space_at
from swarmfield.dynamics.draws import remembered
from swarmfield.errors import InputError
from swarmfield.geometry.routes import reaches_exit
from swarmfield.notes import counted, note

MOST_TRIALS, MOST_STEPS = 3, 2500
_RUNS = 3  # of a law with noise
_MOST_PAIRS = 4e6  # evaluations in one run of one trial, were it to go as the recording did
_FEWEST_FRAMES = 20  # that a trial may be cut to
_UNFINISHED = 0.1  # the share of people who are still there when a recording stops in mid-stream


@dataclass(frozen=True)
class Replay:
    """Arrays by trial are indexed by its code."""

    recording: Tracks  # the trials and the people that were replayed
    rerun: Rerun
    ends: Floats  # of each trial's runs
    cut: Flags  # the trials that were too long to replay whole
    lead: float  # for how long each person follows their recorded path
    led: Flags  # the rows of the recording in which they do
    span: int  # recorded frames from one simulated frame to the next
    every: float

    @classmethod
    def of(cls, field: Field, tracks: Tracks, seed: int, device: torch.device) -> "Replay":
        """`tracks` hold no rows in or past an exit."""
        if (tracks.id.codes < 0).all() or tracks.frame_interval is None:
            raise InputError(
                f"{tracks.source} does not show who arrives when, so its crowd cannot be replayed. "
                "Give a recording of several frames, with ids."
            )
        tracks = _from_within_the_walls(tracks)
        codes, interval = _chosen_trials(modelled(tracks))
        kept, cut = np.zeros(len(tracks), dtype=bool), np.zeros(len(tracks.trial.categories), bool)
        for code in codes:
            rows = tracks.trial.codes == code
            kept[rows] = _affordable(field, tracks.select(rows), interval)
            cut[code] = not kept[rows].all()
        recording = tracks.select(kept)
        if len(codes) < tracks.trial_count or cut.any():
            note(
                f"{tracks.source}: to limit its cost, the replay of the crowd has "
                f"{len(codes)} of {counted(tracks.trial_count, 'trial')}"
                + f", and only the beginning of {cut.sum()}" * bool(cut.any())
                + "."
            )

        # Whole frames, of which two give a velocity.
        lead = interval * max(np.ceil(remembered(field) / interval - 0.01), field.order - 1)
        led = recording.time - _arrivals(recording) <= lead + interval / 2
        span, every = whole_steps(field, interval, 1)
        ends, until = np.zeros(len(cut)), every
        for code in codes:
            trial = recording.select(recording.trial.codes == code)
            length = float(np.ptp(trial.time)) * (2 if _empties(modelled(trial)) else 1)
            length = every * int(min(length, field.span[1] - trial.time[0]) / every + 1e-6)
            ends[code], until = trial.time[0] + length, max(until, length)
        count = _RUNS if field.noise else 1
        rerun = Rerun.of(
            field,
            recording,
            led=led,
            until=until,
            every=every,
            count=count,
            seed=seed,
            device=device,
        )
        return cls(recording, rerun, ends, cut, float(lead), led, span, every)

    def of_trial(self, code: int) -> tuple[Tracks, Tracks]:
        """The people of a recorded trial, and those of its runs, each of which is a trial."""
        batch, recording = self.rerun.batch, self.recording
        own = self.rerun.origins(recording)[0] == code
        runs = batch.select(own & (batch.time <= self.ends[code] + self.every / 2))
        both = (recording.select(recording.trial.codes == code), runs)
        recorded, simulated = (replace(modelled(each), velocities=None) for each in both)
        return recorded, simulated


def last_rows(tracks: Tracks) -> Ints:
    """Of each individual."""
    return len(tracks) - 1 - np.unique(tracks.individual_of_row[::-1], return_index=True)[1]


def seen_to_leave(trial: Tracks) -> Flags:
    """For each of `last_rows`: whether it is within a long step of an exit."""
    last, space, d = last_rows(trial), space_at(trial), trial.dimension
    if not space.exits:
        return np.zeros(len(last), dtype=bool)
    earlier = pd.DataFrame(trial.positions).groupby(trial.individual_of_row).shift().to_numpy()
    steps = np.nan_to_num(space.displacement(earlier, trial.positions))
    reach = 1.5 * np.quantile(np.linalg.norm(steps, axis=1), 0.99)
    ends = space.brought_inside(trial.positions[last])
    ways = [np.tile(way, (len(last), 1)) for way in reach * np.vstack([np.eye(d), -np.eye(d)])]
    return np.asarray(np.any([reaches_exit(space, ends, w) for w in (*ways, 2 * steps[last])], 0))


def _empties(trial: Tracks) -> bool:
    """Whether the recorded crowd has left by the end. If not, a run must stop there too."""
    staying = (trial.time[last_rows(trial)] == trial.time[-1]) & ~seen_to_leave(trial)
    return bool(trial.space.exits) and staying.mean() <= _UNFINISHED


def _arrivals(tracks: Tracks) -> Floats:
    """For each row, when its individual was first seen."""
    return pd.Series(tracks.time).groupby(tracks.individual_of_row).transform("min").to_numpy()


def _from_within_the_walls(tracks: Tracks) -> Tracks:
    """Each person from their first row that a run could start at."""
    inside = ~space_at(tracks).outside(tracks.positions) | driven_rows(tracks)
    entered = pd.Series(inside).groupby(tracks.individual_of_row).cummax().to_numpy()
    if nameless := int((tracks.id.codes < 0).sum()):
        note(f"{tracks.source}: the replay leaves out {counted(nameless, 'row')} with no id.")
    return tracks.select(entered & (tracks.id.codes >= 0), keep_clock=True)


def _chosen_trials(tracks: Tracks) -> tuple[Ints, float]:
    """The largest, the smallest and some between, of those with the largest one's frame rate."""
    codes = np.argsort(-np.bincount(tracks.trial.codes), kind="stable")[: tracks.trial_count]
    within = np.diff(tracks.frame_trials) == 0
    gaps = pd.Series(np.diff(tracks.frame_times)[within]).groupby(tracks.frame_trials[1:][within])
    intervals = gaps.median().reindex(codes).dropna()
    if intervals.empty:
        raise InputError(f"{tracks.source} has single frames, so no run can be set beside it.")
    alike = intervals.index[(intervals / intervals.iloc[0] - 1).abs() <= 0.05].to_numpy()
    return alike[spread_evenly(np.arange(len(alike)), MOST_TRIALS)], float(intervals.iloc[0])


def _affordable(field: Field, trial: Tracks, interval: float) -> Flags:
    """All the rows; or those up to a limit, of the people who arrive by halfway to it."""
    arrivals, sizes = _arrivals(trial), trial.frame_sizes
    if not trial.space.exits:  # then nobody leaves a run
        sizes = np.add.reduceat(arrivals == trial.time, trial.frame_starts, dtype=int).cumsum()
    step = field.step or interval
    pairs = sizes.cumsum() * field.keys_per_query(int(sizes.max())) * interval / step
    within = (pairs <= _MOST_PAIRS) & (trial.frame_times - trial.time[0] <= MOST_STEPS * step)
    if within.all():
        return np.ones(len(trial), dtype=bool)
    if within.sum() < _FEWEST_FRAMES:
        raise InputError(
            f"{trial.source}: a crowd of {sizes.max():,} takes too long to replay here. Give "
            "each person's first rows to `simulate` as `given`, and measure that run."
        )
    limit = trial.frame_times[within][-1]
    early = (arrivals <= (trial.time[0] + limit) / 2) | driven_rows(trial)
    return np.asarray(early & (trial.time <= limit))
