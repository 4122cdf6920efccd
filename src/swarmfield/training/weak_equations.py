"""The weak form of the continuity equation, as linear equations in a field's coefficients.

For a test function psi, a cloud that moves by dx = F dt + s dW satisfies

    d/dt mean psi = mean grad(psi) . F + (s^2 / 2) mean laplacian(psi).

Every term is a mean over one snapshot, so no particle needs following, and no histogram is made.
The test functions are Gaussians. Both sides are integrated over time against a smooth window.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import torch
from scipy.interpolate import CubicSpline
from torch import Tensor

from swarmfield.arrays import Floats, Ints, run_starts, spread_evenly
from swarmfield.core.cloud import Cloud
from swarmfield.core.field import PAIRS_PER_CHUNK
from swarmfield.core.pairs import PairFinder
from swarmfield.models.weak_form import WeakForm
from swarmfield.tracks.table import Tracks
from swarmfield.training.least_squares import library

_TESTS = 192
_WIDTHS = (0.2, 0.4, 0.8)  # times the usual distance between two particles
_WINDOW = 8  # intervals at most
_MOST_WINDOWS = 600  # in one part of the data
_FEWEST_KEYS = 64


@dataclass(frozen=True)
class Equations:
    """columns @ coefficients = changes. The last coefficient is s^2."""

    columns: Floats  # (windows, tests, coefficients)
    changes: Floats  # (windows, tests)


@torch.no_grad()
def weak_equations(
    field: WeakForm, tracks: Tracks, keys: int, rng: np.random.Generator
) -> Equations:
    """The coefficients are the dictionary's, then the own term's. A particle feels `keys`."""
    dictionary = field.dictionary()
    columns, changes = [], []
    for frames in _stretches(tracks):
        tests = _Gaussians(field, tracks, frames, rng)
        found = [_means(field, tests, tracks, frame, keys, rng) for frame in frames]
        values, rates = (torch.stack(each) for each in zip(*found, strict=True))
        splines = dictionary.shape[1]
        rates = torch.cat([rates[..., :splines] @ dictionary.T, rates[..., splines:]], dim=-1)
        clock = tracks.frame_times[frames] - tracks.frame_times[frames[0]]
        gained = np.diff(CubicSpline(clock, rates.cpu().numpy()).antiderivative()(clock), axis=0)
        # Sampling noise goes as the root of the mass under a test function.
        means = values.cpu().numpy()
        noise = np.sqrt((means.mean(axis=0) + 0.01) / tracks.frame_sizes[frames].mean())
        windows = _windows(len(gained), _MOST_WINDOWS * len(frames) / tracks.frame_count)
        columns.append(np.tensordot(windows, gained, 1) / noise[:, None])
        changes.append(windows @ np.diff(means, axis=0) / noise)
    return Equations(np.concatenate(columns), np.concatenate(changes))


def keys_within(pairs: float, *parts: Tracks) -> int:
    return max(_FEWEST_KEYS, int(pairs / sum(map(len, parts))))


def _stretches(tracks: Tracks) -> Iterator[Ints]:
    """Runs of successive frames, cut into pieces of bounded length that share their ends."""
    ticks = tracks.tick[tracks.frame_starts]
    starts = np.flatnonzero(run_starts(ticks - np.arange(len(ticks))))
    for frames in np.split(np.arange(len(ticks)), starts[1:]):
        pieces = math.ceil((len(frames) - 1) / 200)
        edges = np.linspace(0, len(frames) - 1, pieces + 1).round().astype(int)
        yield from (frames[first : last + 1] for first, last in pairwise(edges))


def _windows(intervals: int, affordable: float) -> Floats:
    """Overlapping bumps over the intervals, (windows, intervals)."""
    length = max(
        min(_WINDOW, math.ceil(intervals / 4)), min(intervals, int(2 * intervals / affordable))
    )
    starts = np.arange(intervals - length + 1)
    starts = spread_evenly(starts, math.ceil(2 * len(starts) / length) + 1)
    phase = (np.arange(intervals) - starts[:, None] + 0.5) / length
    return np.asarray(np.sin(np.pi * phase.clip(0, 1)) ** 2 / math.sqrt(length))


class _Gaussians:
    """Centred on particles of the frames."""

    def __init__(
        self, field: WeakForm, tracks: Tracks, frames: Ints, rng: np.random.Generator
    ) -> None:
        first = tracks.frame_starts[frames[0]]
        rows = first + rng.integers(tracks.frame_sizes[frames].sum(), size=_TESTS)
        widths = np.resize(_WIDTHS, _TESTS) * field.blueprint.scales.pair_distance
        periods = field.space.periods(tracks.dimension)
        if periods.any():  # narrow enough to vanish at the seam
            widths *= min(1.0, periods[periods > 0].min() / 8 / widths.max())
        self.space = field.space
        self.centres = field.coefficients.new_tensor(tracks.positions[rows])
        self.widths = field.coefficients.new_tensor(widths)[:, None]

    def at(self, positions: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Values (tests, particles), gradients (tests, d, particles) and Laplacians."""
        offsets = self.space.displacement(self.centres[:, None], positions) / self.widths[..., None]
        squared = offsets.square().sum(-1)
        values = (-squared / 2).exp()
        gradients = -offsets.transpose(1, 2) * (values / self.widths)[:, None]
        return values, gradients, values * (squared - positions.shape[-1]) / self.widths**2


def _means(
    field: WeakForm,
    tests: _Gaussians,
    tracks: Tracks,
    frame: int,
    keys: int,
    rng: np.random.Generator,
) -> tuple[Tensor, Tensor]:
    """One snapshot's mean of each test function, and the rate that each coefficient gives it."""
    first, size = tracks.frame_starts[frame], int(tracks.frame_sizes[frame])
    positions = field.coefficients.new_tensor(tracks.positions[first : first + size])
    means, rates = [], []
    for queries in positions.split(max(16, min(4 * PAIRS_PER_CHUNK // min(keys, size), 1024))):
        # In a large cloud, each batch of queries feels a fresh sample of it.
        felt = positions if size <= keys else positions[rng.choice(size, keys, replace=False)]
        pairs = PairFinder(Cloud(felt), field.space, 1, None)(Cloud(queries), None)
        velocities = library(field, queries[None], pairs).flatten(1) * field.blueprint.scales.output
        values, gradients, laplacians = tests.at(queries)
        means.append(values.sum(1))
        diffusion = laplacians.sum(1, keepdim=True) / 2
        rates.append(torch.cat([gradients.flatten(1) @ velocities.T, diffusion], dim=1))
    return torch.stack(means).sum(0) / size, torch.stack(rates).sum(0) / size
