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
_DX, _DV = 0, 2  # among its vectors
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
    scalars = _scalars_at(field, distances)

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
    normal = ramps @ ramps.T
    normal.diagonal().add_(_RIDGE * normal.diagonal().mean())
    found = torch.linalg.solve(normal, ramps @ kernel.splines(kernel.coefficients, distances).T)
    field.mean_head.values.weight[[_DX, _DV][: field.order]] = found.T.float()
    return field


def _scalars_at(field: Transformer, distances: Tensor) -> Tensor:
    """(features, distances), for a particle at rest with neighbours along its first axis."""
    d = field.config.dimension
    dx = torch.eye(d).to(distances)[0, :, None, None, None] * distances
    query = Cloud(distances.new_zeros(1, field.order * d))
    pairs = Pairs(dx, torch.zeros_like(dx), torch.ones_like(dx[0]), query.columns)
    return pair_features(field.config, pairs, query).scalars[:, 0, 0]
