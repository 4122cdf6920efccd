"""The positions among a file's named arrays, with their axes in any order."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from swarmfield.arrays import Floats
from swarmfield.data import Observations
from swarmfield.errors import InputError
from swarmfield.io.arrays import dense
from swarmfield.io.arrays.stores import store
from swarmfield.io.formats import File, ReadOptions
from swarmfield.notes import note

Shapes = Mapping[str, tuple[int, ...]]

_AXES = {  # in the order that they are brought into
    "trial": "trials run runs",
    "frame": "frames time t",
    "id": "ids individual individuals particle particles track tracks animal animals",
    "point": "points node nodes keypoint keypoints bodypart bodyparts",
    "xy": "xyz x d space coordinate coordinates coords",
}
_BESIDE = ("velocities", "time", "frame")


def read(file: File, options: ReadOptions) -> Observations:
    """From an npy, npz, pickle or HDF5 file."""
    arrays = store(file)
    plain = "positions" in arrays and options.variable is None
    names = ["positions"] if plain else chosen(file, arrays.shapes(), options)
    folder = names[0][: names[0].rfind("/") + 1]
    # What lies in the same group of an HDF5 file comes before what lies at its root.
    beside = {role: at + role for at in ("", folder) for role in _BESIDE if at + role in arrays}
    found = {role: arrays[name] for role, name in beside.items()}
    return oriented(str(file), [arrays[name] for name in names], found, options)


def chosen(file: File, shapes: Shapes, options: ReadOptions) -> list[str]:
    """The array of positions, or one for each coordinate."""
    held = ", ".join(f"{name[:60]} {shape}" for name, shape in list(shapes.items())[:12])
    held = held + ", ..." * (len(shapes) > 12) or "nothing"
    if options.variable is not None:
        names = [name.strip().strip("/") for name in options.variable.split(",")]
        if unknown := [name for name in names if name not in shapes]:
            raise InputError(f"{file} has no `variable` named {unknown[0]!r}; it holds {held}.")
        return names
    if "positions" in shapes:
        return ["positions"]
    axes = parse_axes(options.axes) if options.axes else ["frame", "id", "xy"]
    fitting = [
        name
        for name, shape in shapes.items()
        if len(shape) == len(axes) and name not in _BESIDE
        if "xy" not in axes or shape[axes.index("xy")] <= 3
    ]
    if len(fitting) != 1:
        raise InputError(
            f"{file} has no array named 'positions', and {len(fitting)} arrays shaped "
            f"({', '.join(axes)}); it holds {held}. Choose one with `variable`, and give the order "
            "of its axes, as in `axes='id,xy,frame'`."
        )
    note(f"{file}: the positions are {fitting[0]!r}, of shape {shapes[fitting[0]]}.")
    return fitting


def parse_axes(text: str) -> list[str]:
    spellings = {word: axis for axis, words in _AXES.items() for word in (axis, *words.split())}
    axes = [spellings.get(word.strip().lower(), "") for word in str(text).split(",")]
    if "" in axes or len(set(axes)) < len(axes) or "frame" not in axes:
        raise InputError(
            f"`axes` is {text!r}. Name each axis of the array once, in order, from "
            f"{', '.join(_AXES)}, as in `axes='id,xy,frame'`. One of them must be frame."
        )
    return axes


def oriented(
    source: str, coordinates: list[Any], beside: Mapping[str, Any], options: ReadOptions
) -> Observations:
    """From one array of positions or one for each coordinate, and any velocities and clock."""
    if len(coordinates) == 1 and options.axes is None:
        return dense.from_arrays(source, {**beside, "positions": coordinates[0]}, options)
    parts = [dense.numbers(source, "positions", each) for each in coordinates]
    axes = parse_axes(options.axes or ("frame" if parts[0].ndim == 1 else "frame,id"))
    if len(parts) > 1 and ("xy" in axes or len({part.shape for part in parts}) > 1):
        raise InputError(
            f"{source}: with a `variable` for each coordinate, they must have one shape, and "
            f"`axes` no xy. Their shapes are {' and '.join(str(part.shape) for part in parts)}."
        )
    poses = np.concatenate([_in_our_order(source, part, axes) for part in parts], axis=-1)
    points = [str(n) for n in range(poses.shape[3])]
    positions, point = dense.body_position(source, poses, points, options)
    trials = slice(None) if "trial" in axes else 0
    arrays = {name: beside[name] for name in ("time", "frame") if name in beside}
    if "velocities" in beside and len(parts) == 1 and "point" not in axes:
        velocities = dense.numbers(source, "velocities", beside["velocities"])
        arrays["velocities"] = _in_our_order(source, velocities, axes)[trials, :, :, 0]
    rows = dense.from_arrays(source, {**arrays, "positions": positions[trials]}, options)
    return replace(rows, point=point) if "point" in axes else rows


def _in_our_order(source: str, array: Floats, axes: list[str]) -> Floats:
    """(trials, frames, particles, points, d), with a length of 1 for each axis that it lacks."""
    if array.ndim != len(axes):
        raise InputError(
            f"{source}: the array has shape {array.shape}, and `axes` names {len(axes)} axes: "
            f"{', '.join(axes)}. Name each of its axes, from {', '.join(_AXES)}."
        )
    array = array.transpose([axes.index(axis) for axis in _AXES if axis in axes])
    return np.expand_dims(array, [n for n, axis in enumerate(_AXES) if axis not in axes])
