"""`fit`: Tracks to a scored Model."""

from dataclasses import replace
from pathlib import Path

from swarmfield.analysis.evaluation import score
from swarmfield.core.devices import choose_device
from swarmfield.errors import InputError, require_choice, require_positive, require_whole
from swarmfield.files import PathLike
from swarmfield.formats.reading import Recording, as_tracks
from swarmfield.models import MODELS
from swarmfield.models.blueprint import SYMMETRIES
from swarmfield.models.folder import require_model_path
from swarmfield.models.model import Model
from swarmfield.models.record import Parts, Record, Settings
from swarmfield.notes import note
from swarmfield.training.measures import describe_range, starting_states
from swarmfield.training.monitor import Monitor
from swarmfield.training.preparation import Data, prepare_data
from swarmfield.training.stages import Stages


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
        monitor.say(_plan(data, settings))
        field, twin, noise = Stages(data, settings, monitor, where).run()
        scores = replace(
            score(field, twin, data.test, data.horizon, settings.seed, where), noise=noise
        )
        if not scores.forecasts:
            note("No track in the test part lasts for the horizon, so there are no scores.")
        states, starting_size = starting_states(data.training)
        record = Record(
            units=data.test.tracks.units,
            estimator=data.estimator,
            horizon=data.horizon,
            noise=noise,
            seen=describe_range(data.training.motion, starting_size),
            split=data.split,
            scores=scores,
            settings=settings,
            interrupted=monitor.interrupted,
        )
        fitted = Model(Parts(field, twin, record, states)).cpu()
        if out is not None:
            fitted.save(out)
    return fitted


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


def _plan(data: Data, settings: Settings) -> str:
    words = ["The data is smooth" if data.estimator.smooth else "The data is noisy"]
    if settings.order == 2:
        words.append(f"velocities are {data.estimator}")
    if data.horizon is not None:
        words.append(f"the horizon is {data.horizon:g} {data.test.tracks.units.time or ''}".strip())
    return f"{'; '.join(words)}; the split is by {data.split}."
