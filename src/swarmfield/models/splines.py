"""Cubic B-splines of a distance."""

import torch
from torch import Tensor, nn


class Splines(nn.Module):
    """Knots are even in log(r + core), so they crowd where kernels are steep.

    Every function keeps its last value beyond `reach`. With several `sets`, their coefficients
    lie end to end, and each distance says which set it is for.
    """

    core: Tensor
    reach: Tensor

    def __init__(self, count: int, sets: int = 1) -> None:
        super().__init__()
        self.count, self.sets = count, sets
        for name in ("core", "reach"):
            self.register_buffer(name, torch.ones((), dtype=torch.float64))

    def span(self, nearest: float, farthest: float) -> None:
        self.reach.fill_(farthest)
        self.core.fill_(min(max(0.3 * nearest, farthest / 500), farthest / 10))

    def distances(self, count: int) -> Tensor:
        """From 0 to the reach, spaced like the knots."""
        steps = torch.linspace(0, 1, count, dtype=torch.float64, device=self.core.device)
        return self.core * (steps * (self.reach / self.core).log1p()).expm1()

    def local(self, distances: Tensor, sets: Tensor | int) -> tuple[Tensor, list[Tensor]]:
        """At each distance, the first of the four splines that are not zero, and their values."""
        cells = self.count - 3
        place = (distances / self.core).log1p() * (cells / (self.reach / self.core).log1p())
        place = place.clamp_max(cells)
        first = place.detach().nan_to_num().long().clamp(0, cells - 1)
        t = place - first
        rest, square = 1 - t, t * t
        values = [rest * rest * rest / 6, square * (t / 2 - 1) + 2 / 3, square * t / 6]
        values.insert(2, 1 - values[0] - values[1] - values[2])
        return first + sets * self.count, values

    def forward(self, coefficients: Tensor, distances: Tensor, sets: Tensor | int = 0) -> Tensor:
        """The functions with these coefficients, (functions, count), at the distances."""
        first, (total, *others) = self.local(distances, sets)
        total = coefficients[:, first] * total
        for offset, value in enumerate(others, start=1):
            total = total.addcmul(coefficients[:, offset:][:, first], value)
        return total

    def sums(self, distances: Tensor, values: Tensor, sets: Tensor | int = 0) -> Tensor:
        """sum_j spline(distances_j) values_j over the last axis, which becomes the splines'."""
        first, weights = self.local(distances, sets)
        total = values.new_zeros(*values.shape[:-1], self.sets * self.count)
        for offset, weight in enumerate(weights):
            total[..., offset:].scatter_add_(-1, first.expand_as(values), weight * values)
        return total
