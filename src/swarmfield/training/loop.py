"""The one training loop."""

import copy
import math
import time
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
        step, checked, usual_norm = 0, 0, math.inf
        while not self.monitor.interrupted:
            seconds = time.monotonic() - began + best.seconds_per_check
            done = max(step / allowance.steps, seconds / max(allowance.seconds, 1e-9))
            if done >= 1 and step:
                break
            self.monitor.update(stage, done, best.loss)
            affordable = best.seconds_per_check * (checked + 1) < 0.1 * allowance.seconds * done
            if int(done * checks) > checked and affordable and step:
                checked = int(done * checks)
                best.consider(average)
            step += 1
            objective.batch_loss(field, self.rng).backward()  # type: ignore[no-untyped-call]
            norm = float(torch.nn.utils.clip_grad_norm_(weights, 3 * usual_norm or math.inf))
            if not math.isfinite(norm):
                field.zero_grad()
                continue
            usual_norm = (
                norm
                if not 0 < usual_norm < math.inf
                else 0.95 * usual_norm + 0.05 * min(norm, 3 * usual_norm)
            )
            optimiser.step(objective.rate * min(step / _WARM_UP, 1) * max(1 - done, 0.0) ** 1.5)
            with torch.no_grad():
                for mean, weight in zip(averaged, weights, strict=True):
                    mean.lerp_(weight, 1 / (1 + step / 50))
        best.consider(average)
        field.load_state_dict(best.weights)
        return best.losses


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
