"""`distil`: any slow Field as a linear-attention model, with the error that this adds."""

import time
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from swarmfield.arrays import Floats, fixed_sample, rms, spread_evenly
from swarmfield.core import Field, Monitor, Scores, choose_device, cut_window, describe, replaced
from swarmfield.core.binding import FieldLike, States, as_field, bind
from swarmfield.core.expected import unlifted
from swarmfield.core.windows import field_values
from swarmfield.data import Estimator, Motion, Tracks, estimate_motion
from swarmfield.dynamics.simulation import simulate
from swarmfield.dynamics.starts import default_size, fresh_states, last_states
from swarmfield.errors import DivergenceError, InputError, require_positive
from swarmfield.files import PathLike
from swarmfield.models import LearnedField, Model
from swarmfield.models.features import noise_features, noise_parts
from swarmfield.models.record import Distillation, Settings
from swarmfield.models.store.folder import require_model_path
from swarmfield.notes import counted, note, once_each, silenced
from swarmfield.training.budget import DEFAULT_SECONDS
from swarmfield.training.checkpoint import Checkpoint
from swarmfield.training.examples import Examples
from swarmfield.training.fitting import as_model, train
from swarmfield.training.preparation import Data
from swarmfield.training.settings import checked, require_suited

_HELD_OUT_RUNS, _USUAL_RUNS, _MOST_RUNS = 8, 64, 400
_TEACHER_SHARE = 0.2  # of the seconds
_LARGE = 1000
_POOR = 0.1

_EXACT = Estimator(smooth=True, measured=True)
_FRAMES = 40  # in each run
_SIZES = (20, 64)  # small clouds are cheap, and differ enough to show how the law depends on them
_MOST_STARTS, _MOST_IMITATED = 20, 4000
_FEWEST_OF_A_KIND = 50
_TOLERANCE = 1e-4  # the runs only find states; the labels there are exact
_TIME_SCALES = 5


def distil(
    field: FieldLike,
    initial: States | None = None,
    *,
    out: PathLike | None = None,
    until: float | None = None,
    seconds: float | None = None,
    steps: int | None = None,
    width: int | None = None,
    lift: int | None = None,
    seed: int = 0,
    device: str = "auto",
    quiet: bool = False,
) -> Model:
    """Copy a field into a linear-attention model, which can simulate very large groups.

    The cost of the copy (the student) grows with the number of particles, and not with the number
    of pairs. It is fitted to the values of the original (the teacher) at the states that the
    teacher's own runs visit. The teacher must feel the whole group, and must not change with time.

    Args:
        field: The teacher. A Field, a known system's name, or a model folder.
        initial: States like those that your runs will start from, as a Cloud or in any form that
            `read` takes. By default the field's own starting states are used.
        out: A folder to save the model in.
        until: How long your runs will last. By default it is five of the field's own time scales.
        seconds: How long the runs and the training may take. It is 120 unless this or `steps` is
            given.
        steps: The number of training steps of the final fit, in place of `seconds`. With the same
            `seed`, the result then repeats on one machine.
        width: The number of features that summarise the group. More of them resolve interactions of
            a shorter range.
        lift: Use the field as the expected transformer with so many context particles.
        seed: The seed of all random draws.
        device: Where to compute: "cpu", "cuda", or "auto" for a GPU if there is one.
        quiet: Show no progress.

    Returns:
        The student, as a Model. Its `summary()` holds the error that copying added, measured on
        runs that it was not fitted to. A `field_error` of 0 is a perfect copy, and 1 is as bad as
        no force at all.

    Examples:
        >>> import swarmfield as sf
        >>> decay = sf.CallableField(lambda t, cloud, at: -at.states, order=1, autonomous=True)
        >>> start = sf.Cloud([[-1.0], [0.0], [1.0]])
        >>> student = sf.distil(decay, start, until=1, steps=20, width=4, quiet=True)
        >>> student.summary()["field_error"] < 0.1
        True
    """
    require_positive("`until`", until)
    where = choose_device(device)
    field = as_field(field, where, lift, seed)
    given = Settings("linear-attention", field.order, seconds, steps, None, "auto", "all", seed)
    settings = checked(replace(given, width=width))
    if out is not None:
        require_model_path(Path(out))
    monitor = Monitor(shown=not quiet)
    with monitor.watching(), once_each():
        began, teacher = time.monotonic(), _Teacher(field, initial, until, where)
        data = _teacher_data(teacher, settings, monitor)
        require_suited(settings, data.test.tracks)
        budget = settings.seconds or DEFAULT_SECONDS
        left = None if steps else max(budget - (time.monotonic() - began), budget / 4)
        fitted = train(data, replace(settings, seconds=left), Checkpoint(), monitor, where)
        assert isinstance(fitted.field, LearnedField)
        copy_noise(teacher.field, fitted.field, data.training.motion)
        fitted = replace(fitted, non_interacting=None)
        model = as_model(fitted, Scores(noise=field.noise), settings, monitor.interrupted)
        errors = _errors(teacher, model, data.test.tracks, seed)
    model = Model(replace(model.parts, record=replace(model.record, distillation=errors)))
    if max(errors.field_error, errors.large_field_error or 0.0) > _POOR:
        note(
            "The distilled model is a poor copy. Linear attention suits laws that vary smoothly "
            "across the group; more `seconds` or a greater `width` may help."
        )
    if out is not None:
        model.save(out)
    return model


