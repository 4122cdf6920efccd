"""A replayed crowd beside the recorded one: measured at the same places, one trial at a time."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from swarmfield.analysis.bottleneck import default_places
from swarmfield.analysis.crowds import compare_crowds, require_people
from swarmfield.analysis.replays import Replay, last_rows, seen_to_leave
from swarmfield.analysis.statistics import Statistics, crowd_of
from swarmfield.arrays import Ints
from swarmfield.data import Tracks
from swarmfield.errors import InputError
from swarmfield.notes import silenced

Places = Mapping[str, Any]  # keywords of `statistics`

JUDGED = ("flow", "travel_time")
CLEAR = 0.15  # of the recorded value; a smaller difference is not called a departure
_FEWEST = 10  # people behind a flow or a travel time that is judged
_RARELY = 0.01  # people overlap where they are closer than all but this share of the recorded ones


@dataclass(frozen=True)
class CrowdCheck:
    """`table` has `recording` and `simulation` for each quantity, and the range of the runs."""

    trial: str
    places: Places
    groups: dict[str, Statistics]  # the recording, and the simulation with a trial for each run
    table: pd.DataFrame
    lost: int  # recorded tracks that end early, away from any exit
    led: float  # the share of the recorded rows that the runs were given
    cut: bool
    duration: float  # that the runs were allowed

    def value(self, quantity: str, of: str) -> float:
        return float(self.table[of].get(quantity, np.nan))

    def change(self, quantity: str) -> float:
        """Of the simulation, as a share of the recorded value."""
        return self.value(quantity, "simulation") / self.value(quantity, "recording") - 1

    def is_judged(self, quantity: str) -> bool:
        """Whether the recording has enough people behind this one of `JUDGED`."""
        if not self.value(quantity, "recording") > 0:
            return False
        recorded = self.groups["recording"]
        return len(recorded.crossings if quantity == "flow" else recorded.travel_times) >= _FEWEST

    def departs(self, quantity: str) -> bool:
        """Clearly, and to the same side in every run. So does a value that no run has."""
        low, recorded, high = (self.value(quantity, of) for of in ("lower", "recording", "upper"))
        alike = abs(self.change(quantity)) <= CLEAR or low <= recorded <= high
        return self.is_judged(quantity) and not alike


def crowd_checks(replay: Replay, places: Places) -> list[CrowdCheck]:
    """Without `places`, each trial is measured across the narrowest part of its own stream."""
    require_people(replay.recording, "The report")
    if replay.rerun.stopped:
        raise InputError("The replay diverged, so it has no crowd to measure.")
    pairs, codes = [], np.unique(replay.recording.frame_trials).tolist()
    for code in codes:
        recorded, runs = replay.of_trial(code)
        own = places or default_places(recorded)
        pairs.append((own, Statistics(recorded, replay.span, **own), Statistics(runs, **own)))
    spacings = np.concatenate([crowd_of(recorded).spacings for _, recorded, _ in pairs])
    close = float(pd.Series(spacings).quantile(_RARELY))
    return [_check(replay, code, *pair, close) for code, pair in zip(codes, pairs, strict=True)]


def _check(
    replay: Replay, code: int, places: Places, recorded: Statistics, runs: Statistics, close: float
) -> CrowdCheck:
    trial, end = recorded.tracks, replay.ends[code]
    with silenced():  # if no simulated person gets there, the place is not at fault
        each_run = runs.crowd.drop(columns="trial") if places else pd.DataFrame()
    table = compare_crowds(crowd_of(recorded), crowd_of(runs), close).set_index("quantity")
    left, last = seen_to_leave(trial), last_rows(trial)
    table.loc["people"] = len(last)
    if trial.space.exits:
        out = _got_out(runs.tracks, end - replay.every / 2)
        table.loc["out"], each_run = [left.sum(), out.mean()], each_run.assign(out=out)
    led = replay.led[replay.recording.trial.codes == code]
    return CrowdCheck(
        str(trial.trial[0]),
        places,
        {"recording": recorded, "simulation": runs},
        table.assign(lower=each_run.min(), upper=each_run.max()),
        int((~left & (trial.time[last] < trial.time[-1])).sum()),
        float(led.mean()),
        bool(replay.cut[code]),
        float(end - trial.time[0]),
    )


def _got_out(runs: Tracks, end: float) -> Ints:
    """In each run. A simulated track ends early only at an exit."""
    last = last_rows(runs)
    return pd.Series(runs.time[last] < end).groupby(runs.trial.codes[last]).sum().to_numpy()
