"""MATLAB files that hold one array of positions, shaped (frames, particles, d)."""

import io
import math
import struct
import zlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from swarmfield.data import Observations
from swarmfield.errors import InputError
from swarmfield.io.arrays import dense
from swarmfield.io.arrays.stores import is_hdf5, positive_number, store, texts
from swarmfield.io.formats import File, ReadOptions, parsing, require_bytes
from swarmfield.notes import note

_HEADER = 128
_COMPRESSED = 15
_NUMERIC_CLASSES = range(6, 16)
_COMPLEX_OR_LOGICAL = 0xA00
_ITEM_SIZES = {1: 1, 2: 1, 3: 2, 4: 2, 5: 4, 6: 4, 7: 4, 9: 8, 12: 8, 13: 8}
_OTHERS = {"time": ("time", "t"), "frame": ("frame",), "velocities": ("velocities",)}


@dataclass(frozen=True)
class _Variable:
    shape: tuple[int, ...]
    load: Callable[[], Any]


def recognises(file: File) -> bool:
    return file.start.startswith(b"MATLAB ") and file.start[126:128] in (b"IM", b"MI")


def read(file: File, options: ReadOptions) -> Observations:
    with parsing(file, "MATLAB"):
        variables = _version_7_3(file) if is_hdf5(file) else _version_5(file)
        name = _positions_name(file, variables)
        arrays = {"positions": variables[name].load()}
        for role, names in _OTHERS.items():
            if found := [variables[each] for each in names if each in variables]:
                value = found[0].load()
                arrays[role] = value.ravel() if value.ndim == 2 and 1 in value.shape else value
        rate = positive_number(variables["fps"].load()) if "fps" in variables else None
    if "time" in arrays and "time" not in variables and arrays["time"].size == 1:
        del arrays["time"]  # a loop's counter, saved with the workspace
    clock = ", and the times 't'" if "time" in arrays and "time" not in variables else ""
    note(f"{file}: the positions are {name!r}, of shape {variables[name].shape}{clock}.")
    rows = dense.from_arrays(str(file), arrays, options)
    return rows if "time" in arrays else replace(rows, frame_rate=rate)


def _positions_name(file: File, variables: dict[str, _Variable]) -> str:
    fitting = [
        name
        for name, each in variables.items()
        if len(each.shape) == 3 and each.shape[2] <= 3 and name != "velocities"
    ]
    if "positions" in variables or len(fitting) == 1:
        return "positions" if "positions" in variables else fitting[0]
    held = ", ".join(f"{name[:40]} {each.shape}" for name, each in list(variables.items())[:8])
    raise InputError(
        f"{file} has {len(fitting)} arrays shaped (frames, particles, d) with d up to 3; its "
        f"numeric variables are: {held or 'none'}. Save the right one under the name positions, "
        "outside any struct or cell, using permute if its axes are in another order."
    )


def _version_7_3(file: File) -> dict[str, _Variable]:
    """HDF5, in which the axes appear reversed."""
    arrays = store(file)

    def load(name: str) -> Any:
        return np.transpose(arrays[name])

    return {
        name: _Variable(arrays[f"{name}@shape"][::-1], partial(load, name))
        for name in arrays
        if f"{name}@shape" in arrays
        and not {"char", "cell", "logical"} & set(texts(arrays.get(f"{name}@MATLAB_class")))
    }


def _version_5(file: File) -> dict[str, _Variable]:
    """SciPy trusts each variable's stated type and size, so those are looked at here first."""
    from scipy.io import loadmat

    data = file.path.read_bytes()
    order = "<" if data[126:128] == b"IM" else ">"

    def load(name: str, element: bytes, count: int, kind: int, size: int) -> Any:
        require_bytes(file, 8 * count, len(element))
        if count * _ITEM_SIZES.get(kind, -1) != size or kind not in _ITEM_SIZES:
            raise ValueError(f"the size of {name} does not fit its shape")
        alone: Any = io.BytesIO(data[:_HEADER] + element)
        return loadmat(alone)[name]

    variables, at = {}, _HEADER
    while at < len(data):
        kind, size = struct.unpack_from(f"{order}II", data, at)
        element, at = data[at : at + 8 + size], at + 8 + size
        if at > len(data) or not size:
            raise ValueError("it ends inside a variable")
        top = zlib.decompressobj().decompress(element[8:], 1024) if kind == _COMPRESSED else element
        [flags] = struct.unpack_from(f"{order}I", top, 16)
        if flags & 0xFF in _NUMERIC_CLASSES and not flags & _COMPLEX_OR_LOGICAL:
            _, size, start, end = _tag(top, 24, order)
            shape = struct.unpack_from(f"{order}{size // 4}I", top, start)
            _, size, start, end = _tag(top, end, order)
            name = top[start : start + size].decode("latin-1")
            stated = _tag(top, end, order)[:2]
            variables[name] = _Variable(
                shape, partial(load, name, element, math.prod(shape), *stated)
            )
    return variables


def _tag(data: bytes, at: int, order: str) -> tuple[int, int, int, int]:
    """An element's type and size, where its content starts, and where the next element does."""
    kind, size = struct.unpack_from(f"{order}II", data, at)
    if kind >> 16:  # up to four bytes share a word with their tag
        return kind & 0xFFFF, kind >> 16, at + 4, at + 8
    return kind, size, at + 8, at + 8 + -(-size // 8) * 8
