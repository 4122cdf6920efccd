"""Swaps of identity: two particles that each turn up where the other was heading.

That tells far more than one odd step does, so it finds swaps that the noise would otherwise hide.
"""

import numpy as np

from swarmfield.arrays import Floats, Ints
from swarmfield.geometry.space import Space

_ASTRAY = 3.0  # times the usual miss
_BETTER = 2.0  # how many times nearer each must be to the other's course than to its own


def find_swaps(
    space: Space, positions: Floats, misses: Floats, usual_miss: Floats, frame: Ints
) -> Ints:
    """Pairs of rows, (swaps, 2). `misses` lead from where each row was expected to where it is."""
    sizes = np.linalg.norm(misses, axis=1)
    astray = np.flatnonzero(sizes > _ASTRAY * usual_miss)
    astray = astray[np.bincount(frame[astray])[frame[astray]] > 1]
    if not len(astray):
        return np.empty((0, 2), dtype=np.int64)
    # One more axis holds the frames further apart than any miss, so that one tree serves them all.
    layer = frame[astray, None] * sizes[astray].max()
    expected = np.hstack([positions[astray] - misses[astray], layer])
    found = space.tree(expected).query(np.hstack([positions[astray], layer]))
    distance, nearest = map(np.asarray, found)
    fits = _BETTER * distance < sizes[astray]
    own = np.arange(len(astray))
    mutual = fits & fits[nearest] & (nearest[nearest] == own) & (own < nearest)
    return np.column_stack([astray[mutual], astray[nearest[mutual]]])
