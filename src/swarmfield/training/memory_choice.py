"""Whether a fit gives its particles memory: it does if their past predicts what no state does.

The past of a particle under a closed law also predicts its future, but only by hinting at a force
that the present states give outright. So a pilot without memory is trained, and the past is tested
on what the pilot leaves over. It takes a fixed number of steps, so the answer does not depend on
the budget.
"""

from dataclasses import replace

import numpy as np
import torch

from swarmfield.arrays import Floats, Ints
from swarmfield.data import Motion
from swarmfield.models import LearnedField, Settings
from swarmfield.models.features import noise_features, place_features
from swarmfield.training.budget import Allowance
from swarmfield.training.checkpoint import Checkpoint
from swarmfield.training.drafting import draft
from swarmfield.training.loop import Trainer
from swarmfield.training.objectives.regression import Regression
from swarmfield.training.preparation import Data
from swarmfield.training.selection import Design, options
from swarmfield.training.settings import bar_to_memory

_PILOT_STEPS = (40, 80, 160, 320)
_SETTLED = 0.9  # a round that leaves this share of the loss is the last
_UNEXPLAINED = 0.25  # under this loss, what is left over is the pilot's own error
_IN_MEAN, _IN_SIZE = 0.03, 0.015  # the shares that the past must explain, one or the other
_LAGS = (1, 2, 3, 5, 8, 16)  # frames
_FOLDS = 5
_FEW, _KEYS = 32, 100  # all are felt in so small a group; the cost that sets the test's sample


def wants_memory(data: Data, settings: Settings, trainer: Trainer, device: torch.device) -> bool:
    if settings.memory != "auto":
        return bool(settings.memory)
    if data.estimator.smooth or bar_to_memory(settings, data.test.tracks.space):
        return False
    # The pilot leaves the fit's checkpoints and batches alone.
    trainer = Trainer(trainer.monitor, Checkpoint(), settings.seed, None, trainer.group)
    counts = options(settings, data).neighbours
    design = Design(counts[0 if data.training.group_size <= _FEW else -1], "euclidean")
    plain = replace(settings, width=None, depth=None, own_term="auto")
    pilot = draft(data, plain, design, social=data.training.group_size > 1).to(device)
    held_out, own = (
        Regression(data.training, part, False, _KEYS, device)
        for part in (data.validation, data.training)
    )
    earlier = 0.0
    for steps in _PILOT_STEPS:
        allowance = Allowance(steps=steps)
        loss = trainer.train(pilot, held_out, allowance, "does memory help", 1).mean()
        in_mean, in_size = trainer.group.broadcast(_shares_of_the_past(pilot, own))
        helps = in_mean > _IN_MEAN or in_size > _IN_SIZE
        if trainer.monitor.interrupted or loss < _UNEXPLAINED or not helps:
            return False
        if earlier and loss > _SETTLED * earlier:
            break
        earlier = loss
    return True


@torch.no_grad()
def _shares_of_the_past(pilot: LearnedField, regression: Regression) -> tuple[float, float]:
    """Of the pilot's misses over half a horizon, and of how large its miss of one frame is."""
    batch = regression.held_out
    motion, labelled = batch.window.motion, batch.labelled
    rows = batch.window.rows[:, : labelled.shape[1]][labelled.cpu().numpy()]
    predicted = regression.predict(pilot, batch)[labelled].cpu().numpy()
    velocity = motion.states[rows, predicted.shape[1] :]
    present = np.stack([predicted, velocity], axis=-1)
    past = _past_velocities(motion, rows) - velocity[..., None]

    # Speeding up and turning have coefficients of their own.
    speed = np.linalg.norm(velocity, axis=1, keepdims=True)
    heading = (velocity / np.maximum(speed, 1e-300))[..., None]
    along = heading * (heading * past).sum(axis=1, keepdims=True)
    misses = batch.labels[labelled].cpu().numpy() - predicted
    in_mean = _added_share(present, np.concatenate([along, past - along], axis=-1), misses)

    # A closed law's noise may vary too, but only with the state.
    moved, duration = motion.moved(rows, 1)
    lever = duration * (duration / 2 + motion.lag[rows])
    misses = (moved - motion.coasted(rows, duration)) / lever[:, None] - predicted
    queries = batch.window.cloud[:, : labelled.shape[1]]
    place = place_features(pilot.config, queries.states)
    others = torch.cat(
        [noise_features(pilot.config, queries).movedim(-1, 0), place, place.square()]
    )
    sizes = _log_size(present)
    state = np.concatenate([sizes, sizes**2, others[:, labelled].T[:, None].cpu().numpy()], -1)
    return in_mean, _added_share(state, _log_size(np.diff(past, axis=-1)), _log_size(misses))


def _log_size(vectors: Floats) -> Floats:
    squares = np.square(vectors).sum(axis=1, keepdims=True)
    return np.asarray(np.log(squares / (squares.mean(axis=0) + 1e-300) + 0.01))


def _past_velocities(motion: Motion, rows: Ints) -> Floats:
    """The mean over each lag, or over all the past that a row has: (rows, d, lags)."""
    lags = np.minimum(_LAGS, np.maximum(motion.segments.before[rows, None], 1))
    moved, durations = motion.moved(rows[:, None], -lags)
    return np.asarray(moved / np.minimum(durations, -1e-300)[..., None]).swapaxes(1, 2)


def _added_share(known: Floats, added: Floats, targets: Floats) -> float:
    """By how much more regressors (rows, axes, count) lower a cross-validated squared error."""

    def error(regressors: Floats) -> float:
        table = np.concatenate([regressors, targets[..., None]], axis=-1)
        table = table / (np.sqrt(np.square(table).mean(axis=(0, 1))) + 1e-300)
        folds = [np.tensordot(f, f, ([0, 1], [0, 1])) for f in np.array_split(table, _FOLDS)]
        total = 0.0
        for own in folds:
            rest = sum(folds) - own
            weights = np.append(np.linalg.lstsq(rest[:-1, :-1], rest[:-1, -1], 1e-9)[0], -1)
            total += weights @ own @ weights
        return total

    return 1 - error(np.concatenate([known, added], axis=-1)) / (error(known) + 1e-300)
