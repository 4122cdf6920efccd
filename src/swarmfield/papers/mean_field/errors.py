"""Figure 4, and the error bounds against the context length and against time."""

from itertools import product
from typing import Any

import numpy as np
import pandas as pd
import torch

import swarmfield as sf
from swarmfield.papers.experiment import Result, Setup
from swarmfield.papers.mean_field.figures import draw_bounds, draw_heat_maps
from swarmfield.papers.mean_field.flock import PARTICLES, STATE, flock_models, uniform_clouds
from swarmfield.papers.mean_field.protocol import WholeState
from swarmfield.papers.mean_field.scales import SCALES

_PLACES = [(0.5, 0.5), *product((0.1, 0.9), repeat=2)]
_FLOWING, _UNTIL = 400, 3.0
_QUANTITIES = {
    "Theorem 4.7": "largest error of the field",
    "Theorem 4.14": "W1 between the flows",
    "Corollary 4.16": "W1 between the flows",
    "Proposition B.1": "radius of the support",
}


def figure_4(setup: Setup) -> Result:
    """The error in all four components, in one uniform cloud."""
    models, settings = flock_models(setup)
    scale, law = SCALES[setup.scale], WholeState(sf.system("cucker-smale"))
    paper, own = (WholeState(model) for model in models.values())
    speeds = np.linspace(0, 1, 11)
    probes = np.array([(*place, *v) for place in _PLACES for v in product(speeds, repeat=2)])
    grid, states = pd.DataFrame(probes, columns=STATE), uniform_clouds(setup, 1, scale.cloud)
    cloud, at = (sf.Cloud(torch.as_tensor(each, device=setup.device)) for each in (states, probes))
    true = law(0.0, cloud, at)[0]

    tables = []
    for name, field in (("paper-transformer", paper), ("the exact field", law)):
        lifted = sf.ExpectedTransformer(field, PARTICLES, samples=scale.samples, seed=setup.seed)
        mean, standard_error = lifted.estimate(0.0, cloud, at)
        found = {"error": mean[0] - true, "standard_error": standard_error[0]}
        lengths = {key: vectors.norm(dim=-1).cpu().numpy() for key, vectors in found.items()}
        tables.append(grid.assign(series=f"{name}, lifted with n = {PARTICLES}", **lengths))
    for name, field in (("paper-transformer", paper), ("transformer", own)):
        error = (field(0.0, cloud, at)[0] - true).norm(dim=-1).cpu().numpy()
        tables.append(grid.assign(series=f"{name}, used directly", error=error))
    figure = draw_heat_maps(pd.concat(tables), "Figure 4: the error of the field")

    idle = true[:, 2:].norm(dim=-1).cpu().numpy()
    table = pd.concat([*tables, grid.assign(series="zero acceleration", error=idle)])
    largest = table.groupby("series", sort=False)[["error", "standard_error"]].max()
    settings |= {"cloud": scale.cloud, "context": PARTICLES, "samples": scale.samples}
    return Result(figure, table, largest.add_prefix("largest_").reset_index(), settings)


def bounds(setup: Setup) -> Result:
    models, settings = flock_models(setup)
    scale, law = SCALES[setup.scale], sf.system("cucker-smale")
    cloud = sf.read(pd.DataFrame(uniform_clouds(setup, 1, scale.cloud)[0], columns=STATE))
    flowing = cloud.select(np.arange(len(cloud)) < min(_FLOWING, scale.cloud // 3))
    shared: dict[str, Any] = {
        "samples": scale.samples,
        "seed": setup.seed,
        "device": setup.device.type,
    }

    tables, constants = [], {}
    for series, model in {"the exact field": law, **models}.items():
        setup.monitor.say(f"Measuring {series}.")
        for context in scale.contexts:
            table = sf.bounds(model, law, cloud, lift=context, **shared).table
            tables.append(table.assign(series=series, context=context))
        run = sf.bounds(model, law, flowing, lift=PARTICLES, until=_UNTIL, every=0.25, **shared)
        tables.append(run.table.dropna().assign(series=series, context=PARTICLES))
        constants[series] = run.constants
    table = pd.concat(tables, ignore_index=True)
    table["quantity"] = table.result.map(_QUANTITIES)

    shown = (table.context == PARTICLES) & (table.time.isna() | table.time.isin([1.0, _UNTIL]))
    summary = table.loc[
        shown, ["series", "result", "time", "measured", "bound", "vacuous", "basis"]
    ]
    settings |= {"cloud": scale.cloud, "flowing": len(flowing), "samples": scale.samples}
    figure = draw_bounds(table, "The expected transformer's errors, and estimates of their bounds")
    return Result(figure, table, summary, settings | {"estimated_constants": constants})
