"""Confidence intervals for 1 - error / reference, from errors that are correlated in time."""

import numpy as np
from scipy import stats

from swarmfield.arrays import Floats, Ints, run_starts
from swarmfield.data.tracks import Tracks

FEWEST_BLOCKS = 10
_MOST_BLOCKS = 40
_RESAMPLES = 4000


def resampling_blocks(tracks: Tracks, origins: Ints, horizon: float) -> tuple[Ints, float]:
    """A block for each origin, and how many of those blocks can count as independent.

    Blocks are whole trials where there are ten, and stretches of time otherwise.
    """
    trial = np.cumsum(run_starts(tracks.frame_trials[origins])) - 1
    if trial[-1] + 1 >= FEWEST_BLOCKS:
        return trial, float(trial[-1] + 1)
    # Forecasts that start within a horizon of each other share part of their future.
    spacing = np.diff(tracks.frame_times[origins], prepend=0.0) / horizon
    independent = float(np.where(run_starts(trial), 1.0, np.minimum(spacing, 1.0)).sum())
    count = min(int(np.clip(independent / 4, FEWEST_BLOCKS, _MOST_BLOCKS)), len(origins))
    return np.arange(len(origins)) * count // len(origins), min(independent, count)


def gain_interval(
    errors: Floats, reference: Floats, blocks: Ints, independent: float, seed: int
) -> tuple[float, float] | None:
    """A 95% bootstrap interval over blocks, or None with fewer than ten of them."""
    count = int(blocks.max()) + 1
    if count < FEWEST_BLOCKS:
        return None
    sums = np.stack([np.bincount(blocks, errors), np.bincount(blocks, reference)])
    draws = sums[:, np.random.default_rng(seed).integers(count, size=(_RESAMPLES, count))].sum(-1)
    draws = draws[:, draws[1] > 0]
    ratio = sums[0].sum() / sums[1].sum()
    if ratio == 0:
        return 1.0, 1.0
    bounds = np.quantile(draws[0] / draws[1], [0.975, 0.025]) / ratio
    # The plain bootstrap is too narrow with few blocks, and with blocks that overlap in time.
    freedom = max(independent - 1, 1.0)
    widening = stats.t.ppf(0.975, freedom) / stats.norm.ppf(0.975) * np.sqrt(count / freedom)
    low, high = 1 - ratio * np.minimum(bounds, 1e12 ** (1 / widening)) ** widening
    return float(low), float(high)
