"""A transformer whose weights are set so that it is a given pair kernel.

Its hidden units become soft ramps in the logarithm of the distance, and its mean head sums them.
"""

import torch
from torch import Tensor

from swarmfield.core import Cloud, Pairs
from swarmfield.models import LearnedField
from swarmfield.models.features import pair_features
from swarmfield.models.layers import Dense
from swarmfield.models.pair_kernel import PairKernel
from swarmfield.models.transformer import Transformer

_POINTS = 400
_LOG_DISTANCE = 1  # among the scalars of `pair_features`
_DX, _DIRECTION, _DV = 0, 1, 2  # among its vectors
_BEYOND = 10.0  # times the kernel's reach, up to which its last value is matched
_SHARPNESS = 1.2  # of a ramp, over the spacing of the ramps
_RIDGE = 1e-12  # since the sum is taken in single precision


@torch.no_grad()
def as_transformer(kernel: PairKernel, like: Transformer) -> LearnedField:
    """With the sizes of `like`. The kernel must not tell kinds apart."""
    sizes = {"width": like.config.width, "depth": like.config.depth}
    field = kernel.rebuilt(model=like.config.model, tolerance=like.config.tolerance, **sizes)
    assert isinstance(field, Transformer)
    near = kernel.splines.distances(_POINTS)
    far = near[-1] * _BEYOND ** torch.linspace(0, 1, _POINTS // 10).to(near)
    distances = torch.cat([near, far])
    scalars, lengths = _features_at(field, distances)

    first, *others = (layer.weight for layer in field.encoder if isinstance(layer, Dense))
    low, high = scalars[_LOG_DISTANCE, [0, _POINTS - 1]].tolist()
    slope = _SHARPNESS * max(len(first) - 6, 1) / (high - low)
    first.zero_()
    first[:, _LOG_DISTANCE] = slope
    first[:, -1] = -slope * low - _SHARPNESS * (torch.arange(len(first)).to(first) - 2)
    for weight in others:
        weight.copy_(torch.eye(*weight.shape))

    ramps = field.encoder(scalars).double()
    ramps = torch.cat([ramps, torch.ones_like(ramps[:1])])
    kernels, values = kernel.splines(kernel.coefficients, distances), field.mean_head.values.weight
    # A force along dx is shared between two vectors, which together follow sharper bends.
    lengths = lengths / (1 + lengths[_DX] ** 2).sqrt()
    columns = torch.cat([ramps * lengths[_DX], ramps * lengths[_DIRECTION]])
    values[[_DX, _DIRECTION]] = _least_squares(columns, kernels[0] * lengths[_DX]).view(2, -1)
    if field.order == 2:
        values[_DV] = _least_squares(ramps, kernels[1])
    return field


def _least_squares(columns: Tensor, target: Tensor) -> Tensor:
    normal = columns @ columns.T
    normal.diagonal().add_(_RIDGE * normal.diagonal().mean())
    return torch.as_tensor(torch.linalg.solve(normal, columns @ target)).float()


def _features_at(field: Transformer, distances: Tensor) -> tuple[Tensor, Tensor]:
    """The scalars and the vectors' lengths, for a particle at rest with neighbours on an axis."""
    d = field.config.dimension
    dx = torch.eye(d).to(distances)[0, :, None, None, None] * distances
    query = Cloud(distances.new_zeros(1, field.order * d))
    pairs = Pairs(dx, torch.zeros_like(dx), torch.ones_like(dx[0]), query.columns)
    features = pair_features(field.config, pairs, query)
    return features.scalars[:, 0, 0], features.vectors[:, 0, 0, 0].double()
