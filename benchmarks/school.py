"""A real school: about 800 sunbleak, milling and reversing.

The recording is from Walter and Couzin, "TRex, a fast multi-animal tracking system with markerless
identification, and 2D estimation of posture and visual fields" (doi:10.17617/3.4y, CC BY 4.0).
The forecasts are scored here, not by `evaluate`, and each is given nothing but the past.
"""

import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
from scipy.spatial import KDTree

import swarmfield as sf
from benchmarks import realism
from benchmarks.measuring import fastest, peak_gigabytes
from benchmarks.recordings import recording
from benchmarks.simulated import Figures, chosen
from swarmfield.arrays import Floats

AHEAD = 10  # frames in the horizon of 1 s
HISTORY = 20


def school(seed: int) -> Figures:
    path = recording("sunbleak/reversals.npz")
    tracks = sf.read(path)
    frame, count = tracks.frame_of_row, tracks.frame_count
    model = sf.fit(tracks.select(frame < 0.7 * count), seconds=240, horizon=1, seed=seed)
    scores = sf.evaluate(model, tracks.select(frame >= 0.8 * count)).to_dict()
    names = ("skill", "linear_skill", "energy_skill", "social_gain_interval", "interaction")
    return chosen(model) | {
        **forecast_scores(model, tracks, range(int(0.8 * count), count - AHEAD, 10), seed),
        **{f"by evaluate: {name}": scores[name] for name in names},
        **_report(model, path),
    }


def forecast_scores(model: sf.Model, tracks: sf.Tracks, starts: range, seed: int) -> Figures:
    with np.load(tracks.source) as stored:
        positions, times = stored["positions"].astype(float), stored["time"]
    steps = np.linalg.norm(np.diff(positions, axis=0), axis=-1)
    plausible = steps <= 5 * np.nanmedian(steps)
    fields = {"model": model, "non-interacting baseline": model.without_neighbours()}
    errors: dict[str, list[float]] = {name: [] for name in (*fields, "constant velocity")}
    covered = []
    for now in starts:
        followed = np.flatnonzero(plausible[now - 1 : now + AHEAD].all(axis=0))
        lead, truth = times[now + AHEAD] - times[now], positions[now + AHEAD, followed]
        past = tracks.select((now - HISTORY <= tracks.frame_of_row) & (tracks.frame_of_row <= now))
        ahead = partial(sf.forecast, tracks=past, until=lead, every=lead, seed=seed, quiet=True)
        velocity = (positions[now] - positions[now - 1]) / (times[now] - times[now - 1])
        forecasts = {"constant velocity": (positions[now] + lead * velocity)[followed]}
        for name, field in fields.items():
            forecasts[name] = ahead(field).set_index("id").loc[followed, ["x", "y"]].to_numpy()
        for name, forecast in forecasts.items():
            errors[name] += np.square(forecast - truth).sum(1).tolist()
        draws = ahead(model, samples=19).groupby("id")[["x", "y"]]
        covered.append((draws.min().loc[followed] <= truth) & (truth <= draws.max().loc[followed]))

    mse = {name: float(np.mean(values)) for name, values in errors.items()}
    return {
        **{f"MSE, {name}": value for name, value in mse.items()},
        "over constant velocity's": mse["model"] / mse["constant velocity"],
        "social gain": 1 - mse["model"] / mse["non-interacting baseline"],
        "coverage": float(np.concatenate(covered).mean()),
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
    path = recording("sunbleak/milling.npz")
    tracks = sf.read(path, arena="box:3,3,117,122")
    model = sf.fit(tracks, seconds=240, seed=seed)
    with np.load(path) as stored:
        positions = stored["positions"][::4].astype(float)
    recorded = _statistics(positions)

    def continued(field: sf.Model, seed: int) -> Floats:
        run = sf.simulate(field, tracks, until=60, every=0.1, seed=seed)
        return run.positions.reshape(run.frame_count, -1, 2)

    runs = np.array([continued(model, seed + n) for n in range(5)])  # a divergence would raise
    simulated = np.array([_statistics(run[300:]) for run in runs])
    lone_run = continued(model.without_neighbours(), seed)
    figures, alone = chosen(model), _statistics(lone_run[300:])
    distances = [realism.distances(positions, run[300:]) for run in (*runs, lone_run)]
    halves = realism.distances(*np.array_split(positions, 2))
    for name, between_halves in halves.items():
        *own, without = (round(each[name], 3) for each in distances)
        figures[f"distance in {name}, 5 runs"] = own
        figures[f"distance in {name}, without neighbours"] = without
        figures[f"distance in {name}, between the halves"] = between_halves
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
