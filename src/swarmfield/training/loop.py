"""The one training loop."""

import math

import numpy as np
import torch

from swarmfield.arrays import Floats
from swarmfield.models.learned_field import LearnedField
from swarmfield.training.budget import Allowance, Clock
from swarmfield.training.checkpoint import Checkpoint
from swarmfield.training.monitor import Monitor
from swarmfield.training.run import Objective, Run

_OWN_RATE = 0.02  # for an own term alone, and for a model that has no learning rate of its own
_SAVE_EVERY = 3.0  # seconds
_SAVING_SHARE = 0.01  # of the time, at most


class Trainer:
    """Runs the trainings of one fit, in order. Their order is what names their checkpoints."""

    def __init__(
        self, monitor: Monitor, checkpoint: Checkpoint, seed: int, learning_rate: float | None
    ) -> None:
        self.monitor, self.clock = monitor, Clock()
        self.rng = np.random.default_rng(seed)
        self.steps = 0  # over all trainings
        self._checkpoint, self._rate = checkpoint, learning_rate
        self._count, self._replaying = 0, True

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
        """Validate `checks` times, leave the best weights in `field`, and return their losses."""
        rate = field.blueprint.model and (self._rate or field.traits.learning_rate)
        run = Run(field, objective, rate or _OWN_RATE)
        self._count += 1
        label = f"{stage}: {field.blueprint.model}, {[tuple(w.shape) for w in field.parameters()]}"
        if not self._restore(run, label) and checks > 1:
            run.check()
        if not run.progress.finished:
            begun_in_order = not self.monitor.interrupted
            allowance = allowance.at_most(objective.useful_steps(field))
            self._advance(run, allowance, stage, checks, label)
            run.progress.finished = not self.monitor.interrupted
            if begun_in_order and not run.progress.finished:
                self._save(run, label)
            run.check()
            if run.progress.finished:
                self._save(run, label)
        self.steps += run.progress.steps
        field.load_state_dict(run.best.state_dict())
        return run.losses

    def _advance(self, run: Run, allowance: Allowance, stage: str, checks: int, label: str) -> None:
        progress, now = run.progress, self.clock.now
        began = now() - (progress.seconds or progress.seconds_per_check)
        next_save = now() + _SAVE_EVERY
        while not self.monitor.interrupted:
            progress.seconds = now() - began
            done = allowance.done(progress.steps, progress.seconds + progress.seconds_per_check)
            if done >= 1:
                return
            loss = float(run.losses.mean())
            self.monitor.update(stage, done, loss if math.isfinite(loss) else None)
            cost = progress.seconds_per_check * (progress.checks + 1)
            if int(done * checks) > progress.checks and cost < 0.1 * allowance.seconds * done:
                progress.checks = int(done * checks)
                run.check()
            run.step(done, self.rng)
            if (saving := now()) >= next_save:
                self._save(run, label)
                next_save = now() + max(_SAVE_EVERY, (now() - saving) / _SAVING_SHARE)

    def _save(self, run: Run, label: str) -> None:
        snapshot = run.snapshot()
        snapshot.facts.update(label=label, clock=self.clock.now(), rng=self.rng.bit_generator.state)
        self._checkpoint.save(f"training-{self._count}", snapshot)

    def _restore(self, run: Run, label: str) -> bool:
        """Once one training has to be done anew, the checkpoints after it no longer follow."""
        snapshot = self._checkpoint.load(f"training-{self._count}") if self._replaying else None
        if snapshot is None or snapshot.facts["label"] != label:
            self._replaying = False
            return False
        run.restore(snapshot)
        self.rng.bit_generator.state = snapshot.facts["rng"]
        self.clock.set(snapshot.facts["clock"])
        self._replaying = run.progress.finished
        return True
