"""The part of the own term that answers to an arena's walls.

It sees a wall only from the particle: how far, and in which direction. So what is learned at one
stretch of wall holds along all of it, and in another arena.
"""

import torch
from torch import Tensor, nn

from swarmfield.core.cloud import Cloud
from swarmfield.geometry import Walled
from swarmfield.models.config import ModelConfig
from swarmfield.models.layers import Perceptron, channels_first, compressed, dot
from swarmfield.models.state_features import kind_features, speed_features


def walls_around(config: ModelConfig, states: Tensor) -> tuple[Tensor, Tensor]:
    """Distances over the data's extent (1, ..., walls), and inward normals (d, ..., walls)."""
    assert isinstance(config.space, Walled)
    depths, normals = config.space.walls(states[..., : config.dimension].double())
    return depths.clamp_min(0)[None] / config.scales.extent, normals.movedim(-1, 0)


class WallTerm(nn.Module):
    """A sum over walls of a push along the normal and, at order 2, a drag."""

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.config = config
        inputs = 2 + 3 * (config.order - 1) + len(config.kinds)
        self.network = Perceptron(inputs, 32, config.order)

    def forward(self, cloud: Cloud) -> Tensor:
        config = self.config
        depths, normals = (each.float() for each in walls_around(config, cloud.states))
        scalars = [(depths + 0.02).log() + 1, 4 * (-5 * depths).exp() - 1]
        scalars.append(kind_features(config, cloud)[..., None])
        vectors = [normals]
        if config.order == 2:
            velocity = cloud.states[..., config.dimension :]
            velocity = channels_first(velocity, (), config.scales.speed)[..., None]
            scalars += [2 * compressed(dot(velocity, normals)), speed_features(velocity)]
            vectors.append(velocity)
        sizes = self.network(torch.cat([each.expand(-1, *depths.shape[1:]) for each in scalars]))
        sizes = sizes / (1 + depths.square())  # a far wall fades, even beyond any in the data
        return torch.stack([(s * v).sum(-1) for s, v in zip(sizes, vectors, strict=True)]).sum(0)
