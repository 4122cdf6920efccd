"""Potentials of a whole snapshot, and the gradient flows that are sums of them.

A potential is a sum over pairs of a spline of their distance, or a sum over particles of a monomial
or of a spline of the distance from a centre. None depends on the order of the particles.
"""

import math
from itertools import combinations_with_replacement
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from swarmfield.core import Cloud, Field, Response
from swarmfield.core.calling import PAIRS_PER_CHUNK
from swarmfield.data import Tracks
from swarmfield.geometry import Flat
from swarmfield.models.pair_kernel import PairKernel
from swarmfield.training.kernels.evidence import curves, local_curves

_PAIR_SPLINES, _CENTRAL_SPLINES = 48, 16
_SOFTENING = 0.03  # of the usual distance to the nearest neighbour, within which a cusp is rounded
_HIGHEST_DEGREE, _MOST_MONOMIALS = 4, 40
_CENTRED = 0.02  # of the extent; a recording whose mean is this near the origin was centred there


class Terms(NamedTuple):
    """Of each potential, which is on the last axis."""

    values: Tensor  # (batch, potentials)
    gradients: Tensor  # (batch, particles, d, potentials)
    laplacians: Tensor  # (batch, potentials), summed over the particles


class RadialSplines:
    """Cubic splines of the softened distance, which vanish from `reach` on.

    Knots are even in log(distance + core). The coefficients are the slopes between the knots.
    """

    def __init__(self, count: int, core: float, reach: float, softening: float) -> None:
        self.count, self._core, self._softening = count, core, softening
        self._spacing = math.log1p(reach / core) / count
        knots = core * (self._spacing * torch.arange(-1, count).double()).expm1()
        self.distances = (knots[1:] + knots[:-1]) / 2  # at which the coefficients are the slopes
        self._from_slopes = -torch.ones(count + 3, count).double().triu() * knots.diff()

    def terms(self, offsets: Tensor, weights: Tensor) -> Terms:
        """Weighted sums over the keys, for offsets (batch, particles, keys, d) from the keys."""
        squared, d = offsets.square().sum(-1), offsets.shape[-1]
        distances = (squared + self._softening**2).sqrt()
        place = ((distances / self._core).log1p() / self._spacing).clamp_max(self.count)
        first = place.long().clamp_max(self.count - 1)
        t = place - first
        rest, square = 1 - t, t * t
        values = (rest**3 / 6, square * (t / 2 - 1) + 2 / 3, (rest / 2 - 1) * rest**2 + 2 / 3)
        slopes = (-(rest**2) / 2, 1.5 * square - 2 * t, 2 * rest - 1.5 * rest**2, square / 2)
        bends = (rest, 3 * t - 2, 3 * rest - 2, t)

        # The chain rule, through the place and the softened distance.
        rate = 1 / (self._spacing * (distances + self._core))
        along, pull = squared / distances**2, weights * rate / distances
        of_bend = weights * along * rate**2
        of_slope = pull * (d - along) - of_bend * self._spacing
        factors = torch.cat([(pull[..., None] * offsets).mT, of_slope[:, :, None]], dim=2)
        sums = offsets.new_zeros(*offsets.shape[:2], d + 2, self.count + 3)
        places = first[:, :, None].expand(-1, -1, d + 2, -1)
        for n, value in enumerate((*values, square * t / 6)):
            parts = torch.cat([factors * slopes[n][:, :, None], (weights * value)[:, :, None]], 2)
            parts[:, :, d] += of_bend * bends[n]
            sums[..., n:].scatter_add_(-1, places, parts)
        change = self._from_slopes.to(sums)
        laplacians, totals = (sums[:, :, d:].sum(1) @ change).unbind(1)
        return Terms(totals, sums[:, :, :d] @ change, laplacians)


