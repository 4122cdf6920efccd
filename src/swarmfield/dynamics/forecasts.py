"""Forecast whole frames from their past alone, and compare with what happened."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch

from swarmfield.arrays import Flags, Floats, Ints, reordered, run_starts, spread_evenly
from swarmfield.core import Cloud, Field, replaced
from swarmfield.core.windows import LARGEST_CLOUD, cut_window, law_of, similar_sizes
from swarmfield.data import Motion, Tracks
from swarmfield.data.horizon import frames_ahead
from swarmfield.dynamics.step import advance, solver_for
from swarmfield.notes import counted, note

# These bound the time that scoring takes, whatever the size of the group.
_PAIR_BUDGET = 1e7
_MOST_ORIGINS = 2000
_ADAPTIVE_EVALUATIONS = 60  # roughly, for one forecast
_TOLERANCE = 3e-5  # for the worst particle of a batch; most are far more accurate
_HURRIED_STEPS = 8
FEWEST_BLOCKS = 10  # to resample, for an interval
_MOST_BLOCKS = 40


@dataclass(frozen=True)
class Forecasts:
    """The frames to start from, and the rows of those that can be followed to the horizon."""

    motion: Motion
    origins: Ints
    clouds: Ints  # the rows that each origin's forecast moves, padded with -1
    ahead: Ints  # frames to the horizon, for each frame
    followed: Flags  # for each row
    step: float | None  # in place of adaptive ones, where those would cost too much

    @classmethod
    def plan(
        cls, field: Field, motion: Motion, horizon: float, most_origins: int | None
    ) -> "Forecasts":
        """Origins spread evenly over the tracks; by default, as many as the field's cost allows."""
        tracks = motion.tracks
        ahead = frames_ahead(tracks, horizon)
        needed = ahead[tracks.frame_of_row]
        followed = motion.settled & (needed > 0) & (motion.segments.after >= needed)
        origins = np.unique(tracks.frame_of_row[followed])
        unscored = tracks.trial_count - len(np.unique(tracks.frame_trials[origins]))
        if unscored and len(origins):
            note(
                f"{tracks.source}: {counted(unscored, 'trial')} cannot be scored, being too short "
                f"or too coarse for the horizon of {horizon:g}."
            )

        size = int(tracks.frame_sizes.mean())
        evaluations = _ADAPTIVE_EVALUATIONS if field.step is None else horizon / field.step + 2
        affordable = _PAIR_BUDGET / (evaluations * size * field.keys_per_query(size))
        hurried = field.step is None and affordable < FEWEST_BLOCKS / 2
        fewest = FEWEST_BLOCKS if affordable < 1 else 2 * FEWEST_BLOCKS
        most = _MOST_ORIGINS if field.autonomous else _MOST_ORIGINS // 10
        origins = spread_evenly(origins, most_origins or int(np.clip(affordable, fewest, most)))
        clouds = _clouds(field, tracks, origins)
        step = horizon / _HURRIED_STEPS if hurried else None
        return cls(motion, origins, clouds, ahead, followed, step)

    @cached_property
    def rows(self) -> Ints:
        """Those that are scored, in rising order."""
        rows = np.sort(self.clouds[self.clouds >= 0])
        return rows[self.followed[rows]]

    def truth(self) -> tuple[Floats, Floats]:
        """The displacement of each scored row, and the time that it took."""
        return self.motion.moved(self.rows, self.ahead[self.motion.tracks.frame_of_row[self.rows]])

    def errors(self, displacements: Floats) -> Floats:
        """Squared, for each scored row."""
        return np.asarray(np.square(displacements - self.truth()[0]).sum(axis=1))

    def blocks(self, horizon: float) -> tuple[Ints, float]:
        """As `resampling_blocks`, for each scored row."""
        tracks = self.motion.tracks
        blocks, independent = resampling_blocks(tracks, self.origins, horizon)
        return blocks[np.searchsorted(self.origins, tracks.frame_of_row[self.rows])], independent

    def baseline(self) -> Floats:
        """Constant velocity, as measured or from the last two frames; at order 1, no motion."""
        motion, rows = self.motion, self.rows
        duration = self.truth()[1]
        coasted = motion.coasted(rows, duration)
        if motion.order == 1:
            return coasted
        given = motion.tracks.velocities
        derived = np.ones(len(rows), dtype=bool) if given is None else np.isnan(given[rows, 0])
        step, interval = motion.moved(rows[derived], -1)
        coasted[derived] = step * (duration[derived] / interval)[:, None]
        return coasted

    @torch.no_grad()
    def run(self, field: Field, device: torch.device) -> Floats:
        """The displacement that the field forecasts for each scored row, without noise."""
        tracks = self.motion.tracks
        moved = np.zeros_like(tracks.positions)
        for rows, start, durations in self._batches(field):
            cloud = cut_window(self.motion, rows, device).cloud
            found = self.travelled(law_of(field, tracks, rows), cloud, start, durations)
            moved[rows[rows >= 0]] = found[rows >= 0]
        return moved[self.rows]

    def travelled(self, field: Field, cloud: Cloud, start: float, durations: Floats) -> Floats:
        """The displacements in each cloud of a batch, after its own duration."""
        law = replaced(field, step=self.step) if self.step and not field.step else field
        outputs, ends_at = np.unique(durations, return_inverse=True)
        moved = np.empty((len(cloud), cloud.size, self.motion.tracks.dimension))
        run = advance(law, cloud, start, outputs.tolist(), solver_for(law, tolerance=_TOLERANCE))
        for index, state in enumerate(run):
            moved[ends_at == index] = state.travelled.cpu().numpy()[ends_at == index]
        return moved

    def _batches(self, field: Field) -> Iterator[tuple[Ints, float, Floats]]:
        """Rows, a start time and durations, for origins that can be integrated together."""
        times = self.motion.tracks.frame_times
        starts = times[self.origins]
        durations = times[self.origins + self.ahead[self.origins]] - starts
        about_as_long = np.round(4 * np.log2(durations / np.median(durations)))
        sizes = (self.clouds >= 0).sum(axis=1)
        alike = [about_as_long] if field.autonomous else [starts, about_as_long]
        trials = self.motion.tracks.frame_trials[self.origins] * (len(field.trials) > 1)
        for group in similar_sizes(sizes, *alike, trials):
            # Each distinct duration is an output of the whole batch, so batches stay small.
            for part in np.array_split(group, len(np.unique(durations[group])) // 64 + 1):
                rows = self.clouds[part, : sizes[part].max()]
                yield rows, float(starts[part[0]]), durations[part]


def _clouds(field: Field, tracks: Tracks, origins: Ints) -> Ints:
    rows = tracks.frame_rows(origins)
    size = rows.shape[1]
    if size <= LARGEST_CLOUD or field.local or field.keys_per_query(size) < size:
        return rows
    note(
        f"{tracks.source}: all pairs of {size:,} particles would take too long to score, so each "
        f"forecast moves a random {LARGEST_CLOUD:,}. Their sampling error lowers the skill."
    )
    return reordered(rows, np.random.default_rng(0).random(rows.shape))[:, :LARGEST_CLOUD]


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
