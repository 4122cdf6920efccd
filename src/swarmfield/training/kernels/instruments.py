"""A pair kernel from noisy tracks, by instrumental variables over every recorded step."""

import math
from collections.abc import Collection, Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils import vector_to_parameters

from swarmfield.arrays import Ints
from swarmfield.core import Cloud
from swarmfield.models import LearnedField
from swarmfield.models.pair_kernel import PairKernel
from swarmfield.training.examples import Examples
from swarmfield.training.kernels.evidence import Equations, most_probable, priors
from swarmfield.training.kernels.splines import regressors, sample_batches, span_splines
from swarmfield.training.loop import Trainer
from swarmfield.training.objectives.rollouts import Schedule
from swarmfield.training.steps import Steps

_MOST_COEFFICIENTS = 600
_PRODUCTS_A_PAIR = 500  # so many products of two regressors cost as much as one pair
_BLOCKS = 8  # whose scatter gives the size of the errors
_SPANNING_PAIRS = 100_000


def instrumented(
    kernel: PairKernel,
    examples: Examples,
    schedule: Schedule,
    own_terms: Collection[str],
    pairs: float,
    trainer: Trainer,
    unit_of_frame: Ints,
    parts: Sequence[Ints],
) -> list[LearnedField | None]:
    """The draft's most probable law on each part, for the work of so many `pairs` in all.

    A part is a list of units, whose sums are taken once. The list is empty if no law can be had.
    """
    size, tracks = _size(kernel), examples.motion.tracks
    if size > _MOST_COEFFICIENTS or kernel.space.curved:
        return []
    keys = kernel.keys_per_query(examples.group_size)
    queries = int(pairs / (keys + size**2 / _PRODUCTS_A_PAIR))
    steps = Steps.noisy(examples, schedule, queries)
    if len(rows := steps.sample(queries)) < _BLOCKS:
        return []
    sample = sample_batches(kernel, examples, False, np.random.default_rng(0), _SPANNING_PAIRS)
    span_splines(kernel, [batch.window.cloud for batch in sample])

    def regressors_of(cloud: Cloud, members: Tensor) -> Tensor:
        queries = cloud.take(members)
        return regressors(kernel, queries, kernel.pair_finder(cloud)(queries, members))

    units = unit_of_frame[tracks.frame_of_row[rows[:, 0]]]
    each = math.ceil(_BLOCKS / min(map(len, parts)))
    blocks = [(n, b) for n in np.unique(units) for b in np.array_split(rows[units == n], each)]
    blocks, sums = [(unit, block) for unit, block in blocks if len(block)], []
    for done, (_, block) in enumerate(blocks):
        trainer.monitor.update("instrumental variables", done / len(blocks), None)
        if trainer.monitor.interrupted:
            return []
        sums.append(steps.sums(regressors_of, block, kernel, kernel.coefficients.device))
    grams, slopes, moments = (torch.stack(each).cpu() for each in zip(*sums, strict=True))
    moments = moments / kernel.config.scales.output
    # A simpler own term has the first so many coefficients.
    sizes = {name: _size(kernel.rebuilt(own_term=name)) for name in own_terms}

    def solved(part: Ints) -> LearnedField | None:
        used = torch.from_numpy(np.isin([unit for unit, _ in blocks], part))
        gram = grams[used].sum(0)
        if not (gram.isfinite().all() and slopes[used].isfinite().all() and moments[used].any()):
            return None
        found = most_probable(
            Equations.of(gram, slopes[used], moments[used]), priors(kernel), sizes
        )
        own_term, coefficients = trainer.group.broadcast(found)
        law = kernel.rebuilt(own_term=own_term)
        vector_to_parameters(coefficients.to(kernel.coefficients), law.parameters())
        if law.config.invariant[1]:
            law.reconfigure(speed_limit=None)  # it cannot tell its speed
        return law

    return list(map(solved, parts))


def _size(field: LearnedField) -> int:
    return sum(coefficients.numel() for coefficients in field.parameters())
