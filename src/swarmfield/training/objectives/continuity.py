"""Labels for snapshots, from the weak form of the continuity equation.

The mean of a wave over a snapshot changes at a rate that is linear in the particles' velocities. A
particle's label is its velocity under some law, plus the least correction that makes the rates of
many waves agree with the snapshots. Fitting the labels and making them anew is a proximal descent
on the residual of the weak form, whose steps cost no more than those of a regression. It comes to
rest where no change of the law's weights correlates with the residual.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, islice, pairwise

import numpy as np
import torch
from scipy.integrate import cumulative_trapezoid
from scipy.interpolate import CubicSpline
from torch import Tensor

from swarmfield.arrays import Floats, Ints, reordered
from swarmfield.core import Field, cut_window, first_members
from swarmfield.core.windows import LARGEST_CLOUD, similar_sizes
from swarmfield.data import Motion, Tracks
from swarmfield.dynamics.heun import FrameSteps
from swarmfield.dynamics.step import advance
from swarmfield.models.config import Scales
from swarmfield.training.examples import Batch, Examples
from swarmfield.training.objectives.regression import Regression

_ROWS_AT_ONCE = 20_000
_SHORTEST, _LONGEST = 4, 100  # intervals in a stretch
_FEWEST_WAVES, _MOST_WAVES = 8, 384
_PHASE = 0.7  # by which the shortest wave may turn between two frames
_RIDGE = 0.01
_SUBSTEPS = 10
_BLOCKS = 16  # whose scatter gives a standard error
_SAMPLES_A_WAVE = 10  # in independent snapshots


def stretches_of(tracks: Tracks, longest: int) -> Iterator[Ints]:
    """Runs of successive frames, cut into pieces of at most so many intervals that share ends."""
    for frames in tracks.unbroken_frames():
        pieces = math.ceil((len(frames) - 1) / longest)
        edges = np.linspace(0, len(frames) - 1, pieces + 1).round().astype(int)
        yield from (frames[first : last + 1] for first, last in pairwise(edges))


@dataclass(frozen=True)
class Sampling:
    """How one snapshot follows from another."""

    noise: float  # the s of dx = F dt + s dW
    independent: bool  # whether each is a fresh sample, and not the same particles again

    @property
    def smooth(self) -> bool:
        return not (self.noise or self.independent)


@dataclass(frozen=True)
class Snapshots:
    """Some stretches of a recording."""

    motion: Motion
    stretches: Sequence[Ints]
    scales: Scales
    device: torch.device

    @classmethod
    def drawn(
        cls,
        motion: Motion,
        rows: float,
        scales: Scales,
        rng: np.random.Generator,
        device: torch.device,
    ) -> "Snapshots":
        """About so many rows, in stretches that are short enough to come from all over."""
        tracks = motion.tracks
        longest = min(_ROWS_AT_ONCE, rows / 8) / tracks.frame_sizes.mean()
        every = list(stretches_of(tracks, int(np.clip(longest, _SHORTEST, _LONGEST))))
        order = rng.permutation(len(every))
        taken = np.cumsum([tracks.frame_sizes[every[n][1:]].sum() for n in order])
        chosen = np.sort(order[: np.searchsorted(taken, rows) + 1])
        return cls(motion, [every[n] for n in chosen], scales, device)

    @property
    def frames(self) -> Ints:
        return np.unique(np.concatenate(self.stretches))

    @torch.no_grad()
    def velocities(self, field: Field) -> Floats:
        """For each row of the recording; NaN outside the stretches."""
        tracks, frames, rng = self.motion.tracks, self.frames, np.random.default_rng(0)
        found = np.full_like(tracks.positions, np.nan)
        for alike in similar_sizes(tracks.frame_sizes[frames]):
            batches = math.ceil(tracks.frame_sizes[frames[alike]].sum() / _ROWS_AT_ONCE)
            for batch in np.array_split(frames[alike], min(batches, len(alike))):
                rows = tracks.frame_rows(batch)
                rows = reordered(rows, rng.random(rows.shape))
                cloud = cut_window(self.motion, rows, self.device).cloud
                whole = field.local or cloud.size <= LARGEST_CLOUD
                answer = field(0.0, cloud) if whole else field(0.0, cloud[:, :LARGEST_CLOUD], cloud)
                found[rows[rows >= 0]] = answer.cpu().numpy()[rows >= 0]
        return found

    @torch.no_grad()
    def simulated(self, law: Field, noise: float) -> "Snapshots":
        """The same particles as the law would move them from the first frame of each stretch."""
        tracks, rng = self.motion.tracks, torch.Generator().manual_seed(0)
        positions, starts = tracks.positions.copy(), {frames[0] for frames in self.stretches}
        alike: dict[tuple[int, int], list[Ints]] = {}
        for frames in self.stretches:
            own = frames[:-1] if frames[-1] in starts else frames
            if len(own) > 1 and not np.ptp(tracks.frame_sizes[own]):
                alike.setdefault((len(own), tracks.frame_sizes[own[0]]), []).append(own)
        for batch in map(np.stack, alike.values()):
            cloud = cut_window(self.motion, tracks.frame_rows(batch[:, 0]), self.device).cloud
            gaps = np.diff(tracks.frame_times[batch]).T.repeat(_SUBSTEPS, axis=0) / _SUBSTEPS
            solver = FrameSteps(cloud.states.new_tensor(gaps), noise, rng)
            states = advance(law, cloud, 0.0, list(range(1, len(gaps) + 1)), solver)
            recorded = islice(states, _SUBSTEPS - 1, None, _SUBSTEPS)
            for frames, state in zip(batch.T[1:], recorded, strict=True):
                positions[tracks.frame_rows(frames)] = state.cloud.states.cpu().numpy()
        motion = Motion.as_given(replace(tracks, positions=positions), 1)
        return replace(self, motion=motion, stretches=list(chain(*alike.values())))

    def step(self, velocities: Floats, noise: float) -> float:
        """How far a particle usually goes along an axis between two frames."""
        interval = self.motion.tracks.frame_interval or 1.0
        speed = float(np.nanmean(velocities**2)) ** 0.5
        return max(math.hypot(speed * interval, noise * interval**0.5), 1e-9 * self.scales.extent)

    def corrections(
        self, velocities: Sequence[Floats], sampling: Sampling, seed: int
    ) -> list[Floats]:
        """What each law's velocities lack, as far as waves can tell; NaN where they cannot."""
        tracks, rng, scales = self.motion.tracks, np.random.default_rng(seed), self.scales
        size = tracks.frame_sizes.mean()
        count, finest = size * tracks.dimension, 1.5 / scales.nearest_distance
        if sampling.independent:
            count, finest = size / _SAMPLES_A_WAVE, 0.3 * finest
        count = int(np.clip(count, _FEWEST_WAVES, _MOST_WAVES))
        finest = min(finest, _PHASE / self.step(velocities[0], sampling.noise))
        found = [np.full_like(each, np.nan) for each in velocities]
        for frames in self.stretches:
            times, rows = tracks.frame_times[frames], tracks.frame_rows(frames)
            # Without noise, the error of a label is that of following the fastest particles.
            speeds = np.linalg.norm(velocities[0][rows[rows >= 0]], axis=1) * sampling.smooth
            longest = np.quantile(speeds, 0.98) * np.diff(times).max()
            waves = Waves(self, frames, count, finest / max(1, finest * longest / _PHASE), rng)
            used, *weights = _differences(times - times[0], sampling)
            of_means, of_rates = map(waves.means.new_tensor, weights)
            rates = torch.stack([waves.rates(each, sampling.noise) for each in velocities])
            least = waves.least_velocities(used, of_means @ waves.means - of_rates @ rates)
            rows = rows[used]
            for each, lacking in zip(found, least, strict=True):
                each[rows[rows >= 0]] = lacking[rows >= 0]
        return found

    def labelled(self, law: Field, sampling: Sampling, seed: int) -> Examples:
        velocities = self.velocities(law)
        labels = velocities + self.corrections([velocities], sampling, seed)[0]
        return Examples(self.motion, np.nan_to_num(labels), np.isfinite(labels[:, 0]))


