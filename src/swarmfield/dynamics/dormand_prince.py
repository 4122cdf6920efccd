"""Adaptive Dormand-Prince steps, for smooth fields without noise, on SciPy's coefficients.

It is our own because a million particles leave room for about ten copies of the state, where
torchdiffeq holds forty, and because outputs must leave one at a time. Time runs from 0 to 1.
"""

import math

import numpy as np
import torch
from scipy.integrate import RK45
from torch import Tensor

from swarmfield.arrays import Floats
from swarmfield.core import Field
from swarmfield.dynamics.solver import MOST_STEPS, NOT_FINITE, Piece, Solver, Step
from swarmfield.dynamics.state import State
from swarmfield.errors import DivergenceError, StepLimitError

_SAFETY, _LEAST_FACTOR, _GREATEST_FACTOR = 0.9, 0.2, 10.0
_FIRST_STEP = 1e-3  # at most, for a field that may be still at first and act later
_STALL_STEPS = 1000
_TINY_STEPS = 300
_FEWEST_STEPS, _STEPS_A_TIME_SCALE = 32, 5  # for gradients


class DormandPrince(Solver):
    """The tolerance is for every particle, and the field's own is the least."""

    settles = False  # its path stays on the sphere to within the tolerance

    def __init__(self, tolerance: float = 0.0) -> None:
        self._tolerance = tolerance

    def stops(self, field: Field, jumps: Floats, bends: Floats) -> Floats:
        """A long step from rest could otherwise pass over a whole visit of the dog."""
        return np.append(jumps, bends)

    def begin(self, piece: Piece, state: State) -> State:
        slope = piece.slope(0.0, state.cloud)
        self._first = torch.cat([state.velocity, slope], dim=-1) * piece.duration
        self._rates = self._first.new_empty(len(RK45.E), *self._first.shape)
        self._sizes = _typical_sizes(piece, state, slope * piece.duration)
        self._tolerance = max(self._tolerance, piece.field.tolerance)
        self._now, self._longest, self._watch = 0.0, math.inf, _Watch(piece)
        if torch.is_grad_enabled():
            # At rest, or under a parameter of zero, the states allow any step. Gradients do not.
            shake = 1e-3 * float(self._sizes[-1])
            rate = piece.fastest_rate(state.cloud, slope, shake, piece.duration / 200)
            steps = _STEPS_A_TIME_SCALE * piece.duration * (rate if rate < math.inf else 0.0)
            fewest = _FEWEST_STEPS * piece.duration / piece.span
            self._longest = 1 / max(steps, len(piece.outputs), fewest)
        speed = piece.shard.group.largest(self._first / self._sizes)[0] or 1e-300
        first = 1.0 if piece.field.autonomous else _FIRST_STEP
        self._length = min(self._tolerance**0.2 / speed, first)
        return state

    def step(self, piece: Piece, state: State) -> Step:
        d, now, largest = state.offset.shape[-1], self._now, piece.shard.group.largest
        start = torch.cat([state.offset, state.velocity], dim=-1)

        def unpacked(flat: Tensor) -> State:
            return state.moved(flat[..., :d], flat[..., d:])

        def change(weights: Floats) -> Tensor:
            return (start.new_tensor(weights) @ rates[: len(weights)].flatten(1)).view_as(start)

        def find_rate(stage: int, t: float, flat: Tensor) -> None:
            rates[stage, ..., -d:] = piece.slope(t * piece.duration, unpacked(flat).cloud)
            rates[stage, ..., :-d] = flat[..., d:]
            rates[stage].mul_(piece.duration)

        error = math.inf
        while error > 1:
            self._watch.check(now, self._length)
            end = min(now + self._length, 1.0)
            # The same memory with a new history, so that no gradient meets a rejected attempt.
            length, rates = end - now, self._rates.detach()
            rates[0] = self._first
            rates[0, ..., :-d] = state.velocity * piece.duration  # a given path may have reset it
            for stage in range(1, len(RK45.C)):
                weights = length * RK45.A[stage, :stage]
                find_rate(stage, now + length * RK45.C[stage], change(weights).add_(start))
            reached = change(length * RK45.B).add_(start)
            find_rate(-1, end, reached)
            with torch.no_grad():
                errors = change(length * RK45.E / self._tolerance)
                [error] = largest(errors.div_(reached.abs().add_(self._sizes)))
            factor = _SAFETY * (error or 1e-300) ** -0.2
            self._length = length * min(max(factor, _LEAST_FACTOR), _GREATEST_FACTOR)
            if reached.requires_grad:
                error = max(error, length / self._longest / 1.01)
                self._length = min(self._length, self._longest)
        if largest(reached / self._sizes)[0] > 1e100:
            raise DivergenceError(piece.time(now * piece.duration), NOT_FINITE)
        self._now, self._first = end, rates[-1].clone()

        def at(time: float) -> State:
            fraction = (time / piece.duration - now) / length
            weights = RK45.P @ np.cumprod(np.full(RK45.P.shape[1], fraction))
            return unpacked(reached if fraction == 1 else change(length * weights).add_(start))

        return Step(end * piece.duration, unpacked(reached), at)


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
            progress = now - self._milestone
            if progress < _STALL_STEPS / MOST_STEPS:
                if progress > now / 10:  # the steps have not shrunk, and the run is simply long
                    length = progress * self._piece.duration / _STALL_STEPS
                    raise StepLimitError(
                        self._piece.time(now * self._piece.duration),
                        f"its steps are about {length:.3g}, and the limit is {MOST_STEPS:,} steps",
                    )
                reason = "the steps have stalled, as they do where a field is stiff or jumps"
            self._milestone = now
        if reason:
            raise DivergenceError(self._piece.time(now * self._piece.duration), reason)


def _typical_sizes(piece: Piece, state: State, rate: Tensor) -> Tensor:
    """A length and a speed to measure errors against, in whatever units the states have."""
    shard, cloud, duration, d = piece.shard, state.cloud, piece.duration, rate.shape[-1]
    if (change := shard.group.largest(rate)[0]) == math.inf:
        raise DivergenceError(piece.start, NOT_FINITE)
    length = shard.spread(cloud.states[..., :d], cloud)
    if not state.moving:
        sizes = [length or change or 1.0]
    else:
        speed = shard.spread(state.velocity, cloud) or shard.group.largest(state.velocity)[0]
        speed = max(speed, min(change, length / duration)) or change or length / duration or 1.0
        sizes = [length or speed * duration, speed]
    return rate.new_tensor(sizes).repeat_interleave(d)
