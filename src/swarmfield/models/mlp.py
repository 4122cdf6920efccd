"""The "FNN" of Biswal, Elamvazhuthi and Sonthalia: one network on the concatenated state."""

import torch
from torch import Tensor

from swarmfield.models.config import ModelConfig, Traits
from swarmfield.models.sequence import OneCountField, feed_forward


class Mlp(OneCountField):
    traits = Traits("sequence", one_count=True, width=256, depth=3, learning_rate=1e-3)

    def __init__(self, config: ModelConfig) -> None:
        super().__init__(config)
        self.network = feed_forward(
            self.count * self.inputs, config.width, config.depth, self.count * self.outputs
        )

    def transform_flat(self, flat: Tensor) -> Tensor:
        return torch.as_tensor(self.network(flat))
