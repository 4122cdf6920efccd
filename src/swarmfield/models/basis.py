"""The "Kernel" of Biswal, Elamvazhuthi and Sonthalia.

A linear map on powers, sines and cosines of each number in the concatenated state.
"""

import copy
from collections.abc import Iterable, Iterator
from itertools import product

import torch
from torch import Tensor, nn

from swarmfield.core.cloud import Cloud
from swarmfield.errors import InputError
from swarmfield.models.config import ModelConfig, Traits
from swarmfield.models.sequence import OneCountField

# The choices of their Appendix E.
_DEGREES, _HARMONICS = (2, 3, 4), (3, 4, 5)
_RIDGES = (1e-2, 1e-4, 1e-6, 1e-9)
MOST_NUMBERS = 400  # in the concatenated state; the solve takes time as the cube


class Basis(OneCountField):
    traits = Traits("basis", one_count=True)

    def __init__(self, config: ModelConfig) -> None:
        super().__init__(config)
        self.numbers = self.count * self.inputs
        if self.numbers > MOST_NUMBERS:
            raise InputError(
                f"The model basis takes at most {MOST_NUMBERS} numbers a frame, and "
                f"{self.count:,} particles have {self.numbers:,}. Use `model='mlp'` or transformer."
            )
        size = 1 + self.numbers * (_DEGREES[-1] + 2 * _HARMONICS[-1])
        self.coefficients = nn.Parameter(torch.zeros(size, self.count * self.outputs).double())

    def transform_flat(self, flat: Tensor) -> Tensor:
        return self._features(flat) @ self.coefficients

    @torch.no_grad()
    def solutions(self, batches: Iterable[tuple[Cloud, Tensor]]) -> Iterator["Basis"]:
        """Ridge regressions on whole clouds and their labels, for each size of the basis."""
        gram = self.coefficients.new_zeros(len(self.coefficients), len(self.coefficients))
        moments = torch.zeros_like(self.coefficients)
        for cloud, labels in batches:
            features = self._features(self.tokens(cloud).flatten(1))
            gram.addmm_(features.T, features)
            moments.addmm_(features.T, self.target(cloud, labels).flatten(1).double())
        for degree, harmonics, ridge in product(_DEGREES, _HARMONICS, _RIDGES):
            ranks = torch.arange(_HARMONICS[-1])
            used = torch.cat([ranks[: _DEGREES[-1]] < degree, *[ranks < harmonics] * 2])
            used = torch.cat([torch.tensor([True]), used.repeat_interleave(self.numbers)])
            normal = gram[used][:, used]
            normal.diagonal().add_(ridge * (normal.diagonal() + gram[0, 0]))
            solved = copy.deepcopy(self)
            solved.coefficients[used] = moments[used].cholesky_solve(torch.linalg.cholesky(normal))
            yield solved

    @staticmethod
    def _features(flat: Tensor) -> Tensor:
        flat = flat.double()
        powers = [flat**power for power in range(1, _DEGREES[-1] + 1)]
        angles = torch.cat([harmonic * flat for harmonic in range(1, _HARMONICS[-1] + 1)], dim=1)
        return torch.cat([torch.ones_like(flat[:, :1]), *powers, angles.sin(), angles.cos()], dim=1)
