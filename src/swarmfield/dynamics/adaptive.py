"""Adaptive Dormand-Prince steps, for smooth fields without noise, on SciPy's coefficients.

The loop is our own because a million particles leave room for about ten copies of the state, where
torchdiffeq holds forty, and because outputs must leave one at a time. Time runs from 0 to 1.
"""

import math
from collections.abc import Iterator

import numpy as np
import torch
from scipy.integrate import RK45
from torch import Tensor

from swarmfield.arrays import Floats
from swarmfield.core.field import Field
from swarmfield.dynamics.piece import NOT_FINITE, Piece
from swarmfield.dynamics.stepping import Phase
from swarmfield.errors import DivergenceError

_SAFETY, _LEAST_FACTOR, _GREATEST_FACTOR = 0.9, 0.2, 10.0
_FIRST_STEP = 1e-3  # at most, for a field that may be still at first and act later
_STALL_STEPS = 1000
_TINY_STEPS = 300


def run_adaptive(field: Field, phase: Phase, piece: Piece, tolerance: float) -> Iterator[Phase]:
    """The phase at each of the piece's outputs. The tolerance is for every particle."""
    d, largest = phase.travelled.shape[-1], piece.shard.team.largest
    state = torch.cat([phase.travelled, phase.velocity], dim=-1)
    rates = state.new_empty(len(RK45.E), *state.shape)

    def at(state: Tensor) -> Phase:
        return Phase(phase.start, state[..., :d], state[..., d:])

    def find_rate(stage: int, t: float, state: Tensor) -> None:
        slope = piece.slope(field, t * piece.duration, at(state).cloud(field))
        torch.cat([state[..., d:], slope], dim=-1, out=rates[stage]).mul_(piece.duration)

    def change(weights: Floats) -> Tensor:
        return (state.new_tensor(weights) @ rates[: len(weights)].flatten(1)).view_as(state)

    find_rate(0, 0.0, state)
    sizes, watch = _typical_sizes(field, phase, piece, rates[0, ..., -d:]), _Watch(piece)
    step = tolerance**0.2 / (largest(rates[0] / sizes)[0] or 1e-300)
    step, now = min(step, 1.0 if field.autonomous else _FIRST_STEP), 0.0
    outputs = (output / piece.duration for output in piece.outputs)
    output = next(outputs)
    while now < 1:
        watch.check(now, step)
        end = min(now + step, 1.0)
        step = end - now
        for stage in range(1, len(RK45.C)):
            weights = step * RK45.A[stage, :stage]
            find_rate(stage, now + step * RK45.C[stage], change(weights).add_(state))
        reached = change(step * RK45.B).add_(state)
        find_rate(-1, end, reached)
        [error] = largest(change(step * RK45.E / tolerance).div_(reached.abs().add_(sizes)))
        if error <= 1:
            if largest(reached / sizes)[0] > 1e100:
                raise DivergenceError(piece.time(now * piece.duration), NOT_FINITE)
            while output <= end:
                weights = RK45.P @ np.cumprod(np.full(RK45.P.shape[1], (output - now) / step))
                yield at(reached if output == end else change(step * weights).add_(state))
                output = next(outputs, math.inf)
            state, now, rates[0] = reached, end, rates[-1]
        step *= min(max(_SAFETY * (error or 1e-300) ** -0.2, _LEAST_FACTOR), _GREATEST_FACTOR)


class _Watch:
    """Ends a run whose steps would never arrive."""

    def __init__(self, piece: Piece) -> None:
        self._piece, self._milestone = piece, 0.0
        self._steps, self._tiny_steps = 0, 0

    def check(self, now: float, step: float) -> None:
        self._steps += 1
        # Crossing a jump in the field takes a few dozen tiny steps, after which they grow again.
        self._tiny_steps = self._tiny_steps + 1 if step < 1e-9 * now else 0
        reason = None
        if self._tiny_steps > _TINY_STEPS or step < max(4e-16 * now, 1e-30):
            reason = "the steps shrank to nothing, as they do where a solution blows up"
        elif self._steps % _STALL_STEPS == 0:
            if now - self._milestone < 1e-5:
                reason = "the steps have stalled, as they do where a field is stiff or jumps"
            self._milestone = now
        if reason:
            raise DivergenceError(self._piece.time(now * self._piece.duration), reason)


def _typical_sizes(field: Field, phase: Phase, piece: Piece, rate: Tensor) -> Tensor:
    """A length and a speed to measure errors against, in whatever units the states have."""
    shard, cloud, duration, d = piece.shard, phase.cloud(field), piece.duration, rate.shape[-1]
    if (change := shard.team.largest(rate)[0]) == math.inf:
        raise DivergenceError(piece.start, NOT_FINITE)
    length = shard.spread(cloud.states[..., :d], cloud)
    if field.order == 1:
        sizes = [length or change or 1.0]
    else:
        speed = shard.spread(phase.velocity, cloud) or shard.team.largest(phase.velocity)[0]
        speed = max(speed, min(change, length / duration)) or change or length / duration or 1.0
        sizes = [length or speed * duration, speed]
    return rate.new_tensor(sizes).repeat_interleave(d)
