"""Integrate a Field from a Cloud: choose the method, and stop at every switch."""

import bisect
from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise

import torch

from swarmfield.core.cloud import Cloud
from swarmfield.core.field import Field
from swarmfield.dynamics.adaptive import run_adaptive
from swarmfield.dynamics.fixed import run_fixed
from swarmfield.dynamics.piece import Piece
from swarmfield.dynamics.sharding import WHOLE, Shard
from swarmfield.dynamics.stepping import Phase


@torch.no_grad()
def integrate(
    field: Field,
    cloud: Cloud,
    start: float,
    outputs: Sequence[float],
    rng: torch.Generator | None = None,
    tolerance: float = 0.0,
    shard: Shard = WHOLE,
    watch: Callable[[float], None] = lambda t: None,
) -> Iterator[Phase]:
    """The phase at each of the rising times `outputs`, counted from `start`.

    The field's noise is drawn from `rng`, and left out without one. A `tolerance` above the
    field's own buys speed. Raises DivergenceError after the last output that it could reach.
    """
    noise = (field.noise or 0.0) if rng is not None else 0.0
    end = start + outputs[-1]
    field.require_within(start, end)
    switches = ((t, _snapped(t - start, outputs)) for t in sorted(set(field.switch_times)))
    inner = [(t, elapsed) for t, elapsed in switches if 0 < elapsed < outputs[-1]]
    edges = [(start, 0.0), *inner, (end, outputs[-1])]
    phase = Phase.at_start(field, cloud)
    for (begins, first), (ends, last) in pairwise(edges):
        if first == last:
            continue
        wanted = [output - first for output in outputs if first < output <= last]
        piece = Piece(begins, ends, sorted({*wanted, last - first}), shard, watch)
        if noise or field.step is not None or field.space.walled:
            run = run_fixed(field, phase, piece, noise, rng or torch.Generator())
        else:
            run = run_adaptive(field, phase, piece, max(tolerance, field.tolerance))
        for index, phase in enumerate(run):
            if index < len(wanted):
                yield phase


def _snapped(elapsed: float, outputs: Sequence[float]) -> float:
    """A switch and an output that differ by rounding are one time."""
    index = bisect.bisect(outputs, elapsed)
    close = (t for t in outputs[max(index - 1, 0) : index + 1] if abs(t - elapsed) < 1e-13 * t)
    return next(close, elapsed)
