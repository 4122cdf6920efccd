"""How the strength of the noise varies with a particle's own state.

Its logarithm is linear in a few features. At order 2 there is one strength along the heading and
another across it, since animals turn and change speed for different reasons.
"""

import torch
from torch import Tensor

from swarmfield.core import Cloud
from swarmfield.models.config import ModelConfig
from swarmfield.models.features import kind_features, walls_around

_KNOTS = (0.0, 0.5, 1.0, 1.5)  # times the typical speed
_FASTEST = 2.5  # beyond which the strength stays as it is


def noise_features(config: ModelConfig, cloud: Cloud) -> Tensor:
    """(batch, particles, features). The first is the number 1."""
    features = [torch.ones_like(cloud.weights), *kind_features(config, cloud)[1:]]
    if config.order == 2:
        speed = cloud.states[..., config.dimension :].norm(dim=-1) / config.scales.speed
        features += [(speed.clamp_max(_FASTEST) - knot).relu() for knot in _KNOTS]
    if config.space.walled:
        features.append((-10 * walls_around(config, cloud.states)[0][0].amin(-1)).exp())
    return torch.stack([each.to(cloud.states) for each in features], dim=-1)


def noise_parts(cloud: Cloud, vectors: Tensor) -> list[Tensor]:
    """The vectors split into the directions that each have a strength of their own."""
    d = vectors.shape[-1]
    if d in (1, cloud.states.shape[-1]):
        return [vectors]
    heading = torch.nn.functional.normalize(cloud.states[..., d:], eps=1e-300, dim=-1)
    along = (vectors * heading).sum(-1, keepdim=True) * heading
    return [along, vectors - along]


def shaped(config: ModelConfig, cloud: Cloud, kicks: Tensor) -> Tensor:
    if not config.noise_shape:
        return kicks
    factors = (noise_features(config, cloud) @ kicks.new_tensor(config.noise_shape).T).exp()
    return (torch.stack(noise_parts(cloud, kicks), -1) * factors[..., None, :]).sum(-1)


def require_shape(config: ModelConfig) -> None:
    """Raise ValueError unless there is one weight for each direction and feature."""
    cloud = Cloud(torch.ones(1, config.order * config.dimension).double(), kinds=[0])
    directions = len(noise_parts(cloud, cloud.states[..., : config.dimension]))
    expected = [noise_features(config, cloud).shape[-1]] * directions
    if list(map(len, config.noise_shape)) not in ([], expected):
        raise ValueError(f"noise_shape is {config.noise_shape}")
