"""A pair kernel from noisy tracks, by instrumental variables over every recorded step.

A label is a difference of successive positions, and is compared with the law at the middle of its
span, which leaves an error of second order in the frame interval. The state there holds the same
kicks and tracking errors as the label, and least squares would take those for a force. So the
errors are instead made uncorrelated with the regressors of an earlier frame, which hold neither.
"""

import math
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils import vector_to_parameters

from swarmfield.arrays import Floats, Ints, reordered
from swarmfield.core import cut_window
from swarmfield.core.calling import PAIRS_PER_CHUNK
from swarmfield.data import Motion
from swarmfield.models import LearnedField
from swarmfield.models.pair_kernel import PairKernel
from swarmfield.training.examples import Examples
from swarmfield.training.kernels.evidence import Equations, most_probable, priors
from swarmfield.training.kernels.splines import regressors, sample_batches, span_splines
from swarmfield.training.loop import Trainer
from swarmfield.training.objectives.rollouts import Schedule

_MOST_COEFFICIENTS = 600
_PRODUCTS_A_PAIR = 500  # so many products of two regressors cost as much as one pair
_FEWEST_FRAMES = 200  # since one frame's labels are correlated
_STRETCHES = 64  # of successive frames, within which tracking errors cancel
_BLOCKS = 8  # whose scatter gives the size of the errors
_SPANNING_PAIRS = 100_000


def instrumented(
    kernel: PairKernel,
    examples: Examples,
    schedule: Schedule,
    own_terms: Collection[str],
    pairs: float,
    trainer: Trainer,
) -> LearnedField | None:
    """The draft's most probable law, for the work of so many `pairs`; None if it cannot be had."""
    size = _size(kernel)
    if size > _MOST_COEFFICIENTS or kernel.space.curved:
        return None
    keys = kernel.keys_per_query(examples.group_size)
    queries = int(pairs / (keys + size**2 / _PRODUCTS_A_PAIR))
    steps = _Steps.of(examples.motion, _stride(examples, schedule, queries))
    if len(rows := steps.sample(queries)) < _BLOCKS:
        return None
    sample = sample_batches(kernel, examples, False, np.random.default_rng(0), _SPANNING_PAIRS)
    span_splines(kernel, [batch.window.cloud for batch in sample])

    blocks: list[tuple[Tensor, Tensor, Tensor]] = []
    for block in np.array_split(rows, _BLOCKS):
        trainer.monitor.update("instrumental variables", len(blocks) / _BLOCKS, None)
        if trainer.monitor.interrupted:
            return None
        blocks.append(steps.sums(kernel, block))
    grams, slopes, moments = (torch.stack(each).cpu() for each in zip(*blocks, strict=True))
    if not (grams.isfinite().all() and slopes.isfinite().all() and moments.any()):
        return None
    # A simpler own term has the first so many coefficients.
    sizes = {name: _size(kernel.rebuilt(own_term=name)) for name in own_terms}
    found = most_probable(Equations.of(grams.sum(0), slopes, moments), priors(kernel), sizes)
    own_term, coefficients = trainer.group.broadcast(found)
    solved = kernel.rebuilt(own_term=own_term)
    vector_to_parameters(coefficients.to(kernel.coefficients), solved.parameters())
    if solved.config.invariant[1]:
        solved.reconfigure(speed_limit=None)  # it cannot tell its speed
    return solved


def _size(field: LearnedField) -> int:
    return sum(coefficients.numel() for coefficients in field.parameters())


def _stride(examples: Examples, schedule: Schedule, queries: int) -> int:
    """Long enough to outgrow the tracking error, and to cover the recording if that can be done."""
    outgrown = schedule.blur ** (1 / 3) if examples.motion.order == 2 else 1
    covering = examples.labelled.sum() / max(queries, 1)
    return int(np.clip(math.ceil(max(outgrown, covering)), 1, schedule.stride))


