"""A real school: about 800 sunbleak, milling and reversing.

The recording is from Walter and Couzin, "TRex, a fast multi-animal tracking system with markerless
identification, and 2D estimation of posture and visual fields" (doi:10.17617/3.4y, CC BY 4.0).
The forecasts are scored here, not by `evaluate`, and each is given nothing but the past.
"""

import os
import sys
from pathlib import Path

import numpy as np

import swarmfield as sf
from benchmarks.simulated import Figures, chosen

AHEAD = 10  # frames in the horizon of 1 s
HISTORY = 20


def school(seed: int) -> Figures:
    path = Path(os.environ.get("SWARMFIELD_DATA", ""), "sunbleak", "reversals.npz")
    if not path.exists():
        sys.exit("Set SWARMFIELD_DATA to the folder that holds sunbleak/reversals.npz.")
    tracks = sf.read(path)
    frame, count = tracks.frame_of_row, tracks.frame_count
    model = sf.fit(tracks.select(frame < 0.7 * count), seconds=240, horizon=1, seed=seed)

    with np.load(path) as stored:
        positions, times = stored["positions"].astype(float), stored["time"]
    steps = np.linalg.norm(np.diff(positions, axis=0), axis=-1)
    plausible = steps <= 5 * np.nanmedian(steps)
    errors: dict[str, list[float]] = {"model": [], "twin": [], "constant velocity": []}
    for now in range(int(0.8 * count), count - AHEAD, 10):
        followed = plausible[now - 1 : now + AHEAD].all(axis=0)
        lead = times[now + AHEAD] - times[now]
        past = tracks.select((now - HISTORY <= frame) & (frame <= now))
        velocity = (positions[now] - positions[now - 1]) / (times[now] - times[now - 1])
        forecasts = {"constant velocity": positions[now] + lead * velocity}
        for name, field in (("model", model), ("twin", model.without_neighbours())):
            future = sf.simulate(field, past, until=lead, every=lead, no_noise=True).to_pandas()
            end = future[future.time == future.time.max()]
            forecasts[name] = np.full_like(positions[now], np.nan)
            forecasts[name][end.id] = end[["x", "y"]]
        for name, forecast in forecasts.items():
            errors[name] += np.square(forecast - positions[now + AHEAD])[followed].sum(1).tolist()

    mse = {name: float(np.mean(values)) for name, values in errors.items()}
    scores = sf.evaluate(model, tracks.select(frame >= 0.8 * count))
    return chosen(model) | {
        **{f"MSE, {name}": value for name, value in mse.items()},
        "skill": 1 - mse["model"] / mse["constant velocity"],
        "social gain": 1 - mse["model"] / mse["twin"],
        **{
            f"by evaluate: {name}": scores.to_dict()[name]
            for name in ("skill", "social_gain", "social_gain_interval", "interaction")
        },
    }
