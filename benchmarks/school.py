"""A real school: about 800 sunbleak, milling and reversing.

The recording is from Walter and Couzin, "TRex, a fast multi-animal tracking system with markerless
identification, and 2D estimation of posture and visual fields" (doi:10.17617/3.4y, CC BY 4.0).
The forecasts are scored here, not by `evaluate`, and each is given nothing but the past.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from scipy.spatial import KDTree

import swarmfield as sf
from benchmarks.measuring import fastest, peak_gigabytes
from benchmarks.simulated import Figures, chosen
from swarmfield.arrays import Floats

AHEAD = 10  # frames in the horizon of 1 s
HISTORY = 20


def school(seed: int) -> Figures:
    path = _recording("reversals.npz")
    tracks = sf.read(path)
    frame, count = tracks.frame_of_row, tracks.frame_count
    model = sf.fit(tracks.select(frame < 0.7 * count), seconds=240, horizon=1, seed=seed)

    with np.load(path) as stored:
        positions, times = stored["positions"].astype(float), stored["time"]
    steps = np.linalg.norm(np.diff(positions, axis=0), axis=-1)
    plausible = steps <= 5 * np.nanmedian(steps)
    fields = {"model": model, "non-interacting baseline": model.without_neighbours()}
    errors: dict[str, list[float]] = {name: [] for name in (*fields, "constant velocity")}
    for now in range(int(0.8 * count), count - AHEAD, 10):
        followed = plausible[now - 1 : now + AHEAD].all(axis=0)
        lead = times[now + AHEAD] - times[now]
        past = tracks.select((now - HISTORY <= frame) & (frame <= now))
        velocity = (positions[now] - positions[now - 1]) / (times[now] - times[now - 1])
        forecasts = {"constant velocity": positions[now] + lead * velocity}
        for name, field in fields.items():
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
        "social gain": 1 - mse["model"] / mse["non-interacting baseline"],
        **{
            f"by evaluate: {name}": scores.to_dict()[name]
            for name in ("skill", "social_gain", "social_gain_interval", "interaction")
        },
        **_report(model, path),
    }


def _report(model: sf.Model, path: Path) -> Figures:
    with tempfile.TemporaryDirectory() as folder:
        model.save(Path(folder, "a.model"))
        words = [
            sys.executable,
            "-m",
            "swarmfield",
            "report",
            "a.model",
            path.resolve(),
            "--out",
            "a.html",
        ]
        taken = fastest(lambda: subprocess.run(words, cwd=folder, check=True), 1)
        size = Path(folder, "a.html").stat().st_size / 1e6
    return {"report, s": taken, "report, GB": peak_gigabytes(children=True), "report, MB": size}


def mill_rollout(seed: int) -> Figures:
    path = _recording("milling.npz")
    tracks = sf.read(path, arena="box:3,3,117,122")
    model = sf.fit(tracks, seconds=240, seed=seed)
    with np.load(path) as stored:
        recorded = _statistics(stored["positions"][::4].astype(float))

    def continued(field: sf.Model, seed: int) -> Floats:
        run = sf.simulate(field, tracks, until=60, every=0.1, seed=seed)
        return run.positions.reshape(run.frame_count, -1, 2)

    runs = np.array([continued(model, seed + n) for n in range(5)])  # a divergence would raise
    simulated = np.array([_statistics(run[300:]) for run in runs])
    alone = _statistics(continued(model.without_neighbours(), seed)[300:])
    figures = chosen(model)
    for n, name in enumerate(("rotation", "speed", "spacing")):
        figures[f"{name}, recorded"] = float(recorded[n])
        figures[f"{name}, 5 runs"] = simulated[:, n].round(3).tolist()
        figures[f"{name}, without neighbours"] = float(alone[n])
    outside = ((runs < 3) | (runs > (117, 122))).any(axis=-1)
    return figures | {"simulated points outside the tank": int(outside.sum())}


def _statistics(positions: Floats) -> Floats:
    """Rotation, median speed and median nearest distance, of (frames, fish, 2) every 0.1 s."""
    rotations, speeds, spacings = [], [], []
    for x, v in zip(positions[:-1], np.diff(positions, axis=0) / 0.1, strict=True):
        seen, moving = x[np.isfinite(x).all(axis=1)], np.linalg.norm(v, axis=1) > 0
        (rx, ry), (vx, vy) = (x[moving] - seen.mean(axis=0)).T, v[moving].T
        rotations.append(abs(np.mean((rx * vy - ry * vx) / np.hypot(rx, ry) / np.hypot(vx, vy))))
        speeds.append(np.hypot(vx, vy))
        spacings.append(KDTree(seen).query(seen, 2)[0][:, 1])
    return np.array([np.mean(rotations), *(np.median(np.hstack(s)) for s in (speeds, spacings))])


def _recording(name: str) -> Path:
    path = Path(os.environ.get("SWARMFIELD_DATA", ""), "sunbleak", name)
    if not path.exists():
        sys.exit(f"Set SWARMFIELD_DATA to the folder that holds sunbleak/{name}.")
    return path
