"""`distil`: any slow Field as a linear-attention model, with the error that this adds."""

import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from swarmfield.arrays import Floats, fixed_sample, rms
from swarmfield.core.binding import FieldLike, States, as_field
from swarmfield.core.devices import choose_device
from swarmfield.core.field import Field, describe
from swarmfield.core.progress import Monitor
from swarmfield.core.scores import Scores
from swarmfield.core.windows import cut_window
from swarmfield.data.motion import Motion, estimate_motion
from swarmfield.data.tracks import Tracks
from swarmfield.dynamics.prediction import field_values
from swarmfield.dynamics.simulation import simulate
from swarmfield.errors import DivergenceError, InputError, require_positive
from swarmfield.files import PathLike
from swarmfield.models.learned_field import LearnedField
from swarmfield.models.model import Model
from swarmfield.models.noise_shape import noise_features, noise_parts
from swarmfield.models.record import Distillation, Settings
from swarmfield.models.store.folder import require_model_path
from swarmfield.notes import counted, note, once_each, silenced
from swarmfield.training.budget import DEFAULT_SECONDS
from swarmfield.training.checkpoint import Checkpoint
from swarmfield.training.fitting import as_model, train
from swarmfield.training.preparation import Data
from swarmfield.training.settings import checked, require_suited
from swarmfield.training.teacher import EXACT, FRAMES, Teacher

_HELD_OUT_RUNS, _USUAL_RUNS, _MOST_RUNS = 8, 64, 400
_TEACHER_SHARE = 0.2  # of the seconds
_LARGE = 1000
_POOR = 0.1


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
    """Fit a linear-attention model to a field, over the states that the field visits.

    The model's `summary()` holds the error added, measured on runs that it was not fitted to.

    Args:
        field: A Field, a known system's name, or a model folder.
        initial: States like those that runs will start from. Without it, the field's own.
        out: A folder to save the model in.
        until: How long those runs last. By default, five of the field's own time scales.
        seconds: The bound on the runs and the training; 120 unless this or `steps` is given.
        steps: The steps of the final fit. With `seed`, the result repeats exactly on one machine.
        width: The features in the summary. More of them resolve a shorter range.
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
        began, teacher = time.monotonic(), Teacher.of(field, initial, until, where)
        data = _teacher_data(teacher, settings, monitor)
        require_suited(settings, data.test.tracks)
        budget = settings.seconds or DEFAULT_SECONDS
        left = None if steps else max(budget - (time.monotonic() - began), budget / 4)
        fitted = train(data, replace(settings, seconds=left), Checkpoint(), monitor, where)
        assert isinstance(fitted.field, LearnedField)
        _copy_noise(teacher.field, fitted.field, data.training.motion)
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


def _teacher_data(teacher: Teacher, settings: Settings, monitor: Monitor) -> Data:
    seeds = np.random.default_rng(settings.seed).integers(2**31, size=3).tolist()
    test = teacher.runs(_HELD_OUT_RUNS, seeds[0])
    began = time.monotonic()
    validation = teacher.examples(teacher.runs(_HELD_OUT_RUNS, seeds[1]))
    each = (time.monotonic() - began) / test.trial_count
    affordable = _TEACHER_SHARE * (settings.seconds or DEFAULT_SECONDS) / each
    runs = _USUAL_RUNS if settings.steps else int(np.clip(affordable, _HELD_OUT_RUNS, _MOST_RUNS))
    monitor.say(
        f"Learning from {counted(runs, 'run')} of {teacher.size}, to t = {teacher.until:g}."
    )
    training = teacher.examples(teacher.runs(runs, seeds[2]))
    if not training.labels.any():
        raise InputError("The field is zero wherever it goes, so there is nothing to distil.")
    held_out = estimate_motion(test, settings.order, EXACT)
    return Data(training, validation, held_out, EXACT, teacher.until / 4, None, "whole runs", True)


@torch.no_grad()
def _copy_noise(teacher: Field, student: LearnedField, motion: Motion) -> None:
    """The student's shape of noise that is nearest the teacher's, by least squares on the logs."""
    if not teacher.noise:
        return
    rows = fixed_sample(np.arange(len(motion.states)), 5000)[None]
    cloud = cut_window(motion, rows, torch.device("cpu")).cloud
    kicks = torch.from_numpy(
        np.random.default_rng(0).normal(size=(*rows.shape, motion.tracks.dimension))
    )
    before, after = (
        torch.cat(noise_parts(cloud, each)).norm(dim=-1)
        for each in (kicks, teacher.shaped_noise(cloud, kicks))
    )
    logs = (after / before).clamp_min(1e-3).log().numpy()
    weights = np.linalg.lstsq(noise_features(student.config, cloud)[0].numpy(), logs.T)[0].T
    shape = tuple(map(tuple, weights.tolist())) if np.abs(logs).max() > 1e-6 else ()
    student.reconfigure(noise=teacher.noise, noise_shape=shape, step=teacher.step or student.step)


def _errors(teacher: Teacher, model: Model, test: Tracks, seed: int) -> Distillation:
    device = teacher.device
    student = as_field(model, device)

    def relative_error(tracks: Tracks) -> float:
        """Of the kind that is copied worst."""
        true, kinds = teacher.values(tracks), tracks.kind_codes
        errors = field_values(student, tracks, device) - true
        kinds = np.zeros(len(tracks), dtype=np.int64) if kinds is None else kinds
        groups = (kinds == kind for kind in np.unique(kinds))
        return max(rms(errors[g]) / (rms(true[g]) or rms(true) or 1.0) for g in groups)

    @silenced()
    def travelled(field: Field) -> Floats:
        start = test.select(test.frame_of_row % (FRAMES + 1) == 0)
        every = teacher.until / FRAMES
        run = simulate(
            field,
            start,
            until=teacher.until,
            every=every,
            no_noise=True,
            device=device.type,
            quiet=True,
        )
        x = run.positions.reshape(start.frame_count, FRAMES + 1, -1, run.dimension)
        return np.asarray(run.space.displacement(x[:, :-1], x[:, 1:]).sum(axis=1))

    large, rollout = None, None
    try:
        true = travelled(teacher.field)
        rollout = rms(travelled(student) - true) / (rms(true) or 1.0)
        if not describe(teacher.field).particles:
            crowd = teacher.runs(1, seed, student, _LARGE)
            sampled = (crowd.frame_of_row <= FRAMES) & (crowd.frame_of_row % (FRAMES // 4) == 0)
            large = relative_error(crowd.select(sampled))
    except DivergenceError as error:
        note(f"A check of the distilled model failed. {error}")
    return Distillation(teacher.until, teacher.size, relative_error(test), large, rollout)