class _Teacher:
    """A Field as the source of a fit's data: the states that it visits, and its values there."""

    def __init__(
        self, field: Field, initial: States | None, until: float | None, device: torch.device
    ) -> None:
        if unlifted(field).local:
            raise InputError(
                "The field feels only those nearby, which a summary of the whole cloud cannot "
                "express, and its cost is already close to linear. Simulate it as it is."
            )
        if describe(field).inputs or describe(field).driven or field.space.exits:
            raise InputError(
                "The model has inputs, driven kinds or exits, which a linear-attention model "
                "cannot copy. Simulate it as it is."
            )
        if describe(field).memory:
            raise InputError(
                "The model's particles have memory, which a linear-attention model cannot copy. "
                "Distil a model that was fitted with `memory=0`."
            )
        start = None  # what its runs imitate, in place of the field's own fresh samples
        if initial is not None:
            field, tracks = bind(field, initial)
            start = _thinned(last_states(field, tracks, device))
        usual = default_size(field) if start is None else int(np.median(start.frame_sizes))
        self.field = replaced(field, tolerance=max(field.tolerance, _TOLERANCE))
        self.start, self.device = start, device
        self.size = describe(field).particles or int(np.clip(usual, *_SIZES))
        sample = start or fresh_states(self.field, self.size, 4, np.random.default_rng(0))
        self.until = until or self._natural_duration(sample)
        self._require_steady(sample)

    def runs(self, field: Field, size: int, count: int, seed: int) -> Tracks:
        """About `count` runs of a field, from the teacher's kind of start."""
        start = self.start or fresh_states(self.field, size, count, np.random.default_rng(seed))
        runs, particles = -(-count // start.frame_count), None if self.start is None else size
        return self.simulated(field, start, particles=particles, runs=runs, seed=seed)

    @silenced()
    def simulated(self, field: Field, start: Tracks, **options: Any) -> Tracks:
        options |= {"every": self.until / _FRAMES, "device": self.device.type, "quiet": True}
        return simulate(field, start, until=self.until, out=None, **options)

    def values(self, tracks: Tracks) -> Floats:
        return field_values(self.field, tracks, self.device)

    def examples(self, count: int, seed: int) -> Examples:
        runs = self.runs(self.field, self.size, count, seed)
        motion = estimate_motion(runs, self.field.order, _EXACT)
        return Examples(motion, self.values(runs), np.ones(len(runs), dtype=bool))

    def _natural_duration(self, sample: Tracks) -> float:
        """A few times as long as the field would take to move the states by their own spread."""
        force, states = rms(self.values(sample)), sample.states(self.field.order)
        if not 0 < force < np.inf:
            raise InputError("The field is zero or not finite at the start, so give `until`.")
        means = np.add.reduceat(states, sample.frame_starts) / sample.frame_sizes[:, None]
        parts = np.split(states - means[sample.frame_of_row], self.field.order, 1)
        scale = rms(parts[-1]) / force or (rms(parts[0]) / force) ** 0.5 or 1.0
        return float(f"{_TIME_SCALES * scale:.2g}")

    def _require_steady(self, sample: Tracks) -> None:
        """A function that was not declared autonomous may still be."""
        if self.field.autonomous:
            return
        began = max(self.field.earliest, float(sample.time.min()))
        ended = min(self.field.span[1], began + self.until)
        times = began + (ended - began) * np.array([0, 0.382, 0.999])
        first, *later = (self.values(replace(sample, time=np.full(len(sample), t))) for t in times)
        if self.field.switch_times or any(rms(v - first) > 1e-6 * rms(first) for v in later):
            raise InputError(
                "The field changes with time, and a linear-attention model does not. Give a field "
                "that ignores t."
            )


def _thinned(start: Tracks) -> Tracks:
    frames = spread_evenly(np.arange(start.frame_count), _MOST_STARTS)
    chances = _MOST_IMITATED / start.frame_sizes[start.frame_of_row]
    drawn = np.random.default_rng(0).random(len(start)) < chances
    if (kinds := start.kind_codes) is not None:  # a rare kind is kept whole
        drawn |= np.bincount(kinds + 1)[kinds + 1] * chances < _FEWEST_OF_A_KIND * len(frames)
    return start.select(drawn & np.isin(start.frame_of_row, frames))


def _teacher_data(teacher: _Teacher, settings: Settings, monitor: Monitor) -> Data:
    seeds = np.random.default_rng(settings.seed).integers(2**31, size=3).tolist()
    test = teacher.runs(teacher.field, teacher.size, _HELD_OUT_RUNS, seeds[0])
    began = time.monotonic()
    validation = teacher.examples(_HELD_OUT_RUNS, seeds[1])
    each = (time.monotonic() - began) / test.trial_count
    affordable = _TEACHER_SHARE * (settings.seconds or DEFAULT_SECONDS) / each
    runs = _USUAL_RUNS if settings.steps else int(np.clip(affordable, _HELD_OUT_RUNS, _MOST_RUNS))
    source = f"{counted(runs, 'run')} of {teacher.size}"
    monitor.say(f"Learning from {source}, to t = {teacher.until:g}.")
    training = teacher.examples(runs, seeds[2])
    if not training.labels.any():
        raise InputError("The field is zero wherever it goes, so there is nothing to distil.")
    held_out = estimate_motion(test, settings.order, _EXACT)
    return Data(training, validation, held_out, _EXACT, teacher.until / 4, None, "whole runs", True)


@torch.no_grad()
def copy_noise(teacher: Field, student: LearnedField, motion: Motion) -> None:
    """The student's shape of noise that is nearest the teacher's, by least squares on the logs."""
    if not teacher.noise:
        return
    rows = fixed_sample(np.arange(len(motion.states)), 5000)[None]
    cloud = cut_window(motion, rows, torch.device("cpu")).cloud
    shape = (*rows.shape, motion.tracks.dimension)
    kicks = torch.from_numpy(np.random.default_rng(0).normal(size=shape))
    before, after = (
        torch.cat(noise_parts(cloud, each)).norm(dim=-1)
        for each in (kicks, teacher.shaped_noise(cloud, kicks))
    )
    logs = (after / before).clamp_min(1e-3).log().numpy()
    weights = np.linalg.lstsq(noise_features(student.config, cloud)[0].numpy(), logs.T)[0].T
    fitted = tuple(map(tuple, weights.tolist())) if np.abs(logs).max() > 1e-6 else ()
    student.reconfigure(noise=teacher.noise, noise_shape=fitted, step=teacher.step or student.step)


def _errors(teacher: _Teacher, model: Model, test: Tracks, seed: int) -> Distillation:
    student = as_field(model, teacher.device)

    def relative_error(tracks: Tracks) -> float:
        """Of the kind that is copied worst."""
        true, kinds = teacher.values(tracks), tracks.kind_codes
        errors = field_values(student, tracks, teacher.device) - true
        kinds = np.zeros(len(tracks), dtype=np.int64) if kinds is None else kinds
        groups = (kinds == kind for kind in np.unique(kinds))
        return max(rms(errors[g]) / (rms(true[g]) or rms(true) or 1.0) for g in groups)

    def travelled(field: Field) -> Floats:
        start = test.select(test.frame_of_row % (_FRAMES + 1) == 0)
        run = teacher.simulated(field, start, no_noise=True)
        x = run.positions.reshape(start.frame_count, _FRAMES + 1, -1, run.dimension)
        return np.asarray(run.space.displacement(x[:, :-1], x[:, 1:]).sum(axis=1))

    large, rollout = None, None
    try:
        true = travelled(teacher.field)
        rollout = rms(travelled(student) - true) / (rms(true) or 1.0)
        if not describe(teacher.field).particles:
            crowd = teacher.runs(student, _LARGE, 1, seed)
            sampled = (crowd.frame_of_row <= _FRAMES) & (crowd.frame_of_row % (_FRAMES // 4) == 0)
            large = relative_error(crowd.select(sampled))
    except DivergenceError as error:
        note(f"A check of the distilled model failed. {error}")
    return Distillation(teacher.until, teacher.size, relative_error(test), large, rollout)
