"""The one training loop."""

import math

import numpy as np
import torch

from swarmfield.arrays import Floats
from swarmfield.core.processes import ALONE, ProcessGroup
from swarmfield.core.progress import Monitor
from swarmfield.models.learned_field import LearnedField
from swarmfield.training.budget import Allowance, Clock
from swarmfield.training.checkpoint import Checkpoint
from swarmfield.training.run import Objective, Run

_OWN_RATE = 0.02  # for an own term alone, and for a model that has no learning rate of its own
_FEWEST_BETWEEN_CHECKS = 50  # steps
_SAVE_EVERY = 3.0  # seconds
_SAVING_SHARE = 0.01  # of the time, at most


class Trainer:
    """Runs the trainings of one fit, in order. Their order is what names their checkpoints."""

    def __init__(
        self,
        monitor: Monitor,
        checkpoint: Checkpoint,
        seed: int,
        learning_rate: float | None,
        team: ProcessGroup = ALONE,
    ) -> None:
        self.monitor, self.team, self.clock = monitor, team, Clock(team)
        self.rng = np.random.default_rng(seed)
        self.steps = 0  # over all trainings
        self._checkpoint, self._rate = checkpoint, learning_rate
        self._count, self._replaying = 0, True

    @torch.no_grad()
    def validate(self, field: LearnedField, objective: Objective) -> Floats:
        return self.team.agreed(objective.validation_losses(field))

    def train(
        self,
        field: LearnedField,
        objective: Objective,
        allowance: Allowance,
        stage: str,
        checks: int,
    ) -> Floats:
        """Validate `checks` times, leave the best weights in `field`, and return their losses."""
        rate = field.config.model and (self._rate or field.traits.learning_rate)
        run = Run(field, objective, rate or _OWN_RATE, self.team)
        self._count += 1
        label = f"{stage}: {field.config.model}, {[tuple(w.shape) for w in field.parameters()]}"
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
            if (moment := now()) >= next_save:
                self._save(run, label)
                next_save = now() + max(_SAVE_EVERY, (now() - moment) / _SAVING_SHARE)
            progress.seconds = moment - began
            done = allowance.done(progress.steps, progress.seconds + progress.seconds_per_check)
            if done >= 1:
                return
            loss = float(run.losses.mean())
            self.monitor.update(stage, done, loss if math.isfinite(loss) else None)
            cost = progress.seconds_per_check * (progress.checks + 1)
            due = min(int(done * checks), progress.steps // _FEWEST_BETWEEN_CHECKS)
            if due > progress.checks and cost < 0.1 * allowance.seconds * done:
                progress.checks = due
                run.check()
            run.step(done, self.rng)

    def _save(self, run: Run, label: str) -> None:
        snapshot = run.snapshot()
        snapshot.facts.update(label=label, clock=self.clock.now(), rng=self.rng.bit_generator.state)
        self.team.led(lambda: self._checkpoint.save(f"training-{self._count}", snapshot))

    def _restore(self, run: Run, label: str) -> bool:
        """Once one training has to be done anew, the checkpoints after it no longer follow."""
        name = f"training-{self._count}"
        snapshot = self.team.led(lambda: self._checkpoint.load(name)) if self._replaying else None
        if snapshot is None or snapshot.facts["label"] != label:
            self._replaying = False
            return False
        run.restore(snapshot)
        self.rng.bit_generator.state = snapshot.facts["rng"]
        self.clock.set(snapshot.facts["clock"])
        self._replaying = run.progress.finished
        return True
