"""The distribution of the next step: for each particle, a mixture of Gaussians."""

import math
from typing import NamedTuple

import torch
from torch import Tensor


class NextStep(NamedTuple):
    """Of the change in each particle's velocity, or at order 1 in its position.

    Under the component c the change is `axes @ (means[c] + scales[c] * e)`, for a standard normal
    e. Every entry begins with the axes (batch, particles).
    """

    log_weights: Tensor  # (components)
    means: Tensor  # (components, d)
    scales: Tensor  # (components, d)
    axes: Tensor  # (d, d)
    expected: Tensor  # (steps, d): the mean change in this step, and in any that the law foresees

    @property
    def mean(self) -> Tensor:
        return self._along_axes((self.log_weights.exp()[..., None] * self.means).sum(-2))

    def drawn(self, normals: Tensor) -> Tensor:
        """From d + 1 standard normal numbers a particle. The last picks the component."""
        shares = self.log_weights.detach().exp().cumsum(-1)[..., :-1]
        picked = (torch.special.ndtr(normals[..., -1:]) > shares).sum(-1)[..., None, None]
        mean, scale = (each.take_along_dim(picked, -2)[..., 0, :] for each in self[1:3])
        return self._along_axes(mean + scale * normals[..., :-1])

    def log_prob(self, change: Tensor) -> Tensor:
        own = torch.linalg.solve(self.axes, change.to(self.axes))[..., None, :]
        densities = -((own - self.means) / self.scales).square() / 2 - self.scales.log()
        volume = torch.linalg.slogdet(self.axes)[1] + change.shape[-1] * math.log(2 * math.pi) / 2
        return torch.sub((self.log_weights + densities.sum(-1)).logsumexp(-1), volume)

    def _along_axes(self, coordinates: Tensor) -> Tensor:
        return (self.axes * coordinates[..., None, :]).sum(-1)
