"""Examples: states that hold only the past, with labels for what the field did there."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from swarmfield.arrays import Flags, Floats, Ints, fixed_sample, reordered
from swarmfield.core import Field, describe, motion_for
from swarmfield.core.windows import Window, cut_window
from swarmfield.data import Motion, Tracks, estimate_motion, find_segments
from swarmfield.data.conditions import nearest_distances
from swarmfield.data.estimator import Estimator, highest_derivative, vet_velocities
from swarmfield.data.horizon import frames_ahead
from swarmfield.data.inputs import before_leaving
from swarmfield.data.memory import coming_changes
from swarmfield.errors import InputError

_BLURRED = 0.01  # the variance of position noise, over that of a step
_UNRESOLVED, _CLOSER = 0.01, 0.5  # the share of the rows, and of the usual distance
# The share of a label by which its outermost samples may move it. Two that circle each other
# faster than the frames can look slow, and only a strict test tells.
_LENIENT, _STRICT = 0.1, 0.01
_GLITCH = 3  # a change so many times the largest thousandth is a tracking error


@dataclass(frozen=True)
class Batch:
    window: Window
    labels: Tensor  # (frames, queries, d), for the first particles of each cloud
    labelled: Tensor


@dataclass(frozen=True)
class Examples:
    motion: Motion
    labels: Floats  # (rows, d); zero where there is none
    labelled: Flags  # the other rows still count as neighbours

    @cached_property
    def group_size(self) -> int:
        return int(np.ceil(self.motion.tracks.frame_sizes.mean()))

    @cached_property
    def frames(self) -> Ints:
        """Those with a labelled row."""
        return np.unique(self.motion.tracks.frame_of_row[self.labelled])

    @cached_property
    def energy(self) -> Floats:
        """The mean squared label of each of `frames`, with the very largest labels held down.

        A few tracking errors must not set the scale, or claim all the training.
        """
        frame = self.motion.tracks.frame_of_row[self.labelled]
        squares = np.square(self.labels[self.labelled]).sum(axis=1)
        squares = np.minimum(squares, max(4 * np.quantile(squares, 0.99), 10 * squares.mean()))
        return np.bincount(frame, squares)[self.frames] / np.bincount(frame)[self.frames]

    def importance(self, lively_first: bool) -> Floats:
        """The chance of drawing each of `frames`."""
        size = np.sqrt(self.energy)
        chance = size + 0.3 * size.mean() if lively_first and size.any() else np.ones_like(size)
        return np.asarray(chance / chance.sum())

    def spread_frames(self, most: int, lively_first: bool) -> Ints:
        """Frames at even quantiles of their importance, in time order."""
        count = min(most, len(self.frames))
        quantiles = (np.arange(count) + 0.5) / count
        return self.frames[np.searchsorted(np.cumsum(self.importance(lively_first)), quantiles)]

    def batch(self, rows: Ints, device: torch.device, queries: int | None = None) -> Batch:
        """The clouds of these rows, with labels for the first so many of each, or for all."""
        window = cut_window(self.motion, rows, device)
        first = replace(window, rows=rows[:, :queries])
        labelled = first.take(self.labelled) & window.cloud.present[:, :queries]
        return Batch(window, first.take(self.labels), labelled)

    def shuffled_batch(
        self, frames: Ints, queries: int, rng: np.random.Generator, device: torch.device
    ) -> Batch:
        """Each frame in random order, with its labelled particles first."""
        rows = self.motion.tracks.frame_rows(frames)
        priority = rng.random(rows.shape) - self.labelled[rows]
        return self.batch(reordered(rows, priority), device, queries)


def make_examples(
    tracks: Tracks, order: int, estimator: Estimator, horizon: float | None, strict: bool = False
) -> Examples:
    motion = estimate_motion(tracks, order, estimator)
    smooth = estimator.smooth
    labels = (
        _smooth_labels(motion, _STRICT if strict else _LENIENT)
        if smooth
        else _noisy_labels(motion, estimator, horizon)
    )
    labelled = motion.modelled & np.isfinite(labels).all(axis=1)
    if smooth:
        # One guessed velocity spoils every label in its frame; go without such frames if we can.
        clean = np.logical_and.reduceat(motion.settled, tracks.frame_starts)[tracks.frame_of_row]
        if (labelled & clean).sum() > labelled.sum() / 4:
            labelled &= clean
    return Examples(motion, np.where(labelled[:, None], labels, 0.0), labelled)


def next_steps(motion: Motion, step: float) -> Examples:
    """For a motion with memory: each row is labelled by the next step's change of velocity."""
    labels = coming_changes(motion, np.arange(len(motion.states)), step, 1)[:, 0] / step
    labelled = motion.modelled & np.isfinite(labels[:, 0])
    if not labelled.any():
        raise InputError(
            f"{motion.tracks.source}: too few tracks last for two steps of {step:.3g}, as "
            "memory needs. Give a longer recording, or `memory=0`."
        )
    sizes = np.linalg.norm(labels, axis=1)
    if usual := np.quantile(sizes[labelled], 0.999):
        labelled &= sizes <= _GLITCH * usual
    return Examples(motion, np.where(labelled[:, None], labels, 0.0).astype(float), labelled)


