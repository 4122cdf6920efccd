"""The weak form of the continuity equation, as linear equations in a field's coefficients.

For a test function psi, a cloud that moves by dx = F dt + s dW satisfies

    d/dt mean psi = mean grad(psi) . F + (s^2 / 2) mean laplacian(psi).

Every term is a mean over one snapshot, so no particle needs following, and no histogram is made.
The test functions are Gaussians. Both sides are integrated over time against a smooth window.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import torch
from scipy.interpolate import CubicSpline
from torch import Tensor
from torch.nn.functional import pad

from swarmfield.arrays import Floats, Ints, spread_evenly
from swarmfield.core import Cloud, PairFinder
from swarmfield.core.calling import PAIRS_PER_CHUNK
from swarmfield.data import Tracks
from swarmfield.models.weak_form import WeakForm
from swarmfield.training.methods.kernel import regressors

_TESTS = 192
_WIDTHS = (0.4, 0.7, 1.2)  # times the usual distance between two particles
_MOST_WINDOWS = 1200
_MOST_FRAMES, _MOST_STRETCHES = 6000, 200  # of more, an even sample is taken
_OVERLAP_SAMPLE = 4000
_FLOOR = 1e-3  # of the largest variance, below which no combination of tests is trusted more
_FEWEST_KEYS = 64


@dataclass(frozen=True)
class Equations:
    """columns @ coefficients = changes, but for noise. The last coefficient is s^2.

    The noise in a window also moves its later snapshots, and so its columns. `instruments` are the
    columns as they stood just before it, which that noise cannot have touched.
    """

    energy: Floats  # the quadratic form of the sum over particles of int |F|^2 dt
    columns: Floats  # (windows, tests, coefficients)
    instruments: Floats
    changes: Floats  # (windows, tests)


@torch.no_grad()
def weak_equations(
    field: WeakForm, parts: Sequence[Tracks], pairs: float, rng: np.random.Generator
) -> Equations:
    """The coefficients are the dictionary's, then the own term's. It visits about `pairs`."""
    own = sum(coefficients.numel() for coefficients in field.own.parameters())
    to_terms = torch.block_diag(field.dictionary().T, torch.eye(own + 1).to(field.coefficients))
    stretches = [(tracks, frames) for tracks in parts for frames in _stretches(tracks)]
    length = np.mean([len(frames) for _, frames in stretches])
    most = min(_MOST_STRETCHES, int(_MOST_FRAMES / length))
    stretches = [stretches[n] for n in spread_evenly(np.arange(len(stretches)), most)]
    shortest = int(2 * len(stretches) * length / _MOST_WINDOWS)
    rows = sum(tracks.frame_sizes[frames].sum() for tracks, frames in stretches)
    keys = max(_FEWEST_KEYS, int(pairs / rows))
    columns, instruments, changes, energy = [], [], [], []
    for tracks, frames in stretches:
        tests = _Gaussians(field, tracks, frames, rng)
        found = [tests.means(frame, keys) for frame in frames]
        values, raw, squares = (torch.stack(each) for each in zip(*found, strict=True))
        whitening = tests.whitening * math.sqrt(tracks.frame_sizes[frames].mean())
        rates = (whitening @ raw @ to_terms).cpu().numpy()
        means = (values @ whitening.T).cpu().numpy()

        clock = tracks.frame_times[frames] - tracks.frame_times[frames[0]]
        gained = np.diff(CubicSpline(clock, rates).antiderivative()(clock), axis=0)
        starts, windows = _windows(len(gained), shortest)
        durations = windows @ np.diff(clock)
        windows /= np.sqrt(np.square(windows) @ np.diff(clock))[:, None]
        columns.append(np.tensordot(windows, gained, 1))
        instruments.append(rates[np.maximum(starts - 1, 0)] * np.sqrt(durations)[:, None, None])
        changes.append(windows @ np.diff(means, axis=0))
        energy.append(np.trapezoid((to_terms.T @ squares @ to_terms).cpu().numpy(), clock, axis=0))
    stacked = (np.concatenate(each) for each in (columns, instruments, changes))
    return Equations(np.sum(energy, axis=0), *stacked)


def _stretches(tracks: Tracks) -> Iterator[Ints]:
    """Runs of successive frames, cut into pieces of bounded length that share their ends."""
    for frames in tracks.unbroken_frames():
        pieces = math.ceil((len(frames) - 1) / 200)
        edges = np.linspace(0, len(frames) - 1, pieces + 1).round().astype(int)
        yield from (frames[first : last + 1] for first, last in pairwise(edges))


def _windows(intervals: int, shortest: int) -> tuple[Ints, Floats]:
    """Half-overlapping bumps over the intervals: their starts, and (windows, intervals).

    They are as short as memory allows, since an instrument says most about the near future.
    """
    length = max(1, min(shortest, intervals // 4))
    starts = np.arange(intervals - length + 1)
    starts = spread_evenly(starts, math.ceil(2 * len(starts) / length) + 1)
    phase = (np.arange(intervals) - starts[:, None] + 0.5) / length
    return starts, np.sin(np.pi * phase.clip(0, 1)) ** 2


class _Gaussians:
    """The test functions, centred on particles of the frames."""

    def __init__(
        self, field: WeakForm, tracks: Tracks, frames: Ints, rng: np.random.Generator
    ) -> None:
        first = tracks.frame_starts[frames[0]]
        rows = first + rng.integers(tracks.frame_sizes[frames].sum(), size=_OVERLAP_SAMPLE)
        sample = field.coefficients.new_tensor(tracks.positions[rows])
        widths = np.resize(_WIDTHS, _TESTS) * field.config.scales.pair_distance
        periods = field.space.periods(tracks.dimension)
        if periods.any():  # narrow enough to vanish at the seam
            widths *= min(1.0, periods[periods > 0].min() / 8 / widths.max())
        self.field, self.tracks, self.rng = field, tracks, rng
        self.centres = sample[:_TESTS]
        self.widths = sample.new_tensor(widths)[:, None]
        # Random forcing moves the means of two tests together, as their gradients overlap.
        gradients = self.at(sample)[1].flatten(1)
        variances, axes = torch.linalg.eigh(gradients @ gradients.T / len(sample))
        self.whitening: Tensor = (axes / (variances + _FLOOR * variances.max()).sqrt()).T

    def at(self, positions: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Values (tests, particles), gradients (tests, d, particles) and Laplacians."""
        offsets = self.field.space.displacement(self.centres[:, None], positions)
        offsets = offsets / self.widths[..., None]
        squared = offsets.square().sum(-1)
        values = (-squared / 2).exp()
        gradients = -offsets.transpose(1, 2) * (values / self.widths)[:, None]
        return values, gradients, values * (squared - positions.shape[-1]) / self.widths**2

    def means(self, frame: int, keys: int) -> tuple[Tensor, Tensor, Tensor]:
        """A snapshot's mean of each test, the rate that each coefficient gives it, and sum F^2."""
        field, rows = self.field, self.tracks.frame_rows(np.array([frame]))[0]
        positions, size = field.coefficients.new_tensor(self.tracks.positions[rows]), len(rows)
        found = []
        for queries in positions.split(max(16, min(4 * PAIRS_PER_CHUNK // min(keys, size), 1024))):
            # In a large cloud, each batch of queries feels a fresh sample of it.
            felt = slice(None) if size <= keys else self.rng.choice(size, keys, replace=False)
            pairs = PairFinder(Cloud(positions[felt]), field.space, 1, None)(Cloud(queries), None)
            terms = regressors(field, Cloud(queries), pairs).flatten(1) * field.config.scales.output
            values, gradients, laplacians = self.at(queries)
            diffusion = laplacians.sum(1, keepdim=True) / 2
            rates = torch.cat([gradients.flatten(1) @ terms.T, diffusion], dim=1)
            found.append((values.sum(1), rates, pad(terms @ terms.T, (0, 1, 0, 1))))
        mean, rate, square = (torch.stack(each).sum(0) for each in zip(*found, strict=True))
        return mean / size, rate / size, square
