"""The recorded steps as equations for a law that is linear in its coefficients.

On noisy tracks a label is a difference of successive positions, and is compared with the law at the
middle of its span, which leaves an error of second order in the frame interval. The state there
holds the same kicks and tracking errors as the label, and least squares would take those for a
force. So the errors are instead made uncorrelated with the regressors of an earlier frame, which
hold neither. Those are the instruments.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from swarmfield.arrays import Flags, Floats, Ints, reordered, run_starts
from swarmfield.core import Cloud, Field, cut_window
from swarmfield.core.calling import PAIRS_PER_CHUNK
from swarmfield.data import Motion
from swarmfield.training.examples import Examples
from swarmfield.training.objectives.rollouts import Schedule

# What each coefficient multiplies at some members of each cloud, (coefficients, d, batch, chosen).
Regressors = Callable[[Cloud, Tensor], Tensor]

_FEWEST_FRAMES = 200  # since one frame's labels are correlated
_STRETCHES = 64  # of successive frames, within which tracking errors cancel


@dataclass(frozen=True)
class Steps:
    """Each `usable` row is an instrument for the label that lies `leads[0]` frames later."""

    past: Motion
    present: Motion  # at order 2, with velocities from the frames on both sides
    labels: Floats
    usable: Flags
    leads: tuple[int, ...] = (0,)  # the frames at which the law is averaged
    stride: int = 1

    @classmethod
    def exact(cls, examples: Examples) -> "Steps":
        """For labels that share no error with their states, which are their own instruments."""
        return cls(examples.motion, examples.motion, examples.labels, examples.labelled)

    @classmethod
    def noisy(cls, examples: Examples, schedule: Schedule, queries: int) -> "Steps":
        """Spans outgrow the tracking error, and so many cover the recording if that can be done."""
        motion = examples.motion
        segments, second = motion.segments, motion.order == 2
        outgrown = schedule.blur ** (1 / 3) if second else 1
        covering = examples.labelled.sum() / max(queries, 1)
        stride = int(np.clip(math.ceil(max(outgrown, covering)), 1, schedule.stride))

        rows = np.flatnonzero((segments.after >= stride) & (segments.before >= stride * second))
        states, labels = motion.states.copy(), np.zeros_like(motion.tracks.positions)
        moved, duration = motion.moved(rows, stride)
        labels[rows] = moved / duration[:, None]
        if second:
            came, before = motion.moved(rows, -stride)
            span = (duration - before)[:, None]
            labels[rows] = 2 * (labels[rows] - came / before[:, None]) / span
            states[rows, motion.tracks.dimension :] = (moved - came) / span
        usable = motion.modelled & (segments.after > motion.order * stride)
        # The middle of a second difference, or both ends of a first.
        leads = (1 + stride,) if second else (1, 1 + stride)
        return cls(motion, replace(motion, states=states), labels, usable, leads, stride)

    def sample(self, queries: int, by_trial: bool = False) -> Ints:
        """About so many rows to take instruments from, as (frames, particles) padded with -1.

        A sample `by_trial` passes over no trial, however many there are.
        """
        tracks, usable = self.past.tracks, self.usable
        frames = np.unique(tracks.frame_of_row[usable])
        if not len(frames := frames[frames % self.stride == 0]):
            return np.empty((0, 1), dtype=np.int64)
        each = max(1, queries // min(len(frames), _FEWEST_FRAMES))
        share = queries / np.minimum(tracks.frame_sizes[frames], each).sum()
        trials = np.flatnonzero(run_starts(tracks.frame_trials[frames]))[1:]
        stretches = np.array_split(frames, _STRETCHES)
        if by_trial:
            stretches = np.split(frames, np.union1d(trials, np.cumsum([*map(len, stretches)])))
        rows = tracks.frame_rows(
            np.concatenate([part[: math.ceil(share * len(part))] for part in stretches])
        )
        rows = np.where((rows >= 0) & usable[rows], rows, -1)
        # The same random particles serve throughout a stretch.
        luck = np.random.default_rng(0).random(tracks.id.codes.max() + 1)
        return reordered(rows, luck[tracks.id.codes[rows]])[:, :each]

    @torch.no_grad()
    def sums(
        self, regressors: Regressors, rows: Ints, law: Field, device: torch.device
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Z'Z, Z'X and Z'y, for the instruments Z, the regressors X and the labels y.

        The `law` tells the cost of a query.
        """
        along = self.past.segments.along
        totals: list[Tensor] = []
        for batch in self._batches(law, rows):
            frames = self.past.tracks.frame_of_row[batch[:, 0]]
            later = [np.where(batch >= 0, along(batch, lead), -1) for lead in self.leads]
            columns = instruments = _at(regressors, self.past, batch, frames, device)
            if any(self.leads):
                ends = zip(later, self.leads, strict=True)
                found = [_at(regressors, self.present, e, frames + n, device) for e, n in ends]
                columns = torch.stack(found).mean(0)
            labels = torch.as_tensor(self.labels[later[0]]).to(columns).movedim(-1, 0).flatten()
            sums = [instruments @ each for each in (instruments.T, columns.T, labels)]
            totals = list(map(torch.add, totals, sums)) or sums
        gram, slopes, moments = totals
        return gram, slopes, moments

    def _batches(self, law: Field, rows: Ints) -> Iterator[Ints]:
        keys = law.keys_per_query(int(self.past.tracks.frame_sizes.max()))
        queries = int(np.clip(PAIRS_PER_CHUNK // keys, 1, 2048))
        for part in np.split(rows, range(queries, rows.shape[1], queries), axis=1):
            part, at_once = part[part[:, 0] >= 0], max(1, queries // part.shape[1])
            yield from (part[first : first + at_once] for first in range(0, len(part), at_once))


def _at(
    regressors: Regressors, motion: Motion, rows: Ints, frames: Ints, device: torch.device
) -> Tensor:
    """(coefficients, d x rows), each row within its whole frame, and zero for padding."""
    tracks = motion.tracks
    cloud = cut_window(motion, tracks.frame_rows(frames), device).cloud
    members = torch.as_tensor((rows - tracks.frame_starts[frames, None]).clip(0), device=device)
    return (regressors(cloud, members) * torch.as_tensor(rows >= 0, device=device)).flatten(1)
