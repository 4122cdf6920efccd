"""SOAP: Adam in the eigenbasis of each weight matrix's gradient covariances.

After Vyas et al., "SOAP: Improving and Stabilizing Shampoo using Adam". On networks this small its
extra work is slight, and it reaches a several times lower error than Adam in as many steps.
"""

from collections.abc import Iterable

import torch
from torch import Tensor

_MOMENTUM = 0.9
_MEMORY = 0.95
_REFRESH_EVERY = 20
_WARM_UP = 20  # steps


class Soap:
    def __init__(self, weights: Iterable[Tensor]) -> None:
        self._matrices = [_Matrix(weight) for weight in weights]
        self._steps = torch.zeros((), dtype=torch.int64)

    @staticmethod
    def schedule(step: int, done: float) -> float:
        return float(min(step / _WARM_UP, 1) * (1 - done) ** 1.5)

    def state(self) -> list[Tensor]:
        kept = ((m.momentum, m.variance, *m.covariances, *m.bases) for m in self._matrices)
        return [self._steps, *(tensor for tensors in kept for tensor in tensors)]

    @torch.no_grad()
    def step(self, rate: float) -> None:
        """Move the weights along their gradients, and clear those."""
        steps = int(self._steps.add_(1))
        unbiased = rate * (1 - _MEMORY**steps) ** 0.5 / (1 - _MOMENTUM**steps)
        refresh = steps % _REFRESH_EVERY == 0 or steps in (2, 5, 10)
        for matrix in self._matrices:
            matrix.step(unbiased, refresh)


class _Matrix:
    def __init__(self, weight: Tensor) -> None:
        self.weight = weight
        self.shape = (len(weight), weight.numel() // len(weight))
        self.momentum = weight.new_zeros(self.shape)
        self.variance = weight.new_zeros(self.shape)  # in the rotated basis
        self.covariances = [weight.new_zeros(size, size) for size in self.shape]
        self.bases = [torch.eye(size).to(weight) for size in self.shape]

    def step(self, rate: float, refresh: bool) -> None:
        if self.weight.grad is None:
            return
        gradient, self.weight.grad = self.weight.grad.reshape(self.shape), None
        left, right = self.bases
        rotated = left.T @ gradient @ right
        self.momentum.lerp_(gradient, 1 - _MOMENTUM)
        self.variance.lerp_(rotated.square_(), 1 - _MEMORY)
        direction = (left.T @ self.momentum @ right).div_(self.variance.sqrt().add_(1e-10))
        self.weight.view(self.shape).addmm_(left @ direction, right.T, alpha=-rate)

        self.covariances[0].addmm_(gradient, gradient.T, beta=_MEMORY)
        self.covariances[1].addmm_(gradient.T, gradient, beta=_MEMORY)
        if refresh:
            # Laid out as a checkpoint restores them, so that a resumed fit rounds alike.
            new_left, new_right = self.bases = [
                torch.linalg.eigh(c.double())[1].to(c.dtype).contiguous() for c in self.covariances
            ]
            self.variance = (
                (new_left.T @ left).square() @ self.variance @ (right.T @ new_right).square()
            )
