"""Untrained fields, sized to the data."""

import numpy as np
import torch

from swarmfield.models import build
from swarmfield.models.blueprint import Blueprint, Scales, SpeedLimit
from swarmfield.models.learned_field import LearnedField
from swarmfield.training.choices import Design
from swarmfield.training.measures import measure_scales
from swarmfield.training.preparation import Data


def draft(
    data: Data, model: str | None, design: Design, seed: int, device: torch.device
) -> LearnedField:
    """A field with every optional term; with no `model`, the own term alone."""
    motion = data.training.motion
    scales = measure_scales(data.training, data.estimator.smooth, design.neighbours)
    step = _step(data, design, scales)
    blueprint = Blueprint(
        model=model,
        order=motion.order,
        dimension=motion.tracks.dimension,
        space=motion.tracks.space,
        scales=scales,
        symmetry=design.symmetry,
        neighbours=design.neighbours,
        own_term="full",
        force_limit=_force_limit(data),
        speed_limit=_speed_limit(data, step),
        step=step,
    )
    return build(blueprint, seed).to(device)


def _step(data: Data, design: Design, scales: Scales) -> float | None:
    motion = data.training.motion
    interval = motion.tracks.frame_interval
    if data.schedule is not None and interval is not None:
        return data.schedule.stride * interval
    if design.neighbours is None:
        return None
    # The field jumps as neighbours change places, which adaptive steps would chase for ever.
    crossing = float((scales.pair_distance / scales.output) ** (1 / motion.order))
    return min(crossing / 20, interval or crossing) / 2


def _force_limit(data: Data) -> float | None:
    """Noise carries particles out of the data, where a force that grows would run away."""
    if data.estimator.smooth:
        return None
    return 2 * float(np.linalg.norm(data.training.labels, axis=1).max())


def _speed_limit(data: Data, step: float | None) -> SpeedLimit | None:
    motion = data.training.motion
    if data.estimator.smooth or motion.order == 1 or step is None:
        return None
    speeds = np.linalg.norm(motion.states[:, motion.tracks.dimension :], axis=1)
    return SpeedLimit(
        speed=1.1 * float(np.quantile(speeds, 0.9999) or speeds.max()), rate=0.5 / step
    )
