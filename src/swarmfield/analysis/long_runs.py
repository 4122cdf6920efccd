"""Long runs: simulations that start where a recording does, and then see nothing more of it."""

from dataclasses import dataclass, replace
from functools import reduce

import numpy as np
import pandas as pd
import torch

from swarmfield.analysis.replays import Replay
from swarmfield.analysis.reruns import Rerun, modelled, whole_steps
from swarmfield.analysis.statistics import Statistics
from swarmfield.arrays import Flags, Ints
from swarmfield.core import Field, describe
from swarmfield.data import Motion, Tracks, coded, find_segments
from swarmfield.data.inputs import driven_rows
from swarmfield.dynamics.draws import remembered
from swarmfield.errors import InputError
from swarmfield.notes import note

# Work is counted in evaluations of a pair, over all the runs together.
_MOST_PAIRS = 1.5e7
_SPARE_PAIRS = 8e6  # up to which cheap runs are joined by more runs and more trials
_LARGEST_FRAME = 1e5  # in pairs; a larger group that feels all the others is sampled down
_USUAL_STEPS = 400  # of a field that has no step of its own
_FEWEST_RUNS, _MOST_RUNS, _MOST_TRIALS = 3, 8, 30
_MOST_STEPS, _MOST_OUTPUTS, _SPARE_ROWS = 2000, 400, 500_000
_HISTORY = 10  # frames to take the starting velocities from
_LEAP = 5  # times the speed of the fastest frames, at which a whole group is taken to have jumped
_UNLIKE = 1.25  # the factor in the size of a group


