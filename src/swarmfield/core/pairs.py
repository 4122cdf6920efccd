"""Who attends to whom: every particle, or by a KD-tree the k nearest or those within a radius.

Pair tensors have the coordinate axis first, (d, batch, queries, keys), so that their long axes
are the contiguous ones. That is several times faster than a trailing axis of two or three.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from swarmfield.arrays import Floats
from swarmfield.core.chunks import PAIRS_PER_CHUNK
from swarmfield.core.cloud import Cloud, normalised
from swarmfield.core.field import Response
from swarmfield.errors import InputError
from swarmfield.geometry import Space

_FAR = 1e100


@dataclass(frozen=True)
class Pairs:
    dx: Tensor  # from query to key
    dv: Tensor  # with no coordinates at order 1
    weights: Tensor  # (batch, queries or 1, keys); under a mean they sum to one, or to zero
    kinds: Tensor | None = None  # of the keys, shaped like the weights

    def mean(self, vectors: Tensor) -> Tensor:
        """The weighted mean over keys, as (batch, queries, d)."""
        return (self.weights * vectors).sum(-1).movedim(0, -1)

    def local_mean(self, vectors: Tensor, reach: float) -> Tensor:
        """As `mean`, with each weight times exp(-r^2 / (2 reach^2))."""
        # As a softmax, so that a probe far from every particle does not divide 0 by 0.
        logits = self.weights.log() - self.dx.square().sum(0) / (2 * reach**2)
        influence = logits.clamp_min(torch.finfo(logits.dtype).min).softmax(-1)
        return (influence * (self.weights > 0) * vectors).sum(-1).movedim(0, -1)


class PairFinder:
    """Pairs queries with the keys of one Cloud: all, the nearest `neighbours`, or a `radius`.

    A mean over all, or over a radius, includes the particle itself. The nearest, and a sum,
    exclude it by index, so that two particles at one point still see each other. With `sum_over`,
    the weights are divided by that number, in place of their own total.
    """

    def __init__(
        self,
        cloud: Cloud,
        space: Space,
        order: int,
        neighbours: int | None,
        radius: float | None = None,
        sum_over: float | None = None,
    ) -> None:
        self._cloud, self._space, self._sum_over = cloud, space, sum_over
        self._dimension = cloud.states.shape[-1] // order
        self._keys = cloud.states.movedim(-1, 0).contiguous()
        self._index, self._without_itself = None, bool(neighbours or sum_over)
        if neighbours or radius:
            self._index = NearestIndex(cloud, space, self._dimension, neighbours, radius)

    def __call__(self, queries: Cloud, members: Tensor | None, count: int | None = None) -> Pairs:
        d, kinds = self._dimension, self._cloud.kinds
        if self._index is None:
            keys, weights = self._keys[:, :, None], self._cloud.weights[:, None]
            kinds = None if kinds is None else kinds[:, None]
        else:
            itself = members if self._without_itself else None
            slots, found = self._index.query(queries.states[..., :d], itself, count)
            keys = self._keys.flatten(1).index_select(1, slots.flatten()).view(-1, *slots.shape)
            weights = self._cloud.weights.flatten()[slots] * found
            kinds = None if kinds is None else kinds.flatten()[slots]
        own = queries.states.movedim(-1, 0).contiguous()[..., None]
        dx = self._space.displacement(own[:d].movedim(0, -1), keys[:d].movedim(0, -1))
        weights = weights / self._sum_over if self._sum_over else normalised(weights)
        return Pairs(dx.movedim(-1, 0), keys[d:] - own[d:], weights, kinds)

    def answering(self, law: Callable[[Pairs, Cloud], Tensor]) -> Response:
        """For a law with the queries on its last axis. A radius may hold any number of keys."""

        def respond(queries: Cloud, members: Tensor | None) -> Tensor:
            count = (
                None
                if self._index is None
                else self._index.count(queries.states[..., : self._dimension])
            )
            chunk = max(1, 4 * PAIRS_PER_CHUNK // (len(queries) * (count or 1)))
            if chunk >= queries.size:
                return law(self(queries, members, count), queries)
            parts = [(slice(None), slice(n, n + chunk)) for n in range(0, queries.size, chunk)]
            answers = [respond(queries[p], None if members is None else members[p]) for p in parts]
            return torch.cat(answers, dim=-1)

        return respond


def require_unambiguous(radius: float | None, space: Space) -> None:
    periods = space.periods(space.dimension or 0)
    if radius and (2 * radius > periods[periods > 0]).any():
        raise InputError(
            f"The `radius` is {radius:g}, so in {space} it would reach one particle from both "
            "sides. It can be at most half the shortest period."
        )


class NearestIndex:
    """One tree for the whole batch: an extra axis holds its clouds far apart."""

    def __init__(
        self,
        cloud: Cloud,
        space: Space,
        dimension: int,
        neighbours: int | None,
        radius: float | None = None,
    ) -> None:
        positions = cloud.states[..., :dimension]
        self._size, self._neighbours, self._radius = cloud.size, neighbours, radius or _FAR / 2
        self._slots = np.flatnonzero(cloud.present.cpu().numpy())
        self._tree = space.tree(self._lifted(positions)[self._slots])

    def count(self, positions: Tensor) -> int:
        """The most keys that any of these queries has."""
        if self._neighbours:
            return min(self._neighbours, self._size)
        points = self._lifted(positions)
        return int(
            np.max(self._tree.query_ball_point(points, self._radius, return_length=True)) or 1
        )

    def query(
        self, positions: Tensor, members: Tensor | None, count: int | None = None
    ) -> tuple[Tensor, Tensor]:
        """Indices into the flattened batch, (batch, queries, k), and which of them are real."""
        ranks = np.arange((count or self.count(positions)) + (members is not None)) + 1
        _, hits = self._tree.query(
            self._lifted(positions), ranks, distance_upper_bound=self._radius
        )
        slots = np.append(self._slots, -1)[hits].reshape(*positions.shape[:2], -1)
        first_slot = np.arange(len(positions))[:, None, None] * self._size
        if members is not None:
            itself = slots == members.cpu().numpy()[..., None] + first_slot
            slots = np.where(itself.cumsum(-1)[..., :-1] > 0, slots[..., 1:], slots[..., :-1])
        found = torch.from_numpy(slots >= 0).to(positions.device)
        return torch.from_numpy(np.maximum(slots, first_slot)).to(positions.device), found

    @staticmethod
    def _lifted(positions: Tensor) -> Floats:
        points = positions.detach().double().cpu().numpy()
        # A run that has blown up must reach the integrator's check, not crash the tree.
        points = np.nan_to_num(points).clip(-_FAR / 1e6, _FAR / 1e6)
        height = np.broadcast_to(
            np.arange(len(points))[:, None, None] * _FAR, points[..., :1].shape
        )
        return np.concatenate([points, height], axis=-1).reshape(-1, points.shape[-1] + 1)
