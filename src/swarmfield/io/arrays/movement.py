"""Datasets of the `movement` package, known by their shape, so that xarray is not needed.

`position` has the dimensions time, space, and optionally keypoint(s) and individual(s).
"""

from dataclasses import replace
from typing import Any

import numpy as np

from swarmfield.data import FRAMES, Observations, Units
from swarmfield.data.units import canonical_unit
from swarmfield.errors import InputError
from swarmfield.io.arrays import dense
from swarmfield.io.arrays.stores import positive_number, texts
from swarmfield.io.formats import ReadOptions

_AXES = ("time", "individual", "keypoint", "space")


def recognises(source: object) -> bool:
    return all(hasattr(source, name) for name in ("dims", "coords", "attrs"))


def read(source: str, dataset: Any, options: ReadOptions) -> Observations:
    array = dataset["position"] if "position" in getattr(dataset, "data_vars", ()) else dataset
    dims = {str(name).removesuffix("s"): name for name in array.dims}
    if hasattr(array, "data_vars") or not {"time", "space"} <= dims.keys() <= set(_AXES):
        raise InputError(
            f"{source} has no 'position' over time, space, keypoints and individuals; its "
            f"dimensions are {', '.join(map(str, array.dims))}. Select one view, or rename them."
        )
    poses = dense.numbers(source, "position", array.values)
    poses = poses.transpose([list(dims).index(axis) for axis in _AXES if axis in dims])
    poses = np.expand_dims(poses, [n for n, axis in enumerate(_AXES) if axis not in dims])

    def along(axis: str) -> Any:
        # A dimension that was selected away leaves its one name behind.
        name = next((name for name in (axis, f"{axis}s") if name in array.coords), None)
        return array.coords[name].values if name else np.arange(poses.shape[_AXES.index(axis)])

    individuals = texts(along("individual"))
    kept = dense.animals(source, individuals)
    poses = poses[:, kept][..., np.argsort(along("space"))]
    posed = "keypoint" in dims or {"keypoint", "keypoints"} & set(array.coords)
    points = texts(along("keypoint")) if posed else ["centre"]
    positions, point = dense.body_position(source, poses, points, options)

    time = dense.timestamps(source, "time", along("time"), (1, len(poses)))
    rate = positive_number(dataset.attrs.get("fps"))
    unit = canonical_unit(str(dataset.attrs.get("time_unit") or ""))
    if unit == "s" and rate and np.allclose(time * rate, np.round(time * rate), rtol=0, atol=1e-6):
        time, unit = np.round(time * rate), FRAMES
    units = Units(canonical_unit(str(dataset.attrs.get("space_unit") or "")), unit)
    rows = dense.on_grid(source, positions, units, time, [individuals[n] for n in kept])
    return replace(rows, point=point, frame_rate=rate)
