"""Flocking with normalised influence.

After Motsch and Tadmor, "A New Model for Self-organized Dynamics and Its Flocking Behavior".
"""

from types import MappingProxyType

import torch
from torch import Tensor

from swarmfield.core.pairs import Pairs
from swarmfield.systems.pair_law import PairLaw


class MotschTadmor(PairLaw):
    """a = H sum_j w dv / sum_j w, with w = exp(-r^2 / (2 s^2))."""

    order = 2
    defaults = MappingProxyType({"H": 1.0, "s": 0.3})
    positive = ("s",)

    def law(self, pairs: Pairs, states: Tensor) -> Tensor:
        p = self.constants
        # As a softmax, so that a probe far from every particle does not divide 0 by 0.
        logits = pairs.weights.log() - pairs.dx.square().sum(0) / (2 * p["s"] ** 2)
        influence = logits.clamp_min(torch.finfo(logits.dtype).min).softmax(-1)
        return p["H"] * (influence * (pairs.weights > 0) * pairs.dv).sum(-1).movedim(0, -1)
