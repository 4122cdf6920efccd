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
    runs: int = 1,
) -> tuple[Floats, Ints]:
    """`count` distinct draws a run from a smoothed copy of the states, and the parent of each.

    Every run has each kind, in about its share, and each kind imitates its own states.
    """
    if len(states) < 2:
        raise InputError("A fresh sample needs at least 2 particles to imitate. Drop `particles`.")
    labels = np.zeros(len(states), dtype=np.int64) if kinds is None else kinds
    groups = [np.flatnonzero(labels == kind) for kind in np.unique(labels)]
    if count < len(groups):
        raise InputError(f"There are {len(groups)} kinds, so give `particles` at least that many.")
    drawn, parents = [], []
    for group, share in zip(groups, _shares(np.array(list(map(len, groups))), count), strict=True):
        imitated = states[group] if len(group) > 1 else states
        sample, parent = _imitated(imitated, space, dimension, runs * share, rng)
        if len(group) == 1:  # it has no spread of its own, so it borrows that of the others
            moved = space.displacement(states[parent, :dimension], sample[:, :dimension])
            origin = space.brought_inside(states[group, :dimension]).repeat(len(sample), axis=0)
            moving = states[group, dimension:] + (sample - states[parent])[:, dimension:]
            sample = np.hstack(space.travel(origin, moved, moving))
        drawn.append(sample.reshape(runs, share, -1))
        parents.append(group[parent % len(group)].reshape(runs, share))
    return np.hstack(drawn).reshape(runs * count, -1), np.hstack(parents).ravel()


def _shares(sizes: Ints, count: int) -> list[int]:
    wanted = sizes * count / sizes.sum()
    shares = np.maximum(wanted.astype(np.int64), 1)
    while excess := shares.sum() - count:
        adjustable = (shares > 1) | (excess < 0)
        candidates = np.where(adjustable, np.sign(excess) * (shares - wanted), -np.inf)
        shares[candidates.argmax()] -= np.sign(excess)
    return [int(share) for share in shares]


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
        inside = space.brought_inside(positions[parents])
        drawn[:, :dimension] = space.shift(inside, scatter[:, :dimension])
    return drawn, parents


def _standardised(vectors: Floats) -> Floats:
    centred: Floats = vectors - vectors.mean(axis=0)
    return centred / (rms(centred) or 1.0)
