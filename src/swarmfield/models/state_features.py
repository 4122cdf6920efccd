"""A particle's own state as networks see it: channels first, and of order one."""

import torch
from torch import Tensor

from swarmfield.core.cloud import Cloud
from swarmfield.models.config import ModelConfig
from swarmfield.models.layers import channels_first, dot


def place_features(config: ModelConfig, states: Tensor) -> Tensor:
    place = config.space.embed(states[..., : config.dimension].double())
    return channels_first(place, config.scales.centre, config.scales.extent)


def state_features(config: ModelConfig, cloud: Cloud) -> Tensor:
    """The place, at order 2 the velocity, and the kind."""
    features, scales = [place_features(config, cloud.states)], config.scales
    if config.order == 2:
        velocity = cloud.states[..., config.dimension :]
        features.append(channels_first(velocity, scales.drift, scales.velocity_spread))
    return torch.cat([*features, kind_features(config, cloud)])


def state_feature_count(config: ModelConfig, with_kinds: bool = True) -> int:
    moving = config.dimension * (config.order - 1)
    return len(config.scales.centre) + moving + with_kinds * len(config.kinds)


def kind_features(config: ModelConfig, cloud: Cloud) -> Tensor:
    """(kinds, batch, particles), with no channel for a field that has one law for all."""
    if not config.kinds or cloud.kinds is None:
        return cloud.states.new_zeros(0, *cloud.weights.shape, dtype=torch.float32)
    return one_hot(cloud.kinds, len(config.kinds))


def one_hot(numbers: Tensor, count: int) -> Tensor:
    """On a new first axis."""
    return (numbers[..., None] == torch.arange(count, device=numbers.device)).movedim(-1, 0).float()


def speed_features(velocity: Tensor) -> Tensor:
    squared = dot(velocity, velocity)
    return torch.cat([2 * squared.log1p() - 1, (squared + 0.01).log() / 2])
