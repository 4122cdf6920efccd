"""Groups that are not closed: a herd with dogs, charged bodies, and a crowd that passes a door."""

import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import pandas as pd

import swarmfield as sf
from benchmarks import corridors, truths
from benchmarks.simulated import Figures, chosen
from swarmfield.arrays import Floats

SHEEP, DOGS = 15, 2


def herd(seed: int) -> Figures:
    rng = np.random.default_rng(seed)
    model = sf.fit(herded(rng, 80, until=8), driven="dog", seconds=120, seed=seed)
    figures = chosen(model)
    for name, sheep in (("", SHEEP), (", 45 sheep", 45)):
        true = herded(rng, 40, until=4, sheep=sheep)
        start = true[(true.time == 0) & (true.kind == "sheep")].assign(vx=0.0, vy=0.0)
        run = sf.simulate(model, start, given=true[true.kind == "dog"], until=4, every=4)
        began, found, ended = (
            each[(each.kind == "sheep") & np.isclose(each.time, t)][["x", "y"]].to_numpy()
            for each, t in ((true, 0), (run.to_pandas(), 4), (true, 4))
        )
        missed, moved = (np.linalg.norm(ended - each, axis=1).mean() for each in (found, began))
        figures[f"error over the distance moved{name}"] = float(missed / moved)
    return figures


def herded(rng: np.random.Generator, runs: int, until: float, sheep: int = SHEEP) -> pd.DataFrame:
    rates, phases = (
        rng.uniform(0.2, 0.8, (2, runs, DOGS, 2)),
        rng.uniform(0, 2 * np.pi, (2, runs, DOGS, 2)),
    )

    def dogs(t: float) -> Floats:
        return 1.4 * np.sin(rates * t + phases).sum(axis=0)

    def law(x: Floats, v: Floats) -> Floats:
        """The last particle is a clock, which moves at unit speed."""
        flock, squares = x[:, :-1], truths.squared_distances(x[:, :-1])
        pull = (3 * np.exp(-squares / 8) - 12 * np.exp(-squares / 0.1)) * truths.differences(flock)
        to_dogs = dogs(x[0, -1, 0])[:, None] - flock[:, :, None]
        fear = 2 * np.exp(-np.square(to_dogs).sum(-1, keepdims=True) / 2) * to_dogs
        return np.pad(pull.mean(-2) - fear.sum(-2) - 2 * v[:, :-1], [(0, 0), (0, 1), (0, 0)])

    x, v = rng.normal(0, 0.5, (runs, sheep + 1, 2)), np.zeros((runs, sheep + 1, 2))
    x[:, -1], v[:, -1], frames = 0.0, 1.0, round(until / 0.1) + 1
    routes = np.stack([dogs(0.1 * frame) for frame in range(frames)], axis=1)
    flock = truths.solve(law, x, v, 0.1, frames)[0][:, :, :-1]
    table = truths.table(np.concatenate([flock, routes], axis=2), every=0.1)
    return table.assign(kind=np.where(table.id < sheep, "sheep", "dog"))


def charged(seed: int) -> Figures:
    rng = np.random.default_rng(seed)
    fitted, tested = charged_bodies(rng, 3000), charged_bodies(rng, 2000)
    model = sf.fit(fitted, inputs="charge", seconds=300, seed=seed)
    return (
        chosen(model)
        | {"frames of each run that are used": fitted.time.nunique()}
        | charged_scores(model, tested)
    )


def charged_scores(model: sf.Model, tested: pd.DataFrame) -> Figures:
    start, end = (tested[np.isclose(tested.time, t)] for t in (3.1, 4.1))
    x, v = start[["x", "y", "z"]].to_numpy(), start[["vx", "vy", "vz"]].to_numpy()
    found = sf.forecast(model, start, until=1, every=1, quiet=True)[["x", "y", "z"]].to_numpy()
    return {
        f"MSE, {name}": float(np.square(each - end[["x", "y", "z"]].to_numpy()).mean())
        for name, each in (("model", found), ("constant velocity", x + v))
    }


def charged_bodies(rng: np.random.Generator, runs: int) -> pd.DataFrame:
    """From Satorras, Hoogeboom and Welling, "E(n) equivariant graph neural networks"."""
    charges, (x, v) = rng.choice([-1.0, 1.0], (runs, 5)), rng.normal(0, 1, (2, runs, 5, 3))
    v *= 0.5 / np.linalg.norm(v, axis=-1, keepdims=True)
    products = (charges[:, :, None] * charges[:, None])[..., None]

    def force(x: Floats) -> Floats:
        cubes = (truths.squared_distances(x) + np.eye(5)[..., None]) ** 1.5
        return (-products * truths.differences(x) / cubes).sum(-2).clip(-100, 100)

    states = np.stack(list(_leapfrog(force, x, v, frames=42)), axis=2)
    table = truths.table(*states, every=0.1)
    return table.assign(charge=charges[table.trial, table.id])


def _leapfrog(
    force: Callable[[Floats], Floats], x: Floats, v: Floats, frames: int
) -> Iterator[Floats]:
    pull = force(x)
    for _ in range(frames):
        yield np.stack([x, v])
        for _ in range(100):
            x = x + 0.001 * (v := v + 0.0005 * pull)
            v = v + 0.0005 * (pull := force(x))


def corridor(seed: int) -> Figures:
    with tempfile.TemporaryDirectory() as folder:
        model = sf.fit(corridors.write_study(Path(folder)), seconds=300, seed=seed)
    return chosen(model) | corridor_scores(model, corridors.TESTED, seed)


def corridor_scores(model: sf.Model, runs: tuple[str, ...], seed: int) -> Figures:
    rows = {}
    for run in runs:
        recorded = corridors.table(run)
        with tempfile.TemporaryDirectory() as folder:
            simulated = sf.simulate(
                model,
                given=corridors.given(run),
                arena=corridors.write_outline(Path(folder), run),
                exit=corridors.exit_region(run),
                until=float(np.ptp(recorded.time)) + 120,
                every=corridors.EVERY,
                seed=seed,
                quiet=True,
            )
        found, true = corridors.measures(simulated.to_pandas()), corridors.measures(recorded)
        rows[run] = found | {f"recorded {k}": v for k, v in true.items() if k != "out"}
        rows[run] |= corridors.errors(found, true)
    table = pd.DataFrame(rows).T
    return (
        {"runs": list(runs)}
        | {name: values.round(4).tolist() for name, values in table.items()}
        | {
            f"mean {name}": float(table[name].mean())
            for name in ("flow_error", "travel_time_error")
        }
    )
