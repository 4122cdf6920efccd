"""For a law that is given: a known system's parameters, or those of a user's own Field.

A few numbers are found by nonlinear least squares, which also gives their intervals. The many of a
network are trained by the loop. Both match labels first, and then forecasts if the data is noisy.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from swarmfield.arrays import Floats, Ints
from swarmfield.data import Motion, find_segments
from swarmfield.data.estimator import noisy_estimator
from swarmfield.data.stencils import centred_derivative
from swarmfield.dynamics.forecasts import resampling_blocks
from swarmfield.errors import InputError
from swarmfield.models.record import Estimate
from swarmfield.notes import note
from swarmfield.systems.known import System
from swarmfield.training.budget import DEFAULT_SECONDS
from swarmfield.training.drafting import measure_scales
from swarmfield.training.examples import Examples, make_examples
from swarmfield.training.given_law import Law
from swarmfield.training.methods.nonlinear import Errors, Unknowns
from swarmfield.training.noise import learn_noise
from swarmfield.training.objectives.regression import Regression
from swarmfield.training.objectives.rollouts import Rollouts, Schedule
from swarmfield.training.stages import CHECKS, FIRST_PASS, Fitted, Stages

_FEW = 32  # numbers
_PAIRS_PER_SECOND = 20_000  # of the budget, in one forecast of the sample; a fit makes many
_ROUGH_FRAMES, _ROUGH_PARTICLES = 150, 16
_MOST_ITERATIONS = 100


class ParametricStages(Stages):
    """It has no non-interacting baseline, so it gives no verdict on interaction."""

    def __init__(self, law: Law, *context: Any) -> None:
        super().__init__(*context)
        self.law = law

    def run(self) -> Fitted:
        self.monitor.say(str(self.data))
        law = self.law.field.to(self.device)
        self._field = self.law.for_batches(self.data.training.motion, self.device)
        tensors, estimates = self.law.unknowns(), None
        if sum(each.numel() for each in tensors.values()) <= _FEW:
            positive = law.positive if isinstance(law, System) else ()
            estimates = self._solve(Unknowns(tensors, positive))
        else:
            self._train()
        self._learn_noise()
        law.noise = self._field.noise
        if isinstance(law, System):
            law.constants = {name: float(value) for name, value in law.constants.items()}
        return Fitted(self.data, law, None, estimates)

    def _train(self) -> None:
        field, data = self._field, self.data
        regression = self.regression_for(field.keys_per_query(self.group_size))
        field.zero_grad()
        if (loss := regression.batch_loss(field, np.random.default_rng(0))).requires_grad:
            loss.backward()
        weights = self.law.unknowns()
        unreached = {name: each.numel() for name, each in weights.items() if each.grad is None}
        # A few may rightly have none, such as the last bias of an energy.
        if 2 * sum(unreached.values()) > sum(each.numel() for each in weights.values()):
            raise InputError(
                f"No gradient reaches {', '.join(list(unreached)[:4])}. Pass create_graph=True to "
                "torch.autograd.grad, and call requires_grad_(False) on what the law does not use."
            )
        share = 1.0 if data.schedule is None else FIRST_PASS
        self.trainer.train(field, regression, self.budget.share(share, 1, share), "fitting", CHECKS)
        if data.schedule is not None and not self.monitor.interrupted:
            self._learn_noise()
            parts = (data.training.motion, data.validation.motion)
            rollouts = Rollouts(*parts, data.schedule, field, self.device)
            rest = self.budget.share(1.0, 1, 1 - FIRST_PASS)
            self.trainer.train(field, rollouts, rest, "fitting, through forecasts", CHECKS)

    def _solve(self, unknowns: Unknowns) -> dict[str, Estimate]:
        examples, schedule = self.data.training, self.data.schedule
        tracks, (errors, rows) = examples.motion.tracks, self._errors(examples, None)
        fits = (unknowns.solved(x, errors, self._stop) for x in self._starts(unknowns, errors))
        if not (found := min(filter(None, fits), key=lambda fit: fit.cost, default=None)):
            raise InputError("The law is not finite on this data. Start it from other parameters.")
        if schedule is not None:
            unknowns.assign(found.x)
            self._learn_noise()
            forecasting = self._errors(examples, schedule)
            if refined := unknowns.solved(found.x, forecasting[0], self._stop):
                found, rows = refined, forecasting[1]
        self.trainer.still_improving = found.status <= 0

        frames, frame = np.unique(tracks.frame_of_row[rows], return_inverse=True)
        blocks, independent = resampling_blocks(tracks, frames, self.data.horizon or 1.0)
        estimates = unknowns.estimates(found, blocks[frame], independent, self._coarser_errors())
        unknowns.assign(found.x)
        if undetermined := [name for name, each in estimates.items() if each.interval is None]:
            note(
                f"The data does not determine {', '.join(undetermined)}. Check that the law uses "
                "each, hold some fixed, or give more trials or finer frames."
            )
        return estimates

    def _starts(self, unknowns: Unknowns, errors: Errors) -> Iterator[Floats]:
        """A system's defaults know nothing of the data's units, so they are also sized to it."""
        if not isinstance(law := self.law.field, System):
            yield unknowns.start
            return
        length = measure_scales(self.data.training, self.smooth, None)[0].pair_distance
        strengths = ~np.isin(unknowns.names, [*law.positive, *law.exponents])
        for factor in (1.0, length, length / 4) if unknowns.logs.any() else (1.0,):
            sized = unknowns.start + unknowns.logs * math.log(factor)
            yield unknowns.projected(sized, errors, strengths)

    def _errors(self, examples: Examples, schedule: Schedule | None) -> tuple[Errors, Ints]:
        """Of forecasts, or without a schedule of labels; and the row of each."""
        field, motion = self._field, examples.motion
        if schedule is not None:
            seconds = min(self.budget.seconds, DEFAULT_SECONDS)
            pairs = int(_PAIRS_PER_SECOND * seconds / schedule.count)
            rollouts = Rollouts(motion, motion, schedule, field, self.device, pairs)
            followed = rollouts.held_out.followed.cpu().numpy()
            rows = np.broadcast_to(rollouts.held_out.window.rows, followed.shape)
            return lambda: rollouts.errors(field), rows[followed]
        if self.smooth and motion.order == 2:
            examples = replace(examples, motion=_with_centred_velocities(motion))
        keys = field.keys_per_query(self.group_size)
        regression = Regression(examples, examples, self.smooth, keys, self.device)
        batch = regression.held_out
        if self.data.schedule is not None:  # then labels give only a start, and a few will do
            rough = examples.frames[:: max(1, len(examples.frames) // _ROUGH_FRAMES)]
            rng = np.random.default_rng(0)
            batch = examples.shuffled_batch(rough, _ROUGH_PARTICLES, rng, self.device)
        labelled = batch.labelled.cpu().numpy()
        rows = batch.window.rows[:, : labelled.shape[1]][labelled]
        return lambda: (regression.predict(field, batch) - batch.labels)[batch.labelled], rows

    def _coarser_errors(self) -> Errors:
        """On every other frame, through half as many steps of twice the length."""
        data, schedule = self.data, self.data.schedule
        tracks, order = data.training.motion.tracks, data.test.order
        coarse = tracks.select(tracks.frame_of_row % 2 == 0)
        noisy = None if self.smooth else noisy_estimator(coarse, find_segments(coarse), order)
        examples = make_examples(coarse, order, noisy or data.estimator, data.horizon)
        schedule = schedule and replace(schedule, count=max(1, schedule.count // 2))
        if len(schedule.origins(examples.motion) if schedule else examples.frames):
            return self._errors(examples, schedule)[0]
        note("The tracks are too short to halve, so the intervals hold only the sampling error.")
        return lambda: torch.zeros(1)

    def _stop(self, iterations: int) -> bool:
        done = iterations / (self.settings.steps or _MOST_ITERATIONS)
        self.monitor.update("least squares", done)
        return done >= 1 or self.monitor.interrupted or self.budget.exhausted()

    def _learn_noise(self) -> None:
        field, data, motion = self._field, self.data, self.data.training.motion
        if "noise" not in self.law.fixed:
            field.noise = None
            if data.schedule is not None:
                batch = Rollouts(motion, motion, data.schedule, field, self.device).held_out
                field.noise = learn_noise(field, batch, data.estimator.position_noise)


def _with_centred_velocities(motion: Motion) -> Motion:
    """They are far more exact than those from the past, and a parameter forecasts nothing."""
    tracks, rows = motion.tracks, np.arange(len(motion.states))
    found = centred_derivative(motion.segments.path, tracks.time, motion.segments, rows, 1).value
    if tracks.velocities is not None:
        found = np.where(np.isfinite(tracks.velocities), tracks.velocities, found)
    states = np.hstack([tracks.positions, found])
    return replace(motion, states=np.where(np.isfinite(states), states, motion.states))