@dataclass(frozen=True)
class LongRuns:
    """Each run has the recording's trials, under the same codes and on the same clock.

    They all hold the driven particles, which are shown but not measured.
    """

    recording: Tracks  # from the start of the runs to their end
    runs: list[Tracks]
    largest: int  # the code of the largest trial
    span: int  # recorded frames from one simulated frame to the next
    every: float
    diverged: Flags  # (runs, codes of trials)

    @classmethod
    def simulated(cls, field: Field, motion: Motion, seed: int, device: torch.device) -> "LongRuns":
        """As many runs, of as many trials, as can be afforded. A law without noise runs once."""
        tracks = _affordable_particles(field, motion.tracks, seed)
        codes = np.argsort(-np.bincount(tracks.trial.codes), kind="stable")[: tracks.trial_count]
        largest = tracks.select(tracks.trial.codes == codes[0])
        if (interval := largest.frame_interval) is None:
            raise InputError(f"{tracks.source} has a single frame, so no run can be set beside it.")
        starts = np.full(len(tracks.trial.categories), np.nan)
        starts[codes[0]] = _start(field, largest)
        until = min(float(largest.time[-1]), field.span[1]) - starts[codes[0]]
        pairs, fewest = pairs_in_frame(field, largest), _FEWEST_RUNS if field.noise else 1
        # Recorded paths and inputs change course at every frame, and a solver stops there.
        imposed = describe(field).driven or describe(field).inputs
        step = field.step or (interval if imposed else None)
        if step is not None:
            until = min(until, np.clip(_MOST_PAIRS / fewest / pairs, 20, _MOST_STEPS) * step)
        span, every = whole_steps(field, interval, int(until / interval / _MOST_OUTPUTS + 1))
        if 0 < until < every:
            span, every = max(round(until / interval), 1), until
        outputs = max(int(until / every + 1e-6), 1)
        steps = _USUAL_STEPS if step is None else until / step + 1
        copies = min(_SPARE_PAIRS / pairs / steps, _SPARE_ROWS / outputs / largest.frame_sizes[0])
        count = int(np.clip(copies, fewest, _MOST_RUNS)) if field.noise else 1
        if field.autonomous and len(field.trials) < 2:  # or trials could not share a batch
            for code in codes[1 : int(np.clip(copies / count, 1, _MOST_TRIALS))]:
                starts[code] = _start_beside(field, motion, code, interval)

        began = starts[tracks.trial.codes]
        past = replace(tracks.select(tracks.time <= began), source="The start of the long run")
        elapsed = tracks.time - began
        recording = tracks.select((elapsed >= 0) & (elapsed <= outputs * every + interval / 2))
        # A driven particle's velocity at the start comes from the rows before it.
        seen = tracks.select(elapsed <= outputs * every + interval / 2)
        law = field.for_trial(str(largest.trial[0]))
        rerun = Rerun.of(
            law,
            seen,
            past=past,
            until=outputs * every,
            every=every,
            count=count,
            seed=seed,
            device=device,
        )
        ends = np.nan_to_num(starts)
        ends[np.isfinite(starts)] = recording.frame_times[recording.last_frames()]
        runs = rerun.apart(recording, ends + interval / 2)
        diverged = np.zeros((count, len(starts)), dtype=bool)
        for flags, run in zip(diverged, runs, strict=True):
            last = run.last_frames()
            early = run.frame_times[last] + every <= ends[run.frame_trials[last]] + interval / 2
            flags[run.frame_trials[last]] = early & rerun.stopped
        if motion.tracks.velocities is None or field.order == 1:
            recording, *runs = (replace(each, velocities=None) for each in (recording, *runs))
        _note_sizes(modelled(recording), modelled(runs[0]))
        return cls(recording, runs, int(codes[0]), span, every, diverged)

    @classmethod
    def replayed(cls, replay: Replay) -> "LongRuns":
        """Velocities are dropped, since both have ids."""
        recording, rerun = replay.recording, replay.rerun
        runs = rerun.apart(recording, replay.ends + replay.every / 2)
        # A run that has emptied ends early too, so the one that diverged cannot be told apart.
        diverged = np.full((len(runs), len(replay.ends)), rerun.stopped)
        recording, *runs = (replace(each, velocities=None) for each in (recording, *runs))
        largest = int(np.bincount(recording.trial.codes).argmax())
        return cls(recording, runs, largest, replay.span, replay.every, diverged)

    def shown(self) -> tuple[Tracks, Tracks]:
        """The largest trial, and its first run."""
        both = (self.recording, self.runs[0])
        recorded, run = (each.select(each.trial.codes == self.largest) for each in both)
        return recorded, run

    def first(self) -> dict[str, Statistics]:
        """Of those that are `shown`."""
        recorded, run = map(modelled, self.shown())
        reach = Statistics(recorded, self.span).usual_reach
        return {
            "recording": Statistics(recorded, self.span, reach),
            "simulation": Statistics(run, 1, reach),
        }

    def sampled_alike(self, stride: int) -> tuple[Tracks, list[Tracks]]:
        """The recording and the runs at every `stride`-th simulated frame that was recorded too.

        Velocities are dropped wherever they can come from positions, as they then do for both.
        """
        recording, *runs = map(modelled, (self.recording, *self.runs))
        slack = 0.501 * (recording.frame_interval or 0.0) * max(1, self.span * stride / 2)
        recorded: list[Ints] = []
        simulated: list[list[Ints]] = [[] for _ in runs]
        for code in np.unique(runs[0].frame_trials):
            own = np.flatnonzero(recording.frame_trials == code)
            frames = [np.flatnonzero(run.frame_trials == code) for run in runs]
            clocks = [run.frame_times[each] for run, each in zip(runs, frames, strict=True)]
            # Where people come and go, a run has no frame while it is empty.
            clock, times = recording.frame_times[own], reduce(np.intersect1d, clocks)
            times = times[np.round((times - clocks[0][0]) / self.every) % stride == 0]
            nearest = np.searchsorted((clock[1:] + clock[:-1]) / 2, times)
            seen = np.flatnonzero(np.abs(clock[nearest] - times) <= slack)
            seen = seen[np.unique(nearest[seen], return_index=True)[1]]
            recorded.append(own[nearest[seen]])
            for kept, each, own_clock in zip(simulated, frames, clocks, strict=True):
                kept.append(each[np.searchsorted(own_clock, times[seen])])
        followed = bool((recording.id.codes >= 0).any())

        def part(tracks: Tracks, frames: list[Ints]) -> Tracks:
            whole = _with_an_id_for_each_piece(tracks) if followed else tracks
            kept = whole.select(np.isin(tracks.frame_of_row, np.concatenate(frames)))
            return replace(kept, velocities=None) if followed else kept

        return part(recording, recorded), list(map(part, runs, simulated))


