"""A second-order finish: least squares on the layers in which the field is linear.

A network's hidden features serve long before gradient steps have found the best sum of them.
"""

import copy
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from itertools import compress

import numpy as np
import torch
from torch import Tensor

from swarmfield.models import LearnedField
from swarmfield.models.layers import Dense
from swarmfield.training.examples import Batch
from swarmfield.training.objectives.regression import Regression

_ROWS_PER_WEIGHT = 10
_MOST_WEIGHTS, _MOST_BATCHES = 1000, 40
_RIDGE = 1e-9  # on the change, over the mean square of a feature
# An imitation is trained further, so it must be tame where the batches have no state.
_IMITATION_ROWS, _IMITATION_RIDGE = 200, 1e-4
_ROUNDS = 3


def solved(
    field: LearnedField, regression: Regression, rng: np.random.Generator
) -> LearnedField | None:
    """A copy with the least absolute error on some batches; None if that would cost too much."""
    field = copy.deepcopy(field)
    draw = partial(regression.draw, field, rng)
    return (
        field
        if _refit(field, field.linear_layers(), regression, draw, _ROWS_PER_WEIGHT, _RIDGE)
        else None
    )


def imitation(
    field: LearnedField,
    free: Sequence[bool],
    teacher: LearnedField,
    regression: Regression,
    rng: np.random.Generator,
) -> LearnedField | None:
    """As `solved`, for the teacher's values as labels, in those linear layers that are `free`."""
    field = copy.deepcopy(field)

    @torch.no_grad()
    def draw() -> Batch:
        batch = regression.draw(field, rng)
        return replace(batch, labels=regression.predict(teacher, batch))

    layers = list(compress(field.linear_layers(), free))
    return (
        field
        if _refit(field, layers, regression, draw, _IMITATION_ROWS, _IMITATION_RIDGE)
        else None
    )


def _refit(
    field: LearnedField,
    layers: list[Dense],
    regression: Regression,
    draw: Callable[[], Batch],
    rows_per_weight: int,
    ridge: float,
) -> bool:
    size = sum(layer.weight.numel() for layer in layers)
    if not 0 < size <= _MOST_WEIGHTS:
        return False
    parts: list[tuple[Tensor, Tensor]] = []
    while (rows := sum(errors.numel() for _, errors in parts)) < rows_per_weight * size:
        if len(parts) == _MOST_BATCHES:
            if rows < _ROWS_PER_WEIGHT * size:
                return False
            break
        batch = draw()
        if (found := linearised(layers, partial(regression.predict, field, batch))) is None:
            return False
        parts.append((found[1][batch.labelled], (batch.labels - found[0])[batch.labelled]))
    slopes, errors = (torch.cat(each).double() for each in zip(*parts, strict=True))
    if not bool(slopes.isfinite().all() and errors.any()):
        return False
    add_to(layers, _least_absolute(slopes, errors, ridge))
    return True


@torch.no_grad()
def add_to(layers: list[Dense], change: Tensor) -> None:
    for layer, own in zip(
        layers, change.split([each.weight.numel() for each in layers]), strict=True
    ):
        layer.weight.add_(own.view_as(layer.weight))


@torch.enable_grad()
def linearised(layers: list[Dense], evaluate: Callable[[], Tensor]) -> tuple[Tensor, Tensor] | None:
    """A field's values (batch, queries, d), and their slopes in the layers' weights on a last axis.

    None if the batch was answered in parts.
    """
    calls: list[tuple[torch.nn.Module, Tensor, Tensor]] = []
    with ExitStack() as hooks:
        for layer in layers:
            hook = layer.register_forward_hook(lambda m, x, out: calls.append((m, x[0], out)))
            hooks.enter_context(hook)
        found = evaluate()
    if len(calls) != len(layers):
        return None
    calls.sort(key=lambda call: layers.index(call[0]))  # type: ignore[arg-type]
    shape, slopes = found.shape[:2], []
    inputs = [torch.cat([x, torch.ones_like(x[:1])]).detach() for _, x, _ in calls]
    for axis in found.unbind(-1):
        # No query affects another, so one backward pass gives the slopes of each.
        pulls = torch.autograd.grad(axis.sum(), [out for *_, out in calls], retain_graph=True)
        each = (
            torch.einsum(
                "obqk,ibqk->bqoi", g.reshape(len(g), *shape, -1), x.view(len(x), *shape, -1)
            )
            for g, x in zip(pulls, inputs, strict=True)
        )
        slopes.append(torch.cat([part.flatten(2) for part in each], dim=2))
    return found.detach(), torch.stack(slopes, dim=2)


def _least_absolute(slopes: Tensor, errors: Tensor, ridge: float) -> Tensor:
    """By reweighted least squares."""
    weights, change = torch.ones_like(errors[:, :1]), slopes.new_zeros(slopes.shape[-1])
    for _ in range(_ROUNDS):
        rows = (slopes * weights[..., None]).flatten(0, 1)
        normal = rows.T @ rows
        normal.diagonal().add_(ridge * normal.diagonal().mean() + 1e-300)
        change = torch.linalg.solve(normal, rows.T @ (errors * weights).flatten())
        left = (errors - slopes @ change).norm(dim=-1, keepdim=True)
        weights = (left.mean() / (left + 0.5 * left.mean())).nan_to_num(1.0).sqrt()
    return change
