"""Tests and intervals in which each trial is one observation."""

import math
from collections import Counter
from itertools import combinations

import numpy as np
from scipy.special import stdtr, stdtrit

from swarmfield.arrays import Floats, Ints

LEVEL = 0.05
MARGIN = 0.02  # the fit's own error can differ by this share between two conditions
_PERMUTATIONS, _AT_ONCE = 10_000, 2_000_000


def least_p_value(sizes: Ints) -> float:
    """That levels of these sizes could give. A lone trial shows no scatter, and so gives none."""
    if sizes.min() < 2:
        return 1.0
    orders = math.factorial(sizes.sum()) // math.prod(map(math.factorial, sizes))
    return math.prod(map(math.factorial, Counter(sizes.tolist()).values())) / orders


def p_value(departures: Floats, levels: Ints, rng: np.random.Generator) -> float:
    """That the levels' means differ by no more than the margin, in any of these directions.

    It is the larger of two. Shuffling the levels among the trials assumes no distribution, but
    equal scatter. Welch's test allows unequal scatter, but trusts a handful of trials too much.
    """
    if (least := least_p_value(np.bincount(levels))) == 1:
        return 1.0
    welch, beaten = _welch(departures, levels[None])[0], 0
    at_once = max(1, min(_AT_ONCE // len(levels), _PERMUTATIONS))
    for _ in range(rounds := _PERMUTATIONS // at_once):
        shuffled = rng.permuted(np.tile(levels, (at_once, 1)), axis=1)
        beaten += int((_welch(departures, shuffled) <= welch * (1 + 1e-6)).sum())
    return min(1.0, max(float(welch), (1 + beaten) / (1 + rounds * at_once), least))


def _welch(values: Floats, levels: Ints) -> Floats:
    """For each row of levels, the least p-value after Bonferroni's correction.

    The first direction has half of the chance, and the others share the rest.
    """
    summaries = []
    for level in range(levels.max() + 1):
        count, chosen = np.sum(levels[0] == level), levels == level
        means = chosen @ values / count
        errors = (chosen @ np.square(values) / count - np.square(means)) / (count - 1)
        summaries.append((means, errors.clip(1e-30), count))
    found = []
    for (one, e1, n1), (other, e2, n2) in combinations(summaries, 2):
        excess = (np.abs(one - other) - MARGIN) / np.sqrt(e1 + e2)
        found.append(2 * stdtr(_freedom(e1, n1, e2, n2), -excess))
    corrections = np.append(2, np.full(values.shape[1] - 1, 2 * (values.shape[1] - 1)))
    return np.asarray((np.min(found, axis=0) * corrections).min(axis=1) * len(found))


def _freedom(e1: Floats, n1: int, e2: Floats, n2: int) -> Floats:
    """Satterthwaite's, for a sum of two squared standard errors."""
    share = e1 / (e1 + e2)
    return np.asarray(1 / (share**2 / (n1 - 1) + (1 - share) ** 2 / (n2 - 1)))


def jackknife_error(without: Floats) -> Floats:
    """The standard error of a quantity, from its values with each trial left out in turn."""
    return np.asarray(np.sqrt(len(without) - 1) * without.std(axis=0))


def reach(without: Floats) -> Floats:
    """Half the width of its 95% interval, which is NaN for one trial."""
    return np.asarray(stdtrit(len(without) - 1, 1 - LEVEL / 2) * jackknife_error(without))


def ratio_interval(sizes: Floats, errors: Floats, counts: Ints) -> tuple[float, float] | None:
    """Of the second size over the first, by Fieller's method. None if the first may be zero."""
    ratio, variances = sizes[1] / sizes[0], np.square(errors / sizes[0]).clip(1e-30)
    freedom = _freedom(ratio**2 * variances[0], counts[0], variances[1], counts[1])
    first, second = stdtrit(freedom, 1 - LEVEL / 2) ** 2 * variances
    if not first < 1:
        return None
    half = math.sqrt(first * ratio**2 + second * (1 - first))
    return max(float((ratio - half) / (1 - first)), 0.0), float((ratio + half) / (1 - first))
