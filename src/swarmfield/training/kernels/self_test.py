"""A gradient flow from snapshots of the same particles, with its own potentials as test functions.

After Wei and Lu, "Learning interacting particle systems from unlabeled data". Under
dX = F dt + s dW, each potential U of a whole snapshot changes by

    dU = (grad U . F + (s^2 / 2) laplacian U) dt + s grad U . dW.

With F a sum of the gradients, these are the equations of maximum likelihood, so close frames lose
nothing by having no ids.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from scipy.interpolate import CubicSpline
from torch import Tensor

from swarmfield.arrays import Floats, Ints
from swarmfield.core.calling import PAIRS_PER_CHUNK
from swarmfield.data import Tracks
from swarmfield.training.kernels.evidence import Equations, most_probable
from swarmfield.training.kernels.potentials import Potentials

_MOST_ROWS = 3000  # at once
_RIDGE = 1e-4  # a potential that hardly any particle meets makes a poor test function
_CUTOFF = 1e-9
_SPARSITY = 2.0


@dataclass(frozen=True)
class Sums:
    """Over a block of stretches. `rates` @ (amounts, s^2 / 2) is the expected change."""

    changes: Tensor  # (potentials,)
    rates: Tensor  # (potentials, potentials + 1), integrated over time
    ends: Tensor  # the same at the first frames less the last, times one interval
    moments: Tensor  # of (potentials, 1) with themselves, integrated over time


@torch.no_grad()
def summed(
    potentials: Potentials,
    tracks: Tracks,
    stretches: Sequence[Ints],
    noisy: bool,
    device: torch.device,
) -> Sums:
    """The frames of each stretch must be of one size."""
    frames, count = np.concatenate(stretches), potentials.count
    weights = np.hstack([_weights(tracks.frame_times[each], noisy) for each in stretches])
    changes = torch.zeros(count, dtype=torch.float64, device=device)
    rates, ends = changes.new_zeros(2, count, count + 1)
    moments, sizes = changes.new_zeros(count + 1, count + 1), tracks.frame_sizes[frames]
    for size in np.unique(sizes):
        alike = np.flatnonzero(sizes == size)
        at_once = max(1, min(PAIRS_PER_CHUNK // size**2, _MOST_ROWS // size))
        for batch in np.split(alike, range(at_once, len(alike), at_once)):
            positions = changes.new_tensor(tracks.positions[tracks.frame_rows(frames[batch])])
            values, gradients, laplacians = potentials.terms(positions)
            sign, duration, end = changes.new_tensor(weights[:, batch])
            changes += sign @ values
            for total, weight, used in ((rates, duration, slice(None)), (ends, end, end != 0)):
                weighted = (gradients[used] * weight[used, None, None, None]).flatten(0, 2)
                total[:, :-1] += weighted.T @ gradients[used].flatten(0, 2)
                total[:, -1] += weight @ laplacians
            values = torch.column_stack([values, torch.ones_like(sign)])
            moments += values.T * duration @ values
    return Sums(*(each.cpu() for each in (changes, rates, ends, moments)))


def _weights(times: Floats, noisy: bool) -> Floats:
    """Of each frame in a change, in an integral and in `Sums.ends`."""
    clock, weights = times - times[0], np.zeros((3, len(times)))
    gaps = np.diff(clock)
    weights[0, [0, -1]], weights[2, [0, -1]] = (-1, 1), (gaps[0], -gaps[-1])
    if noisy:
        weights[1] = np.convolve(gaps, [0.5, 0.5])
    else:
        weights[1] = CubicSpline(clock, np.eye(len(clock))).integrate(0, clock[-1])
    return weights


def most_probable_flow(
    potentials: Potentials, blocks: Sequence[Sums], noise: float, interval: float
) -> tuple[str, Tensor]:
    """The simplest form of law that the blocks support, and the amounts of its potentials.

    Diffusion may relax a narrow potential many times between two frames. The trapezoid rule then
    gives the first frame too much weight, and misses more of the path. So the potentials are
    combined into modes that each relax at one rate, and each mode has the rule that is exact for an
    exponential decay, and the variance of an Ornstein-Uhlenbeck process.
    """
    changes, rates, ends, moments = (
        torch.stack([getattr(block, name) for block in blocks])
        for name in ("changes", "rates", "ends", "moments")
    )
    gram, total = rates.sum(0)[:, :-1], moments.sum(0)
    spread = total[:-1, :-1] - total[-1, :-1].outer(total[-1, :-1]) / total[-1, -1]
    floor = _RIDGE * gram.diagonal()[: potentials.sizes["none"]].mean()
    variances, axes = torch.linalg.eigh(gram + floor * torch.eye(len(gram)))
    kept = variances > _CUTOFF * variances[-1]
    whitening = (axes[:, kept] * variances[kept].rsqrt()).T
    spreads, modes = torch.linalg.eigh(whitening @ spread @ whitening.T)
    tests = modes.T @ whitening
    seen = (tests @ gram * tests).sum(1)
    decay = (noise**2 / 2 * interval * seen / spreads.clamp_min(1e-300)).clamp(1e-4, 1e4)

    first = 1 / decay - 1 / decay.expm1()
    expected = tests @ rates + (first - 0.5)[:, None] * (tests @ ends)
    errors = (decay / 2 / (decay / 2).tanh()).sqrt()
    left = changes @ tests.T - noise**2 / 2 * expected[..., -1]
    equations = Equations(expected[..., :-1] / errors[:, None], left / errors)
    return most_probable(equations, potentials.priors(), potentials.sizes, _SPARSITY)
