"""The transformer of Biswal, Elamvazhuthi and Sonthalia's Appendix D, on measures.

After a linear embedding, each block is X + FC(X + Att(X)), with heads of full width and no layer
norm. Adding the cloud's log-weights to the logits turns each softmax into the integral of their
equation (10). Probes pass through the same blocks as queries, and are never keys.
"""

import torch
from torch import Tensor, nn
from torch.nn.functional import scaled_dot_product_attention

from swarmfield.models.baselines.sequence import Probe, SequenceField, feed_forward, linear
from swarmfield.models.config import ModelConfig, Traits


class PaperTransformer(SequenceField, name="paper-transformer"):
    traits = Traits("sequence", width=128, depth=3, heads=1, learning_rate=1e-3)

    def __init__(self, config: ModelConfig) -> None:
        super().__init__(config)
        width = config.width
        self.embedding = linear(self.inputs, width)
        self.blocks = nn.ModuleList(_Block(width, config.heads) for _ in range(config.depth))
        self.output = feed_forward(width, width, 1, self.outputs)

    def keys_per_query(self, size: int) -> int:
        return size + super().keys_per_query(size)

    def transform(self, tokens: Tensor, weights: Tensor) -> tuple[Tensor, Probe]:
        # Finite, so that a cloud with no particle gives no NaN.
        log_weights = weights.log().clamp_min(-1e30)[:, None, None]
        hidden, layers = self.embedding(tokens), []
        for block in self.blocks:
            layers.append(block(hidden, log_weights))
            hidden = layers[-1](hidden)

        def probe(tokens: Tensor) -> Tensor:
            hidden = self.embedding(tokens)
            for layer in layers:
                hidden = layer(hidden)
            return torch.as_tensor(self.output(hidden))

        return self.output(hidden), probe


class _Block(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.query, self.key, self.value = (linear(width, heads * width, False) for _ in range(3))
        self.merge = linear(heads * width, width, bias=False)
        self.feed_forward = feed_forward(width, width, 1, width)

    def forward(self, cloud: Tensor, log_weights: Tensor) -> Probe:
        """From the features of the cloud, what takes those of any queries through the block."""
        keys, values = self._by_head(self.key(cloud)), self._by_head(self.value(cloud))

        def attend(hidden: Tensor) -> Tensor:
            queries = self._by_head(self.query(hidden))
            attended = scaled_dot_product_attention(queries, keys, values, attn_mask=log_weights)
            attended = self.merge(attended.transpose(1, 2).flatten(2))
            return torch.add(hidden, self.feed_forward(hidden + attended))

        return attend

    def _by_head(self, projected: Tensor) -> Tensor:
        return projected.view(*projected.shape[:2], self.heads, -1).transpose(1, 2)
