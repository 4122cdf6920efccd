"""Known laws that are written on all pairs: flocking, milling and aggregation.

In the formulas, dx = x_j - x_i, dv = v_j - v_i, r = |dx|, and j runs over all particles.
"""

import math
from abc import abstractmethod
from collections.abc import Mapping
from types import MappingProxyType
from typing import Any

import numpy as np
import torch
from torch import Tensor

from swarmfield.arrays import Floats
from swarmfield.core import Cloud, PairFinder, Pairs, Response
from swarmfield.systems.known import System


class PairLaw(System):
    @abstractmethod
    def law(self, pairs: Pairs, states: Tensor) -> Tensor:
        """The field at the queries, whose `states` are (batch, queries, order x d)."""

    def prepare(self, t: float, cloud: Cloud) -> Response:
        find_pairs = PairFinder(cloud, self.space, self.order, None)
        return lambda queries, members: self.law(find_pairs(queries, members), queries.states)


class CuckerSmale(PairLaw):
    """a = mean_j H dv / (s^2 + r^2)^b.

    Flocking, after Cucker and Smale, "Emergent Behavior in Flocks".
    """

    name = "cucker-smale"
    order = 2
    defaults = MappingProxyType({"H": 1.0, "s": 1.0, "b": 1.0})
    exponents = ("b",)
    positive = ("s",)

    def law(self, pairs: Pairs, states: Tensor) -> Tensor:
        p = self.constants
        influence = p["H"] * (p["s"] ** 2 + pairs.dx.square().sum(0)).pow(-p["b"])
        return pairs.mean(influence * pairs.dv)


class MotschTadmor(PairLaw):
    """a = H sum_j w dv / sum_j w, with w = exp(-r^2 / (2 s^2)).

    After Motsch and Tadmor, "A New Model for Self-organized Dynamics and Its Flocking Behavior".
    """

    name = "motsch-tadmor"
    order = 2
    defaults = MappingProxyType({"H": 1.0, "s": 0.3})
    positive = ("s",)

    def law(self, pairs: Pairs, states: Tensor) -> Tensor:
        return self.constants["H"] * pairs.local_mean(pairs.dv, self.constants["s"])


class DOrsogna(PairLaw):
    """a = (alpha - beta |v|^2) v + mean_j U'(r) dx / r, with U = Cr e^(-r/lr) - Ca e^(-r/la).

    Milling, after D'Orsogna, Chuang, Bertozzi and Chayes, "Self-Propelled Particles with Soft-Core
    Interactions: Patterns, Stability, and Collapse", with a mean in place of their sum.
    """

    name = "dorsogna"
    order = 2
    defaults = MappingProxyType(
        {"alpha": 1.6, "beta": 0.5, "Ca": 50.0, "la": 2.0, "Cr": 100.0, "lr": 0.5}
    )
    positive = ("la", "lr")

    def law(self, pairs: Pairs, states: Tensor) -> Tensor:
        p = self.constants
        velocity = states.chunk(2, dim=-1)[1]
        squared = pairs.dx.square().sum(0)
        r = torch.where(squared > 0, squared, 1.0).sqrt()  # at r = 0, dx = 0 gives no force
        pull = p["Ca"] / p["la"] * (-r / p["la"]).exp() - p["Cr"] / p["lr"] * (-r / p["lr"]).exp()
        propulsion = p["alpha"] - p["beta"] * velocity.square().sum(-1, keepdim=True)
        return propulsion * velocity + pairs.mean(pull / r * pairs.dx)


class Aggregation(PairLaw):
    """x' = mean_j (Ca exp(-r^2 / (2 la^2)) - Cr exp(-r^2 / (2 lr^2))) dx."""

    name = "aggregation"
    order = 1
    defaults = MappingProxyType({"Ca": 1.0, "la": 1.0, "Cr": 2.0, "lr": 0.1**0.5})
    positive = ("la", "lr")

    def law(self, pairs: Pairs, states: Tensor) -> Tensor:
        p = self.constants
        exponent = -pairs.dx.square().sum(0) / 2
        attraction = p["Ca"] * (exponent / p["la"] ** 2).exp()
        repulsion = p["Cr"] * (exponent / p["lr"] ** 2).exp()
        return pairs.mean((attraction - repulsion) * pairs.dx)


class Vicsek(PairLaw):
    """dv = (J P u + relax (speed - |v|) v / |v|) dt + noise sqrt(d / (d - 1)) P dW.

    Here u is the mean of the v_j under the weights exp(-r^2 / (2 s^2)), and P projects across the
    heading. So neighbours and noise only turn a particle. The root makes `noise` the root mean
    square over the d axes, as it is for any field.

    It is the continuous-time form of Vicsek, Czirók, Ben-Jacob, Cohen and Shochet, "Novel Type of
    Phase Transition in a System of Self-Driven Particles", with a smooth neighbourhood.
    """

    name = "vicsek"
    order = 2
    defaults = MappingProxyType({"J": 2.0, "s": 0.5, "speed": 1.0, "relax": 5.0})
    positive = ("s", "speed")

    def __init__(self, given: Mapping[str, Any]) -> None:
        super().__init__({"noise": 0.3, **given})

    def law(self, pairs: Pairs, states: Tensor) -> Tensor:
        p, velocity = self.constants, states.chunk(2, dim=-1)[1]
        propulsion = p["relax"] * (p["speed"] * _heading(velocity) - velocity)
        return propulsion + p["J"] * _across(velocity, pairs.local_mean(pairs.dv, p["s"]))

    def shaped_noise(self, cloud: Cloud, kicks: Tensor) -> Tensor:
        d = kicks.shape[-1]
        return math.sqrt(d / max(d - 1, 1)) * _across(cloud.states[..., d:], kicks)

    def default_states(self, count: int, rng: np.random.Generator) -> Floats:
        positions = np.split(super().default_states(count, rng), 2, axis=1)[0]
        headings = self.space.tangent(positions, rng.standard_normal(positions.shape))
        lengths = np.linalg.norm(headings, axis=1, keepdims=True)
        return np.hstack([positions, self.constants["speed"] * headings / lengths])


def _heading(velocity: Tensor) -> Tensor:
    return torch.nn.functional.normalize(velocity, dim=-1, eps=torch.finfo(velocity.dtype).tiny)


def _across(velocity: Tensor, vectors: Tensor) -> Tensor:
    heading = _heading(velocity)
    return vectors - (vectors * heading).sum(-1, keepdim=True) * heading
