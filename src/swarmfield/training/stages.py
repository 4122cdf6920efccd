"""The stages of one fit: the twin, the choices, the final training and the noise."""

import copy
from dataclasses import dataclass, replace
from functools import cache

import numpy as np
import torch

from swarmfield.models.learned_field import LearnedField
from swarmfield.models.record import Settings
from swarmfield.training.budget import Budget
from swarmfield.training.choices import Design, choose
from swarmfield.training.drafting import draft
from swarmfield.training.loop import Objective, Trainer
from swarmfield.training.monitor import Monitor
from swarmfield.training.noise import estimate_noise
from swarmfield.training.preparation import Data, as_noisy
from swarmfield.training.regression import Regression
from swarmfield.training.rollouts import Rollouts
from swarmfield.training.simplicity import Priced, simplify

_TWIN_SHARE = 0.12  # of the budget
_FIRST_PASS = 0.3  # of a field's training
_RECOVERY = 0.15  # likewise, and only if it is needed
_FEWEST_TWIN_STEPS = 150
_CHECKS = 12
_UNEXPLAINED = 0.75  # a validation loss above this is mostly hidden forcing
_STEPS_TO_JUDGE = 200
_NEARLY_EXACT = 0.05


@dataclass(frozen=True)
class Fitted:
    data: Data
    field: LearnedField
    twin: LearnedField | None
    noise: float | None


class Stages:
    def __init__(
        self, data: Data, settings: Settings, budget: Budget, monitor: Monitor, device: torch.device
    ) -> None:
        self.data, self.settings, self.budget = data, settings, budget
        self.monitor, self.device = monitor, device
        self.smooth = data.estimator.smooth
        self.frame_sizes = data.training.motion.tracks.frame_sizes
        self.group_size = int(np.ceil(self.frame_sizes.mean()))
        self.trainer = Trainer(monitor, settings.seed)
        self.regression_for = cache(
            lambda keys: Regression(data.training, data.validation, self.smooth, keys, device)
        )

    def run(self) -> Fitted:
        self.monitor.say(str(self.data))
        lone = self.frame_sizes.max() == 1
        twin = draft(self.data, None, Design(None, "none"), self.settings.seed, self.device)
        twin = self._train(twin, "own term", until=1.0 if lone else _TWIN_SHARE)
        if lone or self.monitor.interrupted:
            return Fitted(self.data, twin, None, self._noise(twin))

        steps_before = self.trainer.steps
        field = self._choose(twin)
        if self.trainer.steps - steps_before >= _STEPS_TO_JUDGE and (noisy := self._reread(field)):
            self.monitor.say("The states explain little of these smooth tracks; starting again.")
            return Stages(noisy, self.settings, self.budget.rest(), self.monitor, self.device).run()

        self.monitor.say(f"Using {Design(field.neighbours, field.blueprint.symmetry)}.")
        field = self._train(field, "fitting", until=1.0)
        twin = self._best_twin(field, twin)
        if self._neighbours_are_idle(field, twin):
            self.monitor.say("The neighbours explain nothing, so the model is the own term alone.")
            field = twin
        return Fitted(self.data, field, twin, self._noise(field))

    def _choose(self, twin: LearnedField) -> LearnedField:
        def make(design: Design) -> LearnedField:
            field = draft(self.data, self.settings.model, design, self.settings.seed, self.device)
            field.own.load_state_dict(twin.own.state_dict())
            return field

        return choose(
            self.settings, self.group_size, make, self.regression_for, self.trainer, self.budget
        )

    def _reread(self, field: LearnedField) -> Data | None:
        """The data as noisy, if it is smooth and yet its states explain little of the motion.

        Such are tracks that a tracker has smoothed. Their true derivatives are dominated by
        forcing that no state shows, and fitting those would erase the damping.
        """
        if not self.smooth or self.monitor.interrupted:
            return None
        loss = self.trainer.validate(field, self._regression(field)).mean()
        return as_noisy(self.data) if loss > _UNEXPLAINED else None

    def _train(self, field: LearnedField, stage: str, until: float) -> LearnedField:
        """Match the labels, shed the terms not needed, then finish: if noisy, on forecasts."""
        if self.monitor.interrupted:
            return field
        regression, social = self._regression(field), field.blueprint.model is not None
        began = self.budget.spent()
        first_pass = self.budget.share(began + _FIRST_PASS * (until - began), 1, _FIRST_PASS)
        if not social:
            # An undertrained twin would make any model look social.
            first_pass = replace(first_pass, fewest_steps=_FEWEST_TWIN_STEPS)
            self.trainer.train(field, regression, first_pass, stage, _CHECKS)
        else:
            self.trainer.train(field, Priced(regression), first_pass, stage, _CHECKS)
            settled = began + (_FIRST_PASS + _RECOVERY) * (until - began)
            field = simplify(
                field, regression, self.trainer, self.budget.share(settled, 1, _RECOVERY)
            )
        if not self.monitor.interrupted:
            finish, rest = self._finish(field), self.budget.share(until, 1, 1 - _FIRST_PASS)
            self.trainer.train(field, finish, rest, f"{stage}, second pass", _CHECKS)
        return field

    def _best_twin(self, field: LearnedField, twin: LearnedField) -> LearnedField:
        """The field's own term has trained for longer, and that must not pass for a social gain."""
        if field.blueprint.own_term != "full":
            return twin
        rival, objective = copy.deepcopy(twin), self._finish(twin)
        rival.own.load_state_dict(field.own.state_dict())
        return min((twin, rival), key=lambda each: self.trainer.validate(each, objective).mean())

    def _neighbours_are_idle(self, field: LearnedField, twin: LearnedField) -> bool:
        """Whether the twin is all but exact, and the field does as well among strangers.

        Both errors are then tiny, and their ratio means nothing.
        """
        regression = self._regression(field)
        if not self.smooth or self.trainer.validate(twin, regression).mean() > _NEARLY_EXACT:
            return False
        own = self.trainer.validate(field, regression).mean()
        return bool(regression.losses_among_strangers(field).mean() < 1.25 * own)

    def _noise(self, field: LearnedField) -> float | None:
        rollouts = self._finish(field)
        if not isinstance(rollouts, Rollouts):
            return None
        return estimate_noise(field, rollouts.held_out, self.data.estimator.position_noise)

    def _regression(self, field: LearnedField) -> Regression:
        return self.regression_for(field.keys_per_query(self.group_size))

    def _finish(self, field: LearnedField) -> Objective:
        data = self.data
        if data.schedule is None:
            return self._regression(field)
        return Rollouts(data.training.motion, data.validation.motion, data.schedule, field)
