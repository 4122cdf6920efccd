"""Reading a large CSV, beside `pandas.read_csv` of the same file.

Each reading runs in a process of its own, so that its peak memory is its own too.
"""

import tempfile
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow
import pyarrow.csv

import swarmfield as sf
from benchmarks.measuring import fastest, peak_gigabytes

ROWS = 10_000_000
PARTICLES = 1000


def reading(seed: int) -> dict[str, object]:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "tracks.csv")
        _apart(_write, path, ROWS // 10, seed, False)
        tenth, _ = _apart(_timed, "swarmfield", path)
        figures: dict[str, object] = {"rows": ROWS}
        for order, shuffled in (("in order", False), ("shuffled", True)):
            _apart(_write, path, ROWS, seed, shuffled)
            ours, peak = _apart(_timed, "swarmfield", path)
            theirs, _ = _apart(_timed, "pandas", path)
            figures |= {
                f"{order}: read, s": ours,
                f"{order}: pandas.read_csv, s": theirs,
                f"{order}: ratio": ours / theirs,
                f"{order}: peak memory of read, GB": peak,
            }
            if not shuffled:
                figures["time for ten times the rows"] = ours / tenth
    return figures


def _apart(work, *arguments):
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(work, *arguments).result()


def _write(path: Path, rows: int, seed: int, shuffled: bool) -> None:
    rng = np.random.default_rng(seed)
    frames = rows // PARTICLES
    x, y = rng.normal(size=(2, frames, PARTICLES)).cumsum(axis=1).reshape(2, -1)
    frame, ids = np.divmod(np.arange(len(x)), PARTICLES)
    table = pyarrow.table({"time": frame / 30, "id": ids, "x": x, "y": y})
    pyarrow.csv.write_csv(table.take(rng.permutation(len(x))) if shuffled else table, path)


def _timed(reader: str, path: Path) -> tuple[float, float]:
    read = sf.read if reader == "swarmfield" else pd.read_csv
    return fastest(lambda: read(path)), peak_gigabytes()
