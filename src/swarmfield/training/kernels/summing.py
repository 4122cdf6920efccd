"""Whether a sum over neighbours is worth trying in place of a mean, and within what radius.

Where every group has the same size, a sum and a mean over all differ by a constant factor, and no
data can tell them apart. A sum is then tried only for a force that dies away within a small part of
the group, since it is unlikely that such a force is weakened by particles far out of its reach.
"""

from dataclasses import replace

import numpy as np
import torch

from swarmfield.arrays import Floats, fixed_sample
from swarmfield.models import MODELS, Settings, build
from swarmfield.models.pair_kernel import PairKernel
from swarmfield.training.drafting import draft
from swarmfield.training.examples import Examples
from swarmfield.training.kernels.splines import normal_equations, sample_batches, solve
from swarmfield.training.preparation import Data
from swarmfield.training.selection import Design

_MOST_FELT = 64  # others, on average; a wider sum would cost too much
_SMALL_PART = 0.2  # of the group
_SMOOTH_PAIRS, _NOISY_PAIRS = 150_000, 600_000
_FRAMES, _QUERIES = 40, 25
_CHANCE = 3.0  # what a needless coefficient may explain, in residual variances
_TAIL = 1e-7  # of the labels' energy


def summing_radius(data: Data, settings: Settings, device: torch.device) -> float | None:
    """The radius of the sum to try, or None if none should be."""
    free = settings.pooling == "auto" and settings.neighbours == "auto"
    # A radius that suits the group would hide a dog beyond it.
    if not (free and MODELS[settings.model].traits.cutoff) or (data.driven and not settings.radius):
        return None
    if settings.radius:
        return settings.radius
    examples, tracks = data.training, data.training.motion.tracks
    distances = _nearest_distances(examples)
    if not (found := distances[np.isfinite(distances)]).any():
        return None
    periods = tracks.space.periods(tracks.dimension)
    whole = tracks.frame_sizes.max() - 1 <= _MOST_FELT
    widest = (
        1.2 * found.max()
        if whole
        else np.median(np.nanmax(np.where(np.isfinite(distances), distances, 0), axis=1))
    )
    widest = float(min(widest, periods[periods > 0].min(initial=np.inf) / 2))
    if np.sum((found > 0) & (found < widest)) < len(distances):
        return None
    radius = _reach(data, settings, widest, device)
    felt = np.sum((found > 0) & (found < radius)) / len(distances)
    if felt < 0.2 or (one_size(examples) and felt > _SMALL_PART * examples.group_size):
        return None
    return radius


def one_size(examples: Examples) -> bool:
    """Whether the groups are too alike in size to tell a sum from a mean over all."""
    sizes = examples.motion.tracks.frame_sizes
    return bool(sizes.std() < 0.1 * sizes.mean())


def _nearest_distances(examples: Examples) -> Floats:
    """From a sample of the particles to the nearest others; infinite where there are no more."""
    tracks, found = examples.motion.tracks, []
    for rows in tracks.frame_rows(fixed_sample(examples.frames, _FRAMES)):
        positions = tracks.positions[rows[rows >= 0]]
        queries = positions[fixed_sample(np.arange(len(positions)), _QUERIES)]
        found.append(tracks.space.tree(positions).query(queries, np.arange(_MOST_FELT) + 2)[0])
    return np.concatenate(found)


def _reach(data: Data, settings: Settings, widest: float, device: torch.device) -> float:
    """The distance beyond which a summed pair kernel explains no more than chance would."""
    as_kernel = replace(settings, model="pair-kernel", width=None)
    config = draft(data, as_kernel, Design(None, "euclidean", sum_within=widest), True).config
    plain = replace(config, kinds=(), inputs=(), individuals=(), clearance=None)
    kernel, smooth = build(plain).to(device), data.estimator.smooth
    assert isinstance(kernel, PairKernel)
    splines = kernel.splines
    splines.span(config.scales.nearest_distance, widest)
    pairs = _SMOOTH_PAIRS if smooth else _NOISY_PAIRS
    sample = sample_batches(kernel, data.training, smooth, np.random.default_rng(0), pairs)
    gram, moments = normal_equations(kernel, sample)
    labels = torch.cat([batch.labels[batch.labelled] for batch in sample]) / config.scales.output
    energy = float(labels.square().sum())

    # The own term's coefficients come last, and are always used.
    ranks = torch.full_like(moments, -1)
    ranks[: kernel.coefficients.numel()] = torch.arange(splines.count).repeat(kernel.order)

    def residual(count: int) -> float:
        used = ranks < count
        return energy - float(moments[used] @ solve(gram[used][:, used], moments[used]))

    least = max(residual(splines.count), 0.0)
    # The first n splines end at the nth knot after zero.
    for count, knot in enumerate(splines.distances(splines.count - 2).tolist()):
        chance = _CHANCE * kernel.order * (splines.count - count) * least / labels.numel()
        if residual(count) - least <= max(chance, _TAIL * energy, least * 0.1 * smooth):
            return min(float(f"{knot:.3g}"), widest)
    return widest
