"""One training in progress: all that a step changes, and so all that a checkpoint holds."""

import copy
import math
import time
from contextlib import nullcontext
from dataclasses import asdict, dataclass
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from swarmfield.arrays import Floats
from swarmfield.core.processes import ProcessGroup
from swarmfield.core.threads import one_thread
from swarmfield.models.learned_field import LearnedField
from swarmfield.models.sequence import SequenceField
from swarmfield.training.adam import Adam
from swarmfield.training.checkpoint import Snapshot
from swarmfield.training.soap import Soap
from swarmfield.training.ties import beaten

_NARROW = 64  # the width up to which a step is no faster on several threads
_TIE = 0.005  # of the loss, at most
_ALIGN_EVERY = 50  # steps; unlike processors round differently, and their weights would drift apart


class Objective(Protocol):
    pace: float  # times the field's learning rate

    def batch_loss(self, field: LearnedField, rng: np.random.Generator) -> Tensor: ...

    def validation_losses(self, field: LearnedField) -> Floats:
        """One loss a frame, in time order, scaled so that no force at all averages 1."""

    def useful_steps(self, field: LearnedField) -> float:
        """Beyond this, training would only learn the noise."""


@dataclass
class Progress:
    steps: int = 0
    seconds: float = 0.0
    checks: int = 0
    seconds_per_check: float = 0.0
    usual_gradient: float = 0.0
    finished: bool = False


class Run:
    """What is validated is a running average of the weights.

    It is good at any moment, where the raw weights are good only once the rate has fallen.
    A tie goes to the later weights, since the lowest of many noisy validations is partly luck.
    """

    def __init__(
        self, field: LearnedField, objective: Objective, rate: float, team: ProcessGroup
    ) -> None:
        self.team = team
        team.add_up(list(field.parameters()), weight=team.leads)
        self.field, self.objective, self.rate = field, objective, rate * objective.pace
        self.average, self.best = copy.deepcopy(field), copy.deepcopy(field)
        self.losses: Floats = np.array([math.inf])  # the lowest so far
        self.progress = Progress()
        self._weights: list[Tensor] = list(field.parameters())
        self._averaged: list[Tensor] = list(self.average.parameters())
        # The published networks keep their published optimiser; they are also too wide for SOAP.
        self._optimiser = (Adam if isinstance(field, SequenceField) else Soap)(self._weights)

    def step(self, done: float, rng: np.random.Generator) -> None:
        with one_thread() if self.field.config.width <= _NARROW else nullcontext():
            self._step(done, rng)

    def _step(self, done: float, rng: np.random.Generator) -> None:
        self.progress.steps += 1
        steps = self.progress.steps
        if self.team.size > 1:  # each draws a batch of its own, from the one stream that is saved
            rng = np.random.default_rng([int(rng.integers(2**62)), self.team.rank])
        self.objective.batch_loss(self.field, rng).backward()
        gradients = [weight.grad for weight in self._weights if weight.grad is not None]
        self.team.add_up(gradients, weight=1 / self.team.size)
        if not self._clip():
            self.field.zero_grad()
            return
        self._optimiser.step(self.rate * self._optimiser.schedule(steps, done))
        if steps % _ALIGN_EVERY == 0:
            self.team.add_up(self._weights, weight=self.team.leads)
        with torch.no_grad():
            torch._foreach_lerp_(self._averaged, self._weights, 1 / (1 + steps / 50))

    @torch.no_grad()
    def check(self) -> None:
        began = time.monotonic()
        losses = self.objective.validation_losses(self.average)
        losses, seconds = self.team.agreed((losses, time.monotonic() - began))
        self.progress.seconds_per_check = seconds
        if losses.mean() < self.losses.mean():
            self.losses = losses
        if np.isfinite(losses).all() and not beaten(losses, self.losses, _TIE):
            self.best.load_state_dict(self.average.state_dict())

    def snapshot(self) -> Snapshot:
        tensors = {str(n): tensor for n, tensor in enumerate(self._state())}
        return Snapshot(asdict(self.progress), tensors | {"losses": torch.tensor(self.losses)})

    @torch.no_grad()
    def restore(self, snapshot: Snapshot) -> None:
        self.progress = Progress(**{name: snapshot.facts[name] for name in asdict(self.progress)})
        self.losses = snapshot.tensors["losses"].numpy()
        for n, tensor in enumerate(self._state()):
            tensor.copy_(snapshot.tensors[str(n)])

    def _state(self) -> list[Tensor]:
        best: list[Tensor] = list(self.best.parameters())
        if self.progress.finished:
            return best
        return [*best, *self._weights, *self._averaged, *self._optimiser.state()]

    def _clip(self) -> bool:
        """Hold the gradient to three times the recent norm, lest one bad frame wreck a fit.

        False if it is not finite.
        """
        usual = self.progress.usual_gradient
        limit = 3 * usual or math.inf
        norm = float(torch.nn.utils.clip_grad_norm_(self._weights, limit))
        if math.isfinite(norm):
            self.progress.usual_gradient = 0.95 * (usual or norm) + 0.05 * min(norm, limit)
        return math.isfinite(norm)
