"""A first-order law as a short sum of named terms, for a sparse regression to find.

After Messenger and Bortz, "Learning mean-field equations from particle data using WSINDy". The
interaction is mean_j phi(r) dx, with phi drawn from a dictionary of powers, exponentials and
Gaussians. Fine splines stand for their sum, so that any number of terms costs the same. The
external force is a polynomial.
"""

import math

import numpy as np
import torch
from torch import Tensor

from swarmfield.models.config import ModelConfig, Traits
from swarmfield.models.own_term import PolynomialSurroundings
from swarmfield.models.pair_kernel import PairKernel

_POWERS = (0, 1, 2, -1, -2, -3)
_GAUSSIANS, _EXPONENTIALS = 24, 8


class WeakForm(PairKernel, name="weak-form"):
    traits = Traits(
        "weak form",
        ("euclidean", "translation", "none"),
        orders=(1,),
        most_kinds=1,
        needs_ids=False,
    )
    amounts: Tensor  # of each entry of the dictionary

    def __init__(self, config: ModelConfig) -> None:
        super().__init__(config)
        size = len(_POWERS) + _GAUSSIANS + _EXPONENTIALS
        self.register_buffer("amounts", torch.zeros(size, dtype=torch.float64))

    def dictionary(self) -> Tensor:
        """Each entry as coefficients of the splines, (entries, splines)."""
        distances = self.splines.distances(4 * self.splines.count)
        splines = self.splines(torch.eye(self.splines.count).to(distances), distances)
        entries = torch.stack([entry for _, entry in self._entries(distances)])
        return torch.as_tensor(torch.linalg.lstsq(splines.T, entries.T).solution.T)

    @torch.no_grad()
    def set_terms(self, amounts: Tensor, force: Tensor) -> None:
        for coefficients in self.own.parameters():
            coefficients.copy_(force)
        self.amounts.copy_(amounts)
        self.coefficients.copy_(amounts @ self.dictionary())

    def formula(self) -> dict[str, float]:
        unit = self.config.scales.output / self.config.scales.pair_distance
        entries = zip(self._entries(self.splines.reach), self.amounts.tolist(), strict=True)
        terms = {f"mean {name}dx": amount * unit for (name, _), amount in entries if amount}
        for term in self.own.values():
            if isinstance(term, PolynomialSurroundings):
                terms |= term.formula()
        return terms

    def _entries(self, r: Tensor) -> list[tuple[str, Tensor]]:
        """Lengths are rounded, so that the printed formula is the one in use."""
        core, reach = float(self.splines.core), float(self.splines.reach)
        soft = _rounded(core)
        entries = [
            (("", "r ", "r^2 ")[power], r**power)
            if power >= 0
            else (f"(r^2 + {soft:g}^2)^({power}/2) ", torch.hypot(r, r.new_tensor(soft)) ** power)
            for power in _POWERS
        ]
        for length in map(_rounded, np.geomspace(reach / 2, core, _GAUSSIANS)):
            entries.append((f"exp(-(r / {length:g})^2) ", (-((r / length) ** 2)).exp()))
        for length in map(_rounded, np.geomspace(reach / 4, core, _EXPONENTIALS)):
            entries.append((f"exp(-r / {length:g}) ", (-r / length).exp()))
        return entries


def _rounded(length: float) -> float:
    return round(float(length), 2 - math.floor(math.log10(length)))
