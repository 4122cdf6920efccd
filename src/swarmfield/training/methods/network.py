"""For an own term plus attention: choose a design, match the labels, shed what is not needed.

An own term ties a model to the places that it has seen, and softmax heads can learn the size of
the group from the weight of the particle itself. Both speed up training whether or not the law
has them, so a contest of short trainings would keep them. Instead they are trained at a small
penalty, which drives an unneeded term to zero, and dropped if validation does not miss them.
"""

from contextlib import ExitStack
from functools import partial

import numpy as np
from torch import Tensor

from swarmfield.arrays import Floats
from swarmfield.models import LearnedField
from swarmfield.models.config import OWN_TERMS
from swarmfield.training.budget import Allowance
from swarmfield.training.loop import Trainer
from swarmfield.training.methods.last_layers import solved
from swarmfield.training.objectives.objective import Objective, first_good_enough
from swarmfield.training.objectives.regression import Regression, softened_length
from swarmfield.training.preparation import Data, as_noisy
from swarmfield.training.selection import Design, choose, options
from swarmfield.training.stages import CHECKS, FIELD_ENDS, FIRST_PASS, Fitted, LabelledStages

_RECOVERY = 0.15  # of a field's training, and only if it is needed
_UNEXPLAINED = 0.75  # a validation loss above this is mostly hidden forcing
_STEPS_TO_JUDGE = 200
# For each unit of a term's mean size. Those that hold in any place are the cheapest.
_PENALTIES = {"propulsion": 0.04, "walls": 0.04, "surroundings": 0.1, "collective": 0.1}
_DECISIVE = 0.1  # of the loss
_NOISY_DISCOUNT = 0.2  # beside a squared error a penalty shrinks needed terms too


class NetworkStages(LabelledStages):
    def fit_field(self, baseline: LearnedField) -> Fitted:
        steps_before = self.trainer.steps
        field = self._choose(baseline)
        if (noisy := self._reread(field, steps_before)) is None:
            self.monitor.say(f"Using {Design.of(field)}.")
            if not self.monitor.interrupted:
                field = self._first_pass(field)
            noisy = self._reread(field, steps_before)  # a short choice may not have told
        if noisy is not None:
            self.monitor.say("The states explain little of these smooth tracks; starting again.")
            rest = self.budget.rest()
            return NetworkStages(noisy, self.settings, rest, self.trainer, self.device).run()

        self.second_pass(field, "fitting", until=FIELD_ENDS)
        if self.smooth:
            field = _polished(field, self.regression(field), self.trainer)
        return self.conclude(field, baseline)

    def _choose(self, baseline: LearnedField) -> LearnedField:
        def make(design: Design) -> LearnedField:
            field = self.draft(design)
            field.own.load_state_dict(baseline.own.state_dict())
            return field

        choices = options(self.settings, self.data)
        return choose(
            choices, self.group_size, make, self.regression_for, self.trainer, self.budget
        )

    def _reread(self, field: LearnedField, steps_before: int) -> Data | None:
        """The data as noisy, if it is smooth and yet its states explain little of the motion.

        Such are tracks that a tracker has smoothed. Their true derivatives are dominated by
        forcing that no state shows, and fitting those would erase the damping.
        """
        early = self.trainer.steps - steps_before < _STEPS_TO_JUDGE
        if not self.smooth or self.data.exact or early or self.monitor.interrupted:
            return None
        loss = self.trainer.validate(field, self.regression(field)).mean()
        return as_noisy(self.data) if loss > _UNEXPLAINED else None

    def _first_pass(self, field: LearnedField) -> LearnedField:
        regression, began = self.regression(field), self.budget.spent()
        allowance = self.budget.share(began + FIRST_PASS * (1 - began), 1, FIRST_PASS)
        self.trainer.train(field, _Penalised(regression), allowance, "fitting", CHECKS)
        settled = began + (FIRST_PASS + _RECOVERY) * (1 - began)
        recovery = self.budget.share(settled, 1, _RECOVERY)
        return _simplified(field, regression, self.trainer, recovery)


class _Penalised(Objective[LearnedField]):
    """A regression with a penalty on the size of the field's optional terms."""

    def __init__(self, regression: Regression) -> None:
        self._regression = regression

    def batch_loss(self, field: LearnedField, rng: np.random.Generator) -> Tensor:
        penalties: list[Tensor] = []
        terms = field.optional_terms()

        def penalise(name: str, _: object, __: object, output: Tensor) -> None:
            penalties.append(_PENALTIES[name] * softened_length(output.square().sum(0)).mean())

        with ExitStack() as hooks:
            for name, term in terms.items():
                hooks.enter_context(term.register_forward_hook(partial(penalise, name)))
            loss = self._regression.batch_loss(field, rng)
        chunks = len(penalties) / len(terms)
        discount = 1.0 if self._regression.smooth else _NOISY_DISCOUNT
        return loss + sum(penalties) / chunks * discount

    def validation_losses(self, field: LearnedField) -> Floats:
        return self._regression.validation_losses(field)

    def useful_steps(self, field: LearnedField) -> float:
        return self._regression.useful_steps(field)


def _simplified(
    field: LearnedField, objective: Regression, trainer: Trainer, recovery: Allowance
) -> LearnedField:
    """The field with as few optional terms as validation allows."""
    names = [name for name in OWN_TERMS if name != "walls" or field.space.walled]
    fields = [_reduced(field, own_term=name) for name in names]
    losses = {each: trainer.validate(each, objective) for each in fields}
    field = first_good_enough(losses, objective.seed_variance)

    if field.config.pairwise:
        return field
    pairwise = _reduced(field, pairwise=True)
    losses = {pairwise: trainer.validate(pairwise, objective), field: losses[field]}
    if objective.smooth and first_good_enough(losses, objective.seed_variance) is field:
        # Near an exact fit, even the remnant that the penalty leaves has to be relearned.
        losses[pairwise] = trainer.train(pairwise, objective, recovery, "trying pairwise", 1)
    return first_good_enough(losses, objective.seed_variance)


def _polished(field: LearnedField, objective: Regression, trainer: Trainer) -> LearnedField:
    """The field after a least-squares finish if that helps, without optional terms if it can."""
    bare = field.config.own_term == "none" and field.config.pairwise
    starts = [field] if bare else [_reduced(field, own_term="none", pairwise=True), field]
    losses = {field: trainer.validate(field, objective)}
    for start in starts:
        if (finished := solved(start, objective, trainer.rng)) is not None:
            losses[finished] = trainer.validate(finished, objective)
            if losses[finished].mean() < _DECISIVE * losses[field].mean():
                return finished
    return min(losses, key=lambda each: np.nan_to_num(losses[each].mean(), nan=np.inf))


def _reduced(field: LearnedField, **entries: object) -> LearnedField:
    lesser = field.rebuilt(**entries)
    if lesser.config.invariant[1]:
        lesser.reconfigure(speed_limit=None)  # such a field cannot tell its speed
    return lesser
