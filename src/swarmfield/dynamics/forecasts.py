"""Forecast whole frames from their past alone, and compare with what happened."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch

from swarmfield.arrays import Flags, Floats, Ints, reordered, run_starts, spread_evenly
from swarmfield.core import Cloud, Field, describe, replaced
from swarmfield.core.windows import LARGEST_CLOUD, cut_window, law_of, similar_sizes
from swarmfield.data import Motion, Tracks
from swarmfield.data.horizon import frames_ahead
from swarmfield.data.inputs import driven_rows
from swarmfield.dynamics.paths import drawn_paths, expected_path, in_batches, quiet_time
from swarmfield.dynamics.scenario import ROW, Scenario, with_rows
from swarmfield.notes import counted, note

# These bound the time that scoring takes, whatever the size of the group.
_PAIR_BUDGET = 1e7
_MOST_ORIGINS = 2000
_ADAPTIVE_EVALUATIONS, _NOISY_EVALUATIONS = 60, 200  # roughly, for a law with no step of its own
_TOLERANCE = 3e-5  # for the worst particle of a batch; most are far more accurate
_HURRIED_STEPS = 8
_PAIRS = 2  # of draws, behind each expected path
_FEWEST_DRAWN, _ENOUGH_DRAWN = 3, 3000  # origins, and rows
_MOST_LEADS, _MOST_OUTPUTS = 12, 256
FEWEST_BLOCKS = 10  # to resample, for an interval
_MOST_BLOCKS = 40


@dataclass(frozen=True)
class Forecasts:
    """The frames to start from, and the rows of those that can be followed to the horizon.

    Every field that it runs feels the same noise, so that a comparison of two is not blurred.
    """

    motion: Motion
    horizon: float
    origins: Ints
    clouds: Ints  # the rows that each origin's forecast moves, padded with -1
    ahead: Ints  # frames to the horizon, for each frame
    followed: Flags  # for each row
    step: float | None  # in place of adaptive ones, where those would cost too much
    noise: float | None
    seed: int
    affordable: float  # runs from one origin
    scenario: Scenario | None = None

    @classmethod
    def plan(
        cls, field: Field, motion: Motion, horizon: float, most_origins: int | None, seed: int = 0
    ) -> "Forecasts":
        """Origins spread evenly over the tracks; by default, as many as the field's cost allows."""
        tracks = motion.tracks
        ahead = frames_ahead(tracks, horizon)
        needed = ahead[tracks.frame_of_row]
        followed = motion.modelled & (needed > 0) & (motion.segments.after >= needed)
        origins = np.unique(tracks.frame_of_row[followed])
        unscored = tracks.trial_count - len(np.unique(tracks.frame_trials[origins]))
        if unscored and len(origins):
            note(
                f"{tracks.source}: {counted(unscored, 'trial')} cannot be scored, being too short "
                f"or too coarse for the horizon of {horizon:g}."
            )

        size = int(tracks.frame_sizes.mean())
        unstepped = _NOISY_EVALUATIONS if field.noise else _ADAPTIVE_EVALUATIONS
        evaluations = unstepped if field.step is None else horizon / field.step + 2
        affordable = _PAIR_BUDGET / (evaluations * size * field.keys_per_query(size))
        hurried = field.step is None and affordable < FEWEST_BLOCKS / 2
        fewest = FEWEST_BLOCKS if affordable < 1 else 2 * FEWEST_BLOCKS
        most = _MOST_ORIGINS if field.autonomous else _MOST_ORIGINS // 10
        scenario = Scenario.of_recording(field, motion)
        drawn = horizon > quiet_time(field) or (field.noise and scenario and scenario.imposes)
        runs = 2 * _pairs(field, scenario) if drawn else 1
        count = most_origins or int(max(min(affordable, most) / runs, fewest))
        origins = spread_evenly(origins, count)
        clouds = _clouds(field, tracks, origins)
        step = horizon / _HURRIED_STEPS if hurried else None
        given = (step, field.noise, seed, affordable, scenario)
        return cls(motion, horizon, origins, clouds, ahead, followed, *given)

    def thinned(self, draws: int) -> "Forecasts":
        """With only as many origins as can afford so many draws each."""
        enough = max(_ENOUGH_DRAWN * len(self.origins) / len(self.rows), 4 * FEWEST_BLOCKS)
        count = int(max(min(self.affordable / draws, enough), _FEWEST_DRAWN))
        scored = np.flatnonzero(((self.clouds >= 0) & self.followed[self.clouds]).any(axis=1))
        kept = spread_evenly(scored, count)
        return replace(self, origins=self.origins[kept], clouds=self.clouds[kept])

    @cached_property
    def rows(self) -> Ints:
        """Those that are scored, in rising order."""
        rows = np.sort(self.clouds[self.clouds >= 0])
        return rows[self.followed[rows]]

    def leads(self, ahead: Ints) -> Ints:
        """The frames on the way that are compared, for horizons of `ahead`: (horizons, leads)."""
        count = min(int(np.median(self.ahead[self.origins])), _MOST_LEADS)
        return -(-ahead[:, None] * np.arange(1, count + 1) // count)

    @cached_property
    def recorded(self) -> tuple[Floats, Floats]:
        """The displacement of each scored row, (rows, leads, d), and the times that it took."""
        leads = self.leads(self.ahead[self.motion.tracks.frame_of_row[self.rows]])
        return self.motion.moved(self.rows[:, None], leads)

    def truth(self) -> tuple[Floats, Floats]:
        """As `recorded`, at the horizon."""
        moved, durations = self.recorded
        return moved[:, -1], durations[:, -1]

    def errors(self, displacements: Floats) -> Floats:
        """Squared, for each scored row at the horizon."""
        return np.asarray(np.square(displacements - self.truth()[0]).sum(axis=1))

    def blocks(self, horizon: float) -> tuple[Ints, float]:
        """As `resampling_blocks`, for each scored row."""
        tracks = self.motion.tracks
        blocks, independent = resampling_blocks(tracks, self.origins, horizon)
        return blocks[np.searchsorted(self.origins, tracks.frame_of_row[self.rows])], independent

    def run(self, field: Field, device: torch.device) -> Floats:
        """The expected displacement of each scored row at the horizon."""
        return self._gathered(field, device, self.ahead[self.origins, None])[:, 0]

    def paths(self, field: Field, device: torch.device) -> Floats:
        """As `run`, at every lead: (rows, leads, d)."""
        return self._gathered(field, device, self.leads(self.ahead[self.origins]))

    def draws(self, field: Field, device: torch.device, count: int) -> Floats:
        """Independent displacements at the horizon: (rows, count, d)."""
        return self._gathered(field, device, self.ahead[self.origins, None], count)

    def travelled(self, field: Field, cloud: Cloud, start: float, durations: Floats) -> Floats:
        """The expected displacements in each cloud of a batch, after its own duration."""
        return self._moved(field, cloud, start, durations[:, None], self.seed)[:, :, 0]

    def _gathered(self, field: Field, device: torch.device, leads: Ints, draws: int = 0) -> Floats:
        tracks, rng = self.motion.tracks, np.random.default_rng(self.seed)
        moved = np.empty((len(self.rows), draws or leads.shape[1], tracks.dimension))
        for rows, start, durations in self._batches(field, leads, draws or 1):
            law, cloud = law_of(field, tracks, rows), cut_window(self.motion, rows, device).cloud
            cloud = with_rows(cloud, rows) if self.scenario else cloud
            found = self._moved(law, cloud, start, durations, int(rng.integers(2**62)), draws)
            scored = (rows >= 0) & self.followed[rows]
            moved[np.searchsorted(self.rows, rows[scored])] = found[scored]
        return moved

    def _moved(
        self, field: Field, cloud: Cloud, start: float, durations: Floats, seed: int, draws: int = 0
    ) -> Floats:
        """(batch, particles, leads, d), for durations (batch, leads); or draws for the leads."""
        law = replaced(field, step=self.step) if self.step and not field.step else field
        law = law if law.noise == self.noise else replaced(law, noise=self.noise)
        outputs, places = self._distinct(durations)
        batch, d = np.arange(len(cloud))[:, None], self.motion.tracks.dimension
        scenario = self.scenario if ROW in cloud.columns else None
        if draws:
            paths = drawn_paths(law, cloud, start, outputs, draws, seed, scenario)
            return paths[np.arange(draws), places, batch, :, :d].swapaxes(1, 2)
        path = expected_path(
            law, cloud, start, outputs, _pairs(law, scenario), seed, _TOLERANCE, scenario
        )
        return path[places, batch, :, :d].swapaxes(1, 2)

    def _distinct(self, durations: Floats) -> tuple[list[float], Ints]:
        """The durations that differ by more than rounding, and the place of each among them."""
        rounded = np.round(durations.ravel() / self.horizon, 10)
        _, first, places = np.unique(rounded, return_index=True, return_inverse=True)
        return durations.ravel()[first].tolist(), places.reshape(durations.shape)

    def _batches(
        self, field: Field, leads: Ints, draws: int
    ) -> Iterator[tuple[Ints, float, Floats]]:
        """Rows, a start time and durations, for origins that can be integrated together."""
        times = self.motion.tracks.frame_times
        starts = times[self.origins]
        durations = times[self.origins[:, None] + leads] - starts[:, None]
        about_as_long = np.round(4 * np.log2(durations[:, -1] / np.median(durations[:, -1])))
        sizes = (self.clouds >= 0).sum(axis=1)
        alike = [about_as_long] if field.autonomous else [starts, about_as_long]
        trials = self.motion.tracks.frame_trials[self.origins] * (len(field.trials) > 1)
        for group in similar_sizes(sizes, *alike, trials):
            # Each distinct duration is an output of the whole batch, so batches stay small.
            outputs = len(self._distinct(durations[group])[0])
            for few in np.array_split(group, outputs // _MOST_OUTPUTS + 1):
                for part in in_batches(few, sizes[few].max(), min(outputs, _MOST_OUTPUTS), draws):
                    rows = self.clouds[part, : sizes[part].max()]
                    yield rows, float(starts[part[0]]), durations[part]


def _pairs(field: Field, scenario: Scenario | None) -> int:
    """The choice among a mixture's components has no opposite, so such draws cancel less well."""
    return _PAIRS * (4 if describe(field).memory and scenario and scenario.inputs else 1)


def _clouds(field: Field, tracks: Tracks, origins: Ints) -> Ints:
    rows = tracks.frame_rows(origins)
    size = rows.shape[1]
    if size <= LARGEST_CLOUD or field.local or field.keys_per_query(size) < size:
        return rows
    note(
        f"{tracks.source}: all pairs of {size:,} particles would take too long to score, so each "
        f"forecast moves a random {LARGEST_CLOUD:,}. Their sampling error lowers the skill."
    )
    priority = np.random.default_rng(0).random(rows.shape) - driven_rows(tracks)[rows]
    return reordered(rows, priority)[:, :LARGEST_CLOUD]


def resampling_blocks(tracks: Tracks, origins: Ints, horizon: float) -> tuple[Ints, float]:
    """A block for each origin, and how many of those blocks can count as independent.

    Blocks are whole trials where there are ten, and stretches of time otherwise.
    """
    trial = np.cumsum(run_starts(tracks.frame_trials[origins])) - 1
    if trial[-1] + 1 >= FEWEST_BLOCKS:
        return trial, float(trial[-1] + 1)
    # Forecasts that start within a horizon of each other share part of their future.
    spacing = np.diff(tracks.frame_times[origins], prepend=0.0) / horizon
    independent = float(np.where(run_starts(trial), 1.0, np.minimum(spacing, 1.0)).sum())
    count = min(int(np.clip(independent / 4, FEWEST_BLOCKS, _MOST_BLOCKS)), len(origins))
    return np.arange(len(origins)) * count // len(origins), min(independent, count)
