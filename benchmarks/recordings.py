"""Real recordings as arrays (frames, individuals, 2), with NaN for whoever is unseen."""

import os
import sys
from pathlib import Path

import numpy as np
import pandas as pd

import swarmfield as sf
from benchmarks import truths
from swarmfield.arrays import Floats


def recording(name: str) -> Path:
    path = Path(os.environ.get("SWARMFIELD_DATA", ""), name)
    if not path.exists():
        sys.exit(f"Set SWARMFIELD_DATA to the folder that holds {name}.")
    return path


def as_array(trial: pd.DataFrame, every: float) -> Floats:
    frame = np.round((trial.time - trial.time.min()) / every).astype(int)
    individual, ids = pd.factorize(trial.id, sort=True)
    positions = np.full((frame.max() + 1, len(ids), 2), np.nan)
    positions[frame, individual] = trial[["x", "y"]]
    return positions


def forecasts(
    model: sf.Model,
    pasts: Floats,
    every: float,
    frames: int,
    kinds: np.ndarray | None = None,
    samples: int | None = None,
    seed: int = 0,
    given: Floats | None = None,
) -> Floats:
    """From pasts (windows, frames, individuals, 2), the same for each draw along a first axis.

    `given` has the paths to impose in the frames that follow, and NaN for everyone else.
    """
    table = truths.table(pasts, every=every).dropna()
    if kinds is not None:
        table["kind"] = kinds[table.id]
    paths = None if given is None else truths.table(given, every=every).dropna()
    if paths is not None:
        paths = paths.assign(time=paths.time + pasts.shape[1] * every, kind=kinds[paths.id])
    clock = {"until": frames * every, "every": every}
    future = sf.forecast(model, table, **clock, samples=samples, given=paths, seed=seed, quiet=True)
    found = np.full((samples or 1, len(pasts), frames, *pasts.shape[2:]), np.nan)
    lead = np.round(future.time / every).astype(int) - pasts.shape[1]
    places = (future.get("sample", 0), future.trial.astype(int), lead, future.id.astype(int))
    found[places] = future[["x", "y"]]
    return found
