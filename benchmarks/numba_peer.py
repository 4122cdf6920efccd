"""The flock's direct sum in Numba: parallel over particles, vectorised, and in float32."""

import numpy as np
from numba import njit, prange

from swarmfield.arrays import Floats


@njit(parallel=True, fastmath=True, error_model="numpy")
def _sum(queries: Floats, x: Floats, y: Floats, vx: Floats, vy: Floats) -> Floats:
    found = np.empty((len(queries), 2), dtype=np.float32)
    for i in prange(len(queries)):
        own_x, own_y, own_vx, own_vy = queries[i]
        ax = ay = np.float32(0)
        for j in range(len(x)):
            dx, dy = x[j] - own_x, y[j] - own_y
            weight = np.float32(1) / (np.float32(1) + dx * dx + dy * dy)
            ax += weight * (vx[j] - own_vx)
            ay += weight * (vy[j] - own_vy)
        found[i, 0], found[i, 1] = ax / len(x), ay / len(x)
    return found


def direct_sum(queries: Floats, cloud: Floats) -> Floats:
    return _sum(queries.astype(np.float32), *np.ascontiguousarray(cloud.T, dtype=np.float32))
