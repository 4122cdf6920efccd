"""A stretch of time with no switch inside it, as the two integrators see it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from swarmfield.core.cloud import Cloud

NOT_FINITE = "the field or a state is no longer finite"


@dataclass(frozen=True)
class Piece:
    """Integrators count time from the piece's start, so that epoch seconds cost no precision."""

    start: float
    end: float
    outputs: Sequence[float]  # counted from the start, rising; the last is the end

    @property
    def duration(self) -> float:
        return self.outputs[-1]

    def time(self, elapsed: float) -> float:
        """The time to give the field: short of the end, where the next piece's law begins."""
        return min(self.start + elapsed, math.nextafter(self.end, -math.inf))


def spread(vectors: Tensor, cloud: Cloud) -> float:
    """The largest distance, on any axis, of a particle's vector from its cloud's mean."""
    present = cloud.present[..., None]
    vectors = torch.where(present, vectors, 0.0)
    mean = vectors.sum(1, keepdim=True) / present.sum(1, keepdim=True).clamp_min(1)
    return float(((vectors - mean) * present).abs().max())
