"""For a law that is given: a known system's parameters, or those of a user's own Field.

A few numbers are found by nonlinear least squares, which also gives their intervals. The many of a
network are trained by the loop. Both match labels first, and then forecasts if the data is noisy.
"""

import copy
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from scipy import stats
from scipy.optimize import OptimizeResult, least_squares
from torch import Tensor

from swarmfield.arrays import Floats, Ints
from swarmfield.core.binding import placed_in
from swarmfield.core.calling import Response
from swarmfield.core.cloud import Cloud
from swarmfield.core.field import Field, describe, replaced
from swarmfield.core.windows import cut_window
from swarmfield.data.estimator import highest_derivative
from swarmfield.data.tracks import Tracks
from swarmfield.dynamics.forecasts import resampling_blocks
from swarmfield.errors import InputError
from swarmfield.geometry import Space
from swarmfield.models.learned_field import LearnedField
from swarmfield.models.model import Model
from swarmfield.models.record import Estimate
from swarmfield.notes import note
from swarmfield.systems import SYSTEMS, system
from swarmfield.systems.known import System
from swarmfield.training.drafting import measure_scales
from swarmfield.training.noise import learn_noise
from swarmfield.training.objectives.regression import Regression
from swarmfield.training.objectives.rollouts import Rollouts
from swarmfield.training.stages import CHECKS, FIRST_PASS, Fitted, Stages

OWN_LAW = "of your own"
CLOCK = "clock"  # the column that holds each row's time
_FEW = 32  # numbers
_LENGTHS = (1.0, 0.25)  # times the usual distance in a pair, to start a system's lengths from
_FORECAST_PAIRS = 2_000_000
_MOST_ITERATIONS = 100


@dataclass(frozen=True)
class Law:
    """A copy of the given law to work on."""

    field: Field
    name: str
    fixed: tuple[str, ...]

    @classmethod
    def of(cls, model: str | Field, fixed: Mapping[str, object] | None) -> "Law | None":
        """None for an architecture's name."""
        given = model.field if isinstance(model, Model) else model
        if isinstance(given, System):
            started = {**given.constants, **getattr(given, "matrices", {}), **(fixed or {})}
            return cls(type(given)(started), given.name, tuple(fixed or ()))
        if isinstance(given, str) and given in SYSTEMS:
            return cls(system(given, **(fixed or {})), given, tuple(fixed or ()))
        if fixed:
            raise InputError(
                "`set` holds the parameters of a known system. Drop it, or give a `model` such as "
                "cucker-smale. In a module of your own, use requires_grad_(False)."
            )
        if isinstance(given, str):
            return None
        if not isinstance(given, Field) or given.trials or given.switch_times:
            raise InputError(
                f"`model` is a {type(given).__name__}. Give a name, or a Field with one law for "
                "all trials and no switch. Wrap a module as CallableField(module, order=...)."
            )
        field = copy.deepcopy(given)
        if isinstance(field, LearnedField) and field.config.model:
            return cls(field.requires_grad_(), field.config.model, ())
        field = field.requires_grad_() if isinstance(model, Model) else field
        return cls(field, OWN_LAW, ("noise",) * bool(field.noise))

    def placed(self, space: Space, tracks: Tracks) -> "Law":
        field = replaced(placed_in(self.field, space, tracks.source), dimension=tracks.dimension)
        return replace(self, field=field)

    def unknowns(self) -> dict[str, Tensor]:
        """What is to be estimated. The field follows a change that is made in place."""
        if isinstance(law := self.field, System):
            names = [name for name in law.constants if name not in (*self.fixed, *law.counts)]
            found = {n: torch.tensor(float(law.constants[n]), dtype=torch.float64) for n in names}
            law.constants |= found
        else:
            named = law.named_parameters()
            found = {n.removeprefix("law."): weight for n, weight in named if weight.requires_grad}
        if not found:
            raise InputError(
                "The law has no parameter left to fit. Leave one out of `set`, or give a module "
                "that holds its parameters. To score a law as it is, use `evaluate`."
            )
        return found


class _OnOwnClocks(Field):
    """A law that depends on time, for a batch whose clouds each start at a time of their own."""

    def __init__(self, law: Field) -> None:
        super().__init__()
        self.law, self._description = law, describe(law, span=(-math.inf, math.inf))

    def prepare(self, t: float, cloud: Cloud) -> Response:
        clocks = cloud.columns[CLOCK][:, 0].tolist()
        groups = [(slice(n, n + 1), clock) for n, clock in enumerate(clocks)]
        each = [(one, self.law.prepare(t + clock, cloud[one])) for one, clock in groups]
        return lambda queries, members: torch.cat(
            [
                respond(queries[one], None if members is None else members[one])
                for one, respond in each
            ]
        )

    def shaped_noise(self, cloud: Cloud, kicks: Tensor) -> Tensor:
        return self.law.shaped_noise(cloud, kicks)


