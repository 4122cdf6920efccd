"""Arrays shaped ([trials,] frames, particles, d): in memory, as .npy, or as .npz."""

import tokenize
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from swarmfield.arrays import Floats
from swarmfield.errors import InputError
from swarmfield.formats.options import ReadOptions
from swarmfield.notes import note
from swarmfield.tracks.assembly import Observations
from swarmfield.tracks.labels import Labels, coded
from swarmfield.tracks.table import Units

_NAMES = ("positions", "time", "frame", "velocities")
_DAMAGE = (ValueError, EOFError, MemoryError, zipfile.BadZipFile, zlib.error, tokenize.TokenError)


def recognises(start: bytes) -> bool:
    return start.startswith((b"\x93NUMPY", b"PK\x03\x04"))


def read(path: Path, options: ReadOptions) -> Observations:
    try:
        with path.open("rb") as file:
            stored = np.load(file, allow_pickle=False)
            if isinstance(stored, np.ndarray):
                stored = {"positions": stored}
            held = list(stored)
            arrays = {name: stored[name] for name in _NAMES if name in held}
    except _DAMAGE as error:
        if "pickle" in str(error):
            raise InputError(
                f"{path} holds pickled Python objects, which could run code and are not opened. "
                "Export the positions as a plain array or as CSV."
            ) from None
        raise InputError(f"{path} is not a whole NumPy file ({error}). Save it again.") from None
    if "positions" not in arrays:
        raise InputError(
            f"{path} has no array named 'positions'; it holds {', '.join(held[:8]) or 'nothing'}. "
            "Save it with numpy.savez(path, positions=...), or a workbook as CSV."
        )
    return observations(str(path), arrays, options)


def observations(
    source: str, arrays: Mapping[str, ArrayLike], options: ReadOptions
) -> Observations:
    if options.names or options.headings:
        raise InputError(f"{source} is an array, which has no columns to name. Drop --columns.")
    positions = _numbers(source, "positions", arrays["positions"])
    if positions.ndim not in (3, 4) or not positions.size:
        raise InputError(
            f"{source}: the positions have shape {positions.shape}. Give (frames, particles, d) "
            "or (trials, frames, particles, d), with a last axis even when d is 1."
        )
    velocities = None
    if "velocities" in arrays:
        velocities = _numbers(source, "velocities", arrays["velocities"])
        if velocities.shape != positions.shape:
            raise InputError(
                f"{source}: the velocities have shape {velocities.shape}. Give them the shape of "
                f"the positions, {positions.shape}, with NaN where they are unknown."
            )
    trials, frames, particles, d = (1, *positions.shape)[-4:]
    if d > 3 and particles in (2, 3):
        note(
            f"{source}: read as {particles} particles in {d} dimensions. If it is the other way "
            "round, swap the array's last two axes."
        )
    time, unit = _clock(source, arrays, options, (trials, frames))

    def labels(count: int, run: int) -> Labels:
        codes = np.resize(np.repeat(np.arange(count), run), trials * frames * particles)
        return coded(codes, np.arange(count))

    return Observations(
        source,
        positions.reshape(-1, d),
        time=np.repeat(time.ravel(), particles),
        trial=labels(trials, frames * particles) if positions.ndim == 4 else None,
        id=labels(particles, 1),
        velocities=None if velocities is None else velocities.reshape(-1, d),
        units=Units(time=unit),
        place=lambda row: f"frame {row // particles % frames}",
    )


def _numbers(source: str, name: str, values: ArrayLike) -> Floats:
    array = np.asanyarray(values)
    if array.dtype.kind not in "iuf":
        raise InputError(f"{source}: the {name} array holds {array.dtype}. Give real numbers.")
    return np.where(np.ma.getmaskarray(array), np.nan, np.asarray(array, dtype=np.float64))


def _clock(
    source: str, arrays: Mapping[str, ArrayLike], options: ReadOptions, shape: tuple[int, int]
) -> tuple[Floats, str | None]:
    name = "time" if "time" in arrays else "frame"
    stamps = _numbers(source, name, arrays.get(name, np.arange(shape[1])))
    if stamps.shape not in (shape, shape[1:]):
        raise InputError(
            f"{source}: {name} has shape {stamps.shape}, but there are {shape[1]} frames. "
            "Give one value a frame."
        )
    stamps = np.broadcast_to(stamps, shape)
    if not np.isfinite(stamps).all():
        frame = np.argwhere(~np.isfinite(stamps))[0, 1]
        raise InputError(f"{source}, frame {frame}: {name} is not finite. Give every frame one.")
    if name == "frame":
        return options.clock(stamps)
    if options.fps is not None:
        note(f"{source}: --fps is not used, since the file has its own times.")
    return stamps, None
