"""The part of a learned field that needs no neighbours: propulsion, a tank, a current."""

import torch
from torch import Tensor, nn

from swarmfield.core import Cloud
from swarmfield.models import polynomials
from swarmfield.models.config import OWN_TERMS, ModelConfig
from swarmfield.models.features import (
    kind_features,
    speed_features,
    state_feature_count,
    state_features,
    walls_around,
)
from swarmfield.models.layers import Dense, Perceptron, channels_first, compressed, dot


class WallTerm(nn.Module):
    """A sum over an arena's walls of a push along the normal and, at order 2, a drag.

    It sees a wall only from the particle: how far, and in which direction. So what is learned at
    one stretch of wall holds along all of it, and in another arena.
    """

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


class Propulsion(nn.Module):
    """g(|v|) v: speeding up and slowing down, alike in every place and direction."""

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.config = config
        self.gain = Perceptron(2 + len(config.kinds), 16, 1)

    def forward(self, cloud: Cloud) -> Tensor:
        config = self.config
        velocity = channels_first(cloud.states.chunk(2, dim=-1)[1], (), config.scales.speed)
        features = torch.cat([speed_features(velocity), kind_features(config, cloud)])
        return torch.mul(self.gain(features), velocity)


class Surroundings(nn.Module):
    """Any function of the particle's own position, velocity and kind."""

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.config = config
        d, moving = config.dimension, config.order == 2
        inputs = state_feature_count(config)
        self.linear = Dense(inputs, d, gain=0.0)
        self.network = Perceptron(inputs + 2 * moving, 64, d + moving)

    def forward(self, cloud: Cloud) -> Tensor:
        d, scales = self.config.dimension, self.config.scales
        own = state_features(self.config, cloud)
        if self.config.order == 1:
            return torch.add(self.linear(own), self.network(compressed(own)))
        velocity = channels_first(cloud.states[..., d:], (), scales.speed)
        outputs = self.network(torch.cat([compressed(own), speed_features(velocity)]))
        return torch.add(self.linear(own), outputs[:d] + outputs[d:] * velocity)


def own_terms(config: ModelConfig) -> nn.ModuleDict:
    """The parts of the own term. A more restrictive config has the first so many."""
    parts = {
        "propulsion": (config.order == 2, Propulsion, polynomials.PolynomialPropulsion),
        "walls": (config.space.walled, WallTerm, polynomials.PolynomialWalls),
        "surroundings": (True, Surroundings, polynomials.PolynomialSurroundings),
    }
    terms = nn.ModuleDict()
    for name in list(parts)[: OWN_TERMS.index(config.own_term)]:
        applies, network, polynomial = parts[name]
        if applies:
            terms[name] = (polynomial if config.polynomial else network)(config)
    return terms
