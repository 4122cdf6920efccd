"""Score a first-order field where no particle can be followed: by where the whole cloud goes."""

from dataclasses import replace

import numpy as np
import torch

from swarmfield.analysis.transport import wasserstein
from swarmfield.arrays import Floats, spread_evenly
from swarmfield.core.cloud import Cloud
from swarmfield.core.field import Field
from swarmfield.core.scores import Scores
from swarmfield.simulation.integration import integrate
from swarmfield.tracks.horizon import frames_ahead
from swarmfield.tracks.table import Tracks

_ORIGINS = 8
_LARGEST_CLOUD = 1000


def score_snapshots(
    field: Field, tracks: Tracks, horizon: float | None, seed: int, device: torch.device
) -> Scores:
    """The forecasts include the field's noise, since diffusion changes a cloud's shape."""
    scores = Scores(horizon=horizon, noise=field.noise)
    if horizon is None or field.order != 1:
        return scores
    ahead = frames_ahead(tracks, horizon)
    rng, noise = np.random.default_rng(seed), torch.Generator().manual_seed(int(seed))

    def snapshot(frame: int) -> Floats:
        rows = tracks.frame_starts[frame] + rng.permutation(tracks.frame_sizes[frame])
        return np.asarray(tracks.positions[rows[:_LARGEST_CLOUD]])

    own, still = 0.0, 0.0
    for origin in spread_evenly(np.flatnonzero(ahead), _ORIGINS):
        start, end = snapshot(origin), snapshot(origin + ahead[origin])
        began, ended = tracks.frame_times[[origin, origin + ahead[origin]]].tolist()
        cloud = Cloud(torch.as_tensor(start, device=device))
        [phase] = integrate(field, cloud, began, [ended - began], noise, tolerance=1e-5)
        own += wasserstein(phase.cloud(field), end, space=tracks.space)
        still += wasserstein(start, end, space=tracks.space)
    return replace(scores, transport_skill=1 - own / still) if still else scores
