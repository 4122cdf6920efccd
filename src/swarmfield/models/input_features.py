"""What a learned field's networks see of the inputs, and of the route to an exit.

Numbers do not change under a symmetry. A place, as the step to it, a direction and the route are
vectors, which turn with the group. A law that uses them as it does velocities keeps its symmetry.
An individual's code is a few more numbers, which are learned.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from swarmfield.core import Cloud
from swarmfield.core.cloud import with_columns
from swarmfield.data.inputs import TIME, Input
from swarmfield.data.tracks import INDIVIDUAL
from swarmfield.errors import InputError
from swarmfield.geometry import ARENA
from swarmfield.geometry.libraries import as_numpy, like
from swarmfield.geometry.routes import headings
from swarmfield.models.config import ModelConfig
from swarmfield.models.layers import compressed, dot

SHOWN_INPUTS = "personal inputs"  # the column of the numbers that neighbours see
CODE_SIZE = 5
_CODE = "individual code"  # its column
_WAVES = 12  # cosines over the recorded time, since a network is slow to learn what oscillates


class InputCounts(NamedTuple):
    numbers: int
    personal: int  # those of the numbers that differ within a group
    waves: int
    vectors: int


def input_counts(config: ModelConfig) -> InputCounts:
    numbers = [each for each in config.inputs if each.form == "number"]
    vectors = len(config.inputs) - len(numbers) + bool(config.clearance)
    waves = _WAVES * any(each.name == TIME for each in numbers)
    coded = CODE_SIZE * bool(config.individuals)
    personal = sum(not each.shared for each in numbers) + coded
    return InputCounts(len(numbers) + coded, personal, waves, vectors)


def input_numbers(config: ModelConfig, cloud: Cloud, personal: bool = False) -> Tensor:
    """(numbers, batch, particles). Those of a particle's code come last."""
    chosen = [e for e in config.inputs if e.form == "number" and not (personal and e.shared)]
    none = cloud.weights.new_zeros(0, *cloud.weights.shape, dtype=torch.float32)
    coded = cloud.columns[_CODE].movedim(-1, 0) if config.individuals else none
    return compressed(torch.cat([*(_scaled(config, cloud, each) for each in chosen), coded]))


def numbers_and_waves(config: ModelConfig, cloud: Cloud) -> Tensor:
    features = [input_numbers(config, cloud)]
    for each in (each for each in config.inputs if each.name == TIME):
        phase = (_scaled(config, cloud, each) / 12**0.5 + 0.5).clamp(0, 1)
        features += [0.7 * (math.pi * (n + 2) * phase).cos() for n in range(_WAVES)]
    return torch.cat(features)


def input_vectors(config: ModelConfig, cloud: Cloud) -> list[Tensor]:
    """Each is (d, batch, particles). The route comes last."""
    vectors = [_scaled(config, cloud, each) for each in config.inputs if each.form != "number"]
    if config.clearance:
        positions = cloud.states[..., : config.dimension]
        space = config.space.at(cloud.columns.get(ARENA))
        found = headings(space, as_numpy(positions).reshape(-1, config.dimension), config.clearance)
        vectors.append(like(found.reshape(positions.shape), positions).movedim(-1, 0).float())
    return vectors


def with_codes(cloud: Cloud, codes: Tensor | None) -> Cloud:
    """With each particle's row of the table. Anyone else gets that of the most typical one."""
    if codes is None:
        return cloud
    numbers = cloud.columns.get(INDIVIDUAL, torch.full_like(cloud.weights, -1)).long()
    if bool((numbers < 0).any()):  # the median itself could lie between two kinds
        typical = (codes - codes.median(0).values).square().sum(1).argmin()
        numbers = numbers.where(numbers >= 0, typical)
    return with_columns(cloud, {_CODE: torch.embedding(codes, numbers)})


def softly_unit(vector: Tensor) -> Tensor:
    return vector * (dot(vector, vector) + 0.01).rsqrt()


def driven_in(config: ModelConfig, cloud: Cloud) -> Tensor | None:
    if not config.driven or cloud.kinds is None:
        return None
    return torch.isin(
        cloud.kinds, cloud.kinds.new_tensor([*map(config.kinds.index, config.driven)])
    )


def _scaled(config: ModelConfig, cloud: Cloud, each: Input) -> Tensor:
    """(1 or d, batch, particles). A driven particle may have no value, and then has the usual."""
    names = each.columns(config.dimension)
    if lacking := [name for name in names if name not in cloud.columns]:
        raise InputError(
            f"The law needs the input {each.name!r}. Give the Cloud a column {lacking[0]!r}."
        )
    values = torch.stack([cloud.columns[name].double() for name in names], dim=-1)
    if each.form == "place":
        positions = cloud.states[..., : config.dimension].double()
        values = config.space.displacement(positions, values.where(values.isfinite(), positions))
    return ((values - each.centre) / each.spread).nan_to_num().movedim(-1, 0).float()
