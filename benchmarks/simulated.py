"""Benchmarks whose true law is known. A field of zero has a relative error of 1 in each."""

import numpy as np
import pandas as pd

import swarmfield as sf
from benchmarks import sfi_peer, truths
from swarmfield.arrays import Floats

Figures = dict[str, object]


def flock_recording(rng: np.random.Generator) -> pd.DataFrame:
    x, v = truths.solve(truths.flock, *rng.random((2, 200, 20, 2)), every=0.1, frames=101)
    return truths.table(x, v, every=0.1)


def flock(seed: int) -> Figures:
    rng = np.random.default_rng(seed)
    model = sf.fit(flock_recording(rng), seconds=90, seed=seed)
    figures = chosen(model)
    for clouds, size in ((200, 20), (4, 1000)):
        x, v = rng.random((2, clouds, size, 2))
        figures[f"relative error, {size} particles"] = field_error(model, truths.flock, x, v)

    probes = sf.probe(model, flock_recording(rng.spawn(1)[0]))
    found = probes.curves.query("quantity == 'alignment'").dropna()
    figures["probed alignment, worst relative error"] = (
        (found.value * (1 + found.distance**2) - 1).abs().max()
    )
    figures["non-pairwise share"] = probes.non_pairwise[0]

    x, v = rng.random((2, 10, 30, 2))
    true, _ = truths.solve(truths.flock, x, v, every=0.5, frames=41)
    rollout = sf.simulate(model, truths.table(x[:, None], v[:, None]), until=20, every=0.5)
    forecasts = {
        "": rollout.positions.reshape(true.shape)[:, -1],
        ", constant velocity": x + 20 * v,
    }
    for name, end in forecasts.items():
        errors = np.abs(end - true[:, -1]).mean(axis=(1, 2))
        figures[f"rollout error at t = 20{name}"] = float(np.median(errors))
    return figures


def normalised(seed: int) -> Figures:
    rng = np.random.default_rng(seed)
    x, v = truths.solve(truths.normalised, *rng.random((2, 100, 24, 3)), every=0.05, frames=101)
    model = sf.fit(truths.table(x, v, every=0.05), seconds=120, seed=seed)
    figures, (peer, _) = chosen(model), sfi_peer.infer(x, 0.05, widths=(0.15, 0.3, 0.6, 1.2))
    figures["non-pairwise share"] = sf.probe(model, truths.table(x, v, 0.05)).non_pairwise[0]
    for runs, size in ((50, 24), (4, 300)):
        x, v = truths.solve(truths.normalised, *rng.random((2, runs, size, 3)), every=0.5, frames=3)
        figures[f"relative error, {size} particles"] = field_error(model, truths.normalised, x, v)
        error = truths.relative_error(peer(x, v), truths.normalised(x, v))
        figures[f"relative error, {size} particles, SFI"] = error
    return figures


def current(seed: int, seconds: float = 60) -> Figures:
    rng = np.random.default_rng(seed)
    x, v = rng.normal(0, 0.5, (2, 10, 20, 2))
    x, _ = truths.solve_noisy(truths.current, x, v, noise=0.5, every=0.05, frames=600, rng=rng)
    model = sf.fit(truths.table(x, every=0.05), seconds=seconds, seed=seed)
    names = ("skill", "social_gain", "social_gain_interval", "interaction", "noise")
    return chosen(model) | {name: model.summary()[name] for name in names}


def current_seeds(seed: int) -> Figures:
    fits = [current(seed + n, seconds=20) for n in range(20)]
    return {
        "false detections in 20": sum(fit["interaction"] == "detected" for fit in fits),
        "social gains": sorted(round(fit["social_gain"], 4) for fit in fits),
        "highest lower end of an interval": max(fit["social_gain_interval"][0] for fit in fits),
    }


def seeds_recording(seed: int) -> pd.DataFrame:
    rng = np.random.default_rng(seed)
    x, v = rng.normal(0, 1, (8, 15, 2)), rng.normal(0, 0.7, (8, 15, 2))
    x, _ = truths.solve_noisy(truths.swarming, x, v, noise=0.3, every=0.1, frames=200, rng=rng)
    return truths.table(x, every=0.1)


def seeds(seed: int) -> Figures:
    """Twenty fits of one recording, which differ in their seed alone. Doing nothing scores 0."""
    table, figures = seeds_recording(seed), {}
    for name, size in (("steps", 400), ("seconds", 10)):
        fits = (sf.fit(table, seed=n, quiet=True, **{name: size}) for n in range(20))
        skills = [fit.scores.skill for fit in fits]
        figures[f"{name}={size}: skills"] = [round(skill, 2) for skill in skills]
        figures[f"{name}={size}: worst skill"] = min(skills)
        figures[f"{name}={size}: median skill"] = float(np.median(skills))
    return figures


