"""`fit`: Tracks to a scored Model."""

from dataclasses import asdict, replace
from pathlib import Path

import torch

from swarmfield.analysis.evaluation import score
from swarmfield.core.devices import choose_device
from swarmfield.core.processes import ALONE, ProcessGroup
from swarmfield.core.progress import Monitor
from swarmfield.core.scores import Scores
from swarmfield.errors import DivergenceError, InputError, WorkerError
from swarmfield.files import PathLike
from swarmfield.io.reading import Recording, as_tracks
from swarmfield.models import MODELS
from swarmfield.models.folder import require_model_path
from swarmfield.models.model import Model
from swarmfield.models.record import FitRecord, Parts, Settings
from swarmfield.notes import note
from swarmfield.training.budget import Budget
from swarmfield.training.checkpoint import Checkpoint, beside, fingerprint
from swarmfield.training.loop import Trainer
from swarmfield.training.measures import describe_range, starting_rows
from swarmfield.training.methods import METHODS
from swarmfield.training.preparation import Data, as_snapshots, prepare_data
from swarmfield.training.settings import checked, require_suited
from swarmfield.training.stages import Fitted


def fit(
    tracks: Recording,
    *,
    out: PathLike | None = None,
    model: str = "transformer",
    order: int = 2,
    seconds: float | None = None,
    steps: int | None = None,
    horizon: float | None = None,
    symmetry: str = "auto",
    neighbours: int | str = "auto",
    pooling: str = "mean",
    radius: float | None = None,
    depth: int | None = None,
    width: int | None = None,
    heads: int | None = None,
    learning_rate: float | None = None,
    resume: bool = False,
    seed: int = 0,
    device: str = "auto",
    quiet: bool = False,
) -> Model:
    """Learn the law behind the tracks, and score it on a part that was held out.

    Ctrl-C ends the training early, and the best validated weights so far are returned.

    Args:
        out: A folder to save the model in; it is checked before the training starts.
        model: The architecture, by name.
        order: 2 to learn an acceleration, 1 to learn a velocity.
        seconds: The bound on all training; 120 unless this or `steps` is given.
        steps: The steps of the final fit. With `seed`, the result repeats exactly on one machine.
        horizon: How far ahead to forecast. By default, about the time in which velocities change.
        symmetry: Of the interaction: "auto", "none", "translation", "euclidean" or "galilean".
        neighbours: "auto", "all", or how many of the nearest each particle feels.
        pooling: "mean", or "sum" for forces that add up, which needs a `radius`.
        radius: The distance beyond which a particle feels nobody.
        depth, width, heads, learning_rate: In place of the model's own, where it has them.
        resume: Continue a killed fit from its checkpoint beside `out`.
        quiet: Show no progress.
    """
    given = (model, order, seconds, steps, horizon, symmetry, neighbours, seed)
    settings = checked(Settings(*given, depth, width, heads, learning_rate, pooling, radius))
    where, team = choose_device(device), ProcessGroup.launched()
    checkpoint = team.led(lambda: _checkpoint(out, resume))
    if resume and seconds is None and steps is None and (earlier := team.led(checkpoint.work)):
        settings = replace(settings, seconds=earlier.get("seconds"), steps=earlier.get("steps"))
    tracks = as_tracks(tracks)
    require_suited(settings, tracks)
    if MODELS[model].traits.needs_ids:
        data = prepare_data(tracks, settings.order, settings.horizon, settings.seed)
    else:
        data = as_snapshots(tracks, settings.horizon, settings.seed)
    work = {"data": fingerprint(tracks), **asdict(settings)}
    team.require_same(work)
    team.led(lambda: checkpoint.begin(work, resume, free=("seconds", "steps")))

    monitor = Monitor(shown=not quiet)
    # A signal reaches each process at another step, so it simply ends a team.
    with monitor.watching(orderly=team.size == 1):
        try:
            fitted = train(data, settings, checkpoint, monitor, where, team)
        except WorkerError as error:
            if out is not None:
                error.add_note(f"`resume` continues the fit from {checkpoint.folder}.")
            raise
        scores = team.led(lambda: _test_scores(fitted, settings.seed, where))
        result = as_model(
            fitted, replace(scores, noise=fitted.noise), settings, monitor.interrupted
        )
        if out is not None:
            team.led(lambda: result.save(out))
    if not monitor.interrupted:
        team.led(checkpoint.discard)
    elif out is not None:
        note(f"`resume` would continue this fit from {checkpoint.folder}.")
    return result


def train(
    data: Data,
    settings: Settings,
    checkpoint: Checkpoint,
    monitor: Monitor,
    device: torch.device,
    team: ProcessGroup = ALONE,
) -> Fitted:
    trainer = Trainer(monitor, checkpoint, settings.seed, settings.learning_rate, team)
    budget = Budget(settings.seconds, settings.steps, trainer.clock)
    stages = METHODS[MODELS[settings.model].traits.method]
    fitted = stages(data, settings, budget, trainer, device).run()
    fitted.field.noise = fitted.noise
    return fitted


def _checkpoint(out: PathLike | None, resume: bool) -> Checkpoint:
    if out is not None:
        require_model_path(Path(out))
        return beside(Path(out))
    if resume:
        raise InputError(
            "Checkpoints lie beside the model folder, so `resume` needs `out`. Give it."
        )
    return Checkpoint()


def _test_scores(fitted: Fitted, seed: int, device: torch.device) -> Scores:
    data = fitted.data
    try:
        scores = score(fitted.field, fitted.twin, data.test, data.horizon, seed, device)
    except DivergenceError as error:
        note(f"The model is kept but has no scores: it failed to forecast the test part. {error}")
        return Scores(horizon=data.horizon)
    if not scores.forecasts and scores.transport_skill is None:
        note("Nothing in the test part can be followed for the horizon, so there are no scores.")
    return scores


def as_model(fitted: Fitted, scores: Scores, settings: Settings, interrupted: bool) -> Model:
    data = fitted.data
    motion = data.training.motion
    rows, starting_size = starting_rows(motion)
    kinds = motion.kinds[rows] if fitted.field.kinds and motion.kinds is not None else None
    record = FitRecord(
        units=data.test.tracks.units,
        estimator=data.estimator,
        horizon=data.horizon,
        noise=fitted.noise,
        seen=describe_range(motion, starting_size),
        split=data.split,
        scores=scores,
        settings=settings,
        interrupted=interrupted,
    )
    return Model(Parts(fitted.field, fitted.twin, record, motion.states[rows], kinds)).cpu()
