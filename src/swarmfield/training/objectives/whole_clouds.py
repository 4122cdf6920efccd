"""The objective of the sequence networks: squared error over every output of whole clouds."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from swarmfield.arrays import Floats, Ints, reordered
from swarmfield.core import Cloud, Field, describe
from swarmfield.core.windows import LARGEST_CLOUD, cut_window
from swarmfield.models.baselines.sequence import SequenceField
from swarmfield.training.examples import Examples
from swarmfield.training.objectives.objective import Objective
from swarmfield.training.objectives.regression import importance

_BATCH_TOKENS = 640
_VALIDATION_TOKENS = 16_000
_EPOCHS = 30  # on noisy labels


@dataclass(frozen=True)
class Batch:
    cloud: Cloud
    labels: Tensor
    labelled: Tensor


class WholeClouds(Objective[Field]):
    def __init__(
        self,
        training: Examples,
        validation: Examples,
        device: torch.device,
        *,
        as_published: bool = False,
        noisy: bool = False,
        frames_per_batch: int | None = None,
    ) -> None:
        """Unless `as_published`, clouds are shuffled and lively frames are drawn more often.

        Shuffling keeps a network of the concatenated state from learning the order of the ids.
        """
        self._shuffled, lively_first = not as_published, not (as_published or noisy)
        self.training, self.validation, self.device = training, validation, device
        size = min(training.motion.tracks.frame_sizes.mean(), LARGEST_CLOUD)
        self._per_batch = frames_per_batch or math.ceil(_BATCH_TOKENS / size)
        self._chances, self._noisy = np.cumsum(importance(training, lively_first)), noisy
        count = min(max(int(_VALIDATION_TOKENS / size), 10), len(validation.frames))
        quantiles = (np.arange(count) + 0.5) / count
        picks = np.searchsorted(np.cumsum(importance(validation, lively_first)), quantiles)
        self._held_out = validation.frames[picks]

    def batch_loss(self, field: Field, rng: np.random.Generator) -> Tensor:
        picks = np.searchsorted(self._chances, rng.random(self._per_batch) * self._chances[-1])
        batch = self._batch(field, self.training, self.training.frames[picks], rng)
        errors, _ = _squared_errors(field, batch)
        return errors.sum() / batch.labelled.sum().clamp_min(1)

    def validation_losses(self, field: Field) -> Floats:
        parts = [
            _squared_errors(field, b) for b in self.batches(field, self.validation, self._held_out)
        ]
        errors, idle = (torch.cat(each).double().cpu().numpy() for each in zip(*parts, strict=True))
        return np.asarray(errors / (idle.mean() or 1.0))

    def useful_steps(self, field: Field) -> float:
        enough = _EPOCHS * len(self.training.frames) / self._per_batch
        return max(500, enough) if self._noisy else math.inf

    def seed_variance(self, loss: float) -> float:
        return 0.02 * loss * max(1 - loss, 0.0)

    def batches(self, field: Field, examples: Examples, frames: Ints) -> Iterator[Batch]:
        rng = np.random.default_rng(0)
        for part in np.array_split(frames, math.ceil(len(frames) / (4 * self._per_batch))):
            yield self._batch(field, examples, part, rng)

    def _batch(
        self, field: Field, examples: Examples, frames: Ints, rng: np.random.Generator
    ) -> Batch:
        rows = examples.motion.tracks.frame_rows(frames)
        whole = field.neighbours or describe(field).particles
        if self._shuffled or (rows.shape[1] > LARGEST_CLOUD and not whole):
            rows = reordered(rows, rng.random(rows.shape))[:, : None if whole else LARGEST_CLOUD]
        window = cut_window(examples.motion, rows, self.device)
        labelled = window.take(examples.labelled) & window.cloud.present
        return Batch(window.cloud, window.take(examples.labels), labelled)


def _squared_errors(field: Field, batch: Batch) -> tuple[Tensor, Tensor]:
    """Each frame's sum of mean squares over the outputs; and that of no force, all else right."""
    assert isinstance(field, SequenceField)
    target = field.target(batch.cloud, batch.labels)
    errors = (field.whole_output(batch.cloud) - target).square().mean(-1)
    idle = target[..., -field.config.dimension :].square().mean(-1) / field.order
    return (errors * batch.labelled).sum(1), (idle * batch.labelled).sum(1)
