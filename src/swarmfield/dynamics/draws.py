"""Steps that are drawn from a law's own distribution, for a law with memory.

    v' = v + c,    x' = x + h v',

where the change c is drawn for each particle and becomes the latest entry of its memory.

Without noise the changes are those that the law expects in its next `lookahead` steps. Feeding back
the mean of one step would not do, since no recorded particle has had so smooth a past. For the same
reason, a particle that has been moved by expectations has no memory afterwards. But what it
expects knows nothing of a Scenario, so a run in one does take the mean of each step in turn.
"""

from collections import deque
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from swarmfield.arrays import Floats
from swarmfield.core import Field, describe
from swarmfield.data.inputs import DRIVEN
from swarmfield.dynamics.solver import NOT_FINITE, Piece, Solver, Step
from swarmfield.dynamics.state import State
from swarmfield.errors import DivergenceError


def remembered(field: Field) -> float:
    """How long a past it takes to fill the field's memory."""
    steps = describe(field).memory
    return (steps + 1) * (field.step or 0.0) if steps else 0.0


class Draws(Solver):
    """With a `sign` of -1, each draw is the mirror image of that from the same `rng` with 1."""

    def __init__(self, sign: float, rng: torch.Generator | None, stepwise: bool = False) -> None:
        self._sign, self._rng, self._stepwise = sign, rng, stepwise or rng is not None

    def stops(self, field: Field, jumps: Floats, bends: Floats) -> Floats:
        """Its steps cannot be cut short."""
        assert field.step is not None
        return np.ceil(jumps / field.step - 1e-6) * field.step

    def begin(self, piece: Piece, state: State) -> State:
        self._taken, self._expected = 0, deque[Tensor]()
        self._remembered = describe(piece.field).memory
        return state

    def step(self, piece: Piece, state: State) -> Step:
        length = piece.field.step
        assert length is not None
        began, self._taken = self._taken * length, self._taken + 1
        moved = state.origin.present & ~state.origin.columns.get(DRIVEN, torch.tensor(False))
        change = self._change(piece, began, state).where(moved[..., None], 0.0)
        if not piece.shard.group.largest(change)[0] < torch.inf:
            raise DivergenceError(piece.time(began), NOT_FINITE)
        velocity = state.velocity + change
        last = self._remembering(state, change).moved(state.offset + length * velocity, velocity)

        def at(time: float) -> State:
            share = (time - began) / length
            return (
                last
                if share > 1 - 1e-9
                else last.moved(state.offset.lerp(last.offset, share), velocity)
            )

        return Step(began + length, last, at, 1e-4 * length)

    def _change(self, piece: Piece, elapsed: float, state: State) -> Tensor:
        if self._rng is None and self._stepwise:
            return piece.next_step(elapsed, state.cloud).mean
        if self._rng is None:
            if not self._expected:
                self._expected.extend(piece.next_step(elapsed, state.cloud).expected.unbind(2))
            return self._expected.popleft()
        like = torch.nn.functional.pad(state.velocity, (0, 1))
        normals = piece.shard.kick(like, self._sign, 1.0, self._rng)
        return piece.next_step(elapsed, state.cloud).drawn(normals)

    def _remembering(self, state: State, change: Tensor) -> State:
        columns = dict(state.origin.columns)
        earlier = columns.pop("memory", change[:, :, None][:, :, :0])
        if self._stepwise:
            both = [change[:, :, None].float(), earlier[:, :, : self._remembered - 1].float()]
            columns["memory"] = torch.cat(both, dim=2)
        return replace(state, origin=replace(state.origin, columns=columns))
