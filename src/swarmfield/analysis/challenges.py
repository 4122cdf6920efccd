"""`challenge`: attempts to disprove a model."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from swarmfield.analysis.fans import Fan, fan_origins
from swarmfield.analysis.long_runs import LongRuns, pairs_in_frame
from swarmfield.analysis.realism import Realism
from swarmfield.analysis.replays import Replay
from swarmfield.analysis.results import Result
from swarmfield.analysis.statistics import Statistics
from swarmfield.arrays import Floats, Ints, reordered
from swarmfield.core import Cloud, Field, Response, choose_device, cut_window, describe
from swarmfield.core.binding import FieldLike, as_field, bind, motion_for
from swarmfield.core.cloud import with_columns
from swarmfield.core.next_step import NextStep
from swarmfield.core.windows import LARGEST_CLOUD
from swarmfield.data import Motion, Tracks
from swarmfield.data.horizon import natural_horizon
from swarmfield.data.inputs import before_leaving, driven_rows
from swarmfield.dynamics.baselines import baselines_for
from swarmfield.dynamics.draws import remembered
from swarmfield.dynamics.forecasts import FEWEST_BLOCKS, Forecasts
from swarmfield.dynamics.paths import quiet_time
from swarmfield.dynamics.scenario import with_rows
from swarmfield.errors import InputError, require_positive, require_whole
from swarmfield.geometry import ARENA, Flat
from swarmfield.io.reading import Recording
from swarmfield.models import LearnedField, Model, model_in
from swarmfield.training.scoring import gain_interval

_HORIZONS = (1 / 8, 1 / 4, 1 / 2, 1, 2, 3)  # times the model's own
_FORECAST_PAIRS = 1e5  # in one evaluation of all origins
_FEWEST_ORIGINS = 2  # of a large group, where no interval is wanted
_DRAWS = 4  # behind an expected path, where it takes any
_FAN_ORIGINS = 60  # to choose from


@dataclass(frozen=True, repr=False)
class Challenges(Result):
    """What `challenge` returns: `horizons`, `social_gain`, `long_run` and `departures`.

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
        for name in ("horizons", "social_gain", "long_run", "departures"):
            lines[name] = "computed" if name in vars(self) else "computed when you first ask for it"
        return lines

    def __repr__(self) -> str:
        return f"<Challenges on {self.tracks!r}>"

    @cached_property
    def horizons(self) -> pd.DataFrame:
        """The mean squared error `mse` of each `forecast`, at each `horizon`.

        The model's forecasts are listed beside those of the baselines, and `forecasts` counts the
        positions that were compared.
        """
        interval, rows = self.tracks.frame_interval or self.horizon, []
        for frames in np.unique(np.ceil(np.array(_HORIZONS) * self.horizon / interval - 0.1)):
            plan = self._plan_clear_of_the_ends(max(frames, 1) * interval)
            if not len(plan.rows):
                continue
            moved = {"model": plan.run(self.field, self.device)}
            if self._baseline is not None:
                moved["without neighbours"] = plan.run(self._baseline, self.device)
            rivals = baselines_for(plan, remembered=remembered(self.field))
            moved |= {name: path[:, -1] for name, path in rivals.paths.items()}
            for name, each in moved.items():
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
        plan = Forecasts.plan(
            model, self._motion, self.horizon, self._origins(self.horizon), self.seed
        )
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

    @cached_property
    def long_run(self) -> dict[str, Statistics]:
        """The Statistics of the largest trial, and of a simulation from that trial's start.

        They are under the keys "recording" and "simulation", and are measured in the same way.
        Driven particles follow their recorded paths, and are not measured. Where there is an exit,
        everyone arrives in the simulation as they did in the recording.
        """
        return self._long_runs.first()

    @property
    def diverged(self) -> bool:
        """Whether the simulation in `long_run` blew up before its end."""
        return bool(self._long_runs.diverged[0, self._long_runs.largest])

    @cached_property
    def departures(self) -> pd.DataFrame:
        """How far several long simulations depart from the recording, in each `quantity`.

        The `kind` is empty in the rows for the whole group. `recording` and `simulation` are the
        mean sizes. `departure` is the W1 distance between the two distributions, over the recorded
        standard deviation. For the velocity autocorrelation it is the largest gap at any lag, and
        the two values are those at that lag. `allowed` is the departure that chance could explain,
        and the `finding` is "alike", "departs" or "may be chance".
        """
        return self._realism.departures

    @cached_property
    def _long_runs(self) -> LongRuns:
        if self.tracks.space.exits:
            return LongRuns.replayed(self._replay)
        return LongRuns.simulated(self.field, self._motion, self.seed, self.device)

    @cached_property
    def _replay(self) -> Replay:
        return Replay.of(self.field, self._motion.tracks, self.seed, self.device)

    @cached_property
    def _realism(self) -> Realism:
        return Realism.of(self._long_runs, self._usual_horizon)

    @property
    def _usual_horizon(self) -> float | None:
        return self.given_horizon or natural_horizon(self._motion.tracks, self._motion.segments)

    @cached_property
    def horizon(self) -> float:
        """The horizon of `social_gain`. Those in `horizons` are fractions and multiples of it."""
        horizon = self._usual_horizon
        if horizon is None or not self._motion.segments.before.any():
            raise self._too_short()
        return horizon

    @cached_property
    def _motion(self) -> Motion:
        return motion_for(self.field, before_leaving(self.tracks))

    @property
    def _baseline(self) -> Field | None:
        model = model_in(self.field)
        return None if model is None else model.parts.non_interacting

    def _plan_clear_of_the_ends(self, horizon: float) -> Forecasts:
        """The first frames have no past, so they must not be one of only a few origins."""
        count = self._origins(horizon, _FEWEST_ORIGINS)
        plan = Forecasts.plan(self.field, self._motion, horizon, 2 * count + 1, self.seed)
        if len(plan.origins) <= count:
            return plan
        return replace(plan, origins=plan.origins[1::2], clouds=plan.clouds[1::2])

    def _origins(self, horizon: float, fewest: int = FEWEST_BLOCKS + 2) -> int:
        most = 200 if self.field.autonomous else 20
        runs = _DRAWS if horizon > quiet_time(self.field) else 1
        pairs = runs * pairs_in_frame(self.field, self.tracks)
        return int(np.clip(_FORECAST_PAIRS / pairs, fewest, most))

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
        `departures` puts numbers on the last. Each is computed when you first ask for it.

    Examples:
        >>> import swarmfield as sf
        >>> run = sf.simulate("cucker-smale", until=2, every=0.1, particles=8)
        >>> errors = sf.challenge("cucker-smale", run).horizons  # the law that made the run
        >>> errors.groupby("forecast").mse.max().lt(1e-8).to_dict()
        {'constant velocity': False, 'linear regression': False, 'model': True}
    """
    require_positive("`horizon`", horizon)
    require_whole("`seed`", seed, least=0)
    where = choose_device(device)
    field, tracks = bind(as_field(field, where), tracks)
    model = model_in(field)
    horizon = horizon or (model.record.horizon if model else None)
    return Challenges(field, tracks, horizon, seed, where)


_SHIFT = 0.382  # of the origins; with a rational share it could be the same moment of another trial
_OFFSET = "offset to the group"  # the column that says where the first half feels the second


class _ShuffledNeighbours(Field):
    """The second half of each cloud is a group of its own, and the first half feels only that."""

    def __init__(self, model: Model) -> None:
        super().__init__()
        self.model, self._description = model, describe(model, concurrent=False)

    def prepare(self, t: float, cloud: Cloud) -> Response:
        half = cloud.size // 2
        own, others = cloud[:, :half], cloud[:, half:]
        both = torch.cat([self.model(t, _brought_over(others), own), self.model(t, others)], dim=1)

        def respond(queries: Cloud, members: Tensor | None) -> Tensor:
            assert members is not None
            return both.take_along_dim(members[..., None], dim=1)

        return respond

    def next_step(
        self, t: float, cloud: Cloud, at: Cloud | None = None, members: Tensor | None = None
    ) -> NextStep:
        assert at is None and members is None
        half = cloud.size // 2
        own, others = cloud[:, :half], cloud[:, half:]
        both = self.model.next_step(t, _brought_over(others), own), self.model.next_step(t, others)
        return NextStep(*(torch.cat(parts, dim=1) for parts in zip(*both, strict=True)))


def _brought_over(others: Cloud) -> Cloud:
    """They move where they were recorded, since their driven paths and their places are there."""
    offset = others.columns.get(_OFFSET)
    return others if offset is None else others.with_states(others.states + offset)


def _other_moments(forecasts: Forecasts) -> Ints:
    """For each origin the place of another, which is in the same arena if there is such a one."""

    def rolled(places: Ints) -> Ints:
        return np.roll(places, max(1, int(_SHIFT * len(places))))

    tracks, others = forecasts.motion.tracks, rolled(np.arange(len(forecasts.origins)))
    if ARENA in tracks.columns:
        arenas = tracks.columns[ARENA][tracks.frame_starts[forecasts.origins]]
        for places in (np.flatnonzero(arenas == each) for each in np.unique(arenas)):
            others[places] = rolled(places) if len(places) > 1 else others[places]
    return others


@torch.no_grad()
def _with_shuffled_neighbours(model: Model, forecasts: Forecasts, device: torch.device) -> Floats:
    """As `Forecasts.run`. Under a shift-invariant law, the others are centred on the group."""
    motion, tracks = forecasts.motion, forecasts.motion.tracks
    d, own = tracks.dimension, forecasts.clouds
    rows = np.hstack([own, own[_other_moments(forecasts)]])
    cloud = cut_window(motion, rows, device).cloud
    cloud = with_rows(cloud, rows) if forecasts.scenario else cloud
    invariant = isinstance(model.field, LearnedField) and model.field.config.own_term != "full"
    if model.space == Flat() and invariant:
        weights = cloud.weights * torch.from_numpy(~driven_rows(tracks)[rows]).to(device)
        halves = zip(cloud.states[..., :d].chunk(2, 1), weights[..., None].chunk(2, 1), strict=True)
        here, there = ((x * w).sum(1) / w.sum(1) for x, w in halves)
        offset = torch.zeros_like(cloud.states)
        offset[..., :d] = (here - there)[:, None]
        cloud = with_columns(cloud, {_OFFSET: offset})

    ends = tracks.frame_times[forecasts.origins + forecasts.ahead[forecasts.origins]]
    durations = ends - tracks.frame_times[forecasts.origins]
    found = forecasts.travelled(_ShuffledNeighbours(model), cloud, 0.0, durations)
    moved = np.zeros_like(tracks.positions)
    moved[own[own >= 0]] = found[:, : own.shape[1]][own >= 0]
    return moved[forecasts.rows]


# The report and the plots show more than the public tables hold.


def any_run_diverged(challenges: Challenges) -> bool:
    return bool(challenges._long_runs.diverged.any())


def long_runs_of(challenges: Challenges) -> LongRuns:
    return challenges._long_runs


def replay_of(challenges: Challenges) -> Replay:
    return challenges._replay


def motion_of(challenges: Challenges) -> Motion:
    return challenges._motion


def realism_of(challenges: Challenges) -> Realism:
    return challenges._realism


def fans_of(challenges: Challenges, most: int) -> list[Fan]:
    """From moments spread over the recording, and from fewer where each is costly."""
    field, motion, horizon = challenges.field, challenges._motion, challenges.horizon
    plan = Forecasts.plan(field, motion, horizon, _FAN_ORIGINS, challenges.seed)
    if not len(plan.rows):
        raise challenges._too_short()
    return [Fan.of(field, plan, each, challenges.device) for each in fan_origins(field, plan, most)]


def fan_at(challenges: Challenges, time: float | None, trial: object) -> Fan:
    if time is None and trial is None:
        return fans_of(challenges, 1)[0]
    field, motion, horizon = challenges.field, challenges._motion, challenges.horizon
    plan = Forecasts.plan(field, motion, horizon, 1, challenges.seed)
    tracks = motion.tracks
    frames = np.unique(tracks.frame_of_row[plan.followed])
    if not len(frames):
        raise challenges._too_short()
    labels = np.asarray(tracks.trial[tracks.frame_starts[frames]]).astype(str)
    if trial is not None and not len(frames := frames[labels == str(trial)]):
        raise InputError(
            f"{tracks.source} has no trial '{trial}' that lasts as long as a forecast. Give as "
            f"`trial` one such as {', '.join(pd.unique(labels)[:5])}."
        )
    times = tracks.frame_times[frames]
    frame = frames[[np.abs(times - (np.median(times) if time is None else time)).argmin()]]
    rows = tracks.frame_rows(frame)
    # As few particles as the plan can afford, of which one at least can be followed.
    order = np.random.default_rng(challenges.seed).random(rows.shape) - driven_rows(tracks)[rows]
    order[0, plan.followed[rows].argmax()] = -1
    clouds = rows if field.local else np.sort(reordered(rows, order)[:, :LARGEST_CLOUD])
    return Fan.of(field, replace(plan, origins=frame, clouds=clouds), 0, challenges.device)
