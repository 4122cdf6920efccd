"""A learned field is an own term plus an interaction."""

import math
from typing import ClassVar

import torch
from torch import Tensor, nn

from swarmfield.core.cloud import Cloud
from swarmfield.core.field import Field, Response
from swarmfield.core.pairs import PairFinder
from swarmfield.models.config import ModelConfig, Traits
from swarmfield.models.layers import Dense
from swarmfield.models.noise_shape import shaped
from swarmfield.models.own_term import own_terms


class LearnedField(Field):
    """The own term alone, which is the neighbour-free twin. A model adds `interaction`.

    It takes and returns the user's units; its networks run in float32 on scaled differences.
    """

    traits: ClassVar[Traits]
    autonomous = True
    concurrent = True
    tolerance = 1e-6

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.config = config
        self.order, self.dimension = config.order, config.dimension
        self.space, self.neighbours = config.space, config.neighbours
        self.step, self.kinds = config.step, config.kinds
        self.radius, self.pooling = config.radius, config.pooling
        self.own = own_terms(config)

    def interaction(self, cloud: Cloud) -> Response | None:
        """Like `prepare`, for answers (d, batch, queries) in units of `scales.output`."""
        return None

    def optional_terms(self) -> dict[str, nn.Module]:
        """Modules whose outputs add to the field, and which a simpler config goes without."""
        return dict(self.own.items())

    def linear_layers(self) -> list[Dense]:
        """Output layers, in whose weights together the field is linear or nearly so."""
        return [m for m in self.own.modules() if isinstance(m, Dense) and m.starts_at_zero]

    def formula(self) -> dict[str, float] | None:
        """Named terms and their coefficients in the user's units, if the law is a short sum."""
        return None

    def keys_per_query(self, size: int) -> int:
        if self.config.model is None:
            return 4
        fullest = math.ceil(1.5 * self.config.crowd + 4)  # a batch is padded to its fullest
        return super().keys_per_query(min(size, fullest) if self.radius else size)

    def pair_finder(self, cloud: Cloud) -> PairFinder:
        sum_over = self.config.crowd if self.pooling == "sum" else None
        return PairFinder(cloud, self.space, self.order, self.neighbours, self.radius, sum_over)

    def shaped_noise(self, cloud: Cloud, kicks: Tensor) -> Tensor:
        return shaped(self.config, cloud, kicks)

    def prepare(self, t: float, cloud: Cloud) -> Response:
        interact = self.interaction(self._within_limit(cloud))
        d, limit = self.config.dimension, self.config.speed_limit

        def respond(queries: Cloud, members: Tensor | None) -> Tensor:
            familiar = self._within_limit(queries)
            total = torch.zeros_like(queries.states[..., :d]).movedim(-1, 0)
            if interact is not None:
                total = total + interact(familiar, members)
            for term in self.own.values():
                total = total + term(familiar)
            total = total.movedim(0, -1) * self.config.scales.output
            if self.config.force_limit is not None:
                total = _no_longer_than(total, self.config.force_limit)
            if limit is None:
                return total
            return total - limit.rate * (queries.states - familiar.states)[..., d:]

        return respond

    def _within_limit(self, cloud: Cloud) -> Cloud:
        """The cloud with no speed above the limit.

        Noise carries particles past the speeds in the data, where a network could speed them up
        for ever. So the networks never see such a speed, and a brake acts on the excess.
        """
        limit = self.config.speed_limit
        if limit is None:
            return cloud
        positions, velocities = cloud.states.chunk(2, dim=-1)
        slowed = _no_longer_than(velocities, limit.speed)
        return cloud.with_states(torch.cat([positions, slowed], dim=-1))


def _no_longer_than(vectors: Tensor, length: float) -> Tensor:
    return vectors * (vectors / length).square().sum(-1, keepdim=True).clamp_min(1).rsqrt()
