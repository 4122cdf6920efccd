"""The transformer on snapshots without ids, beside the weak-form model."""

from collections.abc import Callable

import numpy as np
import pandas as pd
import torch

import swarmfield as sf
from benchmarks import truths
from benchmarks.simulated import Figures
from swarmfield.arrays import Floats

_MODELS = ("transformer", "weak-form")
_BUMPS = ((-3.0, 0.75, 0.125), (2.0, 1.5, 0.25))  # the height, place and width of each in Phi


def trap(x: Floats) -> Floats:
    """grad V, for V = -0.5 |x| + 2 |x|^2."""
    return (4 - 0.5 / np.linalg.norm(x, axis=-1, keepdims=True)) * x


def bumps(dx: Floats) -> list[Floats]:
    """The two terms of grad Phi."""
    r = np.sqrt(np.einsum("...d,...d->...", dx, dx))
    return [
        (height * (place / r - 1) / width**2 * np.exp(-(((r - place) / width) ** 2) / 2))[..., None]
        * dx
        for height, place, width in _BUMPS
    ]


def sparse_terms(x: Floats) -> list[Floats]:
    """The four terms that add up to the drift of Wei and Lu's system."""
    size = x.shape[-2]
    first, second = np.triu_indices(size, 1)
    signs = (np.eye(size)[first] - np.eye(size)[second]).T
    pulls = [signs @ each / size for each in bumps(-signs.T @ x)]
    return [-4 * x, 4 * x - trap(x), *pulls]


def sparse_recording(rng: np.random.Generator) -> tuple[Floats, Floats]:
    """Positions every 0.01, and an oracle's estimates of the four terms' sizes, which are all 1.

    The oracle knows the ids, the terms and every step of the solver. Those are Heun's, since
    Euler's would blur the narrow bump by several percent at this size.
    """
    x, h = rng.normal(0, 0.5, (2000, 10, 2)), 5e-4
    frames, gram, moments = [x], np.zeros((4, 4)), np.zeros(4)
    for _ in range(100):
        for _ in range(20):
            terms, kicks = np.stack(sparse_terms(x)), h**0.5 * rng.standard_normal(x.shape)
            gram += h * terms.reshape(4, -1) @ terms.reshape(4, -1).T
            moments += terms.reshape(4, -1) @ kicks.ravel()
            guess = x + h * terms.sum(0) + kicks
            x = guess + h / 2 * (sum(sparse_terms(guess)) - terms.sum(0))
        frames.append(x)
    return np.stack(frames, axis=1), 1 + np.linalg.solve(gram, moments)


def sparse_snapshots(seed: int) -> Figures:
    """Wei and Lu, "Learning interacting particle systems from unlabeled data"."""
    rng = np.random.default_rng(seed)
    positions, sizes = sparse_recording(rng)
    two = rng.choice(positions[:, :, :2].reshape(-1, 2, 2), 50_000, replace=False)
    x, dx = two[:, 0], two[:, 1] - two[:, 0]

    def errors(name: str, of_trap: Floats, of_pair: Floats) -> Figures:
        return {
            f"{name}: error of grad V": truths.relative_error(of_trap, trap(x)),
            f"{name}: error of grad Phi": truths.relative_error(of_pair, np.sum(bumps(dx), axis=0)),
        }

    of_trap = sizes[0] * 4 * x + sizes[1] * (trap(x) - 4 * x)
    figures = errors("oracle", of_trap, np.tensordot(sizes[2:], bumps(dx), 1))
    for stride in (1, 10):
        table = without_ids(positions[:, ::stride], 0.01 * stride, seed)
        for name in _MODELS:
            model = sf.fit(table, model=name, order=1, seed=seed)
            alone, paired = (velocities(model, each)[:, 0] for each in (two[:, :1], two))
            label = f"every {0.01 * stride:g}, {name}"
            figures |= errors(label, -alone, 2 * (paired - alone))
            figures[f"{label}: noise (truly 1)"] = model.noise
    return figures


def local_mean(x: Floats) -> Floats:
    """A velocity towards a weighted mean of the neighbours, which is no sum of pair terms."""
    weights = np.exp(-truths.squared_distances(x) / 0.5)
    return 0.4 * (weights * truths.differences(x)).sum(-2) / weights.sum(-2)


def traffic(x: Floats) -> Floats:
    """A velocity along the first axis that falls with the local density."""
    density = np.exp(-truths.squared_distances(x) / 0.3).mean(-2)
    return 0.4 * np.exp(-8 * density) * np.eye(x.shape[-1])[0]


def transformer_snapshots(seed: int) -> Figures:
    """Six runs of 300 particles. Independent samples are thirds of runs of 900."""
    rng, figures = np.random.default_rng(seed), {}
    fresh = rng.normal(0, 0.7, (1, 500, 2))
    cases: dict[str, tuple[Callable[[Floats], Floats], float, int]] = {
        "pair law": (truths.aggregation, 0.0, 300),
        "pair law, noise 0.2": (truths.aggregation, 0.2, 300),
        "pair law, independent samples": (truths.aggregation, 0.0, 900),
        "local mean": (local_mean, 0.0, 300),
        "local mean, noise 0.1": (local_mean, 0.1, 300),
        "traffic": (traffic, 0.0, 300),
    }
    for case, (law, noise, size) in cases.items():
        x = rng.standard_normal((6, size, 2)) * rng.uniform(0.4, 1, (6, 1, 2))
        x -= x.mean(1, keepdims=True)
        if noise:
            x = truths.solve_brownian(law, x, noise, 0.1, 41, rng)
        else:
            x = truths.solve_first_order(law, x, 0.1, 41)
        table = without_ids(x, 0.1, seed).head(x[:, :, :300, 0].size)
        for name in _MODELS:
            found = velocities(sf.fit(table, model=name, order=1, seconds=60, seed=seed), fresh)
            figures[f"{case}, {name}: error"] = truths.relative_error(found, law(fresh))
    return dict(figures)


def without_ids(x: Floats, every: float, seed: int) -> pd.DataFrame:
    return truths.table(x, every=every).drop(columns="id").sample(frac=1, random_state=seed)


@torch.no_grad()
def velocities(model: sf.Model, x: Floats) -> Floats:
    return np.asarray(model(0.0, sf.Cloud(x)).numpy())
