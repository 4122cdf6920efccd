"""The one pair kernel: what each query sees of the keys that it attends to.

A neighbour list is a tensor of slots, `gather_pairs` turns it into Pairs, and a pair law turns
those into one vector for each query. The last two are pure functions of arrays.

Pair tensors have the coordinate axis first, (d, batch, queries, keys), so that their long axes
are the contiguous ones. That is several times faster than a trailing axis of two or three.
"""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import torch
from torch import Tensor

from swarmfield.core.calling import PAIRS_PER_CHUNK, Response
from swarmfield.core.cloud import Cloud, normalised
from swarmfield.core.neighbours import NeighbourIndex
from swarmfield.geometry import Space

_DRIVEN_WEIGHT = 0.5  # beside the 1 of all the others together


class Pairs(NamedTuple):
    dx: Tensor  # from query to key
    dv: Tensor  # with no coordinates at order 1
    weights: Tensor  # (batch, queries or 1, keys); under a mean they sum to one, or to zero
    columns: Mapping[str, Tensor]  # the cloud's own; see `column`
    slots: Tensor | None = None  # of the keys in the flattened batch; None for all pairs

    def column(self, name: str) -> Tensor:
        """A column of the keys, laid out like the weights. It is gathered only when asked for."""
        return _at_keys(self.columns[name], self.slots)

    def mean(self, vectors: Tensor) -> Tensor:
        """The weighted mean over keys, as (batch, queries, d)."""
        return (self.weights * vectors).sum(-1).movedim(0, -1)

    def local_mean(self, vectors: Tensor, reach: float) -> Tensor:
        """As `mean`, with each weight times exp(-r^2 / (2 reach^2))."""
        # As a softmax, so that a probe far from every particle does not divide 0 by 0.
        logits = self.weights.log() - self.dx.square().sum(0) / (2 * reach**2)
        influence = logits.clamp_min(torch.finfo(logits.dtype).min).softmax(-1)
        return (influence * (self.weights > 0) * vectors).sum(-1).movedim(0, -1)


def gather_pairs(
    space: Space,
    d: int,
    queries: Tensor,
    keys: Tensor,
    cloud: Cloud,
    neighbours: tuple[Tensor, Tensor] | None,
    sum_over: float | None,
    driven: Tensor | None = None,
) -> Pairs:
    """For states (order x d, batch, particles), and the slots of neighbours with which are real."""
    slots, found = neighbours or (None, None)
    weights = _at_keys(cloud.weights, slots)
    if slots is None or found is None:
        keys = keys[:, :, None]
    else:
        keys = keys.flatten(1).index_select(1, slots.flatten()).view(-1, *slots.shape)
        weights = weights * found
    own = queries[..., None]
    dx = space.displacement(own[:d].movedim(0, -1), keys[:d].movedim(0, -1))
    apart = 0.0 if driven is None else weights * _at_keys(driven, slots)
    weights = weights if driven is None else weights - apart
    weights = weights / sum_over if sum_over else normalised(weights)
    weights = weights if driven is None else weights + _DRIVEN_WEIGHT * apart
    return Pairs(dx.movedim(-1, 0), keys[d:] - own[d:], weights, cloud.columns, slots)


def _at_keys(values: Tensor, slots: Tensor | None) -> Tensor:
    return values[:, None] if slots is None else values.flatten(0, 1)[slots]


class PairFinder:
    """Pairs queries with the keys of one Cloud: all, the nearest `neighbours`, or a `radius`.

    A mean over all, or over a radius, includes the particle itself. The nearest, and a sum,
    exclude it by index, so that two particles at one point still see each other. With `sum_over`,
    the weights are divided by that number, in place of their own total.

    Particles that are `driven` are no part of the mean, and are felt beside the nearest. Each adds
    its own force, so that a dog is not diluted by a larger flock.
    """

    def __init__(
        self,
        cloud: Cloud,
        space: Space,
        order: int,
        neighbours: int | None,
        radius: float | None = None,
        sum_over: float | None = None,
        driven: Tensor | None = None,
    ) -> None:
        self._cloud, self._space, self._sum_over, self._radius = cloud, space, sum_over, radius
        self._dimension = cloud.states.shape[-1] // order
        self._keys = cloud.states.movedim(-1, 0).contiguous()
        self._index, self._without_itself = None, bool(neighbours or sum_over)
        self._driven, self._always, listed = driven, None, cloud.present
        if neighbours and driven is not None:
            listed, driven = listed & ~driven, listed & driven
            places = (~driven).byte().argsort(stable=True)[:, : int(driven.sum(1).max())]
            first = cloud.size * torch.arange(len(cloud), device=places.device)[:, None]
            self._always = (first + places)[:, None], driven.take_along_dim(places, 1)[:, None]
        if neighbours or radius:
            positions = cloud.states[..., : self._dimension]
            self._index = NeighbourIndex(positions, listed, space, neighbours, radius)

    def __call__(self, queries: Cloud, members: Tensor | None, count: int | None = None) -> Pairs:
        d, itself = self._dimension, members if self._without_itself else None
        found = self._index.query(queries.states[..., :d], itself, count) if self._index else None
        if found and self._always:
            slots, real = (
                torch.cat([near, more.expand(-1, queries.size, -1)], dim=-1)
                for near, more in zip(found, self._always, strict=True)
            )
            found = slots, real
        own, pooling = queries.states.movedim(-1, 0).contiguous(), (self._sum_over, self._driven)
        return gather_pairs(self._space, d, own, self._keys, self._cloud, found, *pooling)

    def answering(self, law: Callable[[Pairs, Cloud], Tensor]) -> Response:
        """For a law with the queries on its last axis. A radius may hold any number of keys."""

        def respond(queries: Cloud, members: Tensor | None) -> Tensor:
            if self._index is None or not self._radius:
                return law(self(queries, members), queries)
            count = self._index.count(queries.states[..., : self._dimension])
            chunk = max(1, 4 * PAIRS_PER_CHUNK // (len(queries) * count))
            if chunk >= queries.size:
                return law(self(queries, members, count), queries)
            parts = [(slice(None), slice(n, n + chunk)) for n in range(0, queries.size, chunk)]
            answers = [respond(queries[p], None if members is None else members[p]) for p in parts]
            return torch.cat(answers, dim=-1)

        return respond
