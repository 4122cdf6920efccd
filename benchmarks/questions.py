"""Intervals, treatments and hidden kinds; and what the real animals give."""

import time

import numpy as np
import pandas as pd
from scipy.optimize import linear_sum_assignment
from scipy.spatial import cKDTree
from scipy.stats import ttest_ind
from sklearn.cluster import KMeans

import swarmfield as sf
from benchmarks import truths
from benchmarks.recordings import recording
from benchmarks.simulated import Figures
from swarmfield.arrays import Floats

# Allier, Schneider, Innerberger, Heinrich, Bogovic and Saalfeld, "Decomposing heterogeneous
# dynamical systems with graph neural networks". Each row is a kind of receiver.
_RECEIVERS = np.array(
    [
        (1.6233, 1.0413, 1.6012, 1.5615),
        (1.7667, 1.8308, 1.0855, 1.9055),
        (1.7226, 1.7850, 1.0584, 1.8579),
    ]
)
_REACH, _SPREAD = 0.075, 0.005


def intervals(seed: int) -> Figures:
    """The baseline is the range of two fits that differ in their seed alone, on one recording."""
    figures: Figures = {}
    for blur in (0.0, 0.004):
        fits = [_interval_once(10 * seed + n, blur, not (n or blur)) for n in range(10)]
        table, name = pd.DataFrame(fits), f"position noise {blur:g}"
        figures[f"{name}: coverage"] = table.coverage.mean()
        figures[f"{name}: coverage, each"] = table.coverage.round(2).tolist()
        figures[f"{name}: median half-width"] = table.width.median()
        figures[f"{name}: median relative error"] = table.error.median()
        figures |= {key: fits[0][key] for key in table.columns[3:]}
    return figures


def _interval_once(seed: int, blur: float, with_baseline: bool) -> dict[str, float]:
    rng = np.random.default_rng(seed)
    x, v = rng.normal(0, 0.7, (2, 25, 20, 2))
    x, v = truths.solve_noisy(truths.cohesive, x, v, 1.0, every=0.04, frames=1500, rng=rng)
    table = truths.table(x[:20] + rng.normal(0, blur, x[:20].shape), every=0.04)
    x, v = x[20:, ::25], v[20:, ::25]
    states, true = truths.table(x, v), truths.cohesive(x, v).reshape(-1, 2)

    def fitted(**flags: int) -> tuple[sf.Model, float]:
        began = time.process_time()
        return sf.fit(table, steps=400, quiet=True, **flags), time.process_time() - began

    model, seconds = fitted(members=8, seed=seed)
    found = sf.predict(model, states, interval=True)
    value, low, high = (found[[f"ax{end}", f"ay{end}"]].to_numpy() for end in ("", "_low", "_high"))
    figures = {
        "coverage": np.mean((low <= true) & (true <= high)),
        "width": np.median(high - low) / 2 / np.sqrt(np.square(true).mean()),
        "error": truths.relative_error(value, true),
    }
    if with_baseline:
        other, alone = fitted(seed=seed + 1)
        ends = np.sort([value, sf.predict(other, states)[["ax", "ay"]].to_numpy()], axis=0)
        figures["coverage of the range over two seeds"] = np.mean(
            (ends[0] <= true) & (true <= ends[1])
        )
        figures["processor time of 8 members, in plain fits"] = seconds / alone
    return figures


def contrast(seed: int) -> Figures:
    """The baseline is Welch's test on each trial's mean nearest-neighbour distance."""
    null = pd.DataFrame([_contrast_once(100 * seed + n, 1.0) for n in range(40)])
    real = pd.DataFrame([_contrast_once(100 * seed + 40 + n, 1.3) for n in range(10)])
    both = pd.concat([null, real])
    return {
        "detected of 40 with no effect": int(null.detected.sum()),
        "detected of 10 with the effect": int(real.detected.sum()),
        "the same by spacing": [int(each.by_spacing.sum()) for each in (null, real)],
        "ratios, truly 1.3": real.ratio.round(3).tolist(),
        "median distance from 1.3": (real.ratio - 1.3).abs().median(),
        "ratios of the drawn strengths": real.drawn.round(3).tolist(),
        "largest distance from those": (real.ratio - real.drawn).abs().max(),
        "widest interval, with the effect": (real.high - real.low).max(),
        "median width": (real.high - real.low).median(),
        "intervals of 50 that hold the truth": int(both.true.between(both.low, both.high).sum()),
    }


def _contrast_once(seed: int, effect: float) -> dict[str, float]:
    rng, treated = np.random.default_rng(seed), np.arange(24) >= 12
    scales = np.exp(0.08 * rng.standard_normal(24)) * np.where(treated, effect, 1)

    def law(x: Floats, v: Floats) -> Floats:
        return scales[:, None, None] * truths.cohesive(x, v)

    x, _ = truths.solve_noisy(law, *rng.normal(0, 0.7, (2, 24, 15, 2)), 1.0, 0.04, 800, rng)
    table = truths.table(x, every=0.04)
    table["treatment"] = np.where(treated, "drug", "control")[table.trial]
    found = sf.contrast(table, by="treatment", steps=50, seed=seed, quiet=True)
    nearest = np.sqrt(np.sort(truths.squared_distances(x[:, ::20])[..., 0])[..., 1]).mean((1, 2))
    low, high = found.interaction_ratio_interval
    return {
        "detected": found.difference == "detected",
        "by_spacing": ttest_ind(nearest[treated], nearest[~treated], equal_var=False).pvalue < 0.05,
        "ratio": found.interaction_ratio,
        "low": low,
        "high": high,
        "true": effect,
        "drawn": scales[treated].mean() / scales[~treated].mean(),
    }


