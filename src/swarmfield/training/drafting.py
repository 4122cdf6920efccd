"""Untrained fields, sized to the data; and what else a model takes from its training data."""

import copy
from collections.abc import Sequence
from dataclasses import replace
from typing import TypeVar

import numpy as np
import torch

from swarmfield.arrays import Ints, fixed_sample, reordered, rms, run_starts
from swarmfield.core import PairFinder, Seen, cut_window, first_members
from swarmfield.data import Motion
from swarmfield.data.conditions import conditions_in
from swarmfield.data.inputs import Input, driven_rows
from swarmfield.errors import InputError
from swarmfield.models import MODELS, LearnedField, Settings, build
from swarmfield.models.baselines.sequence import SequenceField
from swarmfield.models.config import ModelConfig, Scales, SpeedLimit
from swarmfield.models.pair_kernel import PairKernel
from swarmfield.training.examples import Examples
from swarmfield.training.preparation import Data
from swarmfield.training.selection import Design, own_terms_to_try

F = TypeVar("F", bound=LearnedField)

_FORGOTTEN = 0.35  # the share of a restarted weight that is fresh
_SAMPLE_FRAMES = 48
_SAMPLE_QUERIES = 16
_SAMPLE_PAIRS = 1_000_000
_STARTING_STATES = 4000
_CLEARANCE = 0.4  # of the usual distance to the nearest neighbour; about half a body


def draft(data: Data, settings: Settings, design: Design, social: bool) -> LearnedField:
    """A field with every optional term that is allowed; if not `social`, the own term alone."""
    motion, model = data.training.motion, MODELS[settings.model]
    radius = (design.sum_within or settings.radius) if social else None
    summed = social and (design.sum_within or settings.pooling == "sum")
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
        own_term=own_terms_to_try(settings, motion.tracks.space)[-1],
        force_limit=_force_limit(data),
        speed_limit=_speed_limit(data, step),
        step=step,
        gradient=design.gradient,
        polynomial=social and issubclass(model, PairKernel),
        kinds=data.kinds if model.traits.most_kinds > 1 else (),
        pooling="sum" if summed else "mean",
        radius=radius,
        crowd=max(crowd, 1.0) if radius else 1.0,
        inputs=data.inputs,
        driven=data.driven,
        individuals=data.individuals,
        clearance=_CLEARANCE * scales.nearest_distance if motion.tracks.space.exits else None,
        contact=data.contact if data.close_encounters else None,
    )
    if social:
        config = for_model(config, settings, int(motion.tracks.frame_sizes.max()))
    return started(config, data, settings.seed)


@torch.no_grad()
def started(config: ModelConfig, data: Data, seed: int) -> LearnedField:
    """With fresh weights, and the codes that the data suggests."""
    field = build(config, seed)
    if field.codes is not None and data.codes is not None:
        field.codes.copy_(torch.from_numpy(data.codes))
    return field


@torch.no_grad()
def restarted(field: F, seed: int) -> F:
    """A copy whose weights are moved towards fresh ones, so that it has to learn from its own data.

    What is left of the old weights lets it do so in few steps (Ash and Adams, "On warm-starting
    neural network training").
    """
    copied = copy.deepcopy(field)
    for old, new in zip(copied.parameters(), build(field.config, seed).parameters(), strict=True):
        if old is not copied.codes:
            old.lerp_(new.to(old), _FORGOTTEN)
    return copied


