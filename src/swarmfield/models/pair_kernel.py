"""Interaction kernels by least squares.

After Lu, Zhong, Tang and Maggioni, "Nonparametric inference of interaction laws in systems of
agents from trajectory data". The interaction is mean_j phi(r) dx, and at order 2 also
mean_j psi(r) dv, with phi and psi cubic splines. The own term is a polynomial.
"""

import torch
from torch import Tensor, nn

from swarmfield.core.cloud import Cloud
from swarmfield.core.field import Response
from swarmfield.core.pairs import Pairs
from swarmfield.models.config import SYMMETRIES, ModelConfig, Traits
from swarmfield.models.learned_field import LearnedField
from swarmfield.models.splines import Splines

_FINE = 96  # for a subclass with no width, whose splines stand for other functions


class PairKernel(LearnedField):
    """It has every symmetry, and so honours a request for any of them."""

    traits = Traits(
        "kernel", SYMMETRIES, neighbours=(None, 32, 8), cutoff=True, most_kinds=4, width=48
    )
    tolerance = 1e-8

    def __init__(self, config: ModelConfig) -> None:
        super().__init__(config)
        # `width` intervals between knots, for each ordered pair of kinds.
        self.splines = Splines((config.width or _FINE) + 3, max(1, len(config.kinds)) ** 2)
        size = self.splines.sets * self.splines.count
        self.coefficients = nn.Parameter(torch.zeros(self.order, size).double())

    def interaction(self, cloud: Cloud) -> Response:
        def pool(pairs: Pairs, queries: Cloud) -> Tensor:
            distances, vectors = self._weighted(pairs)
            kernels: Tensor = self.splines(self.coefficients, distances, self._sets(pairs, queries))
            return (kernels[:, None] * vectors).sum((0, -1))

        return self.pair_finder(cloud).answering(pool)

    def regressors(self, pairs: Pairs, queries: Cloud) -> Tensor:
        """What each coefficient multiplies, (coefficients, d, batch, queries)."""
        sums = self.splines.sums(*self._weighted(pairs), self._sets(pairs, queries))
        return sums.movedim(-1, 1).flatten(0, 1)

    def roughness(self) -> Tensor:
        """The quadratic form of the coefficients' third differences."""
        each = torch.eye(self.splines.count).to(self.coefficients).diff(3, dim=0)
        return torch.kron(torch.eye(self.order * self.splines.sets).to(each), each.T @ each)

    def _sets(self, pairs: Pairs, queries: Cloud) -> Tensor | int:
        if not self.kinds or pairs.kinds is None or queries.kinds is None:
            return 0
        return queries.kinds[..., None].long() * len(self.kinds) + pairs.kinds

    def _weighted(self, pairs: Pairs) -> tuple[Tensor, Tensor]:
        """The distances, and dx and dv with their weights, (order, d, batch, queries, keys)."""
        scales = self.config.scales
        # The least offset gives the root a gradient at zero.
        distances = (pairs.dx.double().square().sum(0) + 1e-300).sqrt()
        vectors = [pairs.dx * (pairs.weights / scales.pair_distance)]
        if self.order == 2:
            vectors.append(pairs.dv * (pairs.weights / scales.relative_speed))
        return distances, torch.stack(vectors).double()
