"""A stretch of time with no switch inside it, as the two integrators see it."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from torch import Tensor

from swarmfield.core.cloud import Cloud
from swarmfield.core.field import Field
from swarmfield.dynamics.sharding import Shard

NOT_FINITE = "the field or a state is no longer finite"


@dataclass(frozen=True)
class Piece:
    """Integrators count time from the piece's start, so that epoch seconds cost no precision."""

    start: float
    end: float
    outputs: Sequence[float]  # counted from the start, rising; the last is the end
    shard: Shard
    watch: Callable[[float], None]  # is told each time at which the field is asked for

    @property
    def duration(self) -> float:
        return self.outputs[-1]

    def time(self, elapsed: float) -> float:
        """The time to give the field: short of the end, where the next piece's law begins."""
        return min(self.start + elapsed, math.nextafter(self.end, -math.inf))

    def slope(self, field: Field, elapsed: float, cloud: Cloud) -> Tensor:
        self.watch(self.time(elapsed))
        return self.shard.slope(field, self.time(elapsed), cloud)