class ParametricStages(Stages):
    """It has no non-interacting baseline, so it gives no verdict on interaction."""

    def __init__(self, law: Law, *context: Any) -> None:
        super().__init__(*context)
        self.law = law

    def run(self) -> Fitted:
        self.monitor.say(str(self.data))
        law = self.law.field.to(self.device)
        unknowns, given_noise = (
            self.law.unknowns(),
            law.noise if "noise" in self.law.fixed else None,
        )
        self._field = law if self._ignores_time() else _OnOwnClocks(law)
        few = sum(each.numel() for each in unknowns.values()) <= _FEW
        estimates = self._solve(_Unknowns(unknowns, law)) if few else self._train()
        law.noise = given_noise if "noise" in self.law.fixed else self._noise()
        if isinstance(law, System):
            law.constants = {name: float(value) for name, value in law.constants.items()}
        return Fitted(self.data, law, None, estimates)

    def _train(self) -> None:
        field, noisy = self._field, self.data.schedule is not None
        regression = self.regression_for(field.keys_per_query(self.group_size))
        share = FIRST_PASS if noisy else 1.0
        self.trainer.train(field, regression, self.budget.share(share, 1, share), "fitting", CHECKS)
        if noisy and not self.monitor.interrupted:
            rest = self.budget.share(1.0, 1, 1 - FIRST_PASS)
            self.trainer.train(field, self._forecasts(), rest, "fitting, second pass", CHECKS)

    def _solve(self, unknowns: "_Unknowns") -> dict[str, Estimate]:
        field, examples = self._field, self.data.training
        keys, motion = field.keys_per_query(self.group_size), examples.motion
        regression = Regression(examples, examples, self.smooth, keys, self.device)
        batch = regression.held_out

        def errors() -> Tensor:
            return (regression.predict(field, batch) - batch.labels)[batch.labelled]

        length = measure_scales(examples, self.smooth, None)[0].pair_distance
        fits = [self._least_squares(unknowns, errors, x) for x in unknowns.starts(length)]
        if not (found := min(filter(None, fits), key=lambda fit: fit.cost, default=None)):
            raise InputError("The law is not finite on this data. Start it from other parameters.")
        window, scored = batch.window, batch.labelled.cpu().numpy()
        rows, label_errors = window.rows[:, : scored.shape[1]][scored], 0.0
        unknowns.assign(found.x)
        if self.data.schedule is not None:
            rollouts = self._forecasts(held_out=False)
            window, scored = rollouts.held_out.window, rollouts.held_out.followed.cpu().numpy()
            rows = np.broadcast_to(window.rows, scored.shape)[scored]
            found = self._least_squares(unknowns, lambda: rollouts.errors(field), found.x) or found
        elif motion.order == 2 or not self.data.estimator.measured:
            label_errors = highest_derivative(
                motion.tracks, motion.segments, motion.order, rows
            ).error
        unknowns.assign(found.x)
        if found.status <= 0:
            note(
                "The estimates were still changing when the fit ended. Allow more `seconds` or `steps`."
            )
        frames, frame = np.unique(motion.tracks.frame_of_row[rows], return_inverse=True)
        blocks, independent = resampling_blocks(motion.tracks, frames, self.data.horizon or 1.0)
        margins = _margins(found, blocks[frame], independent, np.nan_to_num(label_errors))
        return unknowns.estimates(found.x, margins)

    @torch.no_grad()
    def _least_squares(
        self, unknowns: "_Unknowns", errors: Callable[[], Tensor], start: Floats
    ) -> OptimizeResult | None:
        def residuals(values: Floats) -> Floats:
            unknowns.assign(values)
            return np.asarray(errors().flatten().cpu().numpy())

        def slopes(values: Floats) -> Floats:
            nudges = np.diag(unknowns.nudges(values))
            changes = [(residuals(values + h) - residuals(values - h)) / h.sum() for h in nudges]
            return np.nan_to_num(np.column_stack(changes) / 2)

        def check(intermediate_result: OptimizeResult) -> None:
            done = intermediate_result.nit / (self.settings.steps or _MOST_ITERATIONS)
            self.monitor.update("least squares", done)
            if done >= 1 or self.monitor.interrupted or self.budget.exhausted():
                raise StopIteration

        if not np.isfinite(residuals(start)).all():
            return None
        with np.errstate(all="ignore"):
            return least_squares(residuals, start, slopes, x_scale="jac", gtol=None, callback=check)

    def _forecasts(self, held_out: bool = True) -> Rollouts:
        field, data = self._field, self.data
        assert data.schedule is not None
        if "noise" not in self.law.fixed:
            field.noise = self._noise()
        motion = data.training.motion
        if held_out:
            return Rollouts(motion, data.validation.motion, data.schedule, field, self.device)
        return Rollouts(motion, motion, data.schedule, field, self.device, _FORECAST_PAIRS)

    def _noise(self) -> float | None:
        field, data = self._field, self.data
        if data.schedule is None:
            return None
        motion = data.training.motion
        rollouts = Rollouts(motion, motion, data.schedule, field, self.device)
        return learn_noise(field, rollouts.held_out, data.estimator.position_noise)

    @torch.no_grad()
    def _ignores_time(self) -> bool:
        """With its parameters shaken, since a term in t may start at zero."""
        law, motion = self.law.field, self.data.training.motion
        if law.autonomous:
            return True
        shaken, rng = copy.deepcopy(law), torch.Generator().manual_seed(0)
        for weight in shaken.parameters():
            weight += 0.1 * torch.rand(weight.shape, generator=rng).to(weight)
        tracks = motion.tracks
        cloud = cut_window(motion, tracks.frame_rows(np.array([0]))[:, :20], self.device).cloud
        times = np.quantile(tracks.frame_times, np.linspace(0, 1, 200), method="nearest")
        first, *later = (shaken(float(t), cloud) for t in times)
        return all(torch.equal(first, each) for each in later)


