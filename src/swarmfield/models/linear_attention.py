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

from swarmfield.core.cloud import Cloud, normalised
from swarmfield.core.field import Response
from swarmfield.models.blueprint import Blueprint, Traits
from swarmfield.models.gradient_flow import GradientFlow
from swarmfield.models.layers import Dense, Perceptron, channels_first, compressed, hidden_layers
from swarmfield.models.learned_field import LearnedField
from swarmfield.models.state_features import kind_features, state_feature_count, state_features

_CHUNK = 4096  # particles summarised at once


class LinearAttention(LearnedField):
    """Under `translation`, states are taken about the cloud's mean. No rotation is built in."""

    traits = Traits(
        "priced",
        ("translation", "none"),
        confined_symmetries=("none",),
        gradient_form=True,
        width=48,
        depth=2,
        learning_rate=0.01,
    )

    def __init__(self, blueprint: Blueprint) -> None:
        super().__init__(blueprint)
        self.attention = GradientFlow(blueprint) if blueprint.gradient else _Attention(blueprint)
        self.collective = None if blueprint.pairwise else _Collective(blueprint)

    def optional_terms(self) -> dict[str, nn.Module]:
        collective = {} if self.collective is None else {"collective": self.collective}
        return {**super().optional_terms(), **collective}

    def keys_per_query(self, size: int) -> int:
        return 8

    def interaction(self, cloud: Cloud) -> Response:
        weights = normalised(cloud.weights)
        features_of = self._features(cloud.states, weights)
        parts = [(slice(None), slice(n, n + _CHUNK)) for n in range(0, cloud.size, _CHUNK)]
        sums = [self.attention.summary(features_of(cloud[p]), weights[p].float()) for p in parts]
        summary = torch.stack(sums).sum(0)

        def attend(queries: Cloud, members: Tensor | None) -> Tensor:
            features = features_of(queries)
            if isinstance(self.attention, GradientFlow):
                return self.attention.forward(features, summary)
            heads, densities = self.attention.forward(features, summary)
            if self.collective is None:
                return heads.sum(0)
            added = self.collective(queries.states, features, summary, heads, densities)
            return torch.add(heads.sum(0), added)

        return attend

    def _features(self, states: Tensor, weights: Tensor) -> Callable[[Cloud], Tensor]:
        blueprint = self.blueprint
        if blueprint.symmetry == "none":
            return lambda cloud: state_features(blueprint, cloud)
        mean = weights.double()[:, None] @ states.double()
        sizes = [blueprint.scales.pair_distance, blueprint.scales.relative_speed]
        scale = mean.new_tensor(sizes[: self.order]).repeat_interleave(blueprint.dimension)
        return lambda cloud: torch.cat(
            [
                channels_first((cloud.states - mean) / scale, (), 1.0),
                kind_features(blueprint, cloud),
            ]
        )


class _Attention(nn.Module):
    def __init__(self, blueprint: Blueprint) -> None:
        super().__init__()
        inputs, width = state_feature_count(blueprint), blueprint.width
        self.key_encoder = _Encoder(inputs, blueprint)
        self.keys = Dense(2 * width, width)
        self.query_encoder = _Encoder(inputs, blueprint)
        self.heads = _Heads(blueprint, 2 * width)

    def summary(self, features: Tensor, weights: Tensor) -> Tensor:
        """(batch, width, 1 + features)."""
        values = torch.cat([torch.ones_like(features[:1]), features]) * weights
        return torch.einsum("rbn,vbn->brv", self.keys(self.key_encoder(features)), values)

    def forward(self, features: Tensor, summary: Tensor) -> tuple[Tensor, Tensor]:
        return self.heads.forward(self.query_encoder(features), features, summary)


class _Encoder(nn.Module):
    """A network's features, and beside them products, which a network learns only slowly."""

    def __init__(self, inputs: int, blueprint: Blueprint) -> None:
        super().__init__()
        self.network = hidden_layers(inputs, blueprint.width, blueprint.depth)
        self.factors = Dense(inputs, 2 * blueprint.width)

    def forward(self, features: Tensor) -> Tensor:
        first, second = self.factors(features).chunk(2)
        return torch.cat([self.network(compressed(features)), first * second])


class _Heads(nn.Module):
    def __init__(self, blueprint: Blueprint, inputs: int) -> None:
        super().__init__()
        d, places = blueprint.dimension, len(blueprint.scales.centre)
        # Where each head's vector lies among the features. A place on a circle gives no dx.
        self.vectors = [slice(0, d)] * (places == d) + [slice(places, places + d)] * (
            blueprint.order - 1
        )
        self.queries = Dense(inputs, blueprint.width * (len(self.vectors) + 1), gain=0.0)
        self.mix = Dense(blueprint.width, d)
        nn.init.zeros_(self.mix.weight[:, -1])

    def forward(self, encoded: Tensor, features: Tensor, summary: Tensor) -> tuple[Tensor, Tensor]:
        """The heads (heads, d, batch, queries), and the mean of each one's q . k."""
        free, *others = self.queries(encoded).chunk(len(self.vectors) + 1)
        products = free * summary[..., 0].T[..., None]
        heads, densities = [self.mix(products)], [products.mean(0)]
        for queries, vector in zip(others, self.vectors, strict=True):
            pooled = torch.einsum("rbq,brv->vbq", queries, summary) / len(queries) ** 0.5
            heads.append(pooled[1:][vector] - pooled[0] * features[vector])
            densities.append(pooled[0])
        return torch.stack(heads), torch.stack(densities)


class _Collective(nn.Module):
    """More heads, which see the particle's own velocity too, and gates on all of them.

    A gate sees what the heads found, so it can divide one by a density.
    """

    def __init__(self, blueprint: Blueprint) -> None:
        super().__init__()
        self.blueprint = blueprint
        inputs = state_feature_count(blueprint) + blueprint.dimension * (blueprint.order - 1)
        self.encoder = hidden_layers(inputs, blueprint.width)
        self.heads = _Heads(blueprint, blueprint.width)
        count = 2 * (len(self.heads.vectors) + 1)
        self.feed_forward = Perceptron(2 * count, 16, count)

    def forward(
        self, states: Tensor, features: Tensor, summary: Tensor, heads: Tensor, densities: Tensor
    ) -> Tensor:
        d, speed = self.blueprint.dimension, self.blueprint.scales.speed
        seen = torch.cat([features, channels_first(states[..., d:], (), speed)])
        added, their_densities = self.heads(self.encoder(compressed(seen)), features, summary)
        heads = torch.cat([heads, added])
        found = torch.cat([densities, their_densities, heads.square().sum(1).log1p()])
        gates = self.feed_forward(compressed(found))
        return torch.add(added.sum(0), (gates[:, None] * heads).sum(0))
