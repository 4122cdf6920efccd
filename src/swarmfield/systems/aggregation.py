"""First-order aggregation: attraction from afar, repulsion up close."""

from types import MappingProxyType

from torch import Tensor

from swarmfield.core.pairs import Pairs
from swarmfield.systems.pair_law import PairLaw


class Aggregation(PairLaw):
    """x' = mean_j (Ca exp(-r^2 / (2 la^2)) - Cr exp(-r^2 / (2 lr^2))) dx."""

    order = 1
    defaults = MappingProxyType({"Ca": 1.0, "la": 1.0, "Cr": 2.0, "lr": 0.1**0.5})
    positive = ("la", "lr")

    def law(self, pairs: Pairs, states: Tensor) -> Tensor:
        p = self.constants
        exponent = -pairs.dx.square().sum(0) / 2
        attraction = p["Ca"] * (exponent / p["la"] ** 2).exp()
        repulsion = p["Cr"] * (exponent / p["lr"] ** 2).exp()
        return pairs.mean((attraction - repulsion) * pairs.dx)