class _Unknowns:
    """The parameters as one vector, with the logarithms of those that must be positive."""

    def __init__(self, tensors: dict[str, Tensor], law: Field) -> None:
        self._tensors = list(tensors.values())
        self._names = [
            f"{name}{list(index) or ''}"
            for name, t in tensors.items()
            for index in np.ndindex(t.shape)
        ]
        self._logs = np.isin(self._names, law.positive if isinstance(law, System) else ())
        self._first = torch.cat(
            [t.detach().flatten().cpu().double() for t in self._tensors]
        ).numpy()
        self._nudge = max(torch.finfo(t.dtype).eps for t in self._tensors) ** (1 / 3)

    def starts(self, length: float) -> list[Floats]:
        """As given; and since the data has units of its own, with the lengths sized to it."""
        logs = np.log(self._first, where=self._logs, out=self._first.copy())
        shares = _LENGTHS if self._logs.any() else ()
        return [logs, *(logs + self._logs * math.log(share * length) for share in shares)]

    def nudges(self, values: Floats) -> Floats:
        least = np.abs(self._first) * 1e-3 + (self._first == 0) * 1e-3
        return self._nudge * np.where(self._logs, 1.0, np.maximum(np.abs(values), least))

    @torch.no_grad()
    def assign(self, values: Floats) -> None:
        parts = torch.from_numpy(self._plain(values)).split([t.numel() for t in self._tensors])
        for tensor, part in zip(self._tensors, parts, strict=True):
            tensor.copy_(part.view_as(tensor))

    def estimates(self, values: Floats, margins: Floats) -> dict[str, Estimate]:
        margins = margins + self.nudges(values) * self._nudge  # what the precision allows
        columns = (
            self._plain(each).tolist() for each in (values, values - margins, values + margins)
        )
        found = {
            name: Estimate(value, (low, high) if math.isfinite(high - low) else None)
            for name, value, low, high in zip(self._names, *columns, strict=True)
        }
        if open_ := [name for name, each in found.items() if each.interval is None]:
            note(
                f"The data does not determine {', '.join(open_)}. Hold some fixed, or give more data."
            )
        return found

    def _plain(self, values: Floats) -> Floats:
        with np.errstate(over="ignore"):
            return np.exp(values, where=self._logs, out=values.copy())


def _margins(
    fit: OptimizeResult, blocks: Ints, independent: float, label_errors: Floats | float
) -> Floats:
    """Half the width of each 95% interval, or infinity where other values fit as well.

    The sampling error is the sandwich estimate over blocks of errors that may be correlated. To it
    is added the most that the error of the derivative stencils could shift the estimate.
    """
    sizes = np.linalg.norm(fit.jac, axis=0)
    slopes = fit.jac / np.where(sizes > 0, sizes, 1.0)
    inverse = np.linalg.pinv(slopes, rcond=1e-7)
    determined = np.isclose(np.diag(inverse @ slopes), 1.0, atol=1e-4) & (independent >= 2)
    influence = (inverse / np.where(sizes > 0, sizes, 1.0)[:, None]).reshape(
        len(sizes), len(blocks), -1
    )
    shifts = (influence * fit.fun.reshape(len(blocks), -1)).sum(-1)
    by_block = np.array([np.bincount(blocks, each) for each in shifts])
    freedom = max(independent - 1, 1.0)
    variance = np.square(by_block).sum(1) * by_block.shape[1] / freedom
    stencils = (np.linalg.norm(influence, axis=-1) * label_errors).sum(1)
    return np.where(determined, stats.t.ppf(0.975, freedom) * np.sqrt(variance) + stencils, np.inf)
