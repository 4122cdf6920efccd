"""The corridor protocol: people walk down a corridor and out through a door. Lengths are in cm.

A run is named uo-ENTRY-WIDTH-DOOR. The corridor's walls are x = 0 and x = WIDTH from y = 400 down
to the door, which is centred in a wall at y = -400. PedPy finds the crossings, so that swarmfield
does not mark its own work.
"""

import sys
from collections.abc import Iterable, Mapping
from pathlib import Path

import numpy as np
import pandas as pd
import shapely
from scipy.spatial import KDTree

from benchmarks.recordings import recording

FITTED = (
    "uo-050-180-180",
    "uo-100-180-180",
    "uo-145-180-180",
    "uo-180-180-070",
    "uo-180-180-095",
    "uo-180-180-120",
    "uo-180-180-180",
)
TESTED = ("uo-095-240-240", "uo-240-240-130", "uo-240-240-160", "uo-240-240-240")

EVERY = 1 / 16  # seconds between frames
RELEASE, START, DOOR, EXIT = 350, 300, -400, -520  # values of y
_TOP, _MOUTH, _BOTTOM = 900, 400, -700
_HALL, _HALF_WALL = 200, 10
_CLOSE = 15
_FASTEST = 300  # cm/s


def table(run: str) -> pd.DataFrame:
    """Its columns are time, id, x and y."""
    return pd.read_parquet(_path(run))


def widths(run: str) -> tuple[int, int]:
    """Of the corridor and of the door."""
    width, door = run.split("-")[2:]
    return int(width), int(door)


def outline(run: str) -> str:
    """As WKT."""
    width, door = widths(run)
    parts = [
        shapely.box(-_HALL, _MOUTH, width + _HALL, _TOP),
        shapely.box(0, DOOR + _HALF_WALL, width, _MOUTH),
        shapely.box((width - door) / 2, DOOR - _HALF_WALL, (width + door) / 2, DOOR + _HALF_WALL),
        shapely.box(-_HALL, _BOTTOM, width + _HALL, DOOR - _HALF_WALL),
    ]
    return shapely.union_all(parts).simplify(0).wkt


def exit_region(run: str) -> str:
    return f"box:{-_HALL},{_BOTTOM},{widths(run)[0] + _HALL},{EXIT}"


def write_outline(folder: Path, run: str) -> Path:
    path = folder / f"{run}.wkt"
    path.write_text(outline(run))
    return path


def write_study(folder: Path, runs: Iterable[str] = FITTED) -> Path:
    """A study table, with the outlines beside it. The files hold times, so it needs no `fps`."""
    folder.mkdir(parents=True, exist_ok=True)
    rows = [(_path(r).resolve(), write_outline(folder, r).name, exit_region(r)) for r in runs]
    pd.DataFrame(rows, columns=["path", "arena", "exit"]).to_csv(folder / "study.csv", index=False)
    return folder / "study.csv"


def given(run: str) -> pd.DataFrame:
    """Each person's rows before the first that is past y = 350."""
    rows = table(run).sort_values(["id", "time"])
    return rows[rows.y.groupby(rows.id).cummin() >= RELEASE].reset_index(drop=True)


def measures(rows: pd.DataFrame) -> dict[str, float]:
    """Of one recorded or simulated run, whose frames are evenly spaced.

    `flow` is in people a second through y = -400, over the middle 80% of those who pass, and
    `travel_time` is the median from y = 300 to there. `out` of the `people` reached the exit.
    `close` is the share of observations between the lines that are within 15 cm of another person.
    """
    every = float(np.median(np.diff(np.unique(rows.time))))
    rows = pd.DataFrame(
        {
            "id": pd.factorize(np.asarray(rows.id))[0],
            "frame": ((rows.time - rows.time.min()) / every).round().astype(int).to_numpy(),
            "x": rows.x.to_numpy(),
            "y": rows.y.to_numpy(),
        }
    ).sort_values(["id", "frame"], ignore_index=True)
    started, arrived = (every * frames for frames in _crossing_frames(rows, every))
    flow = np.nan
    if len(arrived) > 1:
        first, last = np.quantile(arrived, [0.1, 0.9])
        flow = 0.8 * (len(arrived) - 1) / (last - first)
    # A simulation drops a person on entering the exit, so their last row may be just short of it.
    out = rows.y.groupby(rows.id).min() < min(EXIT + _FASTEST * every, DOOR - _HALF_WALL)
    points = np.column_stack([rows.x, rows.y, 2 * _CLOSE * rows.frame])  # no two frames are close
    nearest = KDTree(points).query(points[rows.y.between(DOOR, START)], 2)[0][:, 1]
    return {
        "flow": float(flow),
        "travel_time": float((arrived - started).median()),
        "people": len(out),
        "out": int(out.sum()),
        "close": float(np.mean(nearest < _CLOSE)) if len(nearest) else np.nan,
    }


def errors(simulated: Mapping[str, float], recorded: Mapping[str, float]) -> dict[str, float]:
    """The relative errors of two results of `measures`."""
    names = ("flow", "travel_time")
    return {f"{name}_error": abs(simulated[name] / recorded[name] - 1) for name in names}


def _path(run: str) -> Path:
    return recording(f"corridors/{run}.parquet")


def _crossing_frames(rows: pd.DataFrame, every: float) -> list[pd.Series]:
    """The frame in which each id is first past the start, and past the door."""
    try:
        import pedpy
    except ImportError:
        sys.exit('This benchmark measures with PedPy. Install it with: pip install ".[peers]"')
    metres = pedpy.TrajectoryData(rows.assign(x=rows.x / 100, y=rows.y / 100), 1 / every)
    lines = (pedpy.MeasurementLine([(-10, y / 100), (10, y / 100)]) for y in (START, DOOR))
    found = (pedpy.compute_n_t(traj_data=metres, measurement_line=line)[1] for line in lines)
    return [each.set_index("id").frame for each in found]
