"""Self-propelled particles that align, with noisy headings.

The continuous-time form of Vicsek, Czirók, Ben-Jacob, Cohen and Shochet, "Novel Type of Phase
Transition in a System of Self-Driven Particles", with a smooth neighbourhood.
"""

import math
from collections.abc import Mapping
from types import MappingProxyType
from typing import Any

import numpy as np
import torch
from torch import Tensor

from swarmfield.arrays import Floats
from swarmfield.core.cloud import Cloud
from swarmfield.core.pairs import Pairs
from swarmfield.systems.pair_law import PairLaw

_NOISE = 0.3


class Vicsek(PairLaw):
    """dv = (J P u + relax (speed - |v|) v / |v|) dt + noise sqrt(d / (d - 1)) P dW.

    Here u is the mean of the v_j under the weights exp(-r^2 / (2 s^2)), and P projects across the
    heading. So neighbours and noise only turn a particle. The root makes `noise` the root mean
    square over the d axes, as it is for any field.
    """

    order = 2
    defaults = MappingProxyType({"J": 2.0, "s": 0.5, "speed": 1.0, "relax": 5.0})
    positive = ("s", "speed")

    def __init__(self, given: Mapping[str, Any]) -> None:
        super().__init__({"noise": _NOISE, **given})

    def law(self, pairs: Pairs, states: Tensor) -> Tensor:
        p, velocity = self.constants, states.chunk(2, dim=-1)[1]
        propulsion = p["relax"] * (p["speed"] * _heading(velocity) - velocity)
        return propulsion + p["J"] * _across(velocity, pairs.local_mean(pairs.dv, p["s"]))

    def shaped_noise(self, cloud: Cloud, kicks: Tensor) -> Tensor:
        d = kicks.shape[-1]
        return math.sqrt(d / max(d - 1, 1)) * _across(cloud.states[..., d:], kicks)

    def sample(self, count: int, rng: np.random.Generator) -> Floats:
        positions = np.split(super().sample(count, rng), 2, axis=1)[0]
        headings = self.space.tangent(positions, rng.standard_normal(positions.shape))
        lengths = np.linalg.norm(headings, axis=1, keepdims=True)
        return np.hstack([positions, self.constants["speed"] * headings / lengths])


def _heading(velocity: Tensor) -> Tensor:
    return torch.nn.functional.normalize(velocity, dim=-1, eps=torch.finfo(velocity.dtype).tiny)


def _across(velocity: Tensor, vectors: Tensor) -> Tensor:
    heading = _heading(velocity)
    return vectors - (vectors * heading).sum(-1, keepdim=True) * heading
