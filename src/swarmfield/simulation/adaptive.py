"""Adaptive Dormand-Prince steps by torchdiffeq, for smooth fields without noise."""

import math
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor
from torchdiffeq import odeint

from swarmfield.core.field import Field
from swarmfield.errors import DivergenceError
from swarmfield.simulation.piece import NOT_FINITE, Piece
from swarmfield.simulation.stepping import Phase

_NUMBERS_PER_CALL = 2**23  # torchdiffeq holds all of one call's outputs
_STALL_STEPS = 1000
_TINY_STEPS = 300


def run_adaptive(field: Field, phase: Phase, piece: Piece, tolerance: float) -> Iterator[Phase]:
    """The phase at each of the piece's outputs."""
    problem = _Problem(field, phase, piece, tolerance)
    state, now = torch.cat([phase.travelled, phase.velocity], dim=-1), 0.0
    per_call = max(1, _NUMBERS_PER_CALL // state.numel())
    for first in range(0, len(piece.outputs), per_call):
        outputs = piece.outputs[first : first + per_call]
        try:
            states = problem.solve(state, now, outputs)
        except DivergenceError:
            # A failed call returns nothing, so the part before the failure is solved again.
            finite = [output for output in outputs if output < problem.reached]
            if finite:
                yield from map(
                    problem.phase,
                    _Problem(field, phase, piece, tolerance).solve(state, now, finite),
                )
            raise
        yield from map(problem.phase, states)
        state, now = states[-1], outputs[-1]


class _Problem:
    """The right-hand side that torchdiffeq calls, with a watch on the steps that it takes."""

    def __init__(self, field: Field, phase: Phase, piece: Piece, tolerance: float) -> None:
        self.tolerance, self.largest = tolerance, piece.shard.team.largest
        self.field, self.start, self.piece = field, phase.start, piece
        self.dimension = phase.travelled.shape[-1]
        self.sizes = self._typical_sizes(phase)
        self.reached, self.milestone = 0.0, 0.0
        self.steps, self.tiny_steps = 0, 0

    def phase(self, state: Tensor) -> Phase:
        return Phase(self.start, state[..., : self.dimension], state[..., self.dimension :])

    def solve(self, state: Tensor, now: float, outputs: Sequence[float]) -> Tensor:
        # In units of the piece's duration, since torchdiffeq's first step assumes times near one.
        times = state.new_tensor([now, *outputs]) / self.piece.duration
        options = {
            "norm": lambda error: error.new_tensor(self.largest(error)[0]),
            "step_t": times[-1:],
        }
        states: Tensor = odeint(
            self,
            state,
            times,
            rtol=self.tolerance,
            atol=self.tolerance * self.sizes,
            options=options,
        )
        return states[1:]

    def __call__(self, t: Tensor, state: Tensor) -> Tensor:
        phase, duration = self.phase(state), self.piece.duration
        slope = self.piece.slope(self.field, float(t) * duration, phase.cloud(self.field))
        # A huge slope makes the solver retry with a shorter step, where a NaN would derail it.
        rates = torch.cat([phase.velocity, slope], dim=-1) * duration
        return rates.nan_to_num(1e300, 1e300, -1e300) if float(t) > 0 else rates

    def callback_step(self, t: Tensor, state: Tensor, step: Tensor) -> None:
        self.reached = float(t) * self.piece.duration
        self.steps += 1
        # Crossing a jump in the field takes a few dozen tiny steps, after which they grow again.
        self.tiny_steps = self.tiny_steps + 1 if float(step) < 1e-9 * float(t) else 0
        reason = None
        if self.largest(state / self.sizes)[0] > 1e100 or not float(step) > 0:
            reason = NOT_FINITE
        elif self.tiny_steps > _TINY_STEPS or float(step) < max(4e-16 * float(t), 1e-30):
            reason = "the steps shrank to nothing, as they do where a solution blows up"
        elif self.steps % _STALL_STEPS == 0:
            if float(t) - self.milestone < 1e-5:
                reason = "the steps have stalled, as they do where a field is stiff or jumps"
            self.milestone = float(t)
        if reason:
            raise DivergenceError(self.piece.time(self.reached), reason)

    def _typical_sizes(self, phase: Phase) -> Tensor:
        """A length and a speed to measure errors against, in whatever units the states have."""
        cloud, duration = phase.cloud(self.field), self.piece.duration
        slope, spread = self.piece.slope(self.field, 0.0, cloud), self.piece.shard.spread
        change = self.largest(slope)[0] * duration
        if change == math.inf:
            raise DivergenceError(self.piece.start, NOT_FINITE)
        length = spread(cloud.states[..., : self.dimension], cloud)
        if self.field.order == 1:
            sizes = [length or change or 1.0]
        else:
            speed = spread(phase.velocity, cloud) or self.largest(phase.velocity)[0]
            speed = max(speed, min(change, length / duration)) or change or length / duration or 1.0
            sizes = [length or speed * duration, speed]
        return torch.tensor(sizes, dtype=slope.dtype).repeat_interleave(self.dimension).to(slope)
