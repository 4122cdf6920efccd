"""Figures 2 and 3: flocks of 30 under the true law, and under laws learned from flocks of 20."""

import numpy as np
import pandas as pd

import swarmfield as sf
from swarmfield.arrays import Floats
from swarmfield.papers.mean_field.flock import flock_models, uniform_clouds
from swarmfield.papers.mean_field.protocol import WholeState
from swarmfield.papers.mean_field.quartiles import last_medians, quartiles
from swarmfield.papers.mean_field.scales import SCALES
from swarmfield.papers.study import Result, Study
from swarmfield.reporting.panels import draw_bands, draw_paths

_PARTICLES, _SHOWN = 30, 10
_TIMES = np.linspace(0.0, 20.0, 81)
_TRUTH, _BASELINE = "true law", "constant velocity"


def figure_2(study: Study) -> Result:
    trials = SCALES[study.scale].trials
    runs, settings = _runs(study, trials)
    true = runs.pop(_TRUTH)
    curves = {
        (f"mean absolute error of {name}", series): np.abs(states - true)[..., axis].mean(axis=2)
        for axis, name in enumerate(("x", "y", "vx", "vy"))
        for series, states in runs.items()
    }
    table = quartiles(curves, "time", _TIMES)
    title = f"Figure 2: {_PARTICLES} particles; median and quartiles of {trials} starts"
    figure = draw_bands(table, "time", _BASELINE, title)
    return Result(figure, table, last_medians(table, "time"), settings | {"trials": trials})


def figure_3(study: Study) -> Result:
    runs, settings = _runs(study, 1)
    distances = {
        series: np.linalg.norm(states - runs[_TRUTH], axis=-1)[:, 0]
        for series, states in runs.items()
        if series != _TRUTH
    }
    time, particle = np.meshgrid(_TIMES, range(_SHOWN), indexing="ij")
    table = pd.concat(
        pd.DataFrame(states[:, 0, :_SHOWN, :2].reshape(-1, 2), columns=["x", "y"]).assign(
            series=series, time=time.ravel(), id=particle.ravel()
        )
        for series, states in runs.items()
        if series != _BASELINE
    )[["series", "time", "id", "x", "y"]]
    largest = [float(each.max()) for each in distances.values()]
    summary = pd.DataFrame(
        {"series": list(distances), "largest distance from the true state": largest}
    )
    figure = draw_paths(
        table, f"Figure 3: {_SHOWN} of {_PARTICLES} particles, to t = {_TIMES[-1]:g}"
    )
    return Result(figure, table, summary, settings)


def _runs(study: Study, trials: int) -> tuple[dict[str, Floats], dict[str, object]]:
    """States (times, trials, particles, 4). The paper's network drives the positions too."""
    models, settings = flock_models(study)
    cloud = uniform_clouds(study, trials, _PARTICLES)
    start, runs = cloud.states.cpu().numpy(), {}
    for name, field in {_TRUTH: sf.system("cucker-smale"), **models}.items():
        whole = WholeState(field)
        phases = integrate(whole, cloud, 0.0, _TIMES[1:].tolist())
        runs[name] = np.stack([start, *(p.cloud(whole).states.cpu().numpy() for p in phases)])
    drift = np.concatenate([start[..., 2:], np.zeros_like(start[..., 2:])], axis=-1)
    runs[_BASELINE] = start + _TIMES[:, None, None, None] * drift
    return runs, settings | {"simulated_particles": _PARTICLES, "until": _TIMES[-1]}
