"""Recognise noisy tracks that were smoothed before they were saved.

They pass every test of smoothness, but their derivatives are mostly forcing that no state shows.
Fitting those would erase the damping. The test takes a fixed number of steps, so that its answer
does not depend on the budget.
"""

import numpy as np
import torch

from swarmfield.arrays import fixed_sample
from swarmfield.models import LearnedField, Settings
from swarmfield.training.budget import Allowance
from swarmfield.training.checkpoint import Checkpoint
from swarmfield.training.drafting import draft
from swarmfield.training.examples import Examples
from swarmfield.training.loop import Trainer
from swarmfield.training.methods.last_layers import solved
from swarmfield.training.objectives.regression import Regression
from swarmfield.training.preparation import Data
from swarmfield.training.selection import Design, options

_FORGOTTEN = 0.3  # a correlation
_UNEXPLAINED = 0.6  # a validation loss above this is largely hidden forcing
_PILOT_STEPS = (50, 150)


def was_smoothed(data: Data, settings: Settings, trainer: Trainer, device: torch.device) -> bool:
    """Whether the labels are soon forgotten, and a pilot fit cannot explain them."""
    if not _soon_forgotten(data.training):
        return False
    # The pilot is the same for every model, and leaves the fit's checkpoints and batches alone.
    plain = Settings("transformer", settings.order, None, None, None, "auto", "auto", settings.seed)
    counts = options(plain, data).neighbours
    trainer = Trainer(trainer.monitor, Checkpoint(), settings.seed, None, trainer.group)
    regression = Regression(data.training, data.validation, True, data.training.group_size, device)

    def loss(field: LearnedField) -> float:
        fields = filter(None, (field, solved(field, regression, trainer.rng)))
        return min(float(trainer.validate(each, regression).mean()) for each in fields)

    losses = {}
    for count in dict.fromkeys([counts[0], counts[-1]]):
        field = draft(data, plain, Design(count, "euclidean"), social=True).to(device)
        losses[field] = loss(field)
        if losses[field] < _UNEXPLAINED:
            return False
    field = min(losses, key=losses.__getitem__)
    for steps in _PILOT_STEPS:
        trainer.train(field, regression, Allowance(steps=steps), "smooth or smoothed", 1)
        if trainer.monitor.interrupted or loss(field) < _UNEXPLAINED:
            return False
    return True


def _soon_forgotten(examples: Examples) -> bool:
    """Whether a label says little of the one that follows it within a quarter of a track."""
    segments, labels = examples.motion.segments, examples.labels
    rows = fixed_sample(np.flatnonzero(examples.labelled), 20_000)
    longest = int(np.median(segments.before[rows] + segments.after[rows]) / 4)
    for lag in np.unique(np.geomspace(1, longest, 12).astype(int)) if longest else ():
        early = rows[segments.after[rows] >= lag]
        late = segments.along(early, lag)
        first, second = (labels[each[examples.labelled[late]]] for each in (early, late))
        if np.sum(first * second) < _FORGOTTEN * np.linalg.norm(first) * np.linalg.norm(second):
            return True
    return False
