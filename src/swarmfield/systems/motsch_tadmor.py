"""Flocking with normalised influence.

After Motsch and Tadmor, "A New Model for Self-organized Dynamics and Its Flocking Behavior".
"""

from types import MappingProxyType

from torch import Tensor

from swarmfield.core.pairs import Pairs
from swarmfield.systems.pair_law import PairLaw


class MotschTadmor(PairLaw):
    """a = H sum_j w dv / sum_j w, with w = exp(-r^2 / (2 s^2))."""

    order = 2
    defaults = MappingProxyType({"H": 1.0, "s": 0.3})
    positive = ("s",)

    def law(self, pairs: Pairs, states: Tensor) -> Tensor:
        return self.constants["H"] * pairs.local_mean(pairs.dv, self.constants["s"])
