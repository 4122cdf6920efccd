"""A second-order finish: least squares on the layers in which the field is linear.

A network's hidden features serve long before gradient steps have found the best sum of them.
"""

import copy
from contextlib import ExitStack

import numpy as np
import torch
from torch import Tensor

from swarmfield.models import LearnedField
from swarmfield.models.layers import Dense
from swarmfield.training.objectives.regression import Regression

_ROWS_PER_WEIGHT = 10
_MOST_WEIGHTS, _MOST_BATCHES = 1000, 40
_RIDGE = 1e-9  # on the change, over the mean square of a feature
_ROUNDS = 3


def solved(
    field: LearnedField, regression: Regression, rng: np.random.Generator
) -> LearnedField | None:
    """A copy with the least absolute error on some batches; None if that would cost too much."""
    field = copy.deepcopy(field)
    layers = field.linear_layers()
    sizes = [layer.weight.numel() for layer in layers]
    if not 0 < sum(sizes) <= _MOST_WEIGHTS:
        return None
    parts: list[tuple[Tensor, Tensor]] = []
    while sum(errors.numel() for _, errors in parts) < _ROWS_PER_WEIGHT * sum(sizes):
        part = _linearised(field, layers, regression, rng)
        if part is None or len(parts) == _MOST_BATCHES:
            return None
        parts.append(part)
    slopes, errors = (torch.cat(each).double() for each in zip(*parts, strict=True))
    if not bool(slopes.isfinite().all() and errors.any()):
        return None
    change = _least_absolute(slopes, errors)
    with torch.no_grad():
        for layer, own in zip(layers, change.split(sizes), strict=True):
            layer.weight.add_(own.view_as(layer.weight))
    return field


def _linearised(
    field: LearnedField, layers: list[Dense], regression: Regression, rng: np.random.Generator
) -> tuple[Tensor, Tensor] | None:
    """For one batch, the field's slopes (labels, d, weights) and its errors (labels, d)."""
    calls: list[tuple[torch.nn.Module, Tensor, Tensor]] = []
    with ExitStack() as hooks:
        for layer in layers:
            hook = layer.register_forward_hook(lambda m, x, out: calls.append((m, x[0], out)))
            hooks.enter_context(hook)
        batch = regression.draw(field, rng)
        found = regression.predict(field, batch)
    if len(calls) != len(layers):  # the batch was answered in parts
        return None
    calls.sort(key=lambda call: layers.index(call[0]))  # type: ignore[arg-type]
    shape, slopes = batch.labelled.shape, []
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
        slopes.append(torch.cat([part[batch.labelled].flatten(1) for part in each], dim=1))
    return torch.stack(slopes, dim=1), (batch.labels - found.detach())[batch.labelled]


def _least_absolute(slopes: Tensor, errors: Tensor) -> Tensor:
    """By reweighted least squares."""
    weights, change = torch.ones_like(errors[:, :1]), slopes.new_zeros(slopes.shape[-1])
    for _ in range(_ROUNDS):
        rows = (slopes * weights[..., None]).flatten(0, 1)
        normal = rows.T @ rows
        normal.diagonal().add_(_RIDGE * normal.diagonal().mean() + 1e-300)
        change = torch.linalg.solve(normal, rows.T @ (errors * weights).flatten())
        left = (errors - slopes @ change).norm(dim=-1, keepdim=True)
        weights = (left.mean() / (left + 0.5 * left.mean())).nan_to_num(1.0).sqrt()
    return change
