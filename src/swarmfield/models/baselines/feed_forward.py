"""The rivals in Biswal, Elamvazhuthi and Sonthalia that have neither attention nor a graph."""

import copy
from collections.abc import Iterable, Iterator
from itertools import product

import torch
from torch import Tensor, nn

from swarmfield.core import Cloud
from swarmfield.errors import InputError
from swarmfield.models.baselines.sequence import OneCountField, Probe, SequenceField, feed_forward
from swarmfield.models.config import ModelConfig, Traits

# The choices of their Appendix E.
_DEGREES, _HARMONICS = (2, 3, 4), (3, 4, 5)
_RIDGES = (1e-2, 1e-4, 1e-6, 1e-9)
MOST_NUMBERS = 400  # in the concatenated state; the solve takes time as the cube


class Basis(OneCountField, name="basis"):
    """Their "Kernel": a linear map on powers, sines and cosines of the concatenated state."""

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


class Mlp(OneCountField, name="mlp"):
    """Their "FNN": one network on the concatenated state."""

    traits = Traits("sequence", one_count=True, width=256, depth=3, learning_rate=1e-3)

    def __init__(self, config: ModelConfig) -> None:
        super().__init__(config)
        inputs, outputs = self.count * self.inputs, self.count * self.outputs
        self.network = feed_forward(inputs, config.width, config.depth, outputs)

    def transform_flat(self, flat: Tensor) -> Tensor:
        return torch.as_tensor(self.network(flat))


class Cylindrical(SequenceField, name="cylindrical"):
    """Psi(z, int phi dmu).

    After Pham and Warin, "Mean-field neural networks: learning mappings on Wasserstein space".
    """

    traits = Traits("sequence", width=128, depth=3, learning_rate=1e-3)

    def __init__(self, config: ModelConfig) -> None:
        super().__init__(config)
        width, depth = config.width, config.depth
        self.inner = feed_forward(self.inputs, width, depth, width)
        self.outer = feed_forward(self.inputs + width, width, depth, self.outputs)

    def transform(self, tokens: Tensor, weights: Tensor) -> tuple[Tensor, Probe]:
        summary = weights[:, None] @ self.inner(tokens)

        def probe(tokens: Tensor) -> Tensor:
            joined = torch.cat([tokens, summary.expand(-1, tokens.shape[1], -1)], dim=-1)
            return torch.as_tensor(self.outer(joined))

        return probe(tokens), probe
