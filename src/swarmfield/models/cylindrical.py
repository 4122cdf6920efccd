"""The cylindrical network Psi(z, int phi dmu).

After Pham and Warin, "Mean-field neural networks: learning mappings on Wasserstein space".
"""

import torch
from torch import Tensor

from swarmfield.models.config import ModelConfig, Traits
from swarmfield.models.sequence import Probe, SequenceField, feed_forward


class Cylindrical(SequenceField):
    traits = Traits("sequence", width=128, depth=3, learning_rate=1e-3)

    def __init__(self, config: ModelConfig) -> None:
        super().__init__(config)
        width, depth = config.width, config.depth
        self.inner = feed_forward(self.inputs, width, depth, width)
        self.outer = feed_forward(self.inputs + width, width, depth, self.outputs)

    def transform(self, tokens: Tensor, weights: Tensor) -> tuple[Tensor, Probe]:
        summary = weights[:, None] @ self.inner(tokens)

        def probe(tokens: Tensor) -> Tensor:
            joined = torch.cat([tokens, summary.expand(-1, tokens.shape[1], -1)], dim=-1)
            return torch.as_tensor(self.outer(joined))

        return probe(tokens), probe