def hidden_kinds(seed: int) -> Figures:
    """The baseline is k-means on each particle's speeds, and it is told the count."""
    rng, hunter = np.random.default_rng(seed), (np.arange(30) < 5).astype(float)
    chase = truths.solve_first_order(
        lambda x: truths.chase(x, hunter), rng.normal(0, 1, (100, 30, 2)), 0.05, 61
    )
    x, kinds = three_kinds_recording(rng)
    systems = {
        "three kinds": (x[None], kinds, 0.1, "1,1"),
        "chase": (chase, np.tile(hunter, 100), 0.05, None),
    }
    figures: Figures = {}
    for name, (x, kinds, every, periodic) in systems.items():
        tracks = sf.read(truths.table(x, every=every), periodic=periodic)
        model = sf.fit(tracks, order=1, individuals=True, steps=600, seed=seed)
        found = sf.individuals(model, tracks, seed=seed).kind
        steps = np.diff(x, axis=1)
        speeds = np.linalg.norm(steps - np.round(steps) * bool(periodic), axis=-1).swapaxes(1, 2)
        summaries = np.log([part.mean(-1).ravel() for part in np.array_split(speeds, 5, axis=-1)])
        clusters = KMeans(len(np.unique(kinds)), n_init=5, random_state=0).fit_predict(summaries.T)
        figures[f"{name}: radius found"] = model.radius
        figures[f"{name}: kinds found"] = found.nunique()
        figures[f"{name}: per cent in the right kind"] = f"{_agreement(kinds, found):.2%}"
        figures[f"{name}: the same by speeds"] = f"{_agreement(kinds, clusters):.2%}"
        figures[f"{name}: skill"] = model.scores.skill
    return figures


def _agreement(true: Floats, found: Floats) -> float:
    counts = pd.crosstab(true, found).to_numpy()
    return float(counts[linear_sum_assignment(counts, maximize=True)].sum() / len(true))


def animals(seed: int) -> Figures:
    """There is no truth to compare with."""
    sheep = sf.read(recording("sheep/drives.parquet"))
    cases = {
        "sheep": (sheep, {"driven": "dog,shepherd", "horizon": 2}),
        "zebrafish": (sf.read(recording("zebrafish/hundred.npy")), {}),
    }
    figures: Figures = {}
    for name, (tracks, flags) in cases.items():
        model = sf.fit(tracks, individuals=True, members=8, steps=800, seed=seed, **flags)
        table = sf.individuals(model, tracks, seed=seed).dropna(subset="influence")
        found = {"measured": len(table), "kinds": table.kind.nunique()}
        found["leaders"] = table[table.leader][["trial", "id"]].to_numpy().tolist()
        for trait in ("influence", "susceptibility"):
            low, high = table[f"{trait}_low"], table[f"{trait}_high"]
            found[f"{trait}, 5% and 95%"] = table[trait].quantile([0.05, 0.95]).round(2).tolist()
            found[f"{trait}, median half-width"] = ((high - low) / 2).median()
            found[f"{trait}, intervals without 1"] = int(((low > 1) | (high < 1)).sum())
        found["skill"] = model.scores.skill
        print(
            table.nlargest(3, "influence").round(2).to_string(), sf.formula(model, tracks), sep="\n"
        )
        figures |= {f"{name}: {key}": value for key, value in found.items()}
    return figures


def _three_kinds(x: Floats, kinds: Floats) -> Floats:
    """A velocity in the periodic unit square."""
    pairs = cKDTree(x % 1, boxsize=1).query_pairs(_REACH, output_type="ndarray")
    own, other = np.concatenate([pairs, pairs[:, ::-1]]).T
    dx = (x[other] - x[own] + 0.5) % 1 - 0.5
    squared, (p1, p2, p3, p4) = np.square(dx).sum(1), _RECEIVERS[kinds[own]].T
    width = 2 * _SPREAD**2
    pull = p1 * np.exp(-(squared**p2) / width) - p3 * np.exp(-(squared**p4) / width)
    sums = np.column_stack([np.bincount(own, pull * each, len(x)) for each in dx.T])
    return sums / np.bincount(own, minlength=len(x)).clip(1)[:, None]


def three_kinds_recording(rng: np.random.Generator, size: int = 4800) -> tuple[Floats, Floats]:
    """Positions (frames, particles, 2) by Euler's steps, as its authors take, and the kinds."""
    kinds, frames = rng.permutation(size) % 3, [rng.random((size, 2))]
    for _ in range(249):
        frames.append((frames[-1] + 0.1 * _three_kinds(frames[-1], kinds)) % 1)
    return np.stack(frames), kinds
