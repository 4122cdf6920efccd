"""The part of a learned field that needs no neighbours: propulsion, a tank, a current."""

import torch
from torch import Tensor, nn

from swarmfield.models.blueprint import Blueprint
from swarmfield.models.layers import Dense, Perceptron, channels_first, compressed
from swarmfield.models.polynomials import PolynomialPropulsion, PolynomialSurroundings
from swarmfield.models.state_features import speed_features, state_feature_count, state_features


class Propulsion(nn.Module):
    """g(|v|) v: speeding up and slowing down, alike in every place and direction."""

    def __init__(self, blueprint: Blueprint) -> None:
        super().__init__()
        self.speed = blueprint.scales.speed
        self.gain = Perceptron(2, 16, 1)

    def forward(self, states: Tensor) -> Tensor:
        velocity = channels_first(states.chunk(2, dim=-1)[1], (), self.speed)
        gain: Tensor = self.gain(speed_features(velocity))
        return gain * velocity


class Surroundings(nn.Module):
    """Any function of the particle's own position and velocity."""

    def __init__(self, blueprint: Blueprint) -> None:
        super().__init__()
        self.blueprint = blueprint
        d, moving = blueprint.dimension, blueprint.order == 2
        inputs = state_feature_count(blueprint)
        self.linear = Dense(inputs, d, gain=0.0)
        self.network = Perceptron(inputs + 2 * moving, 64, d + moving)

    def forward(self, states: Tensor) -> Tensor:
        d, scales = self.blueprint.dimension, self.blueprint.scales
        own = state_features(self.blueprint, states)
        if self.blueprint.order == 1:
            return torch.add(self.linear(own), self.network(compressed(own)))
        velocity = channels_first(states[..., d:], (), scales.speed)
        outputs = self.network(torch.cat([compressed(own), speed_features(velocity)]))
        return torch.add(self.linear(own), outputs[:d] + outputs[d:] * velocity)


def own_terms(blueprint: Blueprint) -> nn.ModuleDict:
    """The parts of the own term. A more restrictive blueprint has a subset of them."""
    terms, polynomial = nn.ModuleDict(), blueprint.polynomial
    if blueprint.own_term != "none" and blueprint.order == 2:
        terms["propulsion"] = (PolynomialPropulsion if polynomial else Propulsion)(blueprint)
    if blueprint.own_term == "full":
        terms["surroundings"] = (PolynomialSurroundings if polynomial else Surroundings)(blueprint)
    return terms
