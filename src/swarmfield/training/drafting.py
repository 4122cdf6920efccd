"""Untrained fields, sized to the data."""

from dataclasses import replace

import numpy as np

from swarmfield.errors import InputError
from swarmfield.models import MODELS, build
from swarmfield.models.config import ModelConfig, Scales, SpeedLimit
from swarmfield.models.learned_field import LearnedField
from swarmfield.models.pair_kernel import PairKernel
from swarmfield.models.record import Settings
from swarmfield.models.sequence import SequenceField
from swarmfield.training.choices import Design
from swarmfield.training.measures import measure_scales
from swarmfield.training.preparation import Data


def draft(data: Data, settings: Settings, design: Design, social: bool) -> LearnedField:
    """A field with every optional term; if not `social`, the own term alone."""
    motion, model = data.training.motion, MODELS[settings.model]
    radius = settings.radius if social else None
    scales, crowd = measure_scales(data.training, data.estimator.smooth, design.neighbours, radius)
    if radius and not crowd:
        raise InputError(
            f"{motion.tracks.source}: hardly any two particles come within the `radius` of "
            f"{radius:g}. Give a larger one, in the data's unit of length."
        )
    step = _step(data, bool(design.neighbours or radius), scales)
    config = ModelConfig(
        model=None,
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
        gradient=design.gradient,
        polynomial=social and issubclass(model, PairKernel),
        kinds=data.kinds if model.traits.most_kinds > 1 else (),
        pooling=settings.pooling if social else "mean",
        radius=radius,
        crowd=max(crowd, 1.0) if radius else 1.0,
    )
    if social:
        config = for_model(config, settings, int(motion.tracks.frame_sizes.max()))
    return build(config, settings.seed)


def for_model(config: ModelConfig, settings: Settings, particles: int) -> ModelConfig:
    """An own term's config, with the model and the sizes that the settings ask for."""
    model = MODELS[settings.model]
    return replace(
        config,
        model=settings.model,
        own_term="none" if issubclass(model, SequenceField) else "full",
        pairwise=config.polynomial or config.gradient or config.pooling == "sum",
        width=settings.width or model.traits.width,
        depth=settings.depth or model.traits.depth,
        heads=settings.heads or model.traits.heads,
        particles=particles if model.traits.one_count else None,
    )


def _step(data: Data, local: bool, scales: Scales) -> float | None:
    motion = data.training.motion
    interval = motion.tracks.frame_interval
    if data.schedule is not None and interval is not None:
        return data.schedule.stride * interval
    if not (local or motion.tracks.space.walled):
        return None
    # Changing neighbours and bounces are jumps, which adaptive steps would chase for ever.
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
