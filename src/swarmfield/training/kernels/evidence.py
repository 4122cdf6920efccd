"""The most probable coefficients of a pair kernel, under priors that the data itself sizes.

On noisy data every free coefficient adds its own share of error. So each group of them has a
Gaussian prior whose width maximises the evidence (MacKay, "Bayesian interpolation"). A wiggle or a
term that the data does not support is shrunk to nothing, and costs nothing.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import torch
from torch import Tensor

from swarmfield.models.own_term import Polynomial
from swarmfield.models.pair_kernel import PairKernel

_SMOOTH_OVER = (torch.inf, 0.4, 0.2, 0.1, 0.05)  # shares of a kernel's range
_CUTOFF = 1e-9  # of the largest variance among the instruments
_LEAST_SCATTER = 1e-10  # of that under no force
_ROUNDS, _SCATTER_ROUNDS = 60, 2
_STRONG = 4.0  # the log Bayes factor that a richer own term must gain


@dataclass(frozen=True)
class Equations:
    """slopes @ coefficients = moments in each block, with independent errors of one size."""

    slopes: Tensor  # (blocks, equations, coefficients)
    moments: Tensor

    @classmethod
    def of(cls, gram: Tensor, slopes: Tensor, moments: Tensor) -> "Equations":
        """From equations whose errors have a covariance in proportion to `gram`."""
        scale = torch.where(gram.diagonal() > 0, gram.diagonal(), 1.0).rsqrt()
        variances, axes = torch.linalg.eigh(gram * scale * scale[:, None])
        kept = variances > _CUTOFF * variances[-1]
        whitening = (axes[:, kept] * variances[kept].rsqrt()).T * scale
        return cls(whitening @ slopes, moments @ whitening.T)

    def scatter(self, coefficients: Tensor) -> float:
        """The variance of the error in one equation of the blocks' sum."""
        errors = self.moments - self.slopes @ coefficients
        return float((errors.square() + _LEAST_SCATTER * self.moments.square()).sum(0).mean())


def priors(kernel: PairKernel) -> list[Tensor]:
    """For each group, a matrix L such that its coefficients are L u, for independent u.

    A kernel is a constant plus curves of several smoothnesses. An own term has a group for each
    degree of each part.
    """
    splines, size = kernel.splines, sum(each.numel() for each in kernel.parameters())
    unit = torch.eye(size, dtype=torch.float64)
    groups, first = [], kernel.coefficients.numel()
    for each in curves(splines.count):
        sets = torch.block_diag(*[each] * splines.sets)
        groups += [columns @ sets for columns in unit[:, :first].chunk(kernel.order, dim=1)]
    for term in kernel.own.values():
        assert isinstance(term, Polynomial)
        degrees = torch.tensor(term.degrees())
        columns, first = unit[:, first : first + len(degrees)], first + len(degrees)
        groups += [columns[:, degrees == degree] for degree in degrees.unique()]
    return groups


def curves(count: int) -> list[Tensor]:
    """The groups for the coefficients of so many splines, from a constant to the roughest."""
    places = torch.linspace(0, 1, count, dtype=torch.float64)
    return [_smooth_over(length, places) for length in _SMOOTH_OVER]


def local_curves(count: int) -> list[Tensor]:
    """As `curves`, each within a short stretch, so that a sharp feature leaves the rest smooth."""
    places = torch.linspace(0, 1, count, dtype=torch.float64)
    groups: list[Tensor] = []
    for length in _SMOOTH_OVER[-3:]:
        offsets = places - torch.arange(0, 1.01, 1.5 * length)[:, None]
        windows = (-((offsets / (1.2 * length)) ** 2) / 2).exp()
        groups += (windows[..., None] * _smooth_over(length, places)).unbind()
    return groups


def _smooth_over(length: float, places: Tensor) -> Tensor:
    variances, axes = torch.linalg.eigh((-(((places - places[:, None]) / length) ** 2) / 2).exp())
    kept = variances > _CUTOFF * variances[-1]
    return torch.as_tensor(axes[:, kept] * variances[kept].sqrt())


def most_probable(
    equations: Equations, groups: list[Tensor], sizes: Mapping[str, int], sparsity: float = 0.0
) -> tuple[str, Tensor]:
    """The first of these models that no other beats strongly, and its coefficients.

    Each model has the first so many coefficients. Among many groups some are supported by chance,
    so with `sparsity` a group must explain that many more times its share of the error to stay.
    """
    slopes, moments = equations.slopes.sum(0), equations.moments.sum(0)
    coefficients = slopes.new_zeros(slopes.shape[1])
    for _ in range(_SCATTER_ROUNDS):
        error = equations.scatter(coefficients) ** 0.5
        _, coefficients = _posterior(slopes / error, moments / error, groups, sparsity)
    error = equations.scatter(coefficients) ** 0.5
    fits = {
        size: _posterior(
            slopes / error, moments / error, [g for g in groups if not g[size:].any()], sparsity
        )
        for size in set(sizes.values())
    }
    best = max(evidence for evidence, _ in fits.values())
    name = next(name for name, size in sizes.items() if not fits[size][0] < best - _STRONG)
    return name, fits[sizes[name]][1][: sizes[name]]


def _posterior(
    slopes: Tensor, moments: Tensor, groups: list[Tensor], sparsity: float
) -> tuple[float, Tensor]:
    """The log evidence and the mean, for errors of variance 1, by MacKay's fixed-point updates."""
    basis = torch.cat(groups, dim=1)
    group = torch.repeat_interleave(torch.tensor([each.shape[1] for each in groups]))
    design = slopes @ basis

    def by_group(values: Tensor) -> Tensor:
        return torch.bincount(group, values)[group].clamp_min(1e-300)

    variances = moments.square().sum() / by_group(design.square().sum(0)).clamp_min(1e-30)
    for done in range(_ROUNDS):
        covariance = (design * variances) @ design.T
        covariance.diagonal().add_(1 + 1e-13 * covariance.trace())
        root = torch.linalg.cholesky(covariance)
        solved = torch.linalg.solve_triangular(
            root, torch.column_stack([moments, design]), upper=False
        )
        misfit, pulls = solved[:, 0], solved[:, 0] @ solved[:, 1:]
        mean = variances * pulls
        chance = by_group(solved[:, 1:].square().sum(0))
        if done > _ROUNDS / 3:  # once the groups have shared out what they explain
            chance = chance * (1 + sparsity / (1 + variances * chance))
        variances = variances * by_group(pulls.square()) / chance
    return -float(misfit.square().sum() / 2 + root.diagonal().log().sum()), basis @ mean
