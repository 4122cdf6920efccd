"""The 1-Wasserstein distance, between two clouds. POT solves each problem."""

import warnings

import numpy as np
from numpy.typing import ArrayLike
from torch import Tensor

from swarmfield.arrays import Floats
from swarmfield.core.cloud import Cloud
from swarmfield.errors import InputError, require_whole
from swarmfield.geometry import Flat, Space

MOST_PAIRS = 36_000_000  # a solve then takes about 2 GB and a minute
_MOST_PIVOTS = 2_000_000_000


def wasserstein(
    first: Cloud | Tensor | ArrayLike,
    second: Cloud | Tensor | ArrayLike,
    *,
    space: Space | None = None,
    sample: int | None = None,
    seed: int = 0,
) -> float:
    """Measure how different two groups are, by the 1-Wasserstein distance W1.

    W1 is the smallest mean distance that the particles of one group must be moved to turn it into
    the other. It is also called the earth mover's distance. The groups may differ in size.

    Args:
        first: A Cloud of one group, whose weights are used, or an array (particles, numbers).
        second: The other group, in either form.
        space: The geometry in which distances are measured. By default it is open space.
        sample: Draw so many particles from a larger group. The result is then an estimate, which
            tends to be too large.
        seed: The seed of that sample.

    Returns:
        The distance, in the units of the states. It is exact unless a sample was drawn.

    Examples:
        >>> import swarmfield as sf
        >>> sf.wasserstein([[0, 0], [9, 9]], [[9, 9], [3, 4]])  # half of the group moves by 5
        2.5
    """
    require_whole("sample", sample)
    require_whole("seed", seed, least=0)
    rng = np.random.default_rng(seed)
    (x, a), (y, b) = (_measure(cloud, sample, rng) for cloud in (first, second))
    if x.shape[1] != y.shape[1]:
        raise InputError(
            f"One cloud's states have {x.shape[1]} numbers and the other's {y.shape[1]}. "
            "Give both the same."
        )
    space = space or Flat()
    if not isinstance(space, Space) or x.shape[1] < (space.dimension or 0):
        raise InputError(f"{space} is no Space for these states. Give the `space` of their tracks.")
    if x.shape[1] == 1 and space == Flat():
        import ot

        return float(ot.wasserstein_1d(x[:, 0], y[:, 0], a, b))
    return float(np.vdot(*transport(x, y, space, (a, b))))


def transport(
    x: Floats, y: Floats, space: Space, masses: tuple[Floats, Floats] | None = None, power: int = 1
) -> tuple[Floats, Floats]:
    """The plan (x, y) of least mean distance to this power, and the distances."""
    import ot  # slow to import

    if len(x) * len(y) > MOST_PAIRS:
        raise InputError(
            f"The exact distance between {len(x):,} and {len(y):,} particles needs more than "
            f"{MOST_PAIRS:,} pairs. Pass sample=2000 for an estimate."
        )
    # From differences, since the expanded square loses all its digits far from the origin.
    parts = np.array_split(x, len(x) * y.size // 2**22 + 1)
    steps = (space.displacement(part[:, None], y) for part in parts)
    distances = np.vstack([np.linalg.norm(each, axis=-1) for each in steps])
    costs = (distances / (distances.max() or 1.0)) ** power
    with warnings.catch_warnings(action="ignore"):
        plan, log = ot.emd(*(masses or ([], [])), costs, numItermax=_MOST_PIVOTS, log=True)
    if log["result_code"] != 1:
        raise InputError(
            f"The transport solver did not converge ({log['warning']}). Pass sample=2000 for an "
            "estimate."
        )
    return plan, distances


def _measure(
    given: Cloud | Tensor | ArrayLike, sample: int | None, rng: np.random.Generator
) -> tuple[Floats, Floats]:
    cloud = given if isinstance(given, Cloud) else Cloud(given)
    if len(cloud) != 1:
        raise InputError(f"This is a batch of {len(cloud)} clouds. Give one, as in cloud[:1].")
    cloud = cloud.alone(0)
    states, weights = (t[0].detach().double().cpu().numpy() for t in (cloud.states, cloud.weights))
    if not states.size or not np.isfinite(states).all():
        raise InputError("A cloud is empty, or has a state that is not finite. Leave those out.")
    if sample is not None and len(states) > sample:
        equal = bool((weights == weights[0]).all())
        states = rng.choice(states, sample, replace=not equal, p=weights / weights.sum())
        weights = np.ones(sample)
    return states, weights / weights.sum()