def for_model(config: ModelConfig, settings: Settings, particles: int) -> ModelConfig:
    """An own term's config, with the model and the sizes that the settings ask for."""
    model = MODELS[settings.model]
    return replace(
        config,
        model=settings.model,
        own_term="none" if issubclass(model, SequenceField) else config.own_term,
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
    return SpeedLimit(1.1 * float(np.quantile(speeds, 0.9999) or speeds.max()), rate=0.5 / step)


def measure_scales(
    examples: Examples, smooth: bool, neighbours: int | None, radius: float | None = None
) -> tuple[Scales, float]:
    """From frames as training draws them, and pairs as attention forms them.

    With them comes the mean number of others that a particle feels.
    """
    motion, rng = examples.motion, np.random.default_rng(0)
    space, d = motion.tracks.space, motion.tracks.dimension
    chances = examples.importance(smooth)
    rows = motion.tracks.frame_rows(rng.choice(examples.frames, _SAMPLE_FRAMES, p=chances))
    rows = reordered(rows, rng.random(rows.shape))
    states = motion.states[rows[rows >= 0]]
    places, velocities = space.embed(states[:, :d]), states[:, d:]

    cloud = cut_window(motion, rows, torch.device("cpu")).cloud
    members = first_members(cloud, int(np.clip(_SAMPLE_PAIRS // rows.size, 1, _SAMPLE_QUERIES)))
    queries = cloud.take(members)
    pairs = PairFinder(cloud, space, motion.order, neighbours, radius)(queries, members)
    distances = pairs.dx.norm(dim=0)
    real = (pairs.weights > 0) & queries.present[..., None]
    apart = real & (distances > 0)
    nearest = distances.masked_fill(~apart, torch.inf).amin(-1)[apart.any(-1)]

    # Any positive number serves for a size that is zero in the data.
    extent = rms(places - places.mean(axis=0)) or 1.0
    speed = rms(velocities) or 1.0
    scales = Scales(
        centre=tuple(places.mean(axis=0).tolist()),
        extent=extent,
        drift=tuple(velocities.mean(axis=0).tolist()),
        velocity_spread=max(rms(velocities - velocities.mean(axis=0)), 1e-6 * speed),
        speed=speed,
        pair_distance=float(distances[apart].median()) if apart.any() else extent,
        nearest_distance=float(nearest.median()) if apart.any() else extent,
        relative_speed=max(rms(pairs.dv.movedim(0, -1)[real].numpy()), 1e-6 * speed),
        output=float(np.sqrt(chances @ examples.energy))
        or extent / (motion.tracks.frame_interval or 1.0),
    )
    return scales, float(apart.sum() / queries.present.sum())


def describe_range(motion: Motion, starting_size: int, inputs: Sequence[Input] = ()) -> Seen:
    tracks, states = motion.tracks, motion.states[motion.modelled]
    sizes = np.add.reduceat(~driven_rows(tracks), tracks.frame_starts)
    return Seen(
        lowest=tuple(states.min(axis=0).tolist()),
        highest=tuple(states.max(axis=0).tolist()),
        group_sizes=(int(sizes.min()), int(sizes.max())),
        starting_size=starting_size,
        frame_interval=tracks.frame_interval,
        kinds=() if tracks.kind is None else tuple(map(str, tracks.kind.categories)),
        conditions=conditions_in(tracks, motion.states, inputs),
    )


def starting_rows(motion: Motion) -> tuple[Ints, int]:
    """Rows of the states that trials began with, and the usual size of a starting cloud.

    Trials are pooled if they began as samples of one distribution. Otherwise pooling would give
    several flocks at once, and the largest serves alone.
    """
    tracks = motion.tracks
    frames = np.flatnonzero(np.add.reduceat(motion.modelled, tracks.frame_starts) > 0)
    frames = frames[run_starts(tracks.frame_trials[frames])]
    starts = [rows[(rows >= 0) & motion.modelled[rows]] for rows in tracks.frame_rows(frames)]
    pooled = motion.states[np.concatenate(starts)]
    offsets = [motion.states[rows].mean(axis=0) - pooled.mean(axis=0) for rows in starts]
    between = np.array([len(rows) for rows in starts]) @ np.square(offsets)
    alike = np.all(between <= (3 * len(starts) + 10) * pooled.var(axis=0))
    rows = np.concatenate(starts) if alike else max(starts, key=len)
    sizes = np.add.reduceat(~driven_rows(tracks), tracks.frame_starts)
    return fixed_sample(rows, _STARTING_STATES), int(np.median(sizes[frames]))
