"""Names for NumPy array types, and the few array helpers that several packages share."""

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Flags = NDArray[np.bool_]


def rms(vectors: Floats) -> float:
    """Root mean square length of vectors along the last axis; 0 when there are none."""
    return float(np.sqrt(np.square(vectors).sum(-1).mean())) if vectors.size else 0.0


def spread_evenly(items: Ints, most: int) -> Ints:
    """At most `most` of the items, at even intervals from the first to the last."""
    if len(items) <= most:
        return items
    return items[np.linspace(0, len(items) - 1, most).round().astype(np.int64)]


def fixed_sample(items: Ints, most: int) -> Ints:
    """At most `most` of the items, the same on every call. A stride could follow one particle."""
    if len(items) <= most:
        return items
    return np.sort(np.random.default_rng(0).choice(items, most, replace=False))


def reordered(rows: Ints, priority: Floats) -> Ints:
    """Each frame's rows by rising priority, with the padding (-1) last."""
    return np.take_along_axis(rows, np.argsort(np.where(rows < 0, np.inf, priority)), axis=1)


def run_starts(*keys: NDArray[np.generic]) -> Flags:
    """True at the first item and wherever any key differs from the item before."""
    starts = np.zeros(len(keys[0]), dtype=bool)
    starts[:1] = True
    for key in keys:
        starts[1:] |= key[1:] != key[:-1]
    return starts


def place_in_run(starts: Flags) -> Ints:
    """How many items precede each one since the last start."""
    index = np.arange(len(starts))
    return index - np.maximum.accumulate(np.where(starts, index, 0))
