"""Interaction kernels by least squares.

After Lu, Zhong, Tang and Maggioni, "Nonparametric inference of interaction laws in systems of
agents from trajectory data". The interaction is mean_j phi(r) dx, and at order 2 also
mean_j psi(r) dv, with phi and psi cubic splines. The own term is a polynomial.
"""

import torch
from torch import Tensor, nn

from swarmfield.core.cloud import Cloud
from swarmfield.core.field import Response
from swarmfield.core.pairs import PairFinder, Pairs
from swarmfield.models.blueprint import SYMMETRIES, Blueprint, Traits
from swarmfield.models.learned_field import LearnedField
from swarmfield.models.splines import Splines

_FINE = 96  # for a subclass with no width, whose splines stand for other functions


class PairKernel(LearnedField):
    """It has every symmetry, and so honours a request for any of them."""

    traits = Traits("kernel", SYMMETRIES, neighbours=(None, 32, 8), width=48)
    tolerance = 1e-8

    def __init__(self, blueprint: Blueprint) -> None:
        super().__init__(blueprint)
        self.splines = Splines((blueprint.width or _FINE) + 3)  # `width` intervals between knots
        self.coefficients = nn.Parameter(torch.zeros(self.order, self.splines.count).double())

    def interaction(self, cloud: Cloud) -> Response:
        find_pairs = PairFinder(cloud, self.space, self.order, self.neighbours)

        def respond(queries: Cloud, members: Tensor | None) -> Tensor:
            distances, vectors = self._weighted(find_pairs(queries, members))
            kernels: Tensor = self.splines(self.coefficients, distances)
            return (kernels[:, None] * vectors).sum((0, -1))

        return respond

    def regressors(self, pairs: Pairs) -> Tensor:
        """What each coefficient multiplies, (coefficients, d, batch, queries)."""
        return self.splines.sums(*self._weighted(pairs)).movedim(-1, 1).flatten(0, 1)

    def roughness(self) -> Tensor:
        """The quadratic form of the coefficients' third differences."""
        each = torch.eye(self.splines.count).to(self.coefficients).diff(3, dim=0)
        return torch.kron(torch.eye(self.order).to(each), each.T @ each)

    def _weighted(self, pairs: Pairs) -> tuple[Tensor, Tensor]:
        """The distances, and dx and dv with their weights, (order, d, batch, queries, keys)."""
        scales = self.blueprint.scales
        # The least offset gives the root a gradient at zero.
        distances = (pairs.dx.double().square().sum(0) + 1e-300).sqrt()
        vectors = [pairs.dx * (pairs.weights / scales.pair_distance)]
        if self.order == 2:
            vectors.append(pairs.dv * (pairs.weights / scales.relative_speed))
        return distances, torch.stack(vectors).double()