def examples_for(field: Field, tracks: Tracks, horizon: float | None) -> Examples:
    """As a fitted field's own were made, from tracks that are bound to it."""
    law, tracks = describe(field), before_leaving(tracks)
    assert law.fitted_on is not None
    if law.memory and field.step:
        return next_steps(motion_for(field, tracks), field.step)
    tracks = vet_velocities(tracks, find_segments(tracks))
    return make_examples(tracks, field.order, law.fitted_on.estimator, horizon)


def has_close_encounters(examples: Examples) -> bool:
    """Whether a notable share of smooth tracks have no label, and are then close to another."""
    rows, distances = nearest_distances(examples.motion.tracks)
    lacking = ~examples.labelled[rows] & examples.motion.modelled[rows]
    if lacking.sum() <= max(_UNRESOLVED * len(rows), 10):
        return False
    return bool(np.median(distances[lacking]) < _CLOSER * np.median(distances))


def skipped_frames(motion: Motion, estimator: Estimator) -> int:
    """1 where a first-order displacement must start from the frame after the state; else 0.

    An error in a position is also one in the step from it, and would pass for a pull towards the
    crowd. At order 2 the Kalman filter sees to that.
    """
    return int(motion.order == 1 and relative_blur(motion, estimator) > _BLURRED)


def relative_blur(motion: Motion, estimator: Estimator) -> float:
    """The variance of position noise, over that of the random forcing, with time in frames."""
    if motion.order == 2:
        return estimator.noise_ratio / (motion.tracks.frame_interval or 1.0) ** 3
    rows = fixed_sample(np.flatnonzero(motion.segments.after > 1), 20_000)
    if not (len(rows) and (blur := estimator.position_noise**2)):
        return 0.0
    step = float(np.square(motion.moved(rows, 1)[0]).mean())
    return blur / max(step - 2 * blur, _BLURRED * blur)


def _smooth_labels(motion: Motion, tolerance: float) -> Floats:
    tracks = motion.tracks
    derivative = highest_derivative(tracks, motion.segments, motion.order, np.arange(len(tracks)))
    settled = np.isfinite(derivative.error)
    size = np.linalg.norm(derivative.value, axis=1)
    size = np.maximum(size, np.quantile(size[settled], 0.75) if settled.any() else 0.0)
    unresolved = derivative.error > tolerance * size
    if settled.mean() > 0.25:  # else the tracks are too short to be choosy
        unresolved |= ~settled
    labels = np.where(unresolved[:, None], np.nan, derivative.value)
    if motion.order == 1 and tracks.velocities is not None:
        return np.where(np.isfinite(tracks.velocities), tracks.velocities, labels)
    return labels


def _noisy_labels(motion: Motion, estimator: Estimator, horizon: float | None) -> Floats:
    """The steady field that would explain the next half horizon; one frame is mostly noise."""
    tracks, skipped = motion.tracks, skipped_frames(motion, estimator)
    labels = np.full_like(tracks.positions, np.nan)
    if horizon is None:
        return labels
    ahead = frames_ahead(tracks, horizon / 2)
    ahead = np.maximum(ahead, frames_ahead(tracks, horizon) > 0)[tracks.frame_of_row]
    rows = np.flatnonzero((ahead > 0) & (motion.segments.after >= ahead + skipped))
    moved, duration = motion.moved(motion.segments.along(rows, skipped), ahead[rows])
    lever = duration if motion.order == 1 else duration * (duration / 2 + motion.lag[rows])
    labels[rows] = (moved - motion.coasted(rows, duration)) / lever[:, None]
    return labels
