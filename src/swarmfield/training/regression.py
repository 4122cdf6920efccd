"""The objective of matching labels, state by state."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from swarmfield.arrays import Floats, Ints, reordered
from swarmfield.core.cloud import Cloud, gather_cloud
from swarmfield.models.learned_field import LearnedField
from swarmfield.training.examples import Examples
from swarmfield.training.rollouts import LARGEST_WHOLE_CLOUD

_BATCH_PAIRS = 8192
_BATCH_QUERIES = 512
_BATCH_FRAMES = 8  # at least, since one frame's labels are correlated
_VALIDATION_PAIRS = 1_000_000
_SMOOTH_QUERIES, _NOISY_QUERIES = 3000, 40_000  # the most to validate on
_EPOCHS = 30  # on noisy labels
_EXACT = 1e-4  # relative errors below this count as squares, and larger ones as they are


@dataclass(frozen=True)
class Batch:
    cloud: Cloud  # in random order
    labels: Tensor  # (frames, queries, d), for the first particles of each cloud
    labelled: Tensor


class Regression:
    """Noisy labels get the squared error, whose minimum is their mean.

    Smooth labels get the plain error, which keeps improving the quiet frames that set a long
    run's drift, and shrugs off frames where a neighbour was unseen. Their lively frames, which
    may be few, are drawn more often.
    """

    pace = 1.0

    def __init__(
        self,
        training: Examples,
        validation: Examples,
        smooth: bool,
        keys: int,
        device: torch.device,
    ) -> None:
        """`keys` is the work of one query under the costliest field that will be validated."""
        self.training, self.smooth, self.device = training, smooth, device
        chances = importance(training, smooth)
        self._chances, self._scale = np.cumsum(chances), float(np.sqrt(chances @ training.energy))
        self._held_out = self._validation_batch(validation, keys)
        idle = self._losses(self._held_out, torch.zeros_like(self._held_out.labels))
        self._idle_loss = float(idle.mean()) or 1.0

    def batch_loss(self, field: LearnedField, rng: np.random.Generator) -> Tensor:
        return self.loss(field, self.draw(field, rng))

    def loss(self, field: LearnedField, batch: Batch) -> Tensor:
        return self._losses(batch, self.predict(field, batch)).mean()

    def draw(self, field: LearnedField, rng: np.random.Generator) -> Batch:
        frames, each = self._batch_shape(field)
        picks = np.searchsorted(self._chances, rng.random(frames) * self._chances[-1])
        return self._batch(self.training, self.training.frames[picks], each, rng)

    def luck(self, loss: float) -> float:
        """How far two short trainings of one design may differ: more, the nearer to exact."""
        explained = max(1 - loss, 0.0)
        return loss * (0.5 * explained**2 if self.smooth else max(0.002, 0.2 * explained**4))

    def validation_losses(self, field: LearnedField) -> Floats:
        return self._relative(self.predict(field, self._held_out))

    def losses_among_strangers(self, field: LearnedField) -> Floats:
        return self._relative(among_strangers(field, self._held_out))

    def useful_steps(self, field: LearnedField) -> float:
        if self.smooth:
            return math.inf
        return max(
            200, _EPOCHS * self.training.labelled.sum() / math.prod(self._batch_shape(field))
        )

    def predict(self, field: LearnedField, batch: Batch) -> Tensor:
        cloud = batch.cloud
        if not field.local and not self.smooth:
            cloud = cloud[:, :LARGEST_WHOLE_CLOUD]
        members = torch.arange(batch.labels.shape[1], device=self.device).expand(len(cloud), -1)
        return field.for_members(0.0, cloud, members)

    def _keys(self, keys: int) -> int:
        return keys if self.smooth else min(keys, LARGEST_WHOLE_CLOUD)

    def _validation_batch(self, validation: Examples, keys: int) -> Batch:
        """The same for every field, in time order, and as large as the cost of a query allows."""
        most = _SMOOTH_QUERIES if self.smooth else _NOISY_QUERIES
        queries = int(np.clip(_VALIDATION_PAIRS // self._keys(keys), 200, most))
        size = int(validation.motion.tracks.frame_sizes.mean())
        # About a hundred frames where memory allows, and more if the queries need them.
        count = max(min(100, 2**18 // size + 10), queries // min(size, LARGEST_WHOLE_CLOUD))
        count = min(count, len(validation.frames))
        quantiles = (np.arange(count) + 0.5) / count
        picks = np.searchsorted(np.cumsum(importance(validation, self.smooth)), quantiles)
        each = min(queries // count + 1, LARGEST_WHOLE_CLOUD)
        return self._batch(validation, validation.frames[picks], each, np.random.default_rng(0))

    def _batch_shape(self, field: LearnedField) -> tuple[int, int]:
        size = int(np.ceil(self.training.motion.tracks.frame_sizes.mean()))
        queries = int(
            np.clip(_BATCH_PAIRS // self._keys(field.keys_per_query(size)), 16, _BATCH_QUERIES)
        )
        each = min(size, queries // _BATCH_FRAMES)
        return queries // each, each

    def _batch(
        self, examples: Examples, frames: Ints, each: int, rng: np.random.Generator
    ) -> Batch:
        rows = examples.motion.tracks.frame_rows(frames)
        rows = reordered(rows, rng.random(rows.shape) - examples.labelled[rows])
        chosen = rows[:, :each]
        return Batch(
            gather_cloud(examples.motion.states, rows, self.device, examples.motion.kinds),
            torch.as_tensor(examples.labels[chosen], device=self.device),
            torch.as_tensor(examples.labelled[chosen] & (chosen >= 0), device=self.device),
        )

    def _losses(self, batch: Batch, predicted: Tensor) -> Tensor:
        errors = ((predicted - batch.labels) / self._scale).square().sum(-1)
        if self.smooth:
            errors = softened_length(errors)
        return (errors * batch.labelled).sum(1) / batch.labelled.sum(1).double().mean()

    def _relative(self, predicted: Tensor) -> Floats:
        return np.asarray(self._losses(self._held_out, predicted).cpu().numpy() / self._idle_loss)


@torch.no_grad()
def among_strangers(field: LearnedField, batch: Batch) -> Tensor:
    """The field when each frame's particles feel the cloud of a distant frame."""
    # An irrational share of the way round, or it could be the same moment of another trial.
    shift = max(1, int(0.382 * len(batch.cloud)))
    others = torch.arange(len(batch.cloud), device=batch.labels.device).roll(shift)
    found: Tensor = field(0.0, batch.cloud[others], batch.cloud[:, : batch.labels.shape[1]])
    return found


def softened_length(squared: Tensor) -> Tensor:
    return (squared + _EXACT**2).sqrt() - _EXACT


def importance(examples: Examples, smooth: bool) -> Floats:
    """The chance of drawing each labelled frame."""
    size = np.sqrt(examples.energy)
    chance = size + 0.3 * size.mean() if smooth and size.any() else np.ones_like(size)
    return np.asarray(chance / chance.sum())
