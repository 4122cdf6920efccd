"""Attention whose cost is linear in the particles.

The weight that a query z gives a key y is a product of features, q(z) . k(y). So every mean over
the cloud follows from one small matrix, the summary

    S = int k(y) (1, y)^T dmu(y),

which is a weighted sum over particles. One head gives the mean of q . k dx, one at order 2 that of
q . k dv, and one maps the entries of q(z) * int k dmu to any vector.
"""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn.functional import silu

from swarmfield.core import Cloud, replaced
from swarmfield.core.calling import GPU_CHUNKS, Response
from swarmfield.core.devices import in_parallel
from swarmfield.models.config import ModelConfig, Traits
from swarmfield.models.features import kind_features, state_feature_count, state_features
from swarmfield.models.layers import Dense, Perceptron, channels_first, compressed, hidden_layers
from swarmfield.models.learned_field import LearnedField

_CHUNK = 4096  # particles summarised at once
_GAIN = 10.0  # of a gradient flow: a mean over a cloud varies far less than the features in it


class LinearAttention(LearnedField, name="linear-attention"):
    """Under `translation`, states are taken about the cloud's mean. No rotation is built in."""

    traits = Traits(
        "network",
        ("translation", "none"),
        confined_symmetries=("none",),
        gradient_form=True,
        width=48,
        depth=2,
        learning_rate=0.01,
    )

    def __init__(self, config: ModelConfig) -> None:
        super().__init__(config)
        self.attention = GradientFlow(config) if config.gradient else _Attention(config)
        self.collective = None if config.pairwise else _Collective(config)
        self._total: Callable[[Tensor], Tensor] = torch.clone

    def keys_per_query(self, size: int) -> int:
        return 8

    def summed_by(self, total: Callable[[Tensor], Tensor]) -> "LinearAttention":
        return replaced(self, _total=total)

    def interaction(self, cloud: Cloud) -> Response:
        chunk = _CHUNK * (GPU_CHUNKS if cloud.states.is_cuda else 1)
        parts = [cloud[:, first : first + chunk] for first in range(0, cloud.size, chunk)]
        weights = cloud.weights.double()[:, None]
        sums = self._total(torch.cat([weights @ cloud.states.double(), weights.sum(2, True)], 2))
        mass = torch.where(sums[..., -1] > 0, sums[..., -1], 1.0)
        features_of = self._features(sums[..., :-1] / mass[..., None])

        def summarise(part: Cloud) -> Tensor:
            return self.attention.summary(features_of(part), (part.weights / mass).float())

        each = in_parallel(summarise, parts, *cloud.tensors, *self.parameters())
        summary = self._total(torch.stack(each).sum(0, dtype=torch.float64)).float()

        if isinstance(attention := self.attention, GradientFlow):
            return lambda queries, _: attention.forward(features_of(queries), summary)
        readout, collective = attention.heads.readout(summary), self.collective
        further = None if collective is None else collective.heads.readout(summary)

        def attend(queries: Cloud, members: Tensor | None) -> Tensor:
            features = features_of(queries)
            encoded = attention.query_encoder(features)
            heads, densities = attention.heads.forward(encoded, features, readout)
            if collective is None:
                return heads.sum(0)
            added = collective(queries.states, features, further, heads, densities)
            return torch.add(heads.sum(0), added)

        return attend

    def _features(self, mean: Tensor) -> Callable[[Cloud], Tensor]:
        config = self.config
        if config.symmetry == "none":
            return lambda cloud: state_features(config, cloud)
        sizes = [config.scales.pair_distance, config.scales.relative_speed]
        scale = mean.new_tensor(sizes[: self.order]).repeat_interleave(config.dimension)

        def about_the_mean(cloud: Cloud) -> Tensor:
            offsets = ((cloud.states - mean) / scale).movedim(-1, 0).float()
            return torch.cat([offsets, kind_features(config, cloud)]).contiguous()

        return about_the_mean


class _Attention(nn.Module):
    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        inputs, width = state_feature_count(config), config.width
        self.key_encoder = _Encoder(inputs, config)
        self.keys = Dense(2 * width, width)
        self.query_encoder = _Encoder(inputs, config)
        self.heads = _Heads(config, 2 * width)

    def summary(self, features: Tensor, weights: Tensor) -> Tensor:
        """(batch, width, 1 + features). The keys' last layer is linear, so it follows the sum."""
        values = torch.cat([weights[None], features * weights]).transpose(0, 1)
        moments = [values @ part.permute(1, 2, 0) for part in self.key_encoder(features)]
        return (torch.cat([*moments, values.sum(2, keepdim=True)], dim=2) @ self.keys.weight.T).mT