class Potentials:
    """Those of pairs, then the monomials, then those about the mean position of the recording.

    A periodic box has the first alone, and so has a law that is to have no own term.
    """

    def __init__(self, tracks: Tracks, nearest: float, own: bool) -> None:
        self.space, d = tracks.space, tracks.dimension
        centre = tracks.positions.mean(axis=0)
        radii = np.linalg.norm(tracks.positions - centre, axis=1)
        self._extent = float(np.sqrt(np.mean(radii**2))) or 1.0
        self._centre = torch.as_tensor(centre * (np.linalg.norm(centre) > _CENTRED * self._extent))
        lows, highs = (
            each.reduceat(tracks.positions, tracks.frame_starts)
            for each in (np.minimum, np.maximum)
        )
        periods = tracks.space.periods(d)
        widest = float(np.linalg.norm(highs - lows, axis=1).max()) or self._extent
        # The splines fall to zero at their reach, which in open space lies well beyond any pair.
        reach = float(min(1.3 * widest, periods[periods > 0].min(initial=np.inf) / 2))
        self.farthest = min(widest, reach)
        self.pair = RadialSplines(_PAIR_SPLINES, 3 * nearest, reach, _SOFTENING * nearest)
        self.sizes = {"none": _PAIR_SPLINES}  # how many of the potentials each form of law has
        self._own = own and tracks.space == Flat()
        if not self._own:
            return
        degree = _HIGHEST_DEGREE
        while degree > 2 and math.comb(d + degree, d) > _MOST_MONOMIALS:
            degree -= 1
        factors = list(combinations_with_replacement(range(d + 1), degree))[1:]
        self._powers = torch.tensor([[each.count(n + 1) for n in range(d)] for each in factors])
        self._central = RadialSplines(
            _CENTRAL_SPLINES, self._extent, 1.5 * radii.max(), _SOFTENING * nearest
        )
        self.sizes["polynomial"] = _PAIR_SPLINES + len(factors)
        self.sizes["central"] = self.sizes["polynomial"] + _CENTRAL_SPLINES

    @property
    def count(self) -> int:
        return max(self.sizes.values())

    def terms(self, positions: Tensor) -> Terms:
        """For snapshots (batch, particles, d) of one size."""
        size, parts = positions.shape[1], []
        indices = torch.arange(size, device=positions.device)
        for own in indices.split(max(1, PAIRS_PER_CHUNK // size)):
            offsets = self.space.displacement(positions[:, None], positions[:, own, None])
            parts.append(self.pair.terms(offsets, (own[:, None] != indices).to(offsets) / size))
        values, gradients, laplacians = zip(*parts, strict=True)
        twice, laplacian = (torch.stack(each).sum(0) for each in (values, laplacians))
        pairs = Terms(twice / 2, torch.cat(gradients, dim=1), laplacian)  # each pair was met twice
        return _joined(pairs, self.own_terms(positions)) if self._own else pairs

    def own_terms(self, positions: Tensor) -> Terms:
        offsets = positions - self._centre.to(positions)
        central = self._central.terms(offsets[:, :, None], offsets.new_ones(1))
        return _joined(self._monomials(offsets), central)

    def priors(self) -> list[Tensor]:
        """As in `evidence`. A force may be linear in the distance, or a curve."""
        unit, pair = torch.eye(self.count).double(), self.sizes["none"]
        forces = (self.pair.distances[:, None], *curves(pair), *local_curves(pair))
        groups = [unit[:, :pair] @ each for each in forces]
        if not self._own:
            return groups
        monomials, central = unit[:, pair:].split([len(self._powers), _CENTRAL_SPLINES], dim=1)
        degrees = self._powers.sum(1)
        groups += [monomials[:, degrees == degree] for degree in degrees.unique()]
        round_trap = (degrees == 2) & (self._powers.amax(1) == 2)
        groups.append(monomials[:, round_trap].sum(1, keepdim=True))
        return groups + [central @ each for each in curves(_CENTRAL_SPLINES)]

    def _monomials(self, offsets: Tensor) -> Terms:
        powers, scaled = self._powers.to(offsets.device), offsets / self._extent
        axes = torch.arange(powers.shape[1], device=powers.device)
        table = torch.linalg.vander(scaled, N=int(powers.max()) + 1)

        def lowered(axis: int, by: int) -> Tensor:
            return torch.prod(table[..., axes, (powers - by * (axes == axis)).clamp_min(0)], -1)

        gradients = [each * lowered(axis, 1) for axis, each in enumerate(powers.T)]
        bends = [each * (each - 1) * lowered(axis, 2).sum(1) for axis, each in enumerate(powers.T)]
        return Terms(
            lowered(0, 0).sum(1) * self._extent,
            torch.stack(gradients, dim=2),
            torch.stack(bends).sum(0) / self._extent,
        )


def _joined(*parts: Terms) -> Terms:
    return Terms(*(torch.cat(each, dim=-1) for each in zip(*parts, strict=True)))


class GradientFlow(Field):
    """The gradient of a sum of the first so many potentials.

    Its interaction is written into a copy of the draft `kernel`.
    """

    order = 1

    def __init__(self, potentials: Potentials, amounts: Tensor, kernel: PairKernel) -> None:
        super().__init__()
        bare = kernel.rebuilt(own_term="none")
        assert isinstance(bare, PairKernel)
        self.space, self._potentials = potentials.space, potentials
        self.kernel = kernel = bare
        kernel.splines.span(kernel.config.scales.nearest_distance, potentials.farthest)
        amounts, pair = amounts.to(kernel.coefficients), potentials.sizes["none"]
        self._own = amounts[pair:]
        distances = kernel.splines.distances(4 * kernel.splines.count)[1:]
        terms = potentials.pair.terms(distances.view(-1, 1, 1, 1), distances.new_ones(1))
        scales = kernel.config.scales
        pulls = -terms.gradients[:, 0, 0] @ amounts[:pair] / scales.output
        splines = kernel.splines(torch.eye(kernel.splines.count).to(distances), distances)
        columns = (splines * distances / scales.pair_distance).T
        with torch.no_grad():
            kernel.coefficients.copy_(torch.linalg.pinv(columns) @ pulls)

    def prepare(self, t: float, cloud: Cloud) -> Response:
        interact = self.kernel.prepare(t, cloud)
        if not len(self._own):
            return interact

        def respond(queries: Cloud, members: Tensor | None) -> Tensor:
            gradients = self._potentials.own_terms(queries.states).gradients
            return interact(queries, members) + gradients[..., : len(self._own)] @ self._own

        return respond
