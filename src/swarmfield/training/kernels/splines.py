"""Least squares on the coefficients of a pair kernel's splines and its polynomial own term."""

from collections.abc import Collection, Iterator

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils import vector_to_parameters

from swarmfield.core import Cloud, Pairs, first_members
from swarmfield.core.calling import PAIRS_PER_CHUNK
from swarmfield.models import LearnedField
from swarmfield.models.own_term import Polynomial
from swarmfield.models.pair_kernel import PairKernel
from swarmfield.training.examples import Batch, Examples

_PAIRS = 12_000_000
_SMOOTH_QUERIES, _NOISY_QUERIES = 40_000, 400_000
_FEWEST_FRAMES = 200  # since one frame's labels are correlated
_SMOOTHING = (1e3, 1e1, 1e-1, 1e-3, 1e-6)  # the weights of the kernels' roughness to try
_RIDGE = 1e-13
# Each with its highest degree.
_OWN_TERMS = (("none", 0), ("propulsion", 0), ("walls", 0), ("full", 1), ("full", 3))


def solutions(
    field: LearnedField,
    examples: Examples,
    smooth: bool,
    rng: np.random.Generator,
    own_terms: Collection[str],
) -> Iterator[list[LearnedField]]:
    """For each of these own terms from the simplest, the solution at each degree of smoothing."""
    kernel = field if isinstance(field, PairKernel) else None
    sample = sample_batches(field, examples, smooth, rng, _PAIRS)
    if kernel is not None:
        span_splines(kernel, [batch.window.cloud for batch in sample[:: len(sample) // 20 + 1]])
    gram, moments = normal_equations(field, sample)
    roughness = gram.new_zeros(0, 0) if kernel is None else kernel.roughness()
    splines = len(roughness)
    roughness = roughness * gram.diagonal()[:splines].mean()

    # A simpler config has the first so many coefficients, in the order of `regressors`.
    degrees = [0] * splines + [n for term in _polynomials(field) for n in term.degrees()]
    for own_term, degree in _OWN_TERMS:
        if own_term not in own_terms:
            continue
        size = sum(c.numel() for c in field.rebuilt(own_term=own_term).parameters())
        used = torch.tensor([n for n in range(size) if degrees[n] <= degree], dtype=torch.int64)
        variants = []
        for weight in _SMOOTHING if kernel else (0.0,):
            # An own term alone keeps every part, at zero if need be, so that it has weights.
            solved = field.rebuilt(own_term=own_term if kernel else field.config.own_term)
            normal = gram[used][:, used]
            normal[:splines, :splines] += weight * roughness
            found = torch.zeros_like(moments)
            found[used] = solve(normal, moments[used])
            vector_to_parameters(found, solved.parameters())
            variants.append(solved)
        yield variants


def span_splines(kernel: PairKernel, clouds: list[Cloud]) -> None:
    """Lay the knots over the distances in these clouds, and a little beyond."""
    scales, farthest = kernel.config.scales, 0.0
    for cloud in clouds:
        members = first_members(cloud, 32)
        queries = cloud.take(members)
        pairs = kernel.pair_finder(cloud)(queries, members)
        real = (pairs.weights > 0) & queries.present[..., None]
        farthest = max(farthest, float((pairs.dx.norm(dim=0) * real).max()))
    reach = kernel.radius or 1.2 * max(farthest, scales.pair_distance)
    kernel.splines.span(scales.nearest_distance, reach)


def regressors(field: LearnedField, queries: Cloud, pairs: Pairs | None) -> Tensor:
    """What each coefficient multiplies, (coefficients, d, batch, queries); the kernels' first."""
    own = [term.regressors(queries) for term in _polynomials(field)]
    if isinstance(field, PairKernel) and pairs is not None:
        own.insert(0, field.regressors(pairs, queries))
    positions = queries.states[..., : field.config.dimension]
    return field.space.tangent(positions, torch.cat(own).movedim(1, -1)).movedim(-1, 1)


def sample_batches(
    field: LearnedField, examples: Examples, smooth: bool, rng: np.random.Generator, pairs: int
) -> list[Batch]:
    tracks, device = examples.motion.tracks, next(field.parameters()).device
    size = examples.group_size
    keys = field.keys_per_query(size)
    queries = min(_SMOOTH_QUERIES if smooth else _NOISY_QUERIES, pairs // keys)
    each = int(np.clip(min(queries // _FEWEST_FRAMES, 4 * PAIRS_PER_CHUNK // keys), 1, size))
    count = min(max(queries // each, 1), len(examples.frames))
    if count == len(examples.frames):
        each = int(min(tracks.frame_sizes.max(), max(each, 4 * PAIRS_PER_CHUNK // keys)))
    frames = rng.choice(examples.frames, count, replace=False, p=examples.importance(smooth))
    at_once = max(1, min(4 * PAIRS_PER_CHUNK // (keys * each), 4096 // each))
    parts = np.array_split(frames, -(-count // at_once))
    return [examples.shuffled_batch(part, each, rng, device) for part in parts]


@torch.no_grad()
def normal_equations(field: LearnedField, sample: list[Batch]) -> tuple[Tensor, Tensor]:
    size = sum(coefficients.numel() for coefficients in field.parameters())
    gram = next(field.parameters()).new_zeros(size, size)
    moments = gram.new_zeros(size)
    for batch in sample:
        cloud = batch.window.cloud
        members = first_members(cloud, batch.labels.shape[1])
        queries = cloud.take(members)
        pairs = field.pair_finder(cloud)(queries, members) if field.config.interacting else None
        columns = (regressors(field, queries, pairs) * batch.labelled).flatten(1)
        gram.addmm_(columns, columns.T)
        moments.addmv_(columns, batch.labels.to(gram).movedim(-1, 0).flatten())
    return gram, moments / field.config.scales.output


def solve(normal: Tensor, moments: Tensor) -> Tensor:
    """A trace of ridge settles what the data leaves open, such as a term that two others sum to."""
    scale = torch.where(normal.diagonal() > 0, normal.diagonal(), 1.0).rsqrt()
    balanced = normal * scale * scale[:, None]
    balanced.diagonal().add_(_RIDGE)
    return scale * torch.as_tensor(torch.linalg.solve(balanced, scale * moments))


def _polynomials(field: LearnedField) -> list[Polynomial]:
    return [term for term in field.own.values() if isinstance(term, Polynomial)]
