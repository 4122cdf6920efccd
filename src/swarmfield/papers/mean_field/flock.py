"""The paper's Cucker-Smale data, and the models that its figures share."""

from dataclasses import asdict

import numpy as np
import pandas as pd
from scipy.integrate import solve_ivp

import swarmfield as sf
from swarmfield.arrays import Floats
from swarmfield.papers.experiment import Setup
from swarmfield.papers.mean_field.protocol import (
    Dataset,
    centred_differences,
    published_transformer,
)
from swarmfield.papers.mean_field.scales import SCALES

PARTICLES = 20
STATE = ["x", "y", "vx", "vy"]
_UNTIL = 100.0


def flock_data(setup: Setup) -> Dataset:
    """Sampled at the solver's own steps, as in the authors' notebooks."""
    path = setup.folder / "flock.parquet"
    if not path.exists():
        rng = np.random.default_rng(setup.seed)
        runs = [_run(rng.random((PARTICLES, 4))) for _ in range(SCALES[setup.scale].flock_runs)]
        sf.write(pd.concat(run.assign(trial=n) for n, run in enumerate(runs)), path)
    tracks = sf.read(path)
    return Dataset(tracks, 2, centred_differences(tracks, tracks.states(2)[:, 2:], tracks.time))


def without_test_part(dataset: Dataset) -> "sf.Tracks":
    """For `fit`, which makes its own labels and splits again."""
    first_tested = dataset.parts[2].motion.tracks.trial.codes.min()
    return dataset.tracks.select(dataset.tracks.trial.codes < first_tested)


def flock_models(setup: Setup) -> tuple[dict[str, "sf.Field"], dict[str, object]]:
    """The paper's transformer and swarmfield's, by name; and their settings."""
    dataset, scale = flock_data(setup), SCALES[setup.scale]
    models: dict[str, sf.Field] = {
        "paper-transformer": published_transformer(setup, "flock-paper", dataset, scale.flock),
        "transformer": setup.fit("flock", without_test_part(dataset), **scale.fit_for_figures),
    }
    settings = {"paper-transformer": asdict(scale.flock), "transformer": scale.fit_for_figures}
    return models, {"training_runs": scale.flock_runs, "particles": PARTICLES, **settings}


def uniform_clouds(setup: Setup, clouds: int, particles: int) -> Floats:
    """Fresh ones, from a stream that the training data did not use."""
    return np.random.default_rng([setup.seed, 1]).random((clouds, particles, 4))


def _run(start: Floats) -> pd.DataFrame:
    def rate(t: float, flat: Floats) -> Floats:
        x, v = np.split(flat.reshape(PARTICLES, 4), 2, axis=1)
        influence = 1 / (1 + np.square(x - x[:, None]).sum(axis=2, keepdims=True))
        return np.hstack([v, (influence * (v - v[:, None])).mean(axis=1)]).ravel()

    solved = solve_ivp(rate, (0.0, _UNTIL), start.ravel(), method="BDF")
    table = pd.DataFrame(solved.y.T.reshape(-1, 4), columns=STATE)
    return table.assign(time=solved.t.repeat(PARTICLES), id=np.arange(len(table)) % PARTICLES)
