"""Graph networks on each particle's k nearest others, nearest in the whole state.

GraphConv is from Morris et al., "Weisfeiler and Leman Go Neural", and TransformerConv from Shi et
al., "Masked Label Prediction". Their layers equal PyTorch Geometric's at its defaults.
"""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn.functional import embedding, embedding_bag

from swarmfield.core import normalised
from swarmfield.core.neighbours import NeighbourIndex
from swarmfield.geometry import Flat
from swarmfield.models.baselines.sequence import Probe, SequenceField, linear
from swarmfield.models.config import ModelConfig, Traits


@dataclass(frozen=True)
class Edges:
    sources: Tensor  # (batch, queries, k), indices into the flattened batch
    weights: Tensor  # likewise; they sum to one, or to zero with no neighbour

    def sum(self, features: Tensor, factors: Tensor) -> Tensor:
        """Of the sources' features, times one factor an edge."""
        total = embedding_bag(
            self.sources.flatten(0, 1),
            features.flatten(0, 1),
            mode="sum",
            per_sample_weights=factors.flatten(0, 1),
        )
        return total.view(*self.sources.shape[:2], -1)


Convolution = Callable[[Tensor, Edges], Tensor]  # from the queries' features to their next


class SumLayer(nn.Module):
    """x_i' = W_1 x_i + W_2 sum_j x_j + b."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.own, self.others = linear(inputs, outputs, bias=False), linear(inputs, outputs)

    def forward(self, cloud: Tensor) -> Convolution:
        def convolve(queries: Tensor, edges: Edges) -> Tensor:
            degree = (edges.weights > 0).sum(-1, keepdim=True)
            total = edges.sum(cloud, edges.weights * degree)
            return torch.add(self.own(queries), self.others(total))

        return convolve


class AttentionLayer(nn.Module):
    """x_i' = W x_i + sum_j softmax_j(Q x_i . K x_j / sqrt(width)) V x_j, each map with a bias."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.own, self.query, self.key, self.value = (linear(inputs, outputs) for _ in range(4))

    def forward(self, cloud: Tensor) -> Convolution:
        keys, values = self.key(cloud).flatten(0, 1), self.value(cloud)

        def convolve(queries: Tensor, edges: Edges) -> Tensor:
            scaled = self.query(queries)[:, :, None] / keys.shape[-1] ** 0.5
            logits = (embedding(edges.sources, keys) * scaled).sum(-1)
            attention = (logits + edges.weights.log().clamp_min(-1e30)).softmax(-1)
            return torch.add(self.own(queries), edges.sum(values, attention * (edges.weights > 0)))

        return convolve


class _GraphNetwork(SequenceField):
    """`depth` layers with ReLU, then a linear output. A probe's edges all lead to it."""

    traits = Traits("sequence", neighbours=(3, 20), width=128, depth=3, learning_rate=1e-3)
    layer: type[SumLayer | AttentionLayer]  # from the cloud's features to a Convolution

    def __init__(self, config: ModelConfig) -> None:
        super().__init__(config)
        sizes = [self.inputs] + [config.width] * (config.depth - 1)
        self.layers = nn.ModuleList(self.layer(size, config.width) for size in sizes)
        self.output = linear(config.width, self.outputs)

    def keys_per_query(self, size: int) -> int:
        return min(size, self.neighbours or size) + super().keys_per_query(size)

    def transform(self, tokens: Tensor, weights: Tensor) -> tuple[Tensor, Probe]:
        states = tokens[..., : self.state_inputs]
        index = NeighbourIndex(states, weights > 0, Flat(), self.neighbours or 1)

        def edges_to(queries: Tensor, members: Tensor | None) -> Edges:
            sources, found = index.query(queries[..., : self.state_inputs], members)
            return Edges(sources, normalised(weights.flatten()[sources] * found))

        everyone = torch.arange(tokens.shape[1]).expand(len(tokens), -1)
        hidden, edges, convolutions = tokens, edges_to(tokens, everyone), []
        for layer in self.layers:
            convolutions.append(layer(hidden))
            hidden = convolutions[-1](hidden, edges).relu()

        def probe(tokens: Tensor) -> Tensor:
            edges = edges_to(tokens, None)
            for convolve in convolutions:
                tokens = convolve(tokens, edges).relu()
            return torch.as_tensor(self.output(tokens))

        return self.output(hidden), probe


class GraphConv(_GraphNetwork, name="graph-conv"):
    layer = SumLayer


class TransformerConv(_GraphNetwork, name="transformer-conv"):
    layer = AttentionLayer
