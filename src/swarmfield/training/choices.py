"""Settle the neighbours and the symmetry on validation data."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from swarmfield.arrays import Floats
from swarmfield.models.blueprint import SYMMETRIES
from swarmfield.models.learned_field import LearnedField
from swarmfield.models.record import Settings
from swarmfield.training.budget import Budget
from swarmfield.training.loop import Trainer
from swarmfield.training.regression import Regression

T = TypeVar("T")

_NEIGHBOURS = (32, 8)
_SHARE = 0.24  # of the budget
_FEWEST_STEPS = 50  # below this a comparison is a coin toss


@dataclass(frozen=True)
class Design:
    neighbours: int | None
    symmetry: str

    def __str__(self) -> str:
        return f"neighbours {self.neighbours or 'all'}, symmetry {self.symmetry}"


def choose(
    settings: Settings,
    group_size: int,
    make: Callable[[Design], LearnedField],
    objective_for: Callable[[int], Regression],
    trainer: Trainer,
    budget: Budget,
) -> LearnedField:
    """Train each option briefly, the neighbours first, and return the winner partly trained."""
    neighbours, symmetries = _options(settings, group_size)
    total = len(neighbours) + len(symmetries) - 1
    until = budget.spent() + _SHARE
    fields: dict[Design, LearnedField] = {}

    def contest(designs: list[Design]) -> Design:
        objective = objective_for(max(min(d.neighbours or group_size, group_size) for d in designs))
        losses = {}
        for design in designs:
            if design in fields:
                losses[design] = trainer.validate(fields[design], objective)
            elif not (trainer.monitor.interrupted and fields):
                allowance = budget.share(until, total - len(fields), _SHARE / total, _FEWEST_STEPS)
                field = fields[design] = make(design)
                losses[design] = trainer.train(field, objective, allowance, f"trying {design}", 1)
        return first_good_enough(losses, objective.luck)

    neutral = "euclidean" if len(symmetries) > 1 else symmetries[0]
    design = contest([Design(count, neutral) for count in neighbours])
    design = contest([Design(design.neighbours, symmetry) for symmetry in symmetries])
    return fields[design]


def _options(settings: Settings, group_size: int) -> tuple[list[int | None], list[str]]:
    """Each list starts with what a tie goes to."""
    neighbours: list[int | None] = [None]
    if settings.neighbours == "auto":
        neighbours += [count for count in _NEIGHBOURS if 1.5 * count < group_size]
    elif settings.neighbours != "all":
        neighbours = [int(settings.neighbours)]
    if settings.symmetry != "auto":
        return neighbours, [settings.symmetry]
    return neighbours, [name for name in SYMMETRIES if name != "galilean" or settings.order == 2]


def first_good_enough(losses: Mapping[T, Floats], luck: Callable[[float], float]) -> T:
    """The first option that the best does not beat by more than sampling error and luck."""
    best = min(losses.values(), key=np.mean)

    def beaten(own: Floats) -> bool:
        if not np.isfinite(own).all():
            return own is not best
        blocks = [block.mean() for block in np.array_split(own - best, min(20, len(own)))]
        sampling = np.std(blocks) / np.sqrt(max(len(blocks) - 1, 1))
        loss = float(own.mean())
        # However little validation data there is, a lead of over 5% is not put down to it.
        return bool((own - best).mean() > max(min(1.5 * sampling, 0.05 * loss), luck(loss)))

    return next(option for option, own in losses.items() if not beaten(own))
