"""The cost of large groups."""

import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np

import swarmfield as sf
from benchmarks import truths
from benchmarks.measuring import fastest, peak_gigabytes
from benchmarks.simulated import Figures, chosen, flock_recording
from swarmfield.arrays import Floats

MILLION, TIMED = 1_000_000, 50_000


def million(seed: int) -> Figures:
    rng = np.random.default_rng(seed)
    model = sf.fit(flock_recording(rng), model="linear-attention", seconds=120, seed=seed)
    states = rng.random((MILLION, 4))
    cloud, true = sf.Cloud(states), _exact(states[:200], states)
    error = truths.relative_error(model(0.0, cloud)[0, :200].numpy(), true)
    own = fastest(lambda: model(0.0, cloud))
    figures = chosen(model) | {"relative error": error, "one evaluation, s": own}
    figures["peak memory so far, GB"] = peak_gigabytes()

    with tempfile.TemporaryDirectory() as folder:
        model.save(Path(folder, "a.model"))
        run = f"-m swarmfield simulate a.model --particles {MILLION} --until 1 --every 0.25"
        words = [sys.executable, *run.split(), "--out", "a.parquet"]
        taken = fastest(lambda: subprocess.run(words, cwd=folder, check=True), 1)
    figures["a run to t = 1 with 5 frames written, s"] = taken
    figures["peak memory of that run, GB"] = peak_gigabytes(children=True)

    from benchmarks.numba_peer import direct_sum

    direct = fastest(lambda: direct_sum(states[:TIMED], states[:TIMED])) * (MILLION / TIMED) ** 2
    figures["Numba's own relative error"] = truths.relative_error(
        direct_sum(states[:200], states), true
    )
    figures["Numba direct sum, s (timed at 50,000, scaled by n^2)"] = direct
    figures["times faster than the direct sum"] = direct / own
    # A subsample of m in n has a squared error in proportion to 1/m - 1/n.
    samples = (states[rng.choice(MILLION, TIMED, replace=False)] for _ in range(20))
    sampled = np.mean(
        [truths.relative_error(direct_sum(states[:200], s), true) ** 2 for s in samples]
    )
    equal = 1 / (error**2 / sampled * (1 / TIMED - 1 / MILLION) + 1 / MILLION)
    figures["subsample of equal error"] = int(equal)
    figures["times faster than that subsample"] = float(direct * equal / MILLION / own)

    times = [fastest(partial(model, 0.0, sf.Cloud(rng.random((10**n, 4))))) for n in (5, 6, 7)]
    figures["10^5, 10^6 and 10^7 particles, s"] = np.round(times, 3).tolist()
    figures["each over the one before"] = np.round(np.divide(times[1:], times[:-1]), 1).tolist()
    return figures


def nearest(seed: int) -> Figures:
    """Accuracy plays no part here, so the fits are short."""
    rng = np.random.default_rng(seed)
    x, v = truths.solve(truths.flock, *rng.random((2, 10, 50, 2)), every=0.1, frames=20)
    figures: Figures = {}
    for count in (8, 32):
        model = sf.fit(truths.table(x, v, 0.1), neighbours=count, steps=50, symmetry="euclidean")
        small, large = (
            fastest(partial(model, 0.0, sf.Cloud(rng.random((size, 4)))), 5)
            for size in (10_000, 100_000)
        )
        figures[f"{count} nearest: 10,000 and 100,000 particles, s"] = [
            round(small, 3),
            round(large, 3),
        ]
        figures[f"{count} nearest: ratio"] = large / small
    return figures


def distilled(seed: int) -> Figures:
    model = sf.distil("cucker-smale", until=5, seconds=60, seed=seed)
    states = np.random.default_rng(seed).random((10_000, 4))
    cloud, law = sf.Cloud(states), sf.system("cucker-smale")
    found, true = model(0.0, cloud)[0, :200].numpy(), _exact(states[:200], states)
    names = ("field_error", "large_field_error", "rollout_error")
    return {
        **{f"reported {name}": model.summary()[name] for name in names},
        "relative error, 10,000 particles": truths.relative_error(found, true),
        "times faster there": fastest(lambda: law(0.0, cloud)) / fastest(lambda: model(0.0, cloud)),
    }


def _exact(queries: Floats, cloud: Floats) -> Floats:
    def at(query: Floats) -> Floats:
        dx, dv = np.split(cloud - query, 2, axis=1)
        return 1 / (1 + np.square(dx).sum(axis=1)) @ dv / len(cloud)

    return np.array([at(query) for query in queries])
