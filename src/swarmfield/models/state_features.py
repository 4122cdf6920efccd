"""A particle's own state as networks see it: channels first, and of order one."""

import torch
from torch import Tensor

from swarmfield.models.blueprint import Blueprint
from swarmfield.models.layers import channels_first, dot


def place_features(blueprint: Blueprint, states: Tensor) -> Tensor:
    place = blueprint.space.embed(states[..., : blueprint.dimension].double())
    return channels_first(place, blueprint.scales.centre, blueprint.scales.extent)


def state_features(blueprint: Blueprint, states: Tensor) -> Tensor:
    """The place and, at order 2, the velocity."""
    place, scales = place_features(blueprint, states), blueprint.scales
    if blueprint.order == 1:
        return place
    velocity = states[..., blueprint.dimension :]
    return torch.cat([place, channels_first(velocity, scales.drift, scales.velocity_spread)])


def state_feature_count(blueprint: Blueprint) -> int:
    return len(blueprint.scales.centre) + blueprint.dimension * (blueprint.order - 1)


def speed_features(velocity: Tensor) -> Tensor:
    squared = dot(velocity, velocity)
    return torch.cat([2 * squared.log1p() - 1, (squared + 0.01).log() / 2])