@dataclass(frozen=True)
class Gain:
    """By how much one law explains snapshots better than another, in summed squared velocities."""

    size: float
    error: float  # the standard error of that
    unexplained: float  # by the other law
    motion: float  # under the one


def gain(snapshots: Snapshots, sampling: Sampling, law: Field, rival: Field) -> Gain:
    """That of the rival. Unlike a difference of squared residuals, it is unbiased under noise."""
    own = snapshots.velocities(law)
    rivals = own if rival is law else snapshots.velocities(rival)
    lacking, rivals_lack = snapshots.corrections([own, rivals], sampling, seed=0)
    known = np.isfinite(lacking).all(axis=1)
    gains = ((rivals - own) * (lacking + rivals_lack))[known].sum(axis=1)
    blocks = [each.sum() for each in np.array_split(gains, _BLOCKS)]
    sizes = (float(np.square(each[known]).sum()) for each in (lacking, rivals))
    return Gain(float(gains.sum()), float(np.std(blocks, ddof=1) * _BLOCKS**0.5), *sizes)


class Waves:
    """Random test functions sin(k . x + phase) / |k| over one stretch, each for one kind.

    Their wave numbers |k| go up to `finest`. In a periodic box they fit the box.
    """

    def __init__(
        self,
        snapshots: Snapshots,
        frames: Ints,
        count: int,
        finest: float,
        rng: np.random.Generator,
    ) -> None:
        tracks, kinds = snapshots.motion.tracks, snapshots.motion.kinds
        vectors = rng.standard_normal((count, tracks.dimension))
        vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
        lowest = np.zeros(tracks.dimension)
        periods = tracks.space.periods(tracks.dimension)
        np.divide(2 * np.pi, periods, out=lowest, where=periods > 0)
        vectors *= finest * rng.uniform(0.02, 1, (count, 1))
        fitted = lowest * np.round(vectors / np.where(periods > 0, lowest, 1.0))
        fitted = np.where(periods > 0, fitted, vectors)
        longest = lowest * np.eye(len(lowest))[np.abs(vectors).argmax(axis=1)]
        vectors = np.where(fitted.any(axis=1, keepdims=True), fitted, longest)

        self.rows = tracks.frame_rows(frames)
        present = (self.rows >= 0)[..., None]
        if kinds is not None:
            present = present & (kinds[self.rows, None] == rng.choice(kinds[self.rows[0]], count))
        places = tracks.positions[self.rows] - tracks.positions[self.rows[0, 0]]
        wave_vectors = torch.as_tensor(vectors, device=snapshots.device)
        tensor = wave_vectors.new_tensor
        phases = tensor(places) @ wave_vectors.T + tensor(rng.uniform(0, 2 * np.pi, count))
        mask = torch.as_tensor(present, device=snapshots.device)
        self._sizes = mask.sum(1).clamp_min(1).expand(-1, count)
        self._numbers = wave_vectors.norm(dim=1)
        self._directions = wave_vectors / self._numbers[:, None]
        self._slopes = phases.cos() * mask
        self.means = (phases.sin_() * mask).sum(1) / self._sizes / self._numbers

    def rates(self, velocities: Floats, noise: float) -> Tensor:
        """At which the means (frames, waves) are expected to change."""
        moving = self.means.new_tensor(np.nan_to_num(velocities[self.rows]))
        carried = (self._slopes.mT @ moving * self._directions).sum(-1) / self._sizes
        return torch.sub(carried, noise**2 / 2 * self._numbers**2 * self.means)

    def variances(self) -> Tensor:
        """That the means gain in a unit of time from a noise of 1."""
        return self._slopes.square().sum(1) / self._sizes**2

    def least_velocities(self, frames: Ints, rates: Tensor) -> Floats:
        """Those of least energy that change the means of these frames at about these rates.

        The rates are (laws, frames, waves), and the velocities (laws, frames, particles, d).
        """
        slopes = self._slopes[frames].float()
        overlaps = slopes.mT @ slopes * (self._directions @ self._directions.T).float()
        overlaps.diagonal(dim1=1, dim2=2).add_(_RIDGE * self._sizes[frames])
        totals = (rates * self._sizes[frames]).float()[..., None]
        amounts = torch.cholesky_solve(totals, torch.linalg.cholesky(overlaps))
        return np.asarray((slopes @ (amounts * self._directions.float())).cpu().numpy())


