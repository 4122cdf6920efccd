"""Intervals, treatments and hidden kinds, where the truth is known."""

import numpy as np
from scipy.spatial import cKDTree

from swarmfield.arrays import Floats

# Allier, Schneider, Innerberger, Heinrich, Bogovic and Saalfeld, "Decomposing heterogeneous
# dynamical systems with graph neural networks". Each row is a kind of receiver.
_RECEIVERS = np.array(
    [
        (1.6233, 1.0413, 1.6012, 1.5615),
        (1.7667, 1.8308, 1.0855, 1.9055),
        (1.7226, 1.7850, 1.0584, 1.8579),
    ]
)
_REACH, _SPREAD = 0.075, 0.005


def _three_kinds(x: Floats, kinds: Floats) -> Floats:
    """A velocity in the periodic unit square."""
    pairs = cKDTree(x % 1, boxsize=1).query_pairs(_REACH, output_type="ndarray")
    own, other = np.concatenate([pairs, pairs[:, ::-1]]).T
    dx = (x[other] - x[own] + 0.5) % 1 - 0.5
    squared, (p1, p2, p3, p4) = np.square(dx).sum(1), _RECEIVERS[kinds[own]].T
    width = 2 * _SPREAD**2
    pull = p1 * np.exp(-(squared**p2) / width) - p3 * np.exp(-(squared**p4) / width)
    sums = np.column_stack([np.bincount(own, pull * each, len(x)) for each in dx.T])
    return sums / np.bincount(own, minlength=len(x)).clip(1)[:, None]


def three_kinds_recording(rng: np.random.Generator, size: int = 4800) -> tuple[Floats, Floats]:
    """Positions (frames, particles, 2) by Euler's steps, as its authors take, and the kinds."""
    kinds, frames = rng.permutation(size) % 3, [rng.random((size, 2))]
    for _ in range(249):
        frames.append((frames[-1] + 0.1 * _three_kinds(frames[-1], kinds)) % 1)
    return np.stack(frames), kinds
