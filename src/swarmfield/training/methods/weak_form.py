"""For snapshots: a sparse solution of the weak form of the continuity equation.

For a test function psi, a cloud that moves by dx = F dt + s dW satisfies

    d/dt mean psi = mean grad(psi) . F + (s^2 / 2) mean laplacian(psi).

Every term is a mean over one snapshot, so no particle needs following, and no histogram is made.
The test functions are Gaussians. Both sides are integrated over time against a smooth window.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from scipy.interpolate import CubicSpline
from torch import Tensor
from torch.nn.functional import pad

from swarmfield.arrays import Floats, Ints, spread_evenly
from swarmfield.core import Cloud, cut_window
from swarmfield.core.calling import PAIRS_PER_CHUNK
from swarmfield.data import Motion, Tracks
from swarmfield.models import LearnedField
from swarmfield.models.weak_form import WeakForm
from swarmfield.notes import note
from swarmfield.training.kernels.splines import regressors, span_splines
from swarmfield.training.objectives.continuity import stretches_of
from swarmfield.training.selection import Design, options
from swarmfield.training.stages import Fitted, Stages

_PAIRS_PER_SECOND = 4e6  # of the budget, which a slow machine can meet
_DOUBTFUL = 0.95  # the share of the changes that an external force alone may explain unremarked
_TESTS = 192
_WIDTHS = (0.4, 0.7, 1.2)  # times the usual distance between two particles
_MOST_WINDOWS = 1200
_MOST_FRAMES, _MOST_STRETCHES = 6000, 200  # of more, an even sample is taken
_LONGEST = 200  # intervals in a stretch
_OVERLAP_SAMPLE = 4000
_FLOOR = 1e-3  # of the largest variance, below which no combination of tests is trusted more
_FEWEST_KEYS = 64
_MOST_TERMS = 16
_CUTOFF = 1e-7  # for singular values
_EXACT = 1e-3  # a gain under this share of the changes is no reason for another term


class WeakFormStages(Stages):
    """It gives no verdict on interaction, since a polynomial alone is too weak a baseline."""

    def run(self) -> Fitted:
        self.monitor.say(f"Taking the frames as snapshots; the split is by {self.data.split}.")
        symmetry = options(self.settings, self.data).symmetries[0]
        field = self.draft(Design(None, symmetry))
        assert isinstance(field, WeakForm)
        # The terms are chosen by an information criterion, so the validation part joins in.
        parts = [part.motion for part in (self.data.training, self.data.validation)]
        pairs = _PAIRS_PER_SECOND * self.budget.seconds
        law, doubt = sparse_law(field, parts, self.settings.own_term, pairs, self.trainer.rng)
        if doubt:
            note(doubt)
        return Fitted(self.data, law, None)


def sparse_law(
    field: WeakForm,
    parts: Sequence[Motion],
    own_term: str,
    pairs: float,
    rng: np.random.Generator,
    most_frames: int = _MOST_FRAMES,
) -> tuple[LearnedField, str | None]:
    """The draft with the terms that the snapshots support, and any doubt about its interaction."""
    tracks, device = parts[0].tracks, field.coefficients.device
    rows = tracks.frame_rows(spread_evenly(np.arange(tracks.frame_count), 50))
    span_splines(field, [cut_window(parts[0], r[None], device).cloud for r in rows])
    recordings = [part.tracks for part in parts]
    equations = weak_equations(field, recordings, pairs, rng, min(most_frames, _MOST_FRAMES))

    kernels, count = len(field.amounts), equations.columns.shape[-1]
    problem, doubt = SparseProblem(equations), None
    (_, alone), (found, _) = (problem.solution(range(first, count)) for first in (kernels, 0))
    if found[:kernels].any() and alone > _DOUBTFUL:
        doubt = (
            f"With no interaction, a cubic force and diffusion explain {alone:.1%} of the "
            "changes. The interaction found may stand for a force that is not cubic; clouds "
            "of other shapes and places would tell."
        )
    field.set_terms(*field.amounts.new_tensor(found[:-1]).tensor_split([kernels]))
    needless = own_term == "auto" and not found[kernels:-1].any()
    own_term = "none" if needless else field.config.own_term
    return field.rebuilt(own_term=own_term, noise=float(found[-1]) ** 0.5 or None), doubt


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
    field: WeakForm,
    parts: Sequence[Tracks],
    pairs: float,
    rng: np.random.Generator,
    most_frames: int = _MOST_FRAMES,
) -> Equations:
    """The coefficients are the dictionary's, then the own term's. It visits about `pairs`."""
    own = sum(coefficients.numel() for coefficients in field.own.parameters())
    to_terms = torch.block_diag(field.dictionary().T, torch.eye(own + 1).to(field.coefficients))
    stretches = [(tracks, frames) for tracks in parts for frames in stretches_of(tracks, _LONGEST)]
    length = np.mean([len(frames) for _, frames in stretches])
    most = min(_MOST_STRETCHES, math.ceil(most_frames / length))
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
        found, whole = [], field.pair_finder(Cloud(positions))
        at_once = max(16, min(4 * PAIRS_PER_CHUNK // min(keys, size), 1024))
        for members in torch.arange(size, device=positions.device).split(at_once):
            queries, finder = positions[members], whole
            if size > keys and not field.local:  # each batch feels a fresh sample of a large cloud
                felt = self.rng.choice(size, keys, replace=False)
                finder = field.pair_finder(Cloud(positions[felt]))
            pairs = finder(Cloud(queries), members[None])
            terms = regressors(field, Cloud(queries), pairs).flatten(1) * field.config.scales.output
            values, gradients, laplacians = self.at(queries)
            diffusion = laplacians.sum(1, keepdim=True) / 2
            rates = torch.cat([gradients.flatten(1) @ terms.T, diffusion], dim=1)
            found.append((values.sum(1), rates, pad(terms @ terms.T, (0, 1, 0, 1))))
        mean, rate, square = (torch.stack(each).sum(0) for each in zip(*found, strict=True))
        return mean / size, rate / size, square


class SparseProblem:
    """Sparse regression with instruments: two-stage least squares on a subset of the columns.

    The last coefficient, a variance, is never negative.
    """

    def __init__(self, equations: Equations) -> None:
        self._equations = equations
        instruments = equations.instruments.reshape(equations.changes.size, -1)
        axes, sizes, _ = np.linalg.svd(instruments / _norms(instruments), full_matrices=False)
        self._axes = axes[:, sizes > _CUTOFF * sizes[0]].reshape(*equations.changes.shape, -1)
        columns = np.tensordot(self._axes, equations.columns, ([0, 1], [0, 1]))
        self._norms = _norms(columns)
        self._columns = columns / self._norms
        self._changes = np.tensordot(equations.changes, self._axes)

        total = float(self._changes @ self._changes)
        subsets = self.best_subsets(range(len(self._norms)))
        noise = min(self._noise(self.solve(terms)[0]) for terms in subsets)
        self._penalty = noise * math.log(equations.changes.size) + _EXACT**2 * total
        # Smooth test functions barely detect large short-range forces, so the field's size is
        # penalised too. A field as large as the changes call for is penalised like one more term.
        variances, axes = np.linalg.eigh(equations.energy / np.outer(self._norms, self._norms))
        weights = np.sqrt(variances.clip(0) * self._penalty / (total or 1.0))
        self._columns = np.vstack([self._columns, (axes * weights).T])
        self._changes = np.append(self._changes, np.zeros(len(weights)))

    def solution(self, allowed: Sequence[int]) -> tuple[Floats, float]:
        """As many `allowed` columns as Schwarz's criterion supports, and the share explained."""
        solved = [self.solve(terms) for terms in self.best_subsets(allowed)]
        found, left = min(
            solved, key=lambda each: each[1] + self._penalty * np.count_nonzero(each[0])
        )
        return found, 1 - left / (solved[0][1] or 1.0)

    def solve(self, terms: tuple[int, ...]) -> tuple[Floats, float]:
        """The coefficients of all columns, and the squared residual along the instruments."""
        found, last = np.zeros(len(self._norms)), len(self._norms) - 1
        chosen = list(terms)
        found[chosen] = np.linalg.lstsq(self._columns[:, chosen], self._changes, _CUTOFF)[0]
        if found[last] < 0:
            return self.solve(tuple(term for term in terms if term != last))
        residual = self._columns @ found - self._changes
        return found / self._norms, float(residual @ residual)

    def _noise(self, coefficients: Floats) -> float:
        """The variance along one instrument. Windows overlap, so each two are taken together."""
        residuals = self._equations.columns @ coefficients - self._equations.changes
        shares = np.einsum("wt,wti->wi", residuals, self._axes)
        return float(np.square(shares[1:] + shares[:-1]).sum() / 2 / shares.shape[1])

    def best_subsets(self, allowed: Sequence[int]) -> Iterator[tuple[int, ...]]:
        """One for each size from none, by adding a term and then swapping while that helps.

        Thresholding, as in WSINDy, would keep near-duplicate columns with large opposite sizes.
        """
        terms: tuple[int, ...] = ()
        yield terms
        for _ in range(min(len(allowed), _MOST_TERMS)):
            terms, before = self._grown(terms, allowed), np.inf
            while (residual := self.solve(terms)[1]) < 0.999 * before:
                before = residual
                for _ in terms:
                    terms = self._grown(terms[1:], allowed)
            yield terms

    def _grown(self, terms: tuple[int, ...], allowed: Sequence[int]) -> tuple[int, ...]:
        grown = ((*terms, term) for term in allowed if term not in terms)
        return min(grown, key=lambda each: self.solve(each)[1])


def _norms(columns: Floats) -> Floats:
    norms = np.linalg.norm(columns, axis=0)
    return np.asarray(np.where(norms > 0, norms, 1.0))
