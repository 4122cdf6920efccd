"""Score a first-order field where no particle can be followed: by where the whole cloud goes."""

import copy
from dataclasses import replace

import numpy as np
import torch

from swarmfield.analysis.transport import wasserstein
from swarmfield.arrays import Floats, spread_evenly
from swarmfield.core.cloud import Cloud
from swarmfield.core.field import Field
from swarmfield.core.scores import Scores
from swarmfield.data.horizon import frames_ahead
from swarmfield.data.tracks import Tracks
from swarmfield.dynamics.batching import law_of
from swarmfield.dynamics.integration import integrate
from swarmfield.notes import note

_ORIGINS = 8
_UNCONFIRMED = 0.9
_LARGEST_CLOUD = 600
_NOISY_RUNS = 3
_STEPS = 16


def score_snapshots(
    field: Field, tracks: Tracks, horizon: float | None, seed: int, device: torch.device
) -> Scores:
    """The forecasts include the field's noise, since diffusion changes a cloud's shape.

    Several runs are then pooled, to bring them nearer to the expected cloud.
    """
    scores = Scores(horizon=horizon, noise=field.noise)
    if horizon is None or field.order != 1:
        return scores
    runs = _NOISY_RUNS if field.noise else 1
    ahead = frames_ahead(tracks, horizon)
    rng, noise = np.random.default_rng(seed), torch.Generator().manual_seed(int(seed))

    def snapshot(frame: int) -> Floats:
        rows = tracks.frame_starts[frame] + rng.permutation(tracks.frame_sizes[frame])
        return np.asarray(tracks.positions[rows[:_LARGEST_CLOUD]])

    own, still = 0.0, 0.0
    for origin in spread_evenly(np.flatnonzero(ahead), _ORIGINS):
        start, end = snapshot(origin), snapshot(origin + ahead[origin])
        began, ended = tracks.frame_times[[origin, origin + ahead[origin]]].tolist()
        cloud = Cloud(torch.as_tensor(start, device=device).expand(runs, -1, -1))
        law = copy.copy(law_of(field, tracks, tracks.frame_starts[origin, None]))
        law.step = law.step or horizon / _STEPS
        [phase] = integrate(law, cloud, began, [ended - began], noise)
        own += wasserstein(phase.cloud(field).states.flatten(0, 1), end, space=tracks.space)
        still += wasserstein(start, end, space=tracks.space)
    if not still:
        return scores
    if own > _UNCONFIRMED * still:
        note(
            "The forecast clouds are little nearer the recorded ones than standing still is, so "
            "these snapshots do not confirm the law. That takes clouds that change shape by more "
            "than their sampling noise."
        )
    return replace(scores, transport_skill=1 - own / still)