def noisy(seed: int) -> Figures:
    """The medians over three recordings, and each one's relative errors."""
    fits, figures = [noisy_once(seed + n) for n in range(3)], {}
    for name, first in fits[0].items():
        values = [fit[name] for fit in fits]
        if not isinstance(first, float):
            figures[name] = values
            continue
        figures[f"{name}, median"] = float(np.median(values))
        if "relative error" in name:
            figures[f"{name}, each"] = [round(value, 4) for value in values]
    return figures


def noisy_once(seed: int) -> Figures:
    rng = np.random.default_rng(seed)

    def record(runs: int, frames: int) -> tuple[Floats, Floats]:
        x, v = rng.normal(0, 0.7, (2, runs, 20, 2))
        return truths.solve_noisy(truths.cohesive, x, v, 1.0, every=0.04, frames=frames, rng=rng)

    positions, _ = record(20, 1500)
    x, v = (each[:, ::25] for each in record(5, 1500))
    figures: Figures = {}
    for blur in (0.0, 0.004):
        seen = positions + rng.normal(0, blur, positions.shape)
        model = sf.fit(truths.table(seen, every=0.04), seconds=120, seed=seed)
        peer, noise = sfi_peer.infer(seen, 0.04, widths=(0.5, 1, 2))
        measured = {
            "relative error": field_error(model, truths.cohesive, x, v),
            "relative error, SFI": truths.relative_error(peer(x, v), truths.cohesive(x, v)),
            "noise (truly 1)": model.noise,
            "noise, SFI": noise,
            "interaction": model.scores.interaction,
            "memory": model.summary()["memory"],
        }
        figures |= {f"position noise {blur:g}: {name}": value for name, value in measured.items()}
    return figures


def parameters(seed: int) -> Figures:
    rng, true = np.random.default_rng(seed), {"H": 1.7, "b": 0.4}

    def law(x: Floats, v: Floats) -> Floats:
        influence = true["H"] / (1 + truths.squared_distances(x)) ** true["b"]
        return (influence * truths.differences(v)).mean(-2)

    def estimated(x: Floats, v: Floats | None, every: float) -> dict[str, dict]:
        table = truths.table(x, v, every=every)
        return sf.fit(table, model="cucker-smale", set={"s": 1}, quiet=True).summary()["parameters"]

    figures: Figures = {}
    x, v = truths.solve(law, *rng.random((2, 20, 10, 2)), every=0.1, frames=51)
    for data, found in (("x and v", estimated(x, v, 0.1)), ("x alone", estimated(x, None, 0.1))):
        figures |= {f"smooth, {data}: {name}": each for name, each in found.items()}
    starts = rng.normal(0, 0.7, (20, 2, 12, 10, 2))
    recordings = (truths.solve_noisy(law, *start, 0.5, 0.05, 200, rng)[0] for start in starts)
    fits = [estimated(positions, None, 0.05) for positions in recordings]
    for name, value in true.items():
        low, high = np.array([fit[name]["interval"] for fit in fits]).T
        figures[f"noisy: mean {name}"] = float(np.mean([fit[name]["value"] for fit in fits]))
        figures[f"noisy: median half-width for {name}"] = float(np.median(high - low) / 2)
        figures[f"noisy: intervals of 20 that hold {name}"] = int(
            sum((low < value) & (value < high))
        )
    return figures


def brownian(seed: int) -> Figures:
    rng = np.random.default_rng(seed)

    def record(runs: int) -> Floats:
        x = rng.normal(0, 0.7, (runs, 20, 2))
        return truths.solve_brownian(truths.aggregation, x, 0.2, every=0.1, frames=300, rng=rng)

    positions, x = record(100), record(10)[:, ::10].reshape(-1, 20, 2)
    figures: Figures = {}
    for blur in (0.0, 0.03):
        seen = positions + rng.normal(0, blur, positions.shape)
        model = sf.fit(truths.table(seen, every=0.1), order=1, seconds=60, seed=seed)
        learned = model(0.0, sf.Cloud(x)).numpy()
        measured = {
            "relative error": truths.relative_error(learned, truths.aggregation(x)),
            "noise (truly 0.2)": model.noise,
            "interaction": model.scores.interaction,
        }
        figures |= {f"position noise {blur:g}: {name}": value for name, value in measured.items()}
    return figures


def chosen(model: sf.Model) -> Figures:
    names = ("symmetry", "neighbours", "pairwise", "own_term", "memory", "horizon")
    return {name: model.summary()[name] for name in names}


def field_error(model: sf.Model, law: truths.Law, x: Floats, v: Floats) -> float:
    states = np.concatenate([x, v], axis=-1)
    learned = model(0.0, sf.Cloud(states.reshape(-1, *states.shape[-2:]))).numpy()
    return truths.relative_error(learned.reshape(x.shape), law(x, v))
