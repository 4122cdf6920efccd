"""Fixed steps, for noise, for walls, for fields that jump as neighbours change, and for training.

With u the velocity at order 2 and the position at order 1, and f the field at the start,

    u* = u + h f + s dW,    f' = F(u*),    u' = u* + h (f' - f) / 2,

and at order 2 the position moves by h (u + u*) / 2 before f' is taken. This is Heun's method,
except that the next step reuses f'. So it has order two for one evaluation a step.
"""

import math
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from swarmfield.dynamics.solver import NOT_FINITE, Piece, Solver, Step
from swarmfield.dynamics.state import State
from swarmfield.errors import DivergenceError
from swarmfield.geometry import Walled

_MOST_HALVINGS = 10


class Heun(Solver):
    """Equal steps, each halved as often as it takes to keep it stable.

    The outputs have no effect on the steps or on the noise, whose strength is `noise`.
    """

    def __init__(self, noise: float = 0.0, rng: torch.Generator | None = None) -> None:
        self._noise, self._rng = noise, rng or torch.Generator()

    def begin(self, piece: Piece, state: State) -> State:
        # Halving has a generator of its own, so that runs on one seed keep the same whole kicks.
        seed = int(torch.randint(2**62, (), generator=self._rng))
        self._bridges, self._halves = (torch.Generator().manual_seed(seed + n) for n in (0, 1))
        slope, usual = piece.slope(0.0, state.cloud), _usual_size(piece, state)
        longest = piece.field.step or _safe_step(piece, state, slope, usual, self._noise)
        self._whole = piece.duration / max(1, math.ceil(piece.duration / longest - 1e-6))
        self._usual, self._taken = usual + abs(self._noise) * math.sqrt(piece.span), 0
        self._waiting: list[tuple[float, float, Tensor]] = []
        return state.with_slope(slope)

    def step(self, piece: Piece, state: State) -> Step:
        slope, shaped = _slope(state), self._shaping(piece, state)
        if not self._waiting:
            kick = self._kick(piece, slope, self._whole, self._rng)
            self._waiting.append((self._taken * self._whole, self._whole, kick))
            self._taken += 1
        while True:
            began, length, kick = self._waiting.pop()
            guess = _predicted(state, length, shaped(kick))
            last = _corrected(piece, began + length, guess, length)
            bend = length * (_slope(last) - slope)
            driven = state.velocity if state.moving else state.travelled
            bent, *sizes = piece.shard.group.largest(bend, driven, length * slope)
            size, finite = max(self._usual, *sizes), bent < math.inf
            # A start at rest gives no size to compare with.
            if finite and (not size or bent <= size / 2):
                break
            if length < self._whole / 2**_MOST_HALVINGS:
                fast = f"the field changes faster than steps of {length:.3g} can follow"
                raise DivergenceError(piece.time(began), fast if finite else NOT_FINITE)
            early, half = kick / 2 + self._kick(piece, slope, length / 4, self._halves), length / 2
            self._waiting += [(began + half, half, kick - early), (began, half, early)]
        fraction, kicked = 0.0, torch.zeros_like(kick)

        def at(time: float) -> State:
            """On the parabolas through both ends. The kick arrives along a Brownian bridge."""
            nonlocal fraction, kicked
            reached = min((time - began) / length, 1.0)
            share = (reached - fraction) / (1 - fraction) if fraction < 1 else 0.0
            scatter = self._kick(piece, kick, (1 - reached) * share * length, self._bridges)
            fraction, kicked = reached, kicked + share * (kick - kicked) + scatter
            offset, sag = state.offset.lerp(last.offset, fraction), fraction * (fraction - 1) / 2
            if state.moving:
                offset = offset + sag * length * (last.velocity - state.velocity)
            between = last.moved(offset, state.velocity.lerp(last.velocity, fraction))
            return between.nudged(sag * bend + shaped(kicked - fraction * kick))

        return Step(began + length, last, at, 1e-12 * piece.duration)

    def _kick(
        self, piece: Piece, like: Tensor, length: Tensor | float, rng: torch.Generator
    ) -> Tensor:
        if not self._noise:
            return torch.zeros_like(like)
        return piece.shard.kick(like, self._noise, length, rng)

    def _shaping(self, piece: Piece, state: State) -> Callable[[Tensor], Tensor]:
        return partial(piece.field.shaped_noise, state.cloud) if self._noise else torch.clone


class FrameSteps(Heun):
    """One step to each output, for training. Each cloud has its own `lengths`, (outputs, batch).

    It saves the evaluations that cannot move a position: the first, if one was made for the lag,
    and at order 2 the last.
    """

    def __init__(
        self, lengths: Tensor, noise: float = 0.0, rng: torch.Generator | None = None
    ) -> None:
        super().__init__(noise, rng)
        self._lengths = lengths[..., None, None]

    def begin(self, piece: Piece, state: State) -> State:
        self._steps = zip(piece.outputs, self._lengths, strict=True)
        return state.with_slope(piece.slope(0.0, state.cloud)) if state.slope is None else state

    def step(self, piece: Piece, state: State) -> Step:
        end, length = next(self._steps)
        kick = self._shaping(piece, state)(self._kick(piece, _slope(state), length, self._rng))
        last = _predicted(state, length, kick)
        if end < piece.duration or not state.moving:
            last = _corrected(piece, end, last, length)
        return Step(end, last, lambda _: last)


def _slope(state: State) -> Tensor:
    assert state.slope is not None
    return state.slope


def _predicted(state: State, length: Tensor | float, kick: Tensor) -> State:
    guess = state.nudged(length * _slope(state) + kick)
    if not state.moving:
        return guess
    offset = state.offset + length * (state.velocity + guess.velocity) / 2
    return state.moved(offset, guess.velocity)


def _corrected(piece: Piece, end: float, guess: State, length: Tensor | float) -> State:
    slope = piece.slope(end, guess.cloud)
    return guess.nudged(length * (slope - _slope(guess)) / 2).with_slope(slope)


def _usual_size(piece: Piece, state: State) -> float:
    if state.moving:
        return piece.shard.group.largest(state.velocity)[0]
    return piece.shard.spread(state.origin.states, state.origin)


def _safe_step(piece: Piece, state: State, slope: Tensor, usual: float, noise: float) -> float:
    """A share of the field's fastest time; smaller without noise."""
    longest, share = piece.span / 200, 0.05 if noise else 0.005
    largest, cloud, space = piece.shard.group.largest, state.cloud, piece.field.space
    size = noise * longest**0.5 or 1e-3 * (usual or largest(slope)[0] * longest)
    rate = piece.fastest_rate(cloud, slope, size, longest)
    if isinstance(space, Walled):
        speed = largest(state.velocity if state.moving else slope)[0]
        falling = math.sqrt(largest(slope)[0] / space.size) * state.moving
        rate = max(speed / space.size, falling, rate)
    return min(longest, share / rate) if 0 < rate < math.inf else longest
