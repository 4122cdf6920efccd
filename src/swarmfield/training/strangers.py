"""The objective of teaching a twin all that a field knows without its true neighbours.

Pair features can mimic an own term: a pull to the mean position is a tank, and alignment with a
mean velocity of zero is a drag. That part of a field survives among strangers.
"""

from dataclasses import replace

import numpy as np
from torch import Tensor

from swarmfield.arrays import Floats
from swarmfield.models.learned_field import LearnedField
from swarmfield.training.regression import Regression, among_strangers
from swarmfield.training.run import Objective

_USEFUL_STEPS = 1000


class Lesson:
    pace = 0.5

    def __init__(self, teacher: LearnedField, regression: Regression, judge: Objective) -> None:
        self._teacher, self._regression, self._judge = teacher, regression, judge

    def batch_loss(self, field: LearnedField, rng: np.random.Generator) -> Tensor:
        batch = self._regression.draw(self._teacher, rng)
        taught = replace(batch, labels=among_strangers(self._teacher, batch))
        return self._regression.loss(field, taught)

    def validation_losses(self, field: LearnedField) -> Floats:
        return self._judge.validation_losses(field)

    def useful_steps(self, field: LearnedField) -> float:
        return _USEFUL_STEPS
