"""`challenge`: attempts to disprove a model."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from swarmfield.analysis.statistics import Statistics
from swarmfield.arrays import Floats
from swarmfield.core.binding import FieldLike, as_field, bind, motion_for
from swarmfield.core.calling import Response
from swarmfield.core.cloud import Cloud
from swarmfield.core.devices import choose_device
from swarmfield.core.field import Field, describe
from swarmfield.core.windows import cut_window
from swarmfield.data.horizon import natural_horizon
from swarmfield.data.motion import Motion
from swarmfield.data.tracks import Tracks
from swarmfield.dynamics.forecasts import FEWEST_BLOCKS, Forecasts
from swarmfield.dynamics.simulation import simulate
from swarmfield.errors import DivergenceError, InputError, require_positive, require_whole
from swarmfield.geometry import Flat
from swarmfield.io.reading import Recording
from swarmfield.models.learned_field import LearnedField
from swarmfield.models.model import Model, model_in
from swarmfield.notes import note
from swarmfield.training.scoring import gain_interval

_HORIZONS = (1 / 8, 1 / 4, 1 / 2, 1, 2, 3)  # times the model's own
_FORECAST_PAIRS = 1e5  # in one evaluation of all origins
_RUN_PAIRS, _FEWEST_EVALUATIONS = 1.5e7, 150  # in the long run
_MOST_STEPS, _MOST_OUTPUTS = 2000, 400
_HISTORY = 10  # frames to take the starting velocities from


@dataclass(frozen=True)
class Challenges:
    """Each is made when it is first asked for, and raises an InputError if it cannot apply."""

    field: Field
    tracks: Tracks
    given_horizon: float | None
    seed: int
    device: torch.device

    @cached_property
    def horizons(self) -> pd.DataFrame:
        """The `mse` of each `forecast` by `horizon`: the model's, and those of the baselines."""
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
            raise self._unfollowed()
        table = pd.DataFrame(rows, columns=["forecast", "horizon", "mse", "forecasts"])
        return table.drop_duplicates(["forecast", "horizon"], ignore_index=True)

    @cached_property
    def social_gain(self) -> pd.DataFrame:
        """With the true `neighbours`, and with those of another time or trial; 95% intervals."""
        model, baseline = model_in(self.field), self._baseline
        if model is None or baseline is None or describe(model).particles:
            raise InputError(
                "Only a fitted model of any count has a non-interacting baseline to beat."
            )
        plan = Forecasts.plan(model, self._motion, self.horizon, self._origins)
        if len(plan.origins) < FEWEST_BLOCKS:
            raise self._unfollowed()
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
        """Of the largest trial, and of a simulation from its start, measured in the same way."""
        return self._long_run[0]

    @property
    def diverged(self) -> bool:
        """Whether that simulation did."""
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
        span = max(
            1, round((field.step or 0) / interval), int(until / interval / _MOST_OUTPUTS + 1)
        )
        every, past = min(span * interval, until), trial.select(trial.time <= began)
        past, diverged = replace(past, source="The start of the long simulation"), False
        try:
            run = simulate(
                field,
                past,
                until=until,
                every=every,
                seed=self.seed,
                device=self.device.type,
                quiet=True,
            )
        except DivergenceError as error:
            note(f"The long simulation is shown only as far as it went. {error}")
            run, diverged = error.tracks or past, True
        recorded = trial.select((trial.time >= began) & (trial.time <= began + until + every / 2))
        if not measured or field.order == 1:
            recorded, run = (replace(each, velocities=None) for each in (recorded, run))
        reach = Statistics(recorded, span).usual_reach
        return {
            "recording": Statistics(recorded, span, reach),
            "simulation": Statistics(run, 1, reach),
        }, diverged

    @cached_property
    def horizon(self) -> float:
        horizon = self.given_horizon or natural_horizon(self.tracks, self._motion.segments)
        if horizon is None or not self._motion.segments.before.any():
            raise self._unfollowed()
        return horizon

    @cached_property
    def _motion(self) -> Motion:
        return motion_for(self.field, self.tracks)

    @property
    def _baseline(self) -> Field | None:
        model = model_in(self.field)
        return None if model is None else model.non_interacting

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

    def _unfollowed(self) -> InputError:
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
    """Try to disprove a field on a recording, by `horizons`, `social_gain` and a `long_run`."""
    require_positive("`horizon`", horizon)
    require_whole("`seed`", seed, least=0)
    where = choose_device(device)
    field, tracks = bind(as_field(field, where), tracks)
    model = model_in(field)
    return Challenges(
        field, tracks, horizon or (model.record.horizon if model else None), seed, where
    )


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
    """As `Forecasts.run`. Where place means nothing, others are centred on the group."""
    motion, tracks = forecasts.motion, forecasts.motion.tracks
    d, own = tracks.dimension, forecasts.clouds
    rows = np.hstack([own, np.roll(own, max(1, int(_SHIFT * len(own))), axis=0)])
    cloud = cut_window(motion, rows, device).cloud
    placeless = isinstance(model.field, LearnedField) and model.field.config.own_term != "full"
    if model.space == Flat() and placeless:
        states, weights = cloud.states[..., :d].chunk(2, 1), cloud.weights[..., None].chunk(2, 1)
        here, there = ((x * w).sum(1) / w.sum(1) for x, w in zip(states, weights, strict=True))
        states[1].add_((here - there)[:, None])

    ends = tracks.frame_times[forecasts.origins + forecasts.ahead[forecasts.origins]]
    durations = ends - tracks.frame_times[forecasts.origins]
    found = forecasts.travelled(_ShuffledNeighbours(model), cloud, 0.0, durations)
    moved = np.zeros_like(tracks.positions)
    moved[own[own >= 0]] = found[:, : own.shape[1]][own >= 0]
    return moved[forecasts.rows]
