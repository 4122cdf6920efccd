"""Interaction kernels by least squares.

After Lu, Zhong, Tang and Maggioni, "Nonparametric inference of interaction laws in systems of
agents from trajectory data". The interaction is mean_j phi(r) dx, and at order 2 also
mean_j psi(r) dv, with phi and psi cubic splines. The own term is a polynomial.
"""

import torch
from torch import Tensor, nn

from swarmfield.core import Cloud, Pairs, Response
from swarmfield.models.config import SYMMETRIES, ModelConfig, Traits
from swarmfield.models.learned_field import LearnedField

_FINE = 96  # for a subclass with no width, whose splines stand for other functions


class PairKernel(LearnedField, name="pair-kernel"):
    """It has every symmetry, and so honours a request for any of them."""

    traits = Traits(
        "kernel", SYMMETRIES, neighbours=(None, 32, 8), cutoff=True, most_kinds=4, width=48
    )
    usual_tolerance = 1e-8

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
        if not self.kinds or queries.kinds is None:
            return 0
        return queries.kinds[..., None].long() * len(self.kinds) + pairs.column("kind")

    def _weighted(self, pairs: Pairs) -> tuple[Tensor, Tensor]:
        """The distances, and dx and dv with their weights, (order, d, batch, queries, keys)."""
        scales = self.config.scales
        # The least offset gives the root a gradient at zero.
        distances = (pairs.dx.double().square().sum(0) + 1e-300).sqrt()
        vectors = [pairs.dx * (pairs.weights / scales.pair_distance)]
        if self.order == 2:
            vectors.append(pairs.dv * (pairs.weights / scales.relative_speed))
        return distances, torch.stack(vectors).double()


class Splines(nn.Module):
    """Knots are even in log(r + core), so they crowd where kernels are steep.

    Every function keeps its last value beyond `reach`. With several `sets`, their coefficients
    lie end to end, and each distance says which set it is for.
    """

    core: Tensor
    reach: Tensor

    def __init__(self, count: int, sets: int = 1) -> None:
        super().__init__()
        self.count, self.sets = count, sets
        for name in ("core", "reach"):
            self.register_buffer(name, torch.ones((), dtype=torch.float64))

    def span(self, nearest: float, farthest: float) -> None:
        self.reach.fill_(farthest)
        self.core.fill_(min(max(0.3 * nearest, farthest / 500), farthest / 10))

    def distances(self, count: int) -> Tensor:
        """From 0 to the reach, spaced like the knots."""
        steps = torch.linspace(0, 1, count, dtype=torch.float64, device=self.core.device)
        return self.core * (steps * (self.reach / self.core).log1p()).expm1()

    def local(self, distances: Tensor, sets: Tensor | int) -> tuple[Tensor, list[Tensor]]:
        """At each distance, the first of the four splines that are not zero, and their values."""
        cells = self.count - 3
        place = (distances / self.core).log1p() * (cells / (self.reach / self.core).log1p())
        place = place.clamp_max(cells)
        first = place.detach().nan_to_num().long().clamp(0, cells - 1)
        t = place - first
        rest, square = 1 - t, t * t
        values = [rest * rest * rest / 6, square * (t / 2 - 1) + 2 / 3, square * t / 6]
        values.insert(2, 1 - values[0] - values[1] - values[2])
        return first + sets * self.count, values

    def forward(self, coefficients: Tensor, distances: Tensor, sets: Tensor | int = 0) -> Tensor:
        """The functions with these coefficients, (functions, count), at the distances."""
        first, (total, *others) = self.local(distances, sets)
        total = coefficients[:, first] * total
        for offset, value in enumerate(others, start=1):
            total = total.addcmul(coefficients[:, offset:][:, first], value)
        return total

    def sums(self, distances: Tensor, values: Tensor, sets: Tensor | int = 0) -> Tensor:
        """sum_j spline(distances_j) values_j over the last axis, which becomes the splines'."""
        first, weights = self.local(distances, sets)
        total = values.new_zeros(*values.shape[:-1], self.sets * self.count)
        for offset, weight in enumerate(weights):
            total[..., offset:].scatter_add_(-1, first.expand_as(values), weight * values)
        return total
