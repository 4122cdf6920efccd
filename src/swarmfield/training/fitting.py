"""`fit`: Tracks to a scored Model."""

from dataclasses import replace
from pathlib import Path

import torch

from swarmfield.analysis.evaluation import score
from swarmfield.core.devices import choose_device
from swarmfield.core.scores import Scores
from swarmfield.errors import (
    DivergenceError,
    InputError,
    require_choice,
    require_positive,
    require_whole,
)
from swarmfield.files import PathLike
from swarmfield.formats.reading import Recording, as_tracks
from swarmfield.models import MODELS
from swarmfield.models.blueprint import SYMMETRIES
from swarmfield.models.folder import require_model_path
from swarmfield.models.model import Model
from swarmfield.models.record import Parts, Record, Settings
from swarmfield.notes import note
from swarmfield.training.budget import Budget
from swarmfield.training.measures import describe_range, starting_states
from swarmfield.training.monitor import Monitor
from swarmfield.training.preparation import prepare_data
from swarmfield.training.stages import Fitted, Stages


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
    seed: int = 0,
    device: str = "auto",
    quiet: bool = False,
) -> Model:
    """Learn the law behind the tracks, and score it on a part that was held out.

    Ctrl-C ends the training early, and the best validated weights so far are returned.

    Args:
        out: A folder to save the model in; it is checked before the training starts.
        order: 2 to learn an acceleration, 1 to learn a velocity.
        seconds: The bound on all training; 120 unless this or `steps` is given.
        steps: The steps of the final fit. With `seed`, the result repeats exactly on one machine.
        horizon: How far ahead to forecast. By default, about the time in which velocities change.
        symmetry: Of the interaction: "auto", "none", "translation", "euclidean" or "galilean".
        neighbours: "auto", "all", or how many of the nearest each particle feels.
        quiet: Show no progress.
    """
    settings = _checked(Settings(model, order, seconds, steps, horizon, symmetry, neighbours, seed))
    where = choose_device(device)
    if out is not None:
        require_model_path(Path(out))
    data = prepare_data(as_tracks(tracks), settings.order, settings.horizon, settings.seed)

    monitor = Monitor(shown=not quiet)
    with monitor.watching():
        budget = Budget(settings.seconds, settings.steps)
        fitted = Stages(data, settings, budget, monitor, where).run()
        scores = replace(_test_scores(fitted, settings.seed, where), noise=fitted.noise)
        result = _as_model(fitted, scores, settings, monitor.interrupted)
        if out is not None:
            result.save(out)
    return result


def _test_scores(fitted: Fitted, seed: int, device: torch.device) -> Scores:
    data = fitted.data
    try:
        scores = score(fitted.field, fitted.twin, data.test, data.horizon, seed, device)
    except DivergenceError as error:
        note(f"The model is kept but has no scores: it failed to forecast the test part. {error}")
        return Scores(horizon=data.horizon)
    if not scores.forecasts:
        note("No track in the test part lasts for the horizon, so there are no scores.")
    return scores


def _as_model(fitted: Fitted, scores: Scores, settings: Settings, interrupted: bool) -> Model:
    data = fitted.data
    states, starting_size = starting_states(data.training)
    record = Record(
        units=data.test.tracks.units,
        estimator=data.estimator,
        horizon=data.horizon,
        noise=fitted.noise,
        seen=describe_range(data.training.motion, starting_size),
        split=data.split,
        scores=scores,
        settings=settings,
        interrupted=interrupted,
    )
    return Model(Parts(fitted.field, fitted.twin, record, states)).cpu()


def _checked(settings: Settings) -> Settings:
    """The settings in plain Python types, or an InputError."""
    require_choice("--model", settings.model, MODELS)
    require_choice("--order", settings.order, (1, 2))
    require_choice("--symmetry", settings.symmetry, ("auto", *SYMMETRIES))
    require_positive("--seconds", settings.seconds)
    require_positive("--horizon", settings.horizon)
    require_whole("--steps", settings.steps)
    require_whole("--seed", settings.seed, least=0)
    if settings.seconds is not None and settings.steps is not None:
        raise InputError("--seconds and --steps are both given. Give one of them.")
    if settings.symmetry == "galilean" and settings.order == 1:
        raise InputError(
            "--symmetry galilean is about velocities, which the states of --order 1 do not hold. "
            "Use euclidean."
        )
    neighbours: int | str = str(settings.neighbours)
    if neighbours not in ("auto", "all"):
        if not str(neighbours).isdecimal() or int(neighbours) < 1:
            raise InputError(
                f"--neighbours is {settings.neighbours!r}. Give auto, all, or a count from 1."
            )
        neighbours = int(neighbours)
    return replace(
        settings,
        order=int(settings.order),
        seconds=settings.seconds and float(settings.seconds),
        steps=settings.steps and int(settings.steps),
        horizon=settings.horizon and float(settings.horizon),
        neighbours=neighbours,
        seed=int(settings.seed),
    )
