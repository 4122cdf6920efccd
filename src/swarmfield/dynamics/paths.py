"""Where a Cloud will go: random draws of its path, and the path that is expected.

`forecast`, the scores and the challenges all take their paths from here. A path has the shape
(outputs, batch, particles, order x d). Its first d numbers are the displacement since the start,
which a periodic box does not wrap, so that paths can be averaged. The velocity follows at order 2.
In a scenario, a particle has NaN while it is not there, or is not in most of the draws.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import torch

from swarmfield.arrays import Floats, Ints
from swarmfield.core import Cloud, Field, describe, replaced
from swarmfield.dynamics.scenario import ROW, Scenario, in_their_places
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
    scenario: Scenario | None = None,
) -> Floats:
    """The run of a law without noise; with noise, the mean of so many antithetic pairs of draws.

    The two draws of a pair have opposite noise, so their mean is exact for a linear law. Laws that
    are given one seed feel the same noise, which then cancels from a comparison of them.

    A law with memory knows its expected path for a while, better than a few draws do. Draws then
    only continue it, and add what a scenario changes.
    """
    quiet, imposed = quiet_time(field), bool(scenario and scenario.imposes)
    if not field.noise or (outputs[-1] <= quiet and not imposed):
        return _run(field, cloud, start, outputs, None, scenario, tolerance)

    def mean(times: Sequence[float], scenario: Scenario | None) -> Floats:
        laws = (field, replaced(field, noise=-(field.noise or 0.0)))
        total, count = np.zeros((2, len(times), *cloud.states.shape))
        for law in laws:
            for some in _draws(law, cloud, start, times, pairs, seed, scenario):
                total += np.nansum(some, axis=0)
                count += np.isfinite(some).sum(axis=0)
        return np.where(count >= pairs, total / count.clip(1), np.nan)

    # What it knows allows for how inputs usually change, and not for who arrives.
    if not quiet or (scenario and (scenario.inputs or scenario.has_arrivals)):
        return mean(outputs, scenario)
    handover = max(
        [describe(field).lookahead * (field.step or 0), *(t for t in outputs if t <= quiet)]
    )
    known, places = np.unique(np.minimum(outputs, handover), return_inverse=True)
    times, free = sorted({*known.tolist(), *outputs}), scenario and replace(scenario, paths=None)
    drawn = mean(times, scenario)
    unimposed = mean(known.tolist(), free) if imposed else drawn[: len(known)]
    gain = _run(field, cloud, start, known.tolist(), None, free, tolerance) - unimposed
    if scenario and scenario.paths:  # a path is followed exactly
        gain[:, scenario.paths.keys[cloud.columns[ROW].cpu().numpy()] >= 0] = 0.0
    return np.asarray(drawn[np.searchsorted(times, outputs)] + np.nan_to_num(gain)[places])


def drawn_paths(
    field: Field,
    cloud: Cloud,
    start: float,
    outputs: Sequence[float],
    count: int,
    seed: int,
    scenario: Scenario | None = None,
) -> Floats:
    """Independent draws, each of every group as a whole, along a new first axis."""
    if not field.noise:
        run = _run(field, cloud, start, outputs, None, scenario)
        return np.broadcast_to(run, (count, *run.shape))
    return np.concatenate(list(_draws(field, cloud, start, outputs, count, seed, scenario)))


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
    field: Field,
    cloud: Cloud,
    start: float,
    outputs: Sequence[float],
    count: int,
    seed: int,
    scenario: Scenario | None,
) -> Iterator[Floats]:
    """As many at a time as can share a run."""
    shares = in_batches(np.arange(count), len(cloud) * cloud.size, len(outputs))
    seeds = np.random.default_rng(seed).integers(2**62, size=len(shares))
    for share, own_seed in zip(shares, seeds, strict=True):
        copies = cloud[torch.arange(len(cloud), device=cloud.states.device).repeat(len(share))]
        rng = torch.Generator().manual_seed(int(own_seed))
        run = _run(field, copies, start, outputs, rng, scenario)
        yield run.reshape(len(outputs), len(share), *cloud.states.shape).swapaxes(0, 1)


@torch.no_grad()
def _run(
    field: Field,
    cloud: Cloud,
    start: float,
    outputs: Sequence[float],
    rng: torch.Generator | None,
    scenario: Scenario | None,
    tolerance: float = 0.0,
) -> Floats:
    path = np.empty((len(outputs), *cloud.states.shape))
    solver = solver_for(field, rng, tolerance, stepwise=bool(scenario and scenario.imposes))
    for index, state in enumerate(advance(field, cloud, start, outputs, solver, scenario=scenario)):
        values = torch.cat([state.travelled, state.velocity], dim=-1)
        if scenario and not scenario.recorded:
            values = in_their_places(state, values, cloud.size)
        path[index] = values.cpu().numpy()
    return path