def _differences(clock: Floats, sampling: Sampling) -> tuple[Ints, Floats, Floats]:
    """The frames that get labels, and for each the weights of all frames' means and rates.

    The error in a label must owe nothing to its own snapshot, or it would be learned as a force.
    So with noise a label looks only ahead, and among independent samples only to either side.
    """
    frames, unit = np.arange(len(clock)), np.eye(len(clock))
    if sampling.smooth:
        return frames, CubicSpline(clock, unit)(clock, 1), unit
    if not sampling.independent:
        return (
            frames[:-1],
            np.diff(unit, axis=0) / np.diff(clock)[:, None],
            (unit[1:] + unit[:-1]) / 2,
        )
    of_means, of_rates = np.zeros((2, len(clock) - 2, len(clock)))
    for frame in frames[1:-1]:
        reach = min(frame, frames[-1] - frame, max(1, len(clock) // 6))
        beside = frames[(np.abs(frames - frame) <= reach) & (frames != frame)]
        times = clock[beside] - clock[beside].mean()
        slope = times / (times @ times)
        of_means[frame - 1, beside] = slope
        of_rates[frame - 1] = slope @ cumulative_trapezoid(unit[beside], times, axis=0, initial=0)
    return frames[1:-1], of_means, of_rates


class Continuity(Regression):
    """One round of the descent: a regression on the labels that were made from one law."""

    def __init__(
        self,
        training: Examples,
        validation: Examples,
        sampling: Sampling,
        keys: int,
        pace: float,
        device: torch.device,
    ) -> None:
        super().__init__(training, validation, sampling.smooth, keys, device)
        self.pace = pace

    def predict(self, field: Field, batch: Batch) -> Tensor:
        """From the clouds that the labels were made with, lest their error grow round by round."""
        cloud = batch.window.cloud if field.local else batch.window.cloud[:, :LARGEST_CLOUD]
        return field.for_members(0.0, cloud, first_members(cloud, batch.labels.shape[1]))

    def _keys(self, keys: int) -> int:
        return min(keys, LARGEST_CLOUD)
