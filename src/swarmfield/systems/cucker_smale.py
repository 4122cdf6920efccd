"""Flocking, after Cucker and Smale, "Emergent Behavior in Flocks"."""

from types import MappingProxyType

from torch import Tensor

from swarmfield.core.pairs import Pairs
from swarmfield.systems.pair_law import PairLaw


class CuckerSmale(PairLaw):
    """a = mean_j H dv / (s^2 + r^2)^b."""

    order = 2
    defaults = MappingProxyType({"H": 1.0, "s": 1.0, "b": 1.0})
    positive = ("s",)

    def law(self, pairs: Pairs, states: Tensor) -> Tensor:
        p = self.constants
        influence = p["H"] * (p["s"] ** 2 + pairs.dx.square().sum(0)).pow(-p["b"])
        return pairs.mean(influence * pairs.dv)
