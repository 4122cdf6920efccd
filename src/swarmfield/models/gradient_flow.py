"""Linear attention whose queries are the gradients of its keys.

It moves particles down the energy sum_r (a_r S_r^2 / 2 + b_r S_r), where S = int k dmu. Such are
aggregation, granular media, and a network's neurons in training. A recording shows each query at
every particle but each key only in a mean, so tying the two needs far fewer clouds to learn from.
"""

import torch
from torch import Tensor, nn
from torch.nn.functional import silu

from swarmfield.models.config import ModelConfig
from swarmfield.models.layers import Dense

_GAIN = 10.0  # a mean over a cloud varies far less than the features in it


class GradientFlow(nn.Module):
    """Each key is a gated unit, (u . z + c) silu(w . z + e)."""

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.factors = Dense(config.dimension, 2 * config.width)
        self.energy = nn.Parameter(torch.zeros(config.width, 2, dtype=torch.float32))

    def summary(self, features: Tensor, weights: Tensor) -> Tensor:
        """(width, batch, 1)."""
        value, gate = self.factors(features).chunk(2)
        return torch.sum(value * silu(gate) * weights, dim=-1, keepdim=True)

    def forward(self, features: Tensor, summary: Tensor) -> Tensor:
        pull = _GAIN * self.energy[:, :1, None] * summary + self.energy[:, 1:, None]
        value, gate = self.factors(features).chunk(2)
        opening = gate.sigmoid()
        gated = gate * opening
        slopes = torch.cat([pull * gated, pull * value * (opening + gated * (1 - opening))])
        return -torch.einsum("rd,rbq->dbq", self.factors.weight[:, :-1], slopes)
