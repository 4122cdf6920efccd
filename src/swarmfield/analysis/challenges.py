"""`challenge`: attempts to disprove a model."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from swarmfield.analysis.results import Result
from swarmfield.analysis.statistics import Statistics
from swarmfield.arrays import Floats
from swarmfield.core import Cloud, Field, Response, choose_device, cut_window, describe
from swarmfield.core.binding import FieldLike, as_field, bind, motion_for
from swarmfield.data import Motion, Tracks
from swarmfield.data.horizon import natural_horizon
from swarmfield.dynamics.forecasts import FEWEST_BLOCKS, Forecasts
from swarmfield.dynamics.simulation import simulate
from swarmfield.errors import DivergenceError, InputError, require_positive, require_whole
from swarmfield.geometry import Flat
from swarmfield.io.reading import Recording
from swarmfield.models import LearnedField, Model, model_in
from swarmfield.notes import note
from swarmfield.training.scoring import gain_interval

_HORIZONS = (1 / 8, 1 / 4, 1 / 2, 1, 2, 3)  # times the model's own
_FORECAST_PAIRS = 1e5  # in one evaluation of all origins
_RUN_PAIRS, _FEWEST_EVALUATIONS = 1.5e7, 150  # in the long run
_MOST_STEPS, _MOST_OUTPUTS = 2000, 400
_HISTORY = 10  # frames to take the starting velocities from


@dataclass(frozen=True, repr=False)
class Challenges(Result):
    """What `challenge` returns: the checks `horizons`, `social_gain` and `long_run`.

    Each check is computed when you first ask for it, which can take some seconds. One that does not
    apply to this field or this recording raises an InputError that says why.

    Attributes:
        field: The field that is checked.
        tracks: The recording that it is checked on.
        given_horizon: The horizon that was asked for or that the model was fitted with, if any.
        seed: The seed of all random draws.
        device: Where the checks are computed.

    Examples:
        >>> import swarmfield as sf
        >>> run = sf.simulate("cucker-smale", until=2, every=0.1, particles=8)
        >>> sf.challenge("cucker-smale", run).diverged
        False
    """

    field: Field
    tracks: Tracks
    given_horizon: float | None
    seed: int
    device: torch.device

    def lines(self) -> dict[str, str]:
        """Which checks have been made so far. This starts none of them."""
        lines = {"challenges on": self.tracks.source}
        for name in ("horizons", "social_gain", "long_run"):
            done = vars(self).keys() & {name, f"_{name}"}
            lines[name] = "computed" if done else "computed when you first ask for it"
        return lines

    def __repr__(self) -> str:
        return f"<Challenges on {self.tracks!r}>"

    @cached_property
    def horizons(self) -> pd.DataFrame:
        """The mean squared error `mse` of each `forecast`, at each `horizon`.

        The model's forecasts are listed beside those of the baselines, and `forecasts` counts the
        positions that were compared.
        """
        interval, motion = self.tracks.frame_interval or self.horizon, self._motion
        baseline = "constant velocity" if self.field.order == 2 else "standing still"
        rows = []
        for frames in np.unique(np.ceil(np.array(_HORIZONS) * self.horizon / interval - 0.1)):
            plan = Forecasts.plan(self.field, motion, max(frames, 1) * interval, self._origins)
            if not len(plan.rows):
                continue
            moved = {"model": plan.run(self.field, self.device)}
            if self._baseline is not None:
                moved["without neighbours"] = plan.run(self._baseline, self.device)
            for name, each in (moved | {baseline: plan.baseline()}).items():
                reached = float(np.median(plan.truth()[1]))
                rows.append((name, reached, plan.errors(each).mean(), len(plan.rows)))
        if not rows:
            raise self._too_short()
        table = pd.DataFrame(rows, columns=["forecast", "horizon", "mse", "forecasts"])
        return table.drop_duplicates(["forecast", "horizon"], ignore_index=True)

    @cached_property
    def social_gain(self) -> pd.DataFrame:
        """The `social_gain` with the true `neighbours`, and with those of another time or trial.

        A real interaction helps only with the true ones. `lower` and `upper` give a 95% interval.
        """
        model, baseline = model_in(self.field), self._baseline
        if model is None or baseline is None or describe(model).particles:
            raise InputError(
                "Only a fitted model of any count has a non-interacting baseline to beat."
            )
        plan = Forecasts.plan(model, self._motion, self.horizon, self._origins)
        if len(plan.origins) < FEWEST_BLOCKS:
            raise self._too_short()
        alone, blocks = plan.errors(plan.run(baseline, self.device)), plan.blocks(self.horizon)

        def gain(moved: Floats) -> tuple[float, ...]:
            errors = plan.errors(moved)
            interval = gain_interval(errors, alone, *blocks, self.seed) or (np.nan, np.nan)
            return 1 - errors.sum() / alone.sum(), *interval

        if not alone.sum():
            raise InputError("Forecasts without neighbours are exact, so there is no gain.")
        rows = [
            ("true", *gain(plan.run(model, self.device))),
            ("from another time", *gain(_with_shuffled_neighbours(model, plan, self.device))),
        ]
        return pd.DataFrame(rows, columns=["neighbours", "social_gain", "lower", "upper"])

    @property
    def long_run(self) -> dict[str, Statistics]:
        """The Statistics of the largest trial, and of a simulation from that trial's start.

        They are under the keys "recording" and "simulation", and are measured in the same way.
        """
        return self._long_run[0]

    @property
    def diverged(self) -> bool:
        """Whether the simulation in `long_run` blew up before its end."""
        return self._long_run[1]

    @cached_property
    def _long_run(self) -> tuple[dict[str, Statistics], bool]:
        trial, field = self._largest_trial(), self.field
        if (interval := trial.frame_interval) is None:
            raise InputError(f"{trial.source} has a single frame, so no run can be set beside it.")
        measured = self._motion.tracks.velocities is not None
        first = 0 if field.order == 1 or measured else min(_HISTORY, trial.frame_count // 4 + 1)
        began = float(trial.frame_times[first])
        until = min(float(trial.time[-1]), field.span[1]) - began
        if field.step is not None:
            affordable = np.clip(_RUN_PAIRS / self._pairs(trial), 20, _MOST_STEPS)
            until = min(until, float(affordable) * field.step)
        span = int(until / interval / _MOST_OUTPUTS + 1)
        span = max(span, round((field.step or 0) / interval), 1)
        every, past = min(span * interval, until), trial.select(trial.time <= began)
        past, diverged = replace(past, source="The start of the long simulation"), False
        options: dict[str, Any] = {"seed": self.seed, "device": self.device.type, "quiet": True}
        try:
            run = simulate(field, past, until=until, every=every, out=None, **options)
        except DivergenceError as error:
            note(f"The long simulation is shown only as far as it went. {error}")
            run, diverged = error.tracks or past, True
        recorded = trial.select((trial.time >= began) & (trial.time <= began + until + every / 2))
        if not measured or field.order == 1:
            recorded, run = (replace(each, velocities=None) for each in (recorded, run))
        reach = Statistics(recorded, span).usual_reach
        real, simulated = Statistics(recorded, span, reach), Statistics(run, 1, reach)
        return {"recording": real, "simulation": simulated}, diverged

    @cached_property
    def horizon(self) -> float:
        """The horizon of `social_gain`. Those in `horizons` are fractions and multiples of it."""
        horizon = self.given_horizon or natural_horizon(self.tracks, self._motion.segments)
        if horizon is None or not self._motion.segments.before.any():
            raise self._too_short()
        return horizon

    @cached_property
    def _motion(self) -> Motion:
        return motion_for(self.field, self.tracks)

    @property
    def _baseline(self) -> Field | None:
        model = model_in(self.field)
        return None if model is None else model.parts.non_interacting

    @property
    def _origins(self) -> int:
        most = 200 if self.field.autonomous else 20
        return int(np.clip(_FORECAST_PAIRS / self._pairs(self.tracks), FEWEST_BLOCKS + 2, most))

    def _pairs(self, tracks: Tracks) -> float:
        size = int(np.ceil(tracks.frame_sizes.mean()))
        return size * self.field.keys_per_query(size)

    def _largest_trial(self) -> Tracks:
        """Under all pairs, only as many of its particles as a long run can afford."""
        tracks = self.tracks
        trial = tracks.select(tracks.trial.codes == np.bincount(tracks.trial.codes).argmax())
        share = np.sqrt(_RUN_PAIRS / _FEWEST_EVALUATIONS / self._pairs(trial))
        size = int(trial.frame_sizes.mean())
        if share >= 1 or self.field.local or self.field.keys_per_query(size) < size:
            return trial
        note(f"The long run, and the recording beside it, have {share:.0%} of the particles.")
        rng, ids = np.random.default_rng(self.seed), trial.id.codes
        by_id = rng.random(len(trial.id.categories) + 1)[ids]
        return trial.select(np.where(ids >= 0, by_id, rng.random(len(ids))) < share)

    def _too_short(self) -> InputError:
        return InputError(
            f"{self.tracks.source}: too few particles can be followed to check forecasts on. "
            "That takes a longer recording, with ids."
        )


def challenge(
    field: FieldLike,
    tracks: Recording,
    *,
    horizon: float | None = None,
    seed: int = 0,
    device: str = "auto",
) -> Challenges:
    """Try to disprove a field on a recording.

    There are three checks. Do its forecasts beat the baselines at every horizon? Does the gain from
    neighbours vanish when they are shuffled? Does a long simulation look like the recording?

    Args:
        field: A Field, a known system's name, or a model folder.
        tracks: A recording, in any form that `read` takes.
        horizon: How far ahead to forecast, in the recording's unit of time. By default it is the
            horizon of the model's fit, or else one that suits the recording.
        seed: The seed of all random draws.
        device: Where to compute: "cpu", "cuda", or "auto" for a GPU if there is one.

    Returns:
        Challenges, whose `horizons`, `social_gain` and `long_run` answer those three questions.
        Each is computed when you first ask for it.

    Examples:
        >>> import swarmfield as sf
        >>> run = sf.simulate("cucker-smale", until=2, every=0.1, particles=8)
        >>> errors = sf.challenge("cucker-smale", run).horizons  # the law that made the run
        >>> errors.groupby("forecast").mse.max().lt(1e-8).to_dict()
        {'constant velocity': False, 'model': True}
    """
    require_positive("`horizon`", horizon)
    require_whole("`seed`", seed, least=0)
    where = choose_device(device)
    field, tracks = bind(as_field(field, where), tracks)
    model = model_in(field)
    horizon = horizon or (model.record.horizon if model else None)
    return Challenges(field, tracks, horizon, seed, where)


_SHIFT = 0.382  # of the origins; with a rational share it could be the same moment of another trial


class _ShuffledNeighbours(Field):
    """The second half of each cloud is a group of its own, and the first half feels only that."""

    def __init__(self, model: Model) -> None:
        super().__init__()
        self.model, self._description = model, describe(model, concurrent=False)

    def prepare(self, t: float, cloud: Cloud) -> Response:
        half = cloud.size // 2
        own, others = cloud[:, :half], cloud[:, half:]
        both = torch.cat([self.model(t, others, own), self.model(t, others)], dim=1)

        def respond(queries: Cloud, members: Tensor | None) -> Tensor:
            assert members is not None
            return both.take_along_dim(members[..., None], dim=1)

        return respond


@torch.no_grad()
def _with_shuffled_neighbours(model: Model, forecasts: Forecasts, device: torch.device) -> Floats:
    """As `Forecasts.run`. Under a shift-invariant law, the others are centred on the group."""
    motion, tracks = forecasts.motion, forecasts.motion.tracks
    d, own = tracks.dimension, forecasts.clouds
    rows = np.hstack([own, np.roll(own, max(1, int(_SHIFT * len(own))), axis=0)])
    cloud = cut_window(motion, rows, device).cloud
    invariant = isinstance(model.field, LearnedField) and model.field.config.own_term != "full"
    if model.space == Flat() and invariant:
        states, weights = cloud.states[..., :d].chunk(2, 1), cloud.weights[..., None].chunk(2, 1)
        here, there = ((x * w).sum(1) / w.sum(1) for x, w in zip(states, weights, strict=True))
        states[1].add_((here - there)[:, None])

    ends = tracks.frame_times[forecasts.origins + forecasts.ahead[forecasts.origins]]
    durations = ends - tracks.frame_times[forecasts.origins]
    found = forecasts.travelled(_ShuffledNeighbours(model), cloud, 0.0, durations)
    moved = np.zeros_like(tracks.positions)
    moved[own[own >= 0]] = found[:, : own.shape[1]][own >= 0]
    return moved[forecasts.rows]
