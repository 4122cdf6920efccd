"""Whether snapshots show the same particles again, and how much noise moves them.

What a law leaves unexplained in the changes of long waves tells the cases apart. Random kicks leave
successive changes uncorrelated. A fresh sample, or an error of position, enters two of them with
opposite signs. An error of the law varies smoothly.
"""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from swarmfield.arrays import Floats
from swarmfield.core import Field
from swarmfield.training.objectives.continuity import Sampling, Snapshots, Waves

_WAVES = 32
_PHASE = 0.3  # by which the shortest wave may turn between two frames
_RESAMPLED = -0.3  # the correlation of successive residuals; fresh samples give -1/2
_SMOOTH = -0.15  # that of their successive differences; kicks give -1/2
_SLIGHT = 0.02  # of the step that the law makes, below which kicks are errors of the method
_CHANCE = 3.0  # standard errors


def sampling_of(snapshots: Snapshots, law: Field) -> Sampling:
    """The law need only be rough. Independent samples show no kicks, so they keep its noise."""
    tracks, noise = snapshots.motion.tracks, law.noise or 0.0
    resampled = Sampling(noise, independent=True)
    if any(np.ptp(tracks.frame_sizes[frames]) for frames in snapshots.stretches):
        return resampled
    velocities = snapshots.velocities(law)
    residuals = list(_residuals(snapshots, velocities, noise))
    if not (pairs := sum(len(each) - 1 for each in residuals)):
        return resampled
    variance, covariance = _moments(residuals)
    slight = (_SLIGHT * snapshots.step(velocities, 0.0)) ** 2 / (tracks.frame_interval or 1.0)
    rough, bent = _moments([each.diff(dim=0) for each in residuals])
    if variance <= slight or (bent and bent > _SMOOTH * rough):
        return Sampling(0.0, independent=False)
    if covariance < _RESAMPLED * variance:
        return resampled
    if abs(covariance) > _CHANCE * variance / (pairs * tracks.dimension) ** 0.5:
        variance -= max(covariance, -2 * covariance)
    return Sampling(variance**0.5 * (variance > slight), independent=False)


def stays_the_same(snapshots: Snapshots) -> bool:
    """Whether independent samples differ by no more over a stretch than from frame to frame."""
    spread = scatter = 0.0
    for waves in _long_waves(snapshots, np.inf):
        if len(waves.means) > 2:
            spread += float(waves.means.var(dim=0).sum())
            scatter += float(waves.means.diff(dim=0).square().mean(dim=0).sum()) / 2
    intervals = sum(len(frames) - 1 for frames in snapshots.stretches)
    return bool(spread < (1 + _CHANCE / intervals**0.5) * scatter)


def _long_waves(snapshots: Snapshots, finest: float) -> Iterator[Waves]:
    rng, finest = np.random.default_rng(0), min(finest, 4 / snapshots.scales.pair_distance)
    return (Waves(snapshots, frames, _WAVES, finest, rng) for frames in snapshots.stretches)


def _residuals(snapshots: Snapshots, velocities: Floats, noise: float) -> Iterator[Tensor]:
    """For each stretch, (intervals, waves). Kicks alone would give them a mean square of s^2."""
    finest = _PHASE / snapshots.step(velocities, noise)
    for frames, waves in zip(snapshots.stretches, _long_waves(snapshots, finest), strict=True):
        gaps = waves.means.new_tensor(np.diff(snapshots.motion.tracks.frame_times[frames]))[:, None]
        rates, variances = waves.rates(velocities, noise), waves.variances()
        left = waves.means.diff(dim=0) - gaps * (rates[1:] + rates[:-1]) / 2
        yield left / (gaps * (variances[1:] + variances[:-1]).mean() / 2).sqrt()


def _moments(series: list[Tensor]) -> tuple[float, float]:
    """The mean square, and the mean product of successive rows; zero where there are none."""
    squares = torch.cat([each.square() for each in series])
    products = torch.cat([each[1:] * each[:-1] for each in series])
    return float(squares.mean().nan_to_num()), float(products.mean().nan_to_num())
