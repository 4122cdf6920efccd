"""MATLAB files. Version 7.3 is HDF5, in which the axes appear reversed."""

import math
import pickle
import subprocess
import sys
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from swarmfield.data import Observations
from swarmfield.errors import InputError
from swarmfield.io.arrays.stores import is_hdf5, positive_number, store, texts
from swarmfield.io.arrays.variables import Shapes, chosen, oriented
from swarmfield.io.formats import File, ReadOptions, parsing, require_bytes
from swarmfield.notes import note

_Loader = Callable[[list[str]], dict[str, Any]]
_NOT_NUMBERS = {"char", "cell", "logical", "struct", "object", "function", "opaque", "sparse"}
_BESIDE = ("velocities", "frame", "t", "time", "fps")
# SciPy's reader crashes Python on some damaged files, so it has a process of its own.
_LOADMAT = (
    "import pickle, sys, scipy.io\n"
    "found = scipy.io.loadmat(sys.argv[1], appendmat=False, variable_names=sys.argv[2:])\n"
    "pickle.dump(found, sys.stdout.buffer)"
)


def recognises(file: File) -> bool:
    return file.start.startswith(b"MATLAB ") and file.start[126:128] in (b"IM", b"MI")


def read(file: File, options: ReadOptions) -> Observations:
    with parsing(file, "MATLAB"):
        shapes, load = _version_7_3(file) if is_hdf5(file) else _version_5(file, options)
        names = chosen(file, shapes, options)
        struct = names[0][: names[0].rfind(".") + 1]
        places = {role: at + role for at in ("", struct) for role in _BESIDE if at + role in shapes}
        found = load([*names, *places.values()])
    coordinates = [found[name] if options.axes else _plain(found[name]) for name in names]
    beside = {role: _plain(found[name]) for role, name in places.items()}
    # Any other t is a loop's counter or the like, saved with the workspace.
    times = np.shape(beside.get("t", 0))
    if "time" not in beside and times[-1:] > (1,) and times[-1] in coordinates[0].shape:
        note(f"{file}: the times are 't'.")
        beside["time"] = beside["t"]
    rows = oriented(str(file), coordinates, beside, options)
    return (
        rows if "time" in beside else replace(rows, frame_rate=positive_number(beside.get("fps")))
    )


def _plain(array: Any) -> Any:
    """MATLAB stores a vector as a matrix."""
    return array.ravel() if array.ndim == 2 and 1 in array.shape else array


def _version_7_3(file: File) -> tuple[Shapes, _Loader]:
    arrays = store(file)
    shapes = {
        name.replace("/", "."): shape[::-1]
        for name, shape in arrays.shapes().items()
        if name[0] != "#" and _NOT_NUMBERS.isdisjoint(texts(arrays.get(f"{name}@MATLAB_class")))
    }
    return shapes, lambda names: {n: np.transpose(arrays[n.replace(".", "/")]) for n in names}


def _version_5(file: File, options: ReadOptions) -> tuple[Shapes, _Loader]:
    from scipy.io import whosmat

    listed = whosmat(str(file.path), appendmat=False)
    shapes = {name: shape for name, shape, kind in listed if kind not in _NOT_NUMBERS}
    for name, _, kind in listed:
        if kind == "cell" and (name == options.variable or len(listed) == 1):
            raise InputError(
                f"{file}: {name[:60]!r} is a cell array, which is not read. Join its cells into "
                f"one array, as with cat(3, {name[:60]}{{:}}), and save that."
            )
    # A struct must be loaded to be looked into, which is not done unless it may be needed.
    structs = [name for name, shape, kind in listed if kind == "struct" and shape == (1, 1)]
    needed = (
        "." in options.variable if options.variable else max(map(len, [(), *shapes.values()])) < 3
    )
    fields = _fields(_loaded(file, structs)) if needed and structs else {}

    def load(names: list[str]) -> dict[str, Any]:
        plain = [name for name in names if name not in fields]
        require_bytes(file, 8 * sum(math.prod(shapes[name]) for name in plain), file.size)
        return fields | (_loaded(file, plain) if plain else {})

    return shapes | {name: value.shape for name, value in fields.items()}, load


def _loaded(file: File, names: list[str]) -> dict[str, Any]:
    done = subprocess.run(
        [sys.executable, "-P", "-c", _LOADMAT, file.path, *names], capture_output=True
    )
    if done.returncode:
        raise ValueError(b"".join(done.stderr.splitlines()[-1:]).decode() or "it is damaged")
    found = pickle.loads(done.stdout)  # written just now by that process, and not by the file
    return {name: found[name] for name in names}


def _fields(values: dict[str, Any]) -> dict[str, Any]:
    """The arrays of numbers within structs, by names such as `data.xy`."""
    found = {}
    for name, value in values.items():
        if isinstance(value, np.ndarray) and value.dtype.kind in "iuf":
            found[name] = value
        elif isinstance(value, np.ndarray) and value.dtype.names and value.size == 1:
            found |= _fields({f"{name}.{key}": value[key].item() for key in value.dtype.names})
    return found
