"""A fresh sample of any size that imitates some states."""

import numpy as np
from scipy.spatial import KDTree

from swarmfield.arrays import Floats, Ints, rms
from swarmfield.errors import InputError
from swarmfield.geometry import Space

_NEAREST = 6


def resample(
    states: Floats,
    kinds: Ints | None,
    space: Space,
    dimension: int,
    count: int,
    rng: np.random.Generator,
) -> tuple[Floats, Ints]:
    """Distinct draws from a smoothed copy of the states, and the state that each came from.

    Kinds keep their shares as nearly as `count` allows, and each imitates its own states.
    """
    if len(states) < 2:
        raise InputError("A fresh sample needs at least 2 particles to imitate. Drop --particles.")
    labels = np.zeros(len(states), dtype=np.int64) if kinds is None else kinds
    groups = [np.flatnonzero(labels == kind) for kind in np.unique(labels)]
    ends = np.round(np.cumsum([len(group) for group in groups]) * count / len(states)).astype(int)
    drawn, parents = [], []
    for group, share in zip(groups, np.diff(ends, prepend=0), strict=True):
        # A lone member has no spread of its own, so it takes that of the whole cloud.
        imitated = states[group] if len(group) > 1 else states
        sample, parent = _imitated(imitated, space, dimension, int(share), rng)
        drawn.append(states[group] if share == len(group) == 1 else sample)
        parents.append(group[parent % len(group)])
    return np.concatenate(drawn), np.concatenate(parents)


def _imitated(
    states: Floats, space: Space, dimension: int, count: int, rng: np.random.Generator
) -> tuple[Floats, Ints]:
    """Each draw is scattered along the directions to nearby states, so a ring stays a ring.

    On an axis that does not wrap, it is reflected into the arena or the range of the states.
    """
    positions, velocities = states[:, :dimension], states[:, dimension:]
    features = np.hstack([_standardised(space.embed(positions)), _standardised(velocities)])
    nearest = min(_NEAREST, len(states) - 1)
    _, neighbours = KDTree(features).query(features, np.arange(nearest) + 2)
    offsets = states[neighbours] - states[:, None]
    offsets[..., :dimension] = space.displacement(positions[:, None], positions[neighbours])

    parents = np.resize(rng.permutation(len(states)), count)
    scatter = np.zeros((count, states.shape[1]))
    for rank in range(nearest):
        scatter += rng.normal(0, 0.5 / np.sqrt(nearest), (count, 1)) * offsets[parents, rank]

    low, high = states.min(axis=0), states.max(axis=0)
    beyond_low = (states[parents] + scatter - low) % np.where(high > low, 2 * (high - low), np.inf)
    drawn = high - np.abs(beyond_low - (high - low))
    wrapped = space.shift(positions[parents], scatter[:, :dimension])
    if space.curved:
        moving = space.tangent(wrapped, drawn[:, dimension:]) if velocities.size else drawn[:, :0]
        return np.hstack([wrapped, moving]), parents
    np.copyto(drawn[:, :dimension], wrapped, where=space.periods(dimension) > 0)
    if space.walled:
        drawn[:, :dimension] = space.shift(
            space.brought_inside(positions[parents]), scatter[:, :dimension]
        )
    return drawn, parents


def _standardised(vectors: Floats) -> Floats:
    centred: Floats = vectors - vectors.mean(axis=0)
    return centred / (rms(centred) or 1.0)
