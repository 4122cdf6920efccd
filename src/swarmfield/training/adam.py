"""Adam with cosine annealing, as Biswal, Elamvazhuthi and Sonthalia train their networks."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor


class Adam:
    def __init__(self, weights: Sequence[Tensor]) -> None:
        self._adam = torch.optim.Adam(weights, fused=True)
        for weight in weights:  # made now, so that a checkpoint has somewhere to go
            self._adam.state[weight] = {
                "step": weight.new_zeros((), dtype=torch.float32),
                "exp_avg": torch.zeros_like(weight),
                "exp_avg_sq": torch.zeros_like(weight),
            }

    @staticmethod
    def schedule(step: int, done: float) -> float:
        return (1 + math.cos(math.pi * done)) / 2

    def step(self, rate: float) -> None:
        """Move the weights along their gradients, and clear those."""
        self._adam.param_groups[0]["lr"] = rate
        self._adam.step()
        self._adam.zero_grad()

    def state(self) -> list[Tensor]:
        return [tensor for each in self._adam.state.values() for tensor in each.values()]
