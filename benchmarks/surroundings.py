"""Known laws in a periodic box, with kinds, with forces that add up, and along a wall."""

import numpy as np

import swarmfield as sf
from benchmarks import truths
from benchmarks.simulated import Figures, chosen, field_error


def periodic(seed: int) -> Figures:
    rng = np.random.default_rng(seed)

    def start(runs: int) -> tuple[np.ndarray, np.ndarray]:
        return rng.uniform(0, 4, (runs, 30, 2)), rng.normal(0, 1, (runs, 30, 2))

    x, _ = truths.solve(truths.periodic, *start(100), every=0.05, frames=61)
    model = sf.fit(sf.read(truths.table(x % 4, every=0.05), periodic="4,4"), seconds=90, seed=seed)
    return chosen(model) | {"relative error": field_error(model, truths.periodic, *start(100))}


def chase(seed: int) -> Figures:
    rng, hunter = np.random.default_rng(seed), (np.arange(30) < 5).astype(float)
    kinds = np.where(hunter, "hunter", "prey")
    x = truths.solve_first_order(
        lambda x: truths.chase(x, hunter), rng.normal(0, 1, (100, 30, 2)), 0.05, 61
    )
    table = truths.table(x, every=0.05)
    model = sf.fit(table.assign(kind=kinds[table.id]), order=1, seconds=90, seed=seed)

    x = rng.normal(0, 1, (100, 1, 30, 2))
    table = truths.table(x)
    learned = sf.predict(model, table.assign(kind=kinds[table.id]))[["vx", "vy"]].to_numpy()
    learned, true = learned.reshape(-1, 30, 2), truths.chase(x[:, 0], hunter)
    return chosen(model) | {
        f"relative error, {kind}": truths.relative_error(
            learned[:, kinds == kind], true[:, kinds == kind]
        )
        for kind in ("hunter", "prey")
    }


def density(seed: int) -> Figures:
    rng = np.random.default_rng(seed)

    def start(runs: int, size: int) -> tuple[np.ndarray, np.ndarray]:
        return rng.uniform(0, 6, (runs, size, 2)), rng.normal(0, 1, (runs, size, 2))

    x, _ = truths.solve(truths.soft_discs, *start(60, 40), every=0.025, frames=61)
    tracks, figures = sf.read(truths.table(x % 6, every=0.025), periodic="6,6"), {}
    for name, flags in (("sum", {"pooling": "sum", "radius": 1}), ("mean", {"neighbours": "all"})):
        model = sf.fit(tracks, seconds=45, seed=seed, **flags)
        for size in (40, 160):
            error = field_error(model, truths.soft_discs, *start(20, size))
            figures[f"relative error, {name}, {size} particles"] = error
    return figures


def wall(seed: int) -> Figures:
    rng = np.random.default_rng(seed)
    x, v = rng.uniform(-0.5, 0.5, (2, 10, 20, 2))
    x, v = truths.solve_noisy(truths.along_the_wall, x, v, 0.25, every=0.05, frames=600, rng=rng)
    figures: Figures = {}
    for name, arena in (("with the arena", "circle:0,0,1"), ("without", None)):
        model = sf.fit(sf.read(truths.table(x[:8], every=0.05), arena=arena), seconds=45, seed=seed)
        run = sf.simulate(model, until=30, every=0.1, particles=100)
        figures |= {
            f"{name}: relative error": field_error(model, truths.along_the_wall, x[8:], v[8:]),
            f"{name}: social gain": model.scores.social_gain,
            f"{name}: interaction": model.scores.interaction,
            f"{name}: simulated points outside": int((np.hypot(*run.positions.T) > 1).sum()),
        }
    return figures
