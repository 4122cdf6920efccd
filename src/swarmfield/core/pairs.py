"""Who attends to whom: every particle, or the k nearest by a KD-tree.

Pair tensors have the coordinate axis first, (d, batch, queries, keys), so that their long axes
are the contiguous ones. That is several times faster than a trailing axis of two or three.
"""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from swarmfield.arrays import Floats
from swarmfield.core.cloud import Cloud, normalised
from swarmfield.geometry import Space

_FAR = 1e100


@dataclass(frozen=True)
class Pairs:
    dx: Tensor  # from query to key
    dv: Tensor  # with no coordinates at order 1
    weights: Tensor  # (batch, queries or 1, keys); they sum to one, or to zero with no key

    def mean(self, vectors: Tensor) -> Tensor:
        """The weighted mean over keys, as (batch, queries, d)."""
        return (self.weights * vectors).sum(-1).movedim(0, -1)


class PairFinder:
    """Pairs queries with the keys of one Cloud: all of them, or the nearest `neighbours`.

    All pairs include the particle itself. The nearest exclude it by index, so that two particles
    at one point still see each other.
    """

    def __init__(self, cloud: Cloud, space: Space, order: int, neighbours: int | None) -> None:
        self._cloud, self._space = cloud, space
        self._dimension = cloud.states.shape[-1] // order
        self._keys = cloud.states.movedim(-1, 0).contiguous()
        self._index = None
        if neighbours is not None:
            self._index = NearestIndex(cloud, space, self._dimension, neighbours)

    def __call__(self, queries: Cloud, members: Tensor | None) -> Pairs:
        d = self._dimension
        if self._index is None:
            keys, weights = self._keys[:, :, None], self._cloud.weights[:, None]
        else:
            slots, found = self._index.query(queries.states[..., :d], members)
            keys = self._keys.flatten(1).index_select(1, slots.flatten()).view(-1, *slots.shape)
            weights = self._cloud.weights.flatten()[slots] * found
        own = queries.states.movedim(-1, 0).contiguous()[..., None]
        dx = self._space.displacement(own[:d].movedim(0, -1), keys[:d].movedim(0, -1))
        return Pairs(dx.movedim(-1, 0), keys[d:] - own[d:], normalised(weights))


class NearestIndex:
    """One tree for the whole batch: an extra axis holds its clouds far apart."""

    def __init__(self, cloud: Cloud, space: Space, dimension: int, neighbours: int) -> None:
        positions = cloud.states[..., :dimension]
        self._size = cloud.size
        self._count = max(1, min(neighbours, cloud.size))
        self._slots = np.flatnonzero(cloud.present.cpu().numpy())
        self._tree = space.tree(self._lifted(positions)[self._slots])

    def query(self, positions: Tensor, members: Tensor | None) -> tuple[Tensor, Tensor]:
        """Indices into the flattened batch, (batch, queries, k), and which of them are real."""
        ranks = np.arange(self._count + (members is not None)) + 1
        _, hits = self._tree.query(self._lifted(positions), ranks, distance_upper_bound=_FAR / 2)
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
