"""Steering on the sphere. Each figure is from fresh samples, through the public `simulate`."""

import time

import numpy as np
import pandas as pd

import swarmfield as sf
from benchmarks import truths
from benchmarks.simulated import Figures
from swarmfield.arrays import Floats

UNTIL, STEPS = 2.0, 64


def swirl(seed: int) -> Figures:
    rng, centre = np.random.default_rng(seed), np.array([1, 0, 0.3])
    recorded, fresh = (
        truths.solve_first_order(
            truths.swirl, cap(centre, 0.6, shape, rng), UNTIL / STEPS, STEPS + 1
        )
        for shape in ((16, 500), (1, 2000))
    )
    model = sf.steer(as_tracks(recorded), pieces=16, seconds=240, seed=seed)
    summary = model.summary()
    by_pieces = {f"own report, W1 with {e['pieces']} pieces": e["w1"] for e in summary["history"]}
    reported = {
        f"own report, {k}": summary[k]
        for k in ("held_out_w1", "field_error", "baseline_field_error")
    }
    return by_pieces | reported | largest_w1(model, fresh)


def split(seed: int) -> Figures:
    rng, axes = np.random.default_rng(seed), np.eye(3)

    def ends() -> Floats:
        return np.vstack([cap(sign * axes[1], 0.2, (500,), rng) for sign in (1, -1)])

    start, fresh, wanted = *cap(axes[0], 0.2, (2, 1000), rng), ends()
    model = sf.steer(states(ends()), states(start), until=UNTIL, seconds=120, seed=seed)
    end = sf.simulate(model, states(fresh), until=UNTIL, every=UNTIL).positions[len(fresh) :]
    error, idle = sf.wasserstein(end, wanted), sf.wasserstein(fresh, wanted)
    return {
        "final W1": error,
        "doing nothing": idle,
        "ratio": error / idle,
        "between two samples of the target": sf.wasserstein(ends(), wanted),
    }


def turns(seed: int) -> Figures:
    rng, figures = np.random.default_rng(seed), {}
    for name, d, signs in (("two caps on S^2", 3, (1, -1)), ("one cap on S^7", 8, (1,))):
        recorded, fresh = (
            np.stack([turned(cap(s * np.eye(d)[0], 0.2, (size,), rng), 0.5 * s) for s in signs])
            for size in (1000, 2000)
        )
        found = largest_w1(sf.steer(as_tracks(recorded), seconds=60, seed=seed), fresh)
        figures |= {f"{name}: {key}": value for key, value in found.items()}
    return figures


def cap(centre: Floats, spread: float, shape: tuple[int, ...], rng: np.random.Generator) -> Floats:
    points = rng.normal(centre, spread, (*shape, len(centre)))
    return points / np.linalg.norm(points, axis=-1, keepdims=True)


def turned(points: Floats, rate: float, steps: int = STEPS) -> Floats:
    """(frames, particles, d), rotating in the plane of the first two axes."""
    plane = (points[:, 0] + 1j * points[:, 1]) * np.exp(
        1j * rate * np.linspace(0, UNTIL, steps + 1)
    )[:, None]
    frames = np.repeat(points[None], steps + 1, axis=0)
    frames[..., 0], frames[..., 1] = plane.real, plane.imag
    return frames


def as_tracks(flows: Floats) -> sf.Tracks:
    return sf.read(flows, fps=(flows.shape[1] - 1) / UNTIL, sphere=True)


def states(points: Floats) -> pd.DataFrame:
    return pd.DataFrame(points).add_prefix("x")


def largest_w1(model: sf.Model, flows: Floats) -> Figures:
    """Over every frame. The particles' mean distance from their own places bounds a frame's W1."""
    began = time.monotonic()
    start = sf.read(flows[:, :1], fps=1, sphere=True)
    run = sf.simulate(model, start, until=UNTIL, every=UNTIL / STEPS).positions
    seconds = time.monotonic() - began
    true, steered = (each.reshape(-1, *flows.shape[2:]) for each in (flows, run))
    largest = {}
    for name, moved in (("", steered), (", doing nothing", flows[:, 0].repeat(STEPS + 1, axis=0))):
        ceilings, found = np.linalg.norm(moved - true, axis=-1).mean(axis=1), 0.0
        for frame in np.argsort(-ceilings):
            if ceilings[frame] > found:
                found = max(found, sf.wasserstein(moved[frame], true[frame]))
        largest[f"largest W1{name}"] = found
    return largest | {"seconds to simulate": seconds}
