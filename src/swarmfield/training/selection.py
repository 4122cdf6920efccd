"""Settle the neighbours and the symmetry on validation data."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import product

import numpy as np

from swarmfield.geometry import Flat
from swarmfield.models import MODELS, LearnedField, Settings
from swarmfield.training.budget import Budget
from swarmfield.training.loop import Trainer
from swarmfield.training.objectives.objective import first_good_enough
from swarmfield.training.objectives.regression import Regression
from swarmfield.training.objectives.whole_clouds import WholeClouds
from swarmfield.training.preparation import Data

_SHARE = 0.24  # of the budget
_FEWEST_STEPS = 50  # below this a comparison is a coin toss


@dataclass(frozen=True)
class Design:
    neighbours: int | None
    symmetry: str
    gradient: bool = False

    @classmethod
    def of(cls, field: LearnedField) -> "Design":
        return cls(field.neighbours, field.config.symmetry, field.config.gradient)

    def __str__(self) -> str:
        form = ", as a gradient flow" if self.gradient else ""
        return f"neighbours {self.neighbours or 'all'}, symmetry {self.symmetry}{form}"


@dataclass(frozen=True)
class Options:
    """What to try. Each list starts with what a tie goes to."""

    neighbours: list[int | None]
    symmetries: list[str]
    gradient: list[bool]


def choose(
    choices: Options,
    group_size: int,
    make: Callable[[Design], LearnedField],
    objective_for: Callable[[int], Regression | WholeClouds],
    trainer: Trainer,
    budget: Budget,
) -> LearnedField:
    """Train each option briefly, the neighbours first, and return the winner partly trained."""
    neighbours, symmetries = choices.neighbours, choices.symmetries
    total = len(neighbours) + len(symmetries) * len(choices.gradient) - 1
    until = budget.spent() + _SHARE
    fields: dict[Design, LearnedField] = {}

    def contest(designs: list[Design]) -> Design:
        objective = objective_for(max(min(d.neighbours or group_size, group_size) for d in designs))
        losses = {}
        for design in designs:
            if design in fields:
                losses[design] = trainer.validate(fields[design], objective)
            elif not (fields and (trainer.monitor.interrupted or budget.exhausted())):
                allowance = budget.share(until, total - len(fields), _SHARE / total, _FEWEST_STEPS)
                field = fields[design] = make(design)
                losses[design] = trainer.train(field, objective, allowance, f"trying {design}", 1)
        return first_good_enough(losses, objective.seed_variance)

    neutral = "euclidean" if "euclidean" in symmetries else symmetries[0]
    design = contest([Design(count, neutral) for count in neighbours])
    forms = product(choices.gradient, symmetries)
    design = contest([Design(design.neighbours, name, gradient) for gradient, name in forms])
    return fields[design]


def options(settings: Settings, data: Data) -> Options:
    traits, space = MODELS[settings.model].traits, data.test.tracks.space
    neighbours = [None if settings.neighbours in ("auto", "all") else int(settings.neighbours)]
    if settings.neighbours == "auto" and settings.radius is None:
        # A count close to the whole group is no rival to all.
        most = data.training.group_size / 1.5 if None in traits.neighbours else np.inf
        neighbours = [count for count in traits.neighbours if not count or count < most]
    possible = ((space.wraps or space.curved) and traits.confined_symmetries) or traits.symmetries
    symmetries = [name for name in possible if name != "galilean" or settings.order == 2]
    gradient = traits.gradient_form and settings.order == 1 and space == Flat() and not data.kinds
    return Options(
        neighbours,
        symmetries if settings.symmetry == "auto" else [settings.symmetry],
        [False, True] if gradient else [False],
    )
