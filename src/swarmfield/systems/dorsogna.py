"""Milling.

After D'Orsogna, Chuang, Bertozzi and Chayes, "Self-Propelled Particles with Soft-Core
Interactions: Patterns, Stability, and Collapse", with a mean over particles in place of their sum.
"""

from types import MappingProxyType

import torch
from torch import Tensor

from swarmfield.core.pairs import Pairs
from swarmfield.systems.pair_law import PairLaw


class DOrsogna(PairLaw):
    """a = (alpha - beta |v|^2) v + mean_j U'(r) dx / r, with U = Cr e^(-r/lr) - Ca e^(-r/la)."""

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
