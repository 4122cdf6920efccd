"""What a model takes from its training data besides weights: scales, ranges, starting states."""

import numpy as np
import torch

from swarmfield.arrays import Ints, fixed_sample, reordered, rms, run_starts
from swarmfield.core.cloud import gather_cloud
from swarmfield.core.pairs import PairFinder
from swarmfield.data.motion import Motion
from swarmfield.models.config import Scales
from swarmfield.models.record import Seen
from swarmfield.training.examples import Examples
from swarmfield.training.regression import importance

_SAMPLE_FRAMES = 48
_SAMPLE_QUERIES = 16
_SAMPLE_PAIRS = 1_000_000
_STARTING_STATES = 4000


def measure_scales(
    examples: Examples, smooth: bool, neighbours: int | None, radius: float | None = None
) -> tuple[Scales, float]:
    """From frames as training draws them, and pairs as attention forms them.

    With them comes the mean number of others that a particle feels.
    """
    motion, rng = examples.motion, np.random.default_rng(0)
    space, d = motion.tracks.space, motion.tracks.dimension
    chances = importance(examples, smooth)
    rows = motion.tracks.frame_rows(rng.choice(examples.frames, _SAMPLE_FRAMES, p=chances))
    rows = reordered(rows, rng.random(rows.shape))
    states = motion.states[rows[rows >= 0]]
    places, velocities = space.embed(states[:, :d]), states[:, d:]

    cloud = gather_cloud(motion.states, rows, torch.device("cpu"))
    each = int(np.clip(_SAMPLE_PAIRS // rows.size, 1, _SAMPLE_QUERIES))
    members = torch.arange(min(each, cloud.size)).expand(len(cloud), -1)
    queries = cloud.take(members)
    pairs = PairFinder(cloud, space, motion.order, neighbours, radius)(queries, members)
    distances = pairs.dx.norm(dim=0)
    real = (pairs.weights > 0) & queries.present[..., None]
    apart = real & (distances > 0)
    nearest = distances.masked_fill(~apart, torch.inf).amin(-1)[apart.any(-1)]

    # Any positive number serves for a size that is zero in the data.
    extent = rms(places - places.mean(axis=0)) or 1.0
    speed = rms(velocities) or 1.0
    scales = Scales(
        centre=tuple(places.mean(axis=0).tolist()),
        extent=extent,
        drift=tuple(velocities.mean(axis=0).tolist()),
        velocity_spread=max(rms(velocities - velocities.mean(axis=0)), 1e-6 * speed),
        speed=speed,
        pair_distance=float(distances[apart].median()) if apart.any() else extent,
        nearest_distance=float(nearest.median()) if apart.any() else extent,
        relative_speed=max(rms(pairs.dv.movedim(0, -1)[real].numpy()), 1e-6 * speed),
        output=float(np.sqrt(chances @ examples.energy))
        or extent / (motion.tracks.frame_interval or 1.0),
    )
    return scales, float(apart.sum() / queries.present.sum())


def describe_range(motion: Motion, starting_size: int) -> Seen:
    tracks, states = motion.tracks, motion.states[motion.settled]
    return Seen(
        lowest=tuple(states.min(axis=0).tolist()),
        highest=tuple(states.max(axis=0).tolist()),
        group_sizes=(int(tracks.frame_sizes.min()), int(tracks.frame_sizes.max())),
        starting_size=starting_size,
        frame_interval=tracks.frame_interval,
        kinds=() if tracks.kind is None else tuple(map(str, tracks.kind.categories)),
    )


def starting_rows(motion: Motion) -> tuple[Ints, int]:
    """Rows of the states that trials began with, and the usual size of a starting cloud.

    Trials are pooled if they began as samples of one distribution. Otherwise pooling would give
    several flocks at once, and the largest serves alone.
    """
    tracks = motion.tracks
    frames = np.flatnonzero(np.add.reduceat(motion.settled, tracks.frame_starts) > 0)
    frames = frames[run_starts(tracks.frame_trials[frames])]
    starts = [rows[(rows >= 0) & motion.settled[rows]] for rows in tracks.frame_rows(frames)]
    pooled = motion.states[np.concatenate(starts)]
    offsets = [motion.states[rows].mean(axis=0) - pooled.mean(axis=0) for rows in starts]
    between = np.array([len(rows) for rows in starts]) @ np.square(offsets)
    alike = np.all(between <= (3 * len(starts) + 10) * pooled.var(axis=0))
    rows = np.concatenate(starts) if alike else max(starts, key=len)
    return fixed_sample(rows, _STARTING_STATES), int(np.median(tracks.frame_sizes[frames]))
