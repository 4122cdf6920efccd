"""The part of a learned field that needs no neighbours: propulsion, a tank, a current."""

import torch
from torch import Tensor, nn

from swarmfield.models.blueprint import Blueprint
from swarmfield.models.layers import Dense, Perceptron, channels_first, compressed, dot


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
        inputs = len(blueprint.scales.centre) + d * moving
        self.linear = Dense(inputs, d, gain=0.0)
        self.network = Perceptron(inputs + 2 * moving, 2 * blueprint.width, d + moving)

    def forward(self, states: Tensor) -> Tensor:
        d, scales = self.blueprint.dimension, self.blueprint.scales
        own = place_features(self.blueprint, states)
        if self.blueprint.order == 1:
            return torch.add(self.linear(own), self.network(compressed(own)))
        own = torch.cat(
            [own, channels_first(states[..., d:], scales.drift, scales.velocity_spread)]
        )
        velocity = channels_first(states[..., d:], (), scales.speed)
        outputs = self.network(torch.cat([compressed(own), speed_features(velocity)]))
        return torch.add(self.linear(own), outputs[:d] + outputs[d:] * velocity)


def own_terms(blueprint: Blueprint) -> nn.ModuleDict:
    """The parts of the own term. A more restrictive blueprint has a subset of them."""
    terms = nn.ModuleDict()
    if blueprint.own_term != "none" and blueprint.order == 2:
        terms["propulsion"] = Propulsion(blueprint)
    if blueprint.own_term == "full":
        terms["surroundings"] = Surroundings(blueprint)
    return terms


def place_features(blueprint: Blueprint, states: Tensor) -> Tensor:
    place = blueprint.space.embed(states[..., : blueprint.dimension].double())
    return channels_first(place, blueprint.scales.centre, blueprint.scales.extent)


def speed_features(velocity: Tensor) -> Tensor:
    squared = dot(velocity, velocity)
    return torch.cat([2 * squared.log1p() - 1, (squared + 0.01).log() / 2])
