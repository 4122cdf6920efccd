"""Keep only the terms that the data calls for.

An own term ties a model to the places that it has seen, and softmax heads can learn the size of
the group from the weight of the particle itself. Both speed up training whether or not the law
has them, so a contest of short trainings would keep them. Instead they are trained at a small
penalty, which drives an unneeded term to zero, and dropped if validation does not miss them.
"""

import numpy as np
from torch import Tensor

from swarmfield.arrays import Floats
from swarmfield.models import LearnedField
from swarmfield.models.config import OWN_TERMS
from swarmfield.training.budget import Allowance
from swarmfield.training.last_layers import solved
from swarmfield.training.loop import Trainer
from swarmfield.training.objectives.objective import Objective, first_good_enough
from swarmfield.training.objectives.regression import Regression, softened_length

# For each unit of a term's mean size. Those that hold in any place are the cheapest.
_PENALTIES = {
    "propulsion": 0.04,
    "walls": 0.04,
    "surroundings": 0.1,
    "collective": 0.1,
}
_DECISIVE = 0.1  # of the loss
_NOISY_DISCOUNT = 0.2  # beside a squared error a penalty shrinks needed terms too


class Penalised(Objective[LearnedField]):
    """A regression with a penalty on the size of the field's optional terms."""

    def __init__(self, regression: Regression) -> None:
        self._regression = regression

    def batch_loss(self, field: LearnedField, rng: np.random.Generator) -> Tensor:
        penalties: list[Tensor] = []
        hooks = [
            term.register_forward_hook(
                lambda _, __, output, penalty=_PENALTIES[name]: penalties.append(
                    penalty * softened_length(output.square().sum(0)).mean()
                )
            )
            for name, term in field.optional_terms().items()
        ]
        try:
            loss = self._regression.batch_loss(field, rng)
        finally:
            for hook in hooks:
                hook.remove()
        chunks = len(penalties) / len(hooks)
        return loss + sum(penalties) / chunks * (
            1.0 if self._regression.smooth else _NOISY_DISCOUNT
        )

    def validation_losses(self, field: LearnedField) -> Floats:
        return self._regression.validation_losses(field)

    def useful_steps(self, field: LearnedField) -> float:
        return self._regression.useful_steps(field)


def simplify(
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


def polished(field: LearnedField, objective: Regression, trainer: Trainer) -> LearnedField:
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
