"""Figures 2 and 3: flocks of 30 under the true law, and under laws learned from flocks of 20."""

import numpy as np
import pandas as pd

import swarmfield as sf
from swarmfield.arrays import Floats
from swarmfield.papers.experiment import Result, Setup
from swarmfield.papers.mean_field.figures import draw_bands, draw_paths, last_medians, quartiles
from swarmfield.papers.mean_field.flock import STATE, flock_models, uniform_clouds
from swarmfield.papers.mean_field.protocol import WholeState
from swarmfield.papers.mean_field.scales import SCALES

_PARTICLES, _SHOWN = 30, 10
_TIMES = np.linspace(0.0, 20.0, 81)
_TRUTH, _BASELINE = "true law", "constant velocity"


def figure_2(setup: Setup) -> Result:
    trials = SCALES[setup.scale].trials
    runs, settings = _runs(setup, trials)
    true = runs.pop(_TRUTH)
    curves = {
        (f"mean absolute error of {name}", series): np.abs(states - true)[..., axis].mean(axis=2)
        for axis, name in enumerate(STATE)
        for series, states in runs.items()
    }
    table = quartiles(curves, "time", _TIMES)
    title = f"Figure 2: {_PARTICLES} particles; median and quartiles of {trials} starts"
    figure = draw_bands(table, "time", _BASELINE, title)
    return Result(figure, table, last_medians(table, "time"), settings | {"trials": trials})


def figure_3(setup: Setup) -> Result:
    runs, settings = _runs(setup, 1)
    gaps = {name: np.linalg.norm(each - runs[_TRUTH], axis=-1).max() for name, each in runs.items()}
    time, particle = np.meshgrid(_TIMES, range(_SHOWN), indexing="ij")
    table = pd.concat(
        pd.DataFrame(states[:, 0, :_SHOWN, :2].reshape(-1, 2), columns=["x", "y"]).assign(
            series=series, time=time.ravel(), id=particle.ravel()
        )
        for series, states in runs.items()
        if series != _BASELINE
    )[["series", "time", "id", "x", "y"]]
    summary = pd.DataFrame(gaps.items(), columns=["series", "largest distance from the true state"])
    title = f"Figure 3: {_SHOWN} of {_PARTICLES} particles, to t = {_TIMES[-1]:g}"
    return Result(draw_paths(table, title), table, summary[1:].reset_index(drop=True), settings)


def _runs(setup: Setup, trials: int) -> tuple[dict[str, Floats], dict[str, object]]:
    """States (times, trials, particles, 4). The paper's network drives the positions too."""
    models, settings = flock_models(setup)
    start = uniform_clouds(setup, trials, _PARTICLES)
    laws = {_TRUTH: sf.system("cucker-smale"), **models}
    runs = {name: setup.flow(WholeState(law), start, _TIMES) for name, law in laws.items()}
    drift = np.concatenate([start[..., 2:], np.zeros_like(start[..., 2:])], axis=-1)
    runs[_BASELINE] = start + _TIMES[:, None, None, None] * drift
    return runs, settings | {"simulated_particles": _PARTICLES, "until": _TIMES[-1]}
