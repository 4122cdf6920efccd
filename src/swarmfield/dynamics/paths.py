"""Where a Cloud will go: random draws of its path, and the path that is expected.

`forecast`, the scores and the challenges all take their paths from here. A path has the shape
(outputs, batch, particles, order x d). Its first d numbers are the displacement since the start,
which a periodic box does not wrap, so that paths can be averaged. The velocity follows at order 2.
"""

from collections.abc import Iterator, Sequence

import numpy as np
import torch

from swarmfield.arrays import Floats, Ints
from swarmfield.core import Cloud, Field, describe, replaced
from swarmfield.dynamics.step import advance, solver_for

# These bound the memory of one run.
_MOST_PARTICLES = 2**15
_MOST_STATES = 2**22  # over all outputs


def expected_path(
    field: Field,
    cloud: Cloud,
    start: float,
    outputs: Sequence[float],
    pairs: int,
    seed: int,
    tolerance: float = 0.0,
) -> Floats:
    """The run of a law without noise; with noise, the mean of so many antithetic pairs of draws.

    The two draws of a pair have opposite noise, so their mean is exact for a linear law. Laws that
    are given one seed feel the same noise, which then cancels from a comparison of them.
    """
    quiet = quiet_time(field)
    early = [time for time in outputs if time <= quiet]
    later = list(outputs[len(early) :])
    if not later:
        return _run(field, cloud, start, outputs, None, tolerance)
    # A law with memory knows its expected path up to here, and the draws only continue it.
    handover = [max([describe(field).lookahead * (field.step or 0), *early])] if quiet else []
    laws = (field, replaced(field, noise=-(field.noise or 0.0)))
    draws = (_draws(law, cloud, start, handover + later, pairs, seed) for law in laws)
    total = sum(some.sum(axis=0) for each in draws for some in each)
    mean: Floats = np.asarray(total) / (2 * pairs)
    if not handover:
        return mean
    run = _run(field, cloud, start, sorted({*early, *handover}), None, tolerance)
    return np.concatenate([run[: len(early)], run[-1] + mean[1:] - mean[0]])


def drawn_paths(
    field: Field, cloud: Cloud, start: float, outputs: Sequence[float], count: int, seed: int
) -> Floats:
    """Independent draws, each of every group as a whole, along a new first axis."""
    if not field.noise:
        run = _run(field, cloud, start, outputs, None)
        return np.broadcast_to(run, (count, *run.shape))
    return np.concatenate(list(_draws(field, cloud, start, outputs, count, seed)))


def quiet_time(field: Field) -> float:
    """For how long the run without noise is itself the expected path."""
    if not field.noise:
        return np.inf
    steps = describe(field).lookahead
    # The margin is for a recording's clock, whose times are rounded.
    return (steps + 0.05) * field.step if steps and field.step else 0.0


def in_batches(clouds: Ints, size: int, outputs: int, draws: int = 1) -> list[Ints]:
    """Clouds of this size, in batches whose paths are small enough to hold."""
    each = min(_MOST_PARTICLES // size, _MOST_STATES // (size * outputs * draws))
    return np.array_split(clouds, -(-len(clouds) // max(each, 1)))


def _draws(
    field: Field, cloud: Cloud, start: float, outputs: Sequence[float], count: int, seed: int
) -> Iterator[Floats]:
    """As many at a time as can share a run."""
    shares = in_batches(np.arange(count), len(cloud) * cloud.size, len(outputs))
    seeds = np.random.default_rng(seed).integers(2**62, size=len(shares))
    for share, own_seed in zip(shares, seeds, strict=True):
        copies = cloud[torch.arange(len(cloud), device=cloud.states.device).repeat(len(share))]
        run = _run(field, copies, start, outputs, torch.Generator().manual_seed(int(own_seed)))
        yield run.reshape(len(outputs), len(share), *cloud.states.shape).swapaxes(0, 1)


@torch.no_grad()
def _run(
    field: Field,
    cloud: Cloud,
    start: float,
    outputs: Sequence[float],
    rng: torch.Generator | None,
    tolerance: float = 0.0,
) -> Floats:
    path = np.empty((len(outputs), *cloud.states.shape))
    states = advance(field, cloud, start, outputs, solver_for(field, rng, tolerance))
    for index, state in enumerate(states):
        path[index] = torch.cat([state.travelled, state.velocity], dim=-1).cpu().numpy()
    return path
