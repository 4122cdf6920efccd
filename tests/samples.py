"""Small recordings with known laws, made without the library."""

from functools import cache

import numpy as np
import pandas as pd

from benchmarks import truths


def flock_table(runs=30, particles=10, frames=31, seed=0, velocities=True):
    x, v = np.random.default_rng(seed).random((2, runs, particles, 2))
    x, v = truths.solve(truths.flock, x, v, every=0.1, frames=frames)
    return truths.table(x, v if velocities else None, every=0.1)


@cache
def noisy_states(law=truths.cohesive, seed=0):
    rng = np.random.default_rng(seed)
    x, v = rng.normal(0, 0.7, (2, 14, 10, 2))
    return truths.solve_noisy(law, x, v, noise=1.0, every=0.04, frames=700, rng=rng)


def noisy_table(law=truths.cohesive, blur=0.0, seed=0):
    x, _ = noisy_states(law, seed)
    return truths.table(x + np.random.default_rng(1).normal(0, blur, x.shape), every=0.04)


def walk(time, *paths):
    """A table of one trial, with one 1-D path for each particle."""
    return pd.concat(pd.DataFrame({"time": time, "id": n, "x": x}) for n, x in enumerate(paths))


def states_table(states, order=2):
    """One cloud, (particles, order x d) with d up to 3, as a file of states."""
    axes = "xyz"[: states.shape[1] // order]
    return pd.DataFrame(states, columns=[*axes, *(f"v{axis}" for axis in axes if order == 2)])
