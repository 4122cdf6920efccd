"""What `advance` asks of a solver, and what it gives one to work with."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from swarmfield.arrays import Floats
from swarmfield.core import Cloud, Field
from swarmfield.core.next_step import NextStep
from swarmfield.dynamics.sharding import Shard
from swarmfield.dynamics.state import State
from swarmfield.geometry import ARENA

MOST_STEPS = 100_000_000  # in one run
NOT_FINITE = "the field or a state is no longer finite"


@dataclass(frozen=True)
class Piece:
    """A stretch of time in which the field does not jump.

    Solvers count time from its start, so that a clock in epoch seconds costs no precision.
    """

    field: Field
    start: float
    end: float
    outputs: Sequence[float]  # counted from the start, rising; the last is the end
    shard: Shard
    watch: Callable[[float], None]  # is told each time at which the field is asked for
    span: float  # the duration that it would have if nothing outside had cut it short
    felt: Callable[[Cloud, float, bool], Cloud]  # see `Outside.felt`

    @property
    def duration(self) -> float:
        return self.outputs[-1]

    def time(self, elapsed: float) -> float:
        """The time to give the field: short of the end, where the next piece's law begins."""
        return min(self.start + elapsed, math.nextafter(self.end, -math.inf))

    def slope(self, elapsed: float, cloud: Cloud) -> Tensor:
        self.watch(self.time(elapsed))
        return self.shard.slope(self.field, self.time(elapsed), self._felt(elapsed, cloud))

    def next_step(self, elapsed: float, cloud: Cloud) -> NextStep:
        self.watch(self.time(elapsed))
        return self.shard.next_step(self.field, self.time(elapsed), self._felt(elapsed, cloud))

    def _felt(self, elapsed: float, cloud: Cloud) -> Cloud:
        return self.felt(cloud, elapsed, elapsed > self.duration * (1 - 1e-12))

    @torch.no_grad()
    def fastest_rate(self, cloud: Cloud, slope: Tensor, size: float, duration: float) -> float:
        """One over the field's shortest time scale, found by shaking the cloud by about `size`.

        At order 2, positions are shaken as far as such a velocity would take them in `duration`.
        """
        shake = self.shard.kick(slope, size, 1.0, torch.Generator().manual_seed(0))
        space, d = self.field.space.at(cloud.columns.get(ARENA)), slope.shape[-1]
        positions, velocities = cloud.states[..., :d], cloud.states[..., d:]

        def response(positions: Tensor, velocities: Tensor) -> float:
            shaken = cloud.with_states(torch.cat([positions, velocities], dim=-1))
            change = self.slope(0.0, shaken) - slope
            changed, shook = self.shard.group.largest(change.norm(dim=-1), shake.norm(dim=-1))
            return changed / shook if shook else 0.0

        if self.field.order == 1:
            return response(space.shift(positions, shake), velocities)
        moved = response(space.shift(positions, duration * shake), velocities)
        return max(response(positions, velocities + shake), math.sqrt(moved / duration))


class Step(NamedTuple):
    """Its states are not yet settled, so that outputs within it bounce when they should."""

    end: float
    last: State
    at: Callable[[float], State]  # at rising times, and only until the next step is taken
    slack: float = 0.0  # it also serves outputs that are so much later, by rounding


class Solver(ABC):
    """A numerical method. It keeps its place in one run, so each run needs a new one."""

    settles = True  # whether its states are brought back into the Space after each step

    def stops(self, field: Field, jumps: Floats, bends: Floats) -> Floats:
        """Where steps must end, if what is imposed jumps at some times and bends at others."""
        return jumps

    @abstractmethod
    def begin(self, piece: Piece, state: State) -> State:
        """Start on a piece, and return the state to take its first step from."""

    @abstractmethod
    def step(self, piece: Piece, state: State) -> Step:
        """Take the next step, after as many attempts as that needs."""