def pairs_in_frame(field: Field, tracks: Tracks) -> float:
    size = int(np.ceil(tracks.frame_sizes.mean()))
    return size * field.keys_per_query(size)


def _with_an_id_for_each_piece(tracks: Tracks) -> Tracks:
    """So that leaving out frames joins nothing across a gap, a jump, or a jump of a whole group."""
    segments = find_segments(tracks)
    starts, rows = segments.before == 0, np.flatnonzero(segments.before > 0)
    speeds = pd.Series(np.linalg.norm(segments.mean_velocity(tracks.time, rows, -1), axis=1))
    usual = speeds.groupby(tracks.frame_of_row[rows]).transform("median")
    starts[rows] = usual > _LEAP * (usual.quantile(0.99) or np.inf)
    order = np.argsort(segments.along(np.arange(len(tracks)), -len(tracks)), kind="stable")
    pieces = np.empty_like(order)
    pieces[order] = np.cumsum(starts[order]) - 1
    return replace(tracks, id=coded(pieces, range(pieces.max() + 1)))


def _start(field: Field, trial: Tracks) -> float:
    """As early as the velocities and the field's memory allow."""
    times, needed = trial.frame_times, field.order == 2 and trial.velocities is None
    first = min(_HISTORY, len(times) // 4 + 1) if needed else 0
    if field.autonomous:  # a law that changes with time, such as a steered one, is run whole
        recalled = int(np.searchsorted(times, times[0] + remembered(field) * (1 - 1e-6)))
        first = max(first, min(recalled, (len(times) - 1) // 2))
    return float(times[first])


def _start_beside(field: Field, motion: Motion, code: int, interval: float) -> float:
    """For a further trial. NaN if it is too short, has another frame rate, or has no velocities."""
    rows = motion.tracks.trial.codes == code
    trial = motion.tracks.select(rows)
    if trial.frame_count < 4 or abs((trial.frame_interval or 0.0) / interval - 1) > 0.05:
        return np.nan
    began = _start(field, trial)
    known = motion.known[rows] & ~driven_rows(trial)
    return began if known[trial.time == began].any() else np.nan


def _affordable_particles(field: Field, tracks: Tracks, seed: int) -> Tracks:
    """Under all pairs, the largest trial with only as many particles as a long run can afford."""
    trial = tracks.select(tracks.trial.codes == np.bincount(tracks.trial.codes).argmax())
    share = np.sqrt(_LARGEST_FRAME / pairs_in_frame(field, trial))
    size = int(trial.frame_sizes.mean())
    if share >= 1 or field.local or field.keys_per_query(size) < size:
        return tracks
    note(f"The long run, and the recording beside it, have {share:.0%} of the particles.")
    rng, ids = np.random.default_rng(seed), trial.id.codes
    by_id = rng.random(len(trial.id.categories) + 1)[ids]
    drawn = np.where(ids >= 0, by_id, rng.random(len(ids))) < share
    return trial.select(drawn | driven_rows(trial))


def _note_sizes(recording: Tracks, run: Tracks) -> None:
    recorded, simulated = recording.frame_sizes.mean(), run.frame_sizes.mean()
    if not 1 / _UNLIKE < recorded / simulated < _UNLIKE:
        note(
            f"A frame of the long run has {simulated:,.0f} particles, and one of the recording has "
            f"{recorded:,.0f} on average. Nobody joins or leaves a run, which can in itself make "
            "its statistics differ."
        )
