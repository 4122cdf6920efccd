"""Whether what a law leaves unexplained depends on the time, as it does under an unlisted stimulus.

The residuals are regressed on a few vectors, once for the whole recording and once for each stretch
of time. Half of the trials, or of the individuals, must then predict the residuals of the others.
"""

import numpy as np
import torch

from swarmfield.arrays import Floats, Ints, spread_evenly
from swarmfield.core import Field, first_members
from swarmfield.training.examples import Examples

_PAIRS, _MOST_ROWS, _QUERIES = 400_000, 20_000, 16
_STRETCHES = (4, 16, 64)
_FEWEST_ROWS = 40  # in a stretch
_OF_RESIDUALS, _OF_LABELS = 0.04, 0.01  # the shares that time must explain, of both
_FEWEST_TRIALS = 4


@torch.no_grad()
def share_due_to_time(field: Field, examples: Examples, device: torch.device) -> float:
    """Of the squared residuals; 0 unless it is clear."""
    tracks, size = examples.motion.tracks, examples.group_size
    each = min(size, _QUERIES)
    count = min(_PAIRS // field.keys_per_query(size), _MOST_ROWS, 2**18 * each // size) // each
    frames = spread_evenly(examples.frames, max(count, 1))
    batch = examples.shuffled_batch(frames, each, np.random.default_rng(0), device)
    cloud, d = batch.window.cloud, tracks.dimension
    members = first_members(cloud, batch.labels.shape[1])
    predicted, states = field.for_members(0.0, cloud, members), cloud.take(members).states
    offsets = field.space.displacement(states[:, :1, :d], states[..., :d])
    offsets = offsets - (offsets * batch.labelled[..., None]).mean(1, keepdim=True)
    vectors = [predicted, offsets, states[..., -d:] * (field.order - 1)]
    vectors += [axis.expand_as(predicted) for axis in torch.eye(d).to(predicted)[:3]]
    table = torch.stack([*vectors, batch.labels - predicted], dim=-1)[batch.labelled].cpu().numpy()
    rows = batch.window.rows[:, : members.shape[1]][batch.labelled.cpu().numpy()]
    if not np.isfinite(table).all() or not table[..., -1].any():
        return 0.0

    trials = tracks.trial.codes[rows]
    apart = trials if len(np.unique(trials)) >= _FEWEST_TRIALS else tracks.individual_of_row[rows]
    halves = np.unique(apart, return_inverse=True)[1] % 2
    ranks = np.searchsorted(np.sort(tracks.time[rows]), tracks.time[rows]) / len(rows)
    counts = [1, *(n for n in _STRETCHES if len(rows) >= n * _FEWEST_ROWS)]
    steady, *timed = (_error(table, (ranks * n).astype(np.int64), halves) for n in counts)
    steady = min(steady, float(np.square(table[..., -1]).sum()))
    gain = steady - min(timed, default=steady)
    clear = gain > max(_OF_RESIDUALS * steady, _OF_LABELS * np.square(examples.labels[rows]).sum())
    return gain / steady if clear else 0.0


def _error(table: Floats, stretches: Ints, halves: Ints) -> float:
    """Of each half's residuals, the last column, as the other half's regression predicts them."""
    sizes = np.sqrt(np.square(table).mean(axis=(0, 1))) + 1e-300
    scaled, width = table / sizes, table.shape[-1]
    sums = np.zeros((stretches.max() + 1, 2, width, width))
    np.add.at(sums, (stretches, halves), scaled.swapaxes(1, 2) @ scaled)
    ridge = 5 * np.eye(width - 1)
    weights = np.linalg.solve(sums[:, ::-1, :-1, :-1] + ridge, sums[:, ::-1, :-1, -1:])
    weights = np.concatenate([weights, -np.ones_like(weights[..., :1, :])], axis=-2)
    return float((weights.swapaxes(-1, -2) @ sums @ weights).sum() * sizes[-1] ** 2)
