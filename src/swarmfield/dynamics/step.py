"""The one step: `advance` moves a Cloud under a Field, by whichever solver it is given.

Training, forecasts, scores, `simulate`, `rollout` and steering all call it, so they treat walls,
noise and switches alike. Gradients flow through it wherever they are being recorded.
"""

import bisect
import math
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import pairwise

import torch

from swarmfield.core import Cloud, Field, describe
from swarmfield.dynamics.dormand_prince import DormandPrince
from swarmfield.dynamics.draws import Draws
from swarmfield.dynamics.heun import Heun
from swarmfield.dynamics.sharding import WHOLE, Shard
from swarmfield.dynamics.solver import Piece, Solver
from swarmfield.dynamics.state import State


def advance(
    field: Field,
    cloud: Cloud,
    start: float,
    outputs: Sequence[float],
    solver: Solver,
    shard: Shard = WHOLE,
    watch: Callable[[float], None] = lambda t: None,
) -> Iterator[State]:
    """The state at each of the rising times `outputs`, which are counted from `start`.

    Raises DivergenceError after the last output that it could reach.
    """
    field.require_within(start, start + outputs[-1])
    state = starting_state(field, start, cloud, shard)

    def settled(state: State) -> State:
        return state.settled() if solver.settles else state

    for (begins, first), (ends, last) in pairwise(_edges(field, start, outputs)):
        wanted = [output - first for output in outputs if first < output <= last]
        piece = Piece(field, begins, ends, sorted({*wanted, last - first}), shard, watch)
        state, waiting = solver.begin(piece, state), deque(enumerate(piece.outputs))
        while waiting:
            step = solver.step(piece, state)
            state = settled(step.last)
            while waiting and waiting[0][1] <= step.end:
                index, time = waiting.popleft()
                found = step.at(time)
                if index < len(wanted):
                    yield state if found is step.last else settled(found)


def solver_for(field: Field, rng: torch.Generator | None = None, tolerance: float = 0.0) -> Solver:
    """Adaptive steps where the field allows them. A `tolerance` above its own buys speed.

    The field's noise is drawn from `rng`, and is left out without one.
    """
    noise = (field.noise or 0.0) if rng is not None else 0.0
    if describe(field).memory:
        return Draws(math.copysign(1.0, noise), rng if noise else None)
    if noise or field.step is not None or field.space.walled:
        return Heun(noise, rng)
    return DormandPrince(tolerance)


def starting_state(field: Field, t: float, cloud: Cloud, shard: Shard = WHOLE) -> State:
    """Velocities that trail the truth by the column "lag" are brought up to time t.

    A Kalman filter over past frames gives such velocities; see `data.kalman`.
    """
    columns = dict(cloud.columns)
    lag = columns.pop("lag", None)
    if lag is None or field.order == 1:
        return State.at_start(field.space, cloud, field.order)
    cloud = replace(cloud, columns=columns)
    state, slope = State.at_start(field.space, cloud, field.order), shard.slope(field, t, cloud)
    return state.nudged(lag[..., None] * slope).with_slope(slope)


def _edges(field: Field, start: float, outputs: Sequence[float]) -> list[tuple[float, float]]:
    """The start, each switch of the field and the end, as a time and as the time elapsed."""
    switches = {_snapped(t - start, outputs): t for t in sorted(field.switch_times)}
    inner = [(t, elapsed) for elapsed, t in switches.items() if 0 < elapsed < outputs[-1]]
    return [(start, 0.0), *inner, (start + outputs[-1], outputs[-1])]


def _snapped(elapsed: float, outputs: Sequence[float]) -> float:
    """A switch and an output that differ by rounding are one time."""
    index = bisect.bisect(outputs, elapsed)
    close = (t for t in outputs[max(index - 1, 0) : index + 1] if abs(t - elapsed) < 1e-13 * t)
    return next(close, elapsed)
