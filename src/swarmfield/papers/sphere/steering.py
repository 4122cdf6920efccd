"""The paper's transformer, steered to follow the swirl with ever more pieces."""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import torch

import swarmfield as sf
from swarmfield.arrays import Floats
from swarmfield.data.tracks import axis_names
from swarmfield.geometry import Sphere
from swarmfield.papers.study import Result, Study
from swarmfield.reporting.sphere import animate_flows, draw_steering

_UNTIL = 2.0
_SCALES: dict[str, tuple[int, int, dict[str, Any]]] = {  # particles, frames, and the search
    "quick": (40, 5, {"pieces": 2, "steps": 60}),
    "cpu": (2000, 33, {"pieces": 16, "seconds": 240}),
    "paper": (2000, 65, {"pieces": 64, "seconds": 3600}),
}


def steering(study: Study) -> Result:
    particles, frames, search = _SCALES[study.scale]
    rng, folder = np.random.default_rng(study.seed), study.folder / "steered.model"
    given, fresh = Sphere().shift(np.array([1, 0, 0.3]), rng.normal(0, 0.6, (2, particles, 3)))
    if not folder.exists() or sf.load(folder).record.interrupted:
        start = pd.DataFrame(given, columns=axis_names("x", 3))
        options = {"seed": study.seed, "device": study.device.type, **search}
        found = sf.steer(
            "swirl", start, until=_UNTIL, out=folder, quiet=study.monitor.quiet, **options
        )
        if found.record.interrupted:
            raise KeyboardInterrupt
    model = sf.load(folder).to(study.device)
    assert model.record.steering is not None
    assert model.controls is not None

    times = np.linspace(0, _UNTIL, frames)
    flows = {
        "target": _flow(sf.system("swirl"), fresh, times, study.device),
        "steered": _flow(model, fresh, times, study.device),
    }
    fresh_w1 = max(map(sf.wasserstein, flows["target"][::2], flows["steered"][::2]))
    steered = model.record.steering
    table = pd.DataFrame([steered.baseline, *steered.history])
    table.loc[table.index[-1], "fresh_sample_w1"] = fresh_w1
    figure = draw_steering(table, times, flows, model.controls)
    settings = {"target": "swirl", "particles": particles, "until": _UNTIL, **search}
    return Result(figure, table, table, settings, partial(animate_flows, times, flows))


def _flow(field: "sf.Field", start: Floats, times: Floats, device: torch.device) -> Floats:
    cloud = sf.Cloud(torch.as_tensor(start, device=device))
    phases = integrate(field, cloud, 0.0, times[1:].tolist(), tolerance=1e-4)
    return np.stack([start, *(phase.cloud(field).states[0].cpu().numpy() for phase in phases)])
