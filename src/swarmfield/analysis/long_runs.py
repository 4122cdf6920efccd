"""Long runs: simulations that start where a recording does, and then see nothing more of it."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import torch

from swarmfield.analysis.statistics import Statistics
from swarmfield.arrays import Flags, Floats, Ints
from swarmfield.core import Field
from swarmfield.data import Motion, Tracks, coded, find_segments
from swarmfield.dynamics.draws import remembered
from swarmfield.dynamics.simulation import simulate
from swarmfield.errors import DivergenceError, InputError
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
    """Each run has the recording's trials, under the same codes and on the same clock."""

    recording: Tracks  # from the start of the runs to their end
    runs: list[Tracks]
    largest: int  # the code of the largest trial
    span: int  # recorded frames from one simulated frame to the next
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
        if field.step is not None:
            until = min(until, np.clip(_MOST_PAIRS / fewest / pairs, 20, _MOST_STEPS) * field.step)
        span, every = whole_steps(field, interval, int(until / interval / _MOST_OUTPUTS + 1))
        if 0 < until < every:
            span, every = max(round(until / interval), 1), until
        outputs = max(int(until / every + 1e-6), 1)
        steps = _USUAL_STEPS if field.step is None else until / field.step + 1
        copies = min(_SPARE_PAIRS / pairs / steps, _SPARE_ROWS / outputs / largest.frame_sizes[0])
        count = int(np.clip(copies, fewest, _MOST_RUNS)) if field.noise else 1
        if field.autonomous and len(field.trials) < 2:  # or trials could not share a batch
            for code in codes[1 : int(np.clip(copies / count, 1, _MOST_TRIALS))]:
                starts[code] = _start_beside(field, motion, code, interval)

        began = starts[tracks.trial.codes]
        past = replace(tracks.select(tracks.time <= began), source="The start of the long run")
        elapsed = tracks.time - began
        recording = tracks.select((elapsed >= 0) & (elapsed <= outputs * every + interval / 2))
        options: dict[str, Any] = {"seed": seed, "device": device.type, "quiet": True}
        law, stopped = field.for_trial(str(largest.trial[0])), False
        try:
            batch = simulate(law, past, until=outputs * every, every=every, runs=count, **options)
        except DivergenceError as error:
            note(f"The long simulation is shown only as far as it went. {error}")
            if error.tracks is None:
                raise
            batch, stopped = error.tracks, True
        ends = np.nan_to_num(starts)
        ends[np.isfinite(starts)] = recording.frame_times[recording.last_frames()]
        runs = _apart(batch, recording, count, ends + interval / 2)
        diverged = np.zeros((count, len(starts)), dtype=bool)
        for flags, run in zip(diverged, runs, strict=True):
            last = run.last_frames()
            early = run.frame_times[last] + every <= ends[run.frame_trials[last]] + interval / 2
            flags[run.frame_trials[last]] = early & stopped
        if motion.tracks.velocities is None or field.order == 1:
            recording, *runs = (replace(each, velocities=None) for each in (recording, *runs))
        _note_sizes(recording, runs[0])
        return cls(recording, runs, int(codes[0]), span, diverged)

    def first(self) -> dict[str, Statistics]:
        """The largest trial, and its first run."""
        both = (self.recording, self.runs[0])
        recorded, run = (each.select(each.trial.codes == self.largest) for each in both)
        reach = Statistics(recorded, self.span).usual_reach
        return {
            "recording": Statistics(recorded, self.span, reach),
            "simulation": Statistics(run, 1, reach),
        }

    def sampled_alike(self, stride: int) -> tuple[Tracks, list[Tracks]]:
        """The recording and the runs at every `stride`-th simulated frame that was recorded too.

        Velocities are dropped wherever they can come from positions, as they then do for both.
        """
        recording, run = self.recording, self.runs[0]
        slack = 0.501 * (recording.frame_interval or 0.0) * max(1, self.span * stride / 2)
        recorded, simulated = [], []
        for code in np.unique(run.frame_trials):
            own = np.flatnonzero(recording.frame_trials == code)
            wanted = np.flatnonzero(run.frame_trials == code)[::stride]
            clock, times = recording.frame_times[own], run.frame_times[wanted]
            nearest = np.searchsorted((clock[1:] + clock[:-1]) / 2, times)
            seen = np.flatnonzero(np.abs(clock[nearest] - times) <= slack)
            seen = seen[np.unique(nearest[seen], return_index=True)[1]]
            recorded.append(own[nearest[seen]])
            simulated.append(wanted[seen])
        followed = bool((recording.id.codes >= 0).any())

        def part(tracks: Tracks, frames: list[Ints]) -> Tracks:
            whole = _with_an_id_for_each_piece(tracks) if followed else tracks
            kept = whole.select(np.isin(tracks.frame_of_row, np.concatenate(frames)))
            return replace(kept, velocities=None) if followed else kept

        return part(recording, recorded), [part(each, simulated) for each in self.runs]


def pairs_in_frame(field: Field, tracks: Tracks) -> float:
    size = int(np.ceil(tracks.frame_sizes.mean()))
    return size * field.keys_per_query(size)


def whole_steps(field: Field, interval: float, frames: int) -> tuple[int, float]:
    """At least so many frames, and the time that they take: a whole number of the field's steps.

    Between its steps a run is only interpolated, and so is smoother than the law.
    """
    if field.step is None:
        return frames, frames * interval
    frames = max(frames, round(field.step / interval))
    for count in range(frames, 5 * frames + 1):
        steps = count * interval / field.step
        if abs(steps - round(steps)) < 0.005 * steps:
            exact = abs(steps - round(steps)) < 1e-9 * steps
            return count, count * interval if exact else round(steps) * field.step
    return frames, frames * interval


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
    return began if motion.known[rows][trial.time == began].any() else np.nan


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
    return trial.select(np.where(ids >= 0, by_id, rng.random(len(ids))) < share)


def _apart(batch: Tracks, recording: Tracks, count: int, ends: Floats) -> list[Tracks]:
    """Each run of a batch, which lists all the runs of one trial before those of the next."""
    trial, run = np.divmod(np.unique(batch.trial.codes, return_inverse=True)[1], count)
    codes = np.unique(recording.frame_trials)[trial]
    labels = coded(codes, recording.trial.categories)
    kept = ((run == number) & (batch.time <= ends[codes]) for number in range(count))
    return [
        replace(batch.select(rows), trial=labels[rows], has_trials=recording.has_trials)
        for rows in kept
    ]


def _note_sizes(recording: Tracks, run: Tracks) -> None:
    recorded, simulated = recording.frame_sizes.mean(), run.frame_sizes.mean()
    if not 1 / _UNLIKE < recorded / simulated < _UNLIKE:
        note(
            f"A frame of the long run has {simulated:,.0f} particles, and one of the recording has "
            f"{recorded:,.0f} on average. Nobody joins or leaves a run, which can in itself make "
            "its statistics differ."
        )
