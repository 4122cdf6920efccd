"""The objective of the sequence networks: squared error over every output of whole clouds."""

import math
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from swarmfield.arrays import Floats, Ints, reordered
from swarmfield.core import Field, describe
from swarmfield.core.windows import LARGEST_CLOUD
from swarmfield.models.baselines.sequence import SequenceField
from swarmfield.training.examples import Batch, Examples
from swarmfield.training.objectives.objective import Objective

_BATCH_TOKENS = 640
_VALIDATION_TOKENS = 16_000
_EPOCHS = 30  # on noisy labels


class WholeClouds(Objective[Field]):
    def __init__(
        self,
        training: Examples,
        validation: Examples,
        device: torch.device,
        smooth: bool = True,
        published: int | None = None,
    ) -> None:
        """Clouds are shuffled, and lively frames of smooth data are drawn more often.

        Shuffling keeps a network of the concatenated state from learning the order of the ids.
        With `published`, the paper's number of frames in a batch, neither is done.
        """
        self.training, self.validation, self.device = training, validation, device
        self._smooth, self._shuffled = smooth, not published
        lively_first = smooth and not published
        size = min(training.motion.tracks.frame_sizes.mean(), LARGEST_CLOUD)
        self._per_batch = published or math.ceil(_BATCH_TOKENS / size)
        self._chances = np.cumsum(training.importance(lively_first))
        count = max(int(_VALIDATION_TOKENS / size), 10)
        self._held_out = validation.spread_frames(count, lively_first)

    def batch_loss(self, field: Field, rng: np.random.Generator) -> Tensor:
        picks = np.searchsorted(self._chances, rng.random(self._per_batch) * self._chances[-1])
        batch = self._batch(field, self.training, self.training.frames[picks], rng)
        errors, _ = _squared_errors(field, batch)
        return errors.sum() / batch.labelled.sum().clamp_min(1)

    def validation_losses(self, field: Field) -> Floats:
        batches = self.batches(field, self.validation, self._held_out)
        parts = [_squared_errors(field, batch) for batch in batches]
        errors, idle = (torch.cat(each).double().cpu().numpy() for each in zip(*parts, strict=True))
        return np.asarray(errors / (idle.mean() or 1.0))

    def useful_steps(self, field: Field) -> float:
        enough = _EPOCHS * len(self.training.frames) / self._per_batch
        return math.inf if self._smooth else max(500, enough)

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
        return examples.batch(rows, self.device)


def _squared_errors(field: Field, batch: Batch) -> tuple[Tensor, Tensor]:
    """Each frame's sum of mean squares over the outputs; and that of no force, all else right."""
    assert isinstance(field, SequenceField)
    target = field.target(batch.window.cloud, batch.labels)
    errors = (field.whole_output(batch.window.cloud) - target).square().mean(-1)
    idle = target[..., -field.config.dimension :].square().mean(-1) / field.order
    return (errors * batch.labelled).sum(1), (idle * batch.labelled).sum(1)
