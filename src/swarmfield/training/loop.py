"""The one training loop."""

import copy
import math
import time
from collections.abc import Sequence
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from swarmfield.arrays import Floats
from swarmfield.models.learned_field import LearnedField
from swarmfield.training.budget import Allowance
from swarmfield.training.monitor import Monitor
from swarmfield.training.soap import Soap

_WARM_UP = 20  # steps


class Objective(Protocol):
    rate: float

    def batch_loss(self, field: LearnedField, rng: np.random.Generator) -> Tensor: ...

    def validation_losses(self, field: LearnedField) -> Floats:
        """One loss a frame, in time order, scaled so that no force at all averages 1."""

    def useful_steps(self, field: LearnedField) -> float:
        """Beyond this, training would only learn the noise."""


class Trainer:
    def __init__(self, monitor: Monitor, seed: int) -> None:
        self.monitor = monitor
        self.rng = np.random.default_rng(seed)
        self.steps = 0  # over all trainings

    @staticmethod
    @torch.no_grad()
    def validate(field: LearnedField, objective: Objective) -> Floats:
        return objective.validation_losses(field)

    def train(
        self,
        field: LearnedField,
        objective: Objective,
        allowance: Allowance,
        stage: str,
        checks: int,
    ) -> Floats:
        """Leave the best validated weights in `field`, and return their validation losses.

        What is validated, `checks` times, is a running average of the weights: it is good at any
        moment, where the raw weights are good only once the rate has fallen.
        """
        began = time.monotonic()
        allowance = allowance.at_most(objective.useful_steps(field))
        best = _Best(field, objective)
        if checks > 1:
            best.consider(field)
        average = copy.deepcopy(field)
        weights, averaged = list(field.parameters()), list(average.parameters())
        optimiser = Soap(weights)
        clip, step, checked = _Clipper(weights), 0, 0
        while not self.monitor.interrupted:
            done = allowance.done(step, time.monotonic() - began + best.seconds_per_check)
            if done >= 1:
                break
            self.monitor.update(stage, done, best.loss)
            affordable = best.seconds_per_check * (checked + 1) < 0.1 * allowance.seconds * done
            if int(done * checks) > checked and affordable:
                checked = int(done * checks)
                best.consider(average)
            step += 1
            objective.batch_loss(field, self.rng).backward()  # type: ignore[no-untyped-call]
            if not clip():
                field.zero_grad()
                continue
            optimiser.step(objective.rate * min(step / _WARM_UP, 1) * (1 - done) ** 1.5)
            with torch.no_grad():
                for mean, weight in zip(averaged, weights, strict=True):
                    mean.lerp_(weight, 1 / (1 + step / 50))
        self.steps += step
        best.consider(average)
        field.load_state_dict(best.weights)
        return best.losses


class _Clipper:
    """Holds a gradient to three times the recent norm, so that one bad frame cannot wreck a fit."""

    def __init__(self, weights: Sequence[Tensor]) -> None:
        self._weights, self._usual = weights, 0.0

    def __call__(self) -> bool:
        """False if the gradient is not finite."""
        limit = 3 * self._usual or math.inf
        norm = float(torch.nn.utils.clip_grad_norm_(self._weights, limit))
        if math.isfinite(norm):
            self._usual = 0.95 * (self._usual or norm) + 0.05 * min(norm, limit)
        return math.isfinite(norm)


class _Best:
    def __init__(self, field: LearnedField, objective: Objective) -> None:
        self._objective = objective
        self.weights = copy.deepcopy(field.state_dict())
        self.losses: Floats = np.array([math.inf])
        self.loss: float | None = None
        self.seconds_per_check = 0.0

    def consider(self, field: LearnedField) -> None:
        began = time.monotonic()
        losses = Trainer.validate(field, self._objective)
        self.seconds_per_check = time.monotonic() - began
        if losses.mean() < self.losses.mean():
            self.weights = copy.deepcopy(field.state_dict())
            self.losses, self.loss = losses, float(losses.mean())
