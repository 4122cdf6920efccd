"""How weights are moved: by SOAP where the matrices are small, and otherwise by Adam.

SOAP is Adam in the eigenbasis of each weight matrix's gradient covariances, after Vyas et al.,
"SOAP: Improving and Stabilizing Shampoo using Adam". On small networks its extra work is slight,
and it reaches a several times lower error than Adam in as many steps.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

_MOMENTUM = 0.9
_MEMORY = 0.95
_REFRESH_EVERY = 20
_WARM_UP = 20  # steps


class Soap:
    """It is used like a `torch.optim.Optimizer`. To be one would add a second of imports.

    One of the weights may be a `table` with a row for each individual. Its rows are not rotated,
    and they share one variance, so that a row of which the data says little moves little.
    """

    def __init__(self, weights: Sequence[Tensor], table: Tensor | None = None) -> None:
        self.param_groups, self._weights, self._table = [{"lr": 0.0}], weights, table
        self.state = {0: {"step": torch.zeros((), dtype=torch.int64)}}
        for number, weight in enumerate(weights, start=1):
            matrix = _as_matrix(weight.detach())
            sizes = (0, 0) if weight is table else matrix.shape
            rows, columns = (torch.eye(size).to(matrix) for size in sizes)
            self.state[number] = {
                "momentum": torch.zeros_like(matrix),
                "variance": torch.zeros_like(matrix),  # in the rotated basis
                "row covariance": 0 * rows,
                "column covariance": 0 * columns,
                "left": rows,
                "right": columns,
            }

    @torch.no_grad()
    def step(self) -> None:
        steps, rate = int(self.state[0]["step"].add_(1)), self.param_groups[0]["lr"]
        unbiased = rate * (1 - _MEMORY**steps) ** 0.5 / (1 - _MOMENTUM**steps)
        for number, weight in enumerate(self._weights, start=1):
            if weight.grad is None:
                continue
            gradient = _as_matrix(weight.grad)
            momentum, variance, *covariances, left, right = self.state[number].values()
            momentum.lerp_(gradient, 1 - _MOMENTUM)
            if weight is self._table:
                variance.lerp_(gradient.square().mean().expand_as(variance), 1 - _MEMORY)
                weight.addcdiv_(momentum, variance.sqrt().add_(1e-10), value=-unbiased)
                continue
            variance.lerp_((left.T @ gradient @ right).square_(), 1 - _MEMORY)
            direction = (left.T @ momentum @ right).div_(variance.sqrt().add_(1e-10))
            weight.view_as(gradient).addmm_(left @ direction, right.T, alpha=-unbiased)
            covariances[0].addmm_(gradient, gradient.T, beta=_MEMORY)
            covariances[1].addmm_(gradient.T, gradient, beta=_MEMORY)
            if steps % _REFRESH_EVERY == 0 or steps in (2, 5, 10):
                bases = (torch.linalg.eigh(each.double())[1] for each in covariances)
                new = [basis.to(weight.dtype).contiguous() for basis in bases]
                variance.copy_((new[0].T @ left).square() @ variance @ (right.T @ new[1]).square())
                left.copy_(new[0])
                right.copy_(new[1])


def _as_matrix(weight: Tensor) -> Tensor:
    return weight.reshape(len(weight) if weight.ndim else 1, -1)


def suits_soap(weights: Sequence[Tensor]) -> bool:
    return all(max(_as_matrix(each).shape) <= 600 and each.is_contiguous() for each in weights)


def adam(weights: Sequence[Tensor]) -> torch.optim.Adam:
    """With its state already made, so that a checkpoint has somewhere to go."""
    optimiser = torch.optim.Adam(weights, lr=0.0, fused=True)
    for weight in weights:
        weight.grad = torch.zeros_like(weight)
    optimiser.step()
    optimiser.zero_grad()
    for state in optimiser.state.values():
        state["step"].zero_()
    return optimiser


def schedule(optimiser: Soap | torch.optim.Adam, step: int, done: float) -> float:
    """The share of the rate. Adam has the cosine of Biswal, Elamvazhuthi and Sonthalia."""
    if isinstance(optimiser, Soap):
        return float(min(step / _WARM_UP, 1) * (1 - done) ** 1.5)
    return (1 + math.cos(math.pi * done)) / 2