@dataclass(frozen=True)
class _Steps:
    """Labels over spans of `stride` frames. Each span starts one frame after its instruments."""

    past: Motion
    present: Motion  # at order 2, with velocities from the frames on both sides
    labels: Floats  # at the middle row of a span, or at order 1 at its first
    stride: int

    @classmethod
    def of(cls, motion: Motion, stride: int) -> "_Steps":
        segments, second = motion.segments, motion.order == 2
        rows = np.flatnonzero((segments.after >= stride) & (segments.before >= stride * second))
        states, labels = motion.states.copy(), np.zeros_like(motion.tracks.positions)
        moved, duration = motion.moved(rows, stride)
        labels[rows] = moved / duration[:, None]
        if second:
            came, before = motion.moved(rows, -stride)
            span = (duration - before)[:, None]
            labels[rows] = 2 * (labels[rows] - came / before[:, None]) / span
            states[rows, motion.tracks.dimension :] = (moved - came) / span
        return cls(motion, replace(motion, states=states), labels, stride)

    def sample(self, queries: int) -> Ints:
        """About so many rows to take instruments from, as (frames, particles) padded with -1."""
        motion, tracks = self.past, self.past.tracks
        usable = motion.modelled & (motion.segments.after > motion.order * self.stride)
        frames = np.unique(tracks.frame_of_row[usable])
        if not len(frames := frames[frames % self.stride == 0]):
            return np.empty((0, 1), dtype=np.int64)
        each = max(1, queries // min(len(frames), _FEWEST_FRAMES))
        share = queries / np.minimum(tracks.frame_sizes[frames], each).sum()
        stretches = np.array_split(frames, _STRETCHES)
        rows = tracks.frame_rows(
            np.concatenate([part[: math.ceil(share * len(part))] for part in stretches])
        )
        rows = np.where((rows >= 0) & usable[rows], rows, -1)
        # The same random particles serve throughout a stretch.
        luck = np.random.default_rng(0).random(tracks.id.codes.max() + 1)
        return reordered(rows, luck[tracks.id.codes[rows]])[:, :each]

    @torch.no_grad()
    def sums(self, kernel: PairKernel, rows: Ints) -> tuple[Tensor, Tensor, Tensor]:
        """Z'Z, Z'X and Z'y, for the instruments Z, the regressors X and the labels y."""
        size, along = _size(kernel), self.past.segments.along
        gram, slopes = kernel.coefficients.new_zeros(2, size, size)
        moments = gram.new_zeros(size)
        # The middle of a second difference, or both ends of a first.
        leads = [1 + self.stride] if kernel.order == 2 else [1, 1 + self.stride]
        for batch in self._batches(kernel, rows):
            frames = self.past.tracks.frame_of_row[batch[:, 0]]
            later = [np.where(batch >= 0, along(batch, lead), -1) for lead in leads]
            instruments = _regressors_at(kernel, self.past, batch, frames)
            columns = [
                _regressors_at(kernel, self.present, each, frames + lead)
                for each, lead in zip(later, leads, strict=True)
            ]
            labels = torch.as_tensor(self.labels[later[0]]).to(gram).movedim(-1, 0)
            gram.addmm_(instruments, instruments.T)
            slopes.addmm_(instruments, torch.stack(columns).mean(0).T)
            moments.addmv_(instruments, labels.flatten())
        return gram, slopes, moments / kernel.config.scales.output

    def _batches(self, kernel: PairKernel, rows: Ints) -> Iterator[Ints]:
        keys = kernel.keys_per_query(int(self.past.tracks.frame_sizes.max()))
        queries = int(np.clip(PAIRS_PER_CHUNK // keys, 1, 2048))
        for part in np.split(rows, range(queries, rows.shape[1], queries), axis=1):
            part, at_once = part[part[:, 0] >= 0], max(1, queries // part.shape[1])
            yield from (part[first : first + at_once] for first in range(0, len(part), at_once))


def _regressors_at(kernel: PairKernel, motion: Motion, rows: Ints, frames: Ints) -> Tensor:
    """(coefficients, d x rows), each row within its whole frame, and zero for padding."""
    tracks, device = motion.tracks, kernel.coefficients.device
    cloud = cut_window(motion, tracks.frame_rows(frames), device).cloud
    members = torch.as_tensor((rows - tracks.frame_starts[frames, None]).clip(0), device=device)
    queries = cloud.take(members)
    columns = regressors(kernel, queries, kernel.pair_finder(cloud)(queries, members))
    return (columns * torch.as_tensor(rows >= 0, device=device)).flatten(1)