class _Encoder(nn.Module):
    """A network's features, and beside them products, which a network learns only slowly."""

    def __init__(self, inputs: int, config: ModelConfig) -> None:
        super().__init__()
        self.network = hidden_layers(inputs, config.width, config.depth)
        self.factors = Dense(inputs, 2 * config.width)

    def forward(self, features: Tensor) -> list[Tensor]:
        """In two parts, since joining them would take a tenth of the time."""
        first, second = self.factors(features).chunk(2)
        return [self.network(compressed(features)), first * second]


class _Heads(nn.Module):
    def __init__(self, config: ModelConfig, inputs: int) -> None:
        super().__init__()
        d, places = config.dimension, len(config.scales.centre)
        # Where each head's vector lies among the features. A place on a circle gives no dx.
        self.vectors = [slice(0, d)] * (places == d)
        self.vectors += [slice(places, places + d)] * (config.order - 1)
        self.queries = Dense(inputs, config.width * (len(self.vectors) + 1), gain=0.0)
        self.mix = Dense(config.width, d)
        nn.init.zeros_(self.mix.weight[:, -1])

    def readout(self, summary: Tensor) -> Tensor:
        """The queries' last layer and the summary as one small matrix, (batch, sums, inputs + 1).

        So no particle's queries are ever formed, which would be most of the work.
        """
        free, *others = self.queries.weight.chunk(len(self.vectors) + 1)
        mixing = torch.cat([torch.full_like(free[:, :1].T, 1 / len(free)), self.mix.weight[:, :-1]])
        rows = [(mixing * summary[:, None, :, 0]) @ free]
        for queries, vector in zip(others, self.vectors, strict=True):
            pooled = torch.cat([summary[..., :1], summary[..., 1:][..., vector]], dim=2)
            rows.append(pooled.mT @ queries / len(queries) ** 0.5)
        return torch.cat(rows, dim=1)

    def forward(
        self, encoded: list[Tensor], features: Tensor, readout: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The heads (heads, d, batch, queries), and the mean of each one's q . k."""
        *weights, sums = readout.split([*map(len, encoded), 1], dim=2)
        for weight, part in zip(weights, encoded, strict=True):
            sums = torch.baddbmm(sums, weight, part.transpose(0, 1))
        sums = sums.transpose(0, 1).unflatten(0, (len(self.vectors) + 1, -1))
        heads = [sums[0, 1:] + self.mix.weight[:, -1:, None]]
        for pooled, vector in zip(sums[1:], self.vectors, strict=True):
            heads.append(pooled[1:] - pooled[0] * features[vector])
        return torch.stack(heads), sums[:, 0]


class _Collective(nn.Module):
    """More heads, which see the particle's own velocity too, and gates on all of them.

    A gate sees what the heads found, so it can divide one by a density.
    """

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.config = config
        inputs = state_feature_count(config) + config.dimension * (config.order - 1)
        self.encoder = hidden_layers(inputs, config.width)
        self.heads = _Heads(config, config.width)
        count = 2 * (len(self.heads.vectors) + 1)
        self.feed_forward = Perceptron(2 * count, 16, count)

    def forward(
        self, states: Tensor, features: Tensor, readout: Tensor, heads: Tensor, densities: Tensor
    ) -> Tensor:
        d, speed = self.config.dimension, self.config.scales.speed
        seen = torch.cat([features, channels_first(states[..., d:], (), speed)])
        added, their_densities = self.heads([self.encoder(compressed(seen))], features, readout)
        heads = torch.cat([heads, added])
        found = torch.cat([densities, their_densities, heads.square().sum(1).log1p()])
        gates = self.feed_forward(compressed(found))
        return torch.add(added.sum(0), (gates[:, None] * heads).sum(0))


class GradientFlow(nn.Module):
    """Linear attention whose queries are the gradients of its keys.

    It moves particles down the energy sum_r (a_r S_r^2 / 2 + b_r S_r), where S = int k dmu. Such
    are aggregation, granular media, and a network's neurons in training. A recording shows each
    query at every particle but each key only in a mean, so tying the two needs far fewer clouds to
    learn from. Each key is a gated unit, (u . z + c) silu(w . z + e).
    """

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
