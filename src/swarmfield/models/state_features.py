"""A particle's own state as networks see it: channels first, and of order one."""

import torch
from torch import Tensor

from swarmfield.core.cloud import Cloud
from swarmfield.models.blueprint import Blueprint
from swarmfield.models.layers import channels_first, dot


def place_features(blueprint: Blueprint, states: Tensor) -> Tensor:
    place = blueprint.space.embed(states[..., : blueprint.dimension].double())
    return channels_first(place, blueprint.scales.centre, blueprint.scales.extent)


def state_features(blueprint: Blueprint, cloud: Cloud) -> Tensor:
    """The place, at order 2 the velocity, and the kind."""
    features, scales = [place_features(blueprint, cloud.states)], blueprint.scales
    if blueprint.order == 2:
        velocity = cloud.states[..., blueprint.dimension :]
        features.append(channels_first(velocity, scales.drift, scales.velocity_spread))
    return torch.cat([*features, kind_features(blueprint, cloud)])


def state_feature_count(blueprint: Blueprint, with_kinds: bool = True) -> int:
    moving = blueprint.dimension * (blueprint.order - 1)
    return len(blueprint.scales.centre) + moving + with_kinds * len(blueprint.kinds)


def kind_features(blueprint: Blueprint, cloud: Cloud) -> Tensor:
    """(kinds, batch, particles), with no channel for a field that has one law for all."""
    if not blueprint.kinds or cloud.kinds is None:
        return cloud.states.new_zeros(0, *cloud.weights.shape, dtype=torch.float32)
    return one_hot(cloud.kinds, len(blueprint.kinds))


def one_hot(numbers: Tensor, count: int) -> Tensor:
    """On a new first axis."""
    return (numbers[..., None] == torch.arange(count, device=numbers.device)).movedim(-1, 0).float()


def speed_features(velocity: Tensor) -> Tensor:
    squared = dot(velocity, velocity)
    return torch.cat([2 * squared.log1p() - 1, (squared + 0.01).log() / 2])
