"""Correlations between particles, by their distance."""

import numpy as np
import pandas as pd

from swarmfield.arrays import Floats, Ints, spread_evenly
from swarmfield.data.tracks import Tracks
from swarmfield.geometry import Space, Walled

_BINS = 30
_PAIRS = 3_000_000  # about so many are counted
_MOST_FRAMES = 400
_EVEN_POINTS = 600  # in each frame's even cloud, of which every pair is counted


def by_distance(tracks: Tracks, fluctuations: Floats, reach: float) -> pd.DataFrame:
    """Over frames spread evenly, and in a large frame from a sample of its particles to all.

    The pair correlation is the count of pairs over that among evenly scattered particles, so the
    edges of an arena or of a group do not bias it.
    """
    rng, space = np.random.default_rng(0), tracks.space
    size = float(tracks.frame_sizes.mean())
    count = int(np.clip(_PAIRS / size**2, 10, _MOST_FRAMES))
    frames = spread_evenly(np.flatnonzero(tracks.frame_sizes > 1), count)
    pairs, expected, products, moving = np.zeros((4, _BINS))
    variance, samples = 0.0, 0
    points = max(100, int(_EVEN_POINTS * (10 / max(len(frames), 10)) ** 0.5))
    for frame in frames:
        rows = tracks.frame_rows(frame[None])[0]
        x, u = tracks.positions[rows], fluctuations[rows]
        focal = rng.permutation(len(rows))[: max(1, _PAIRS // (count * len(rows)))]
        bins = _bins(space, x, focal, reach)
        pairs += _sums(bins)
        overlaps = u[focal] @ u.T
        products += _sums(bins, np.nan_to_num(overlaps))
        moving += _sums(bins, np.isfinite(overlaps).astype(float))
        variance, samples = variance + np.nansum(u**2), samples + np.isfinite(u[:, 0]).sum()
        even = _sums(_bins(space, _even_cloud(space, x, points, rng), np.arange(points), reach))
        expected += even * len(focal) * (len(rows) - 1) / (points * (points - 1))
    with np.errstate(divide="ignore", invalid="ignore"):
        columns = {
            "distance": (np.arange(_BINS) + 0.5) * reach / _BINS,
            "pairs": pairs.astype(np.int64),
            "pair_correlation": np.where(expected > 0, pairs / expected, np.nan),
            "velocity_correlation": products / moving / (np.float64(variance) / samples),
        }
    return pd.DataFrame(columns).replace([np.inf, -np.inf], np.nan)


def _bins(space: Space, points: Floats, focal: Ints, reach: float) -> Ints:
    """(focal, points), with `_BINS` for a particle itself and beyond the reach."""
    distances = np.linalg.norm(space.displacement(points[focal, None], points), axis=-1)
    distances[np.arange(len(focal)), focal] = np.inf
    return np.asarray(np.minimum(distances * _BINS / reach, _BINS).astype(np.int64))


def _sums(bins: Ints, values: Floats | None = None) -> Floats:
    weights = None if values is None else values.ravel()
    return np.bincount(bins.ravel(), weights, _BINS + 1)[:_BINS].astype(np.float64)


def _even_cloud(space: Space, like: Floats, count: int, rng: np.random.Generator) -> Floats:
    """Over the whole of a bounded axis; on open ones, in the ellipsoid of the same covariance."""
    d = like.shape[1]
    points = space.scattered(count, d, rng)
    first_open = d if space.curved else space.axes if isinstance(space, Walled) else 0
    axes = np.flatnonzero((space.periods(d) == 0) & (np.arange(d) >= first_open))
    if len(axes):
        # The first k coordinates of a uniform point on the sphere in k + 2 fill the k-ball evenly.
        ball = rng.standard_normal((count, len(axes) + 2))
        ball *= np.sqrt(len(axes) + 2) / np.linalg.norm(ball, axis=1, keepdims=True)
        variances = np.linalg.eigvalsh(np.atleast_2d(np.cov(like[:, axes].T)))
        points[:, axes] = ball[:, : len(axes)] * np.sqrt(variances.clip(0))
    return points
