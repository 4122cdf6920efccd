"""The stages of one fit: the twin, the field and the noise. A subclass fits the field."""

import copy
import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import cache

import numpy as np
import torch

from swarmfield.models import build
from swarmfield.models.learned_field import LearnedField
from swarmfield.models.record import Settings
from swarmfield.training.budget import Budget
from swarmfield.training.choices import Design
from swarmfield.training.drafting import draft
from swarmfield.training.loop import Trainer
from swarmfield.training.noise import learn_noise
from swarmfield.training.preparation import Data
from swarmfield.training.regression import Regression
from swarmfield.training.rollouts import Rollouts
from swarmfield.training.run import Objective
from swarmfield.training.strangers import Lesson

FIRST_PASS = 0.3  # of a field's training
FIELD_ENDS = 0.97  # of the budget; the rest is for a least-squares finish and the twin's last pass
CHECKS = 12
_TWIN_SHARE = 0.12  # of the budget
_FEWEST_TWIN_STEPS = 150
_LESSON_STEPS = 1.0  # for each of the field's, under a step count
_NEARLY_EXACT = 0.05


@dataclass(frozen=True)
class Fitted:
    data: Data
    field: LearnedField
    twin: LearnedField | None
    noise: float | None


class Stages(ABC):
    def __init__(
        self, data: Data, settings: Settings, budget: Budget, trainer: Trainer, device: torch.device
    ) -> None:
        self.data, self.settings, self.budget = data, settings, budget
        self.trainer, self.monitor, self.device = trainer, trainer.monitor, device
        self.smooth = data.estimator.smooth
        self.frame_sizes = data.training.motion.tracks.frame_sizes
        self.group_size = int(np.ceil(self.frame_sizes.mean()))
        self.regression_for = cache(
            lambda keys: Regression(data.training, data.validation, self.smooth, keys, device)
        )

    @abstractmethod
    def run(self) -> Fitted: ...

    def draft(self, design: Design, social: bool = True) -> LearnedField:
        return draft(self.data, self.settings, design, social).to(self.device)


class TwinStages(Stages):
    """For tracks with labels: the twin first, and forecasts last if the data is noisy."""

    def run(self) -> Fitted:
        if not self.data.exact:
            self.monitor.say(str(self.data))
        lone = self.frame_sizes.max() == 1
        twin = self.fit_twin(until=1.0 if lone else _TWIN_SHARE)
        if lone or self.monitor.interrupted:
            return Fitted(self.data, twin, None, self._noise(twin))
        return self.fit_field(twin)

    def fit_twin(self, until: float, most_steps: float = math.inf) -> LearnedField:
        """The own term as a network, in two passes of at most so many steps."""
        twin, began = self.draft(Design(None, "none"), social=False), self.budget.spent()
        first_pass = self.budget.share(began + FIRST_PASS * (until - began), 1, FIRST_PASS)
        # An undertrained twin would make any model look social.
        first_pass = replace(first_pass, fewest_steps=_FEWEST_TWIN_STEPS).at_most(most_steps)
        self.trainer.train(twin, self.regression(twin), first_pass, "own term", CHECKS)
        self.second_pass(twin, "own term", until, most_steps)
        return twin

    @abstractmethod
    def fit_field(self, twin: LearnedField) -> Fitted:
        """Fit the model in what is left of the budget, and `conclude`."""

    def conclude(self, field: LearnedField, twin: LearnedField) -> Fitted:
        twin = self._best_twin(field, twin)
        if self._neighbours_are_idle(field, twin):
            self.monitor.say("The neighbours explain nothing, so the model is the own term alone.")
            field = twin
        return Fitted(self.data, field, twin, self._noise(field))

    def second_pass(
        self, field: LearnedField, stage: str, until: float, most_steps: float = math.inf
    ) -> None:
        if not self.monitor.interrupted:
            field.noise = self._noise(field)
            rest = self.budget.share(until, 1, 1 - FIRST_PASS).at_most(most_steps)
            self.trainer.train(field, self.finish(field), rest, f"{stage}, second pass", CHECKS)

    def regression(self, field: LearnedField) -> Regression:
        return self.regression_for(field.keys_per_query(self.group_size))

    def finish(self, field: LearnedField) -> Objective:
        """What the second pass trains on: on noisy data, forecasts."""
        data = self.data
        if data.schedule is None:
            return self.regression(field)
        return Rollouts(data.training.motion, data.validation.motion, data.schedule, field)

    def _best_twin(self, field: LearnedField, twin: LearnedField) -> LearnedField:
        """The field has trained for longer, and that must not pass for a social gain."""
        heir = build(replace(twin.config, polynomial=field.config.polynomial)).to(self.device)
        heir.own.load_state_dict(field.own.state_dict(), strict=False)  # the rest stays zero
        heir.noise, judge = twin.noise, self.finish(twin)
        losses = {each: self.trainer.validate(each, judge).mean() for each in (twin, heir)}
        if self._could_teach(field, min(losses.values())):
            pupil = copy.deepcopy(min(losses, key=losses.__getitem__))
            lesson = Lesson(field, self.regression(field), judge)
            rest = self.budget.share(1.0, 1, _LESSON_STEPS)
            losses[pupil] = self.trainer.train(pupil, lesson, rest, "own term, last pass", 1).mean()
        return min(losses, key=losses.__getitem__)

    def _could_teach(self, field: LearnedField, twin_loss: float) -> bool:
        if field.config.particles or self.monitor.interrupted:
            return False
        return not self.smooth or self._among_strangers(field) < twin_loss

    def _among_strangers(self, field: LearnedField) -> float:
        losses = self.regression(field).losses_among_strangers(field)
        return float(self.trainer.team.agreed(losses).mean())

    def _neighbours_are_idle(self, field: LearnedField, twin: LearnedField) -> bool:
        """Whether the twin is all but exact, and the field does as well among strangers.

        Both errors are then tiny, and their ratio means nothing.
        """
        if not self.smooth or field.config.particles:
            return False
        regression = self.regression(field)
        if self.trainer.validate(twin, regression).mean() > _NEARLY_EXACT:
            return False
        own = self.trainer.validate(field, regression).mean()
        return bool(self._among_strangers(field) <= 1.25 * own + 1e-6)

    def _noise(self, field: LearnedField) -> float | None:
        if self.data.schedule is None or not isinstance(rollouts := self.finish(field), Rollouts):
            return None
        return learn_noise(field, rollouts.held_out, self.data.estimator.position_noise)
