"""The `schooling_frames.json` of Katz, Tunstrøm, Ioannou, Huepe and Couzin.

One object maps frame numbers to five lists: `px` and `py` in pixels, the track ids `onfish`, and
`vx` and `vy`, which are unit headings.
"""

import json
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from swarmfield.arrays import Floats
from swarmfield.data import FRAMES, Observations, Units
from swarmfield.errors import InputError
from swarmfield.io.formats import File, Format, ReadOptions
from swarmfield.io.tables.cells import as_labels
from swarmfield.notes import note

_FPS = 30.0  # of the data set; the file does not say
_LISTS = ("px", "py", "vx", "vy", "onfish")
_START = re.compile(rb'(\xef\xbb\xbf)?\s*\{.*?\{\s*"(p[xy]|v[xy]|onfish)"\s*:', re.S)
_REMEDY = f"Each frame needs the lists {', '.join(_LISTS)}, of one length."


def recognises(start: bytes) -> bool:
    return bool(_START.match(start))


def read(file: File, options: ReadOptions) -> Observations:
    rows = _in_frames(file)
    rate = "" if options.fps else f" Its rate of {_FPS:g} fps is assumed; pass `fps` for another."
    note(
        f"{file} is laid out like Katz et al.'s school, whose vx and vy are headings, so "
        f"velocities come from positions.{rate}"
    )
    return replace(rows, velocities=None)


def read_with_headings(path: Path, options: ReadOptions) -> Observations:
    """The headings stand where velocities would."""
    return options.in_seconds(_in_frames(File(path, path)))


def _in_frames(file: File) -> Observations:
    path = file.name
    try:
        stored = json.loads(file.path.read_bytes(), object_pairs_hook=_without_repeats)
    except (ValueError, RecursionError) as error:
        raise InputError(
            f"{path} is not sound JSON ({error}). Download or save it again."
        ) from None
    if not isinstance(stored, dict):
        raise InputError(f"{path} is not one object of frames. {_REMEDY}")
    tables = [_frame(path, key, frame) for key, frame in stored.items()]
    sizes = [len(table) for table in tables]
    table = np.concatenate([np.empty((0, len(_LISTS))), *tables])
    frames = np.repeat([float(key) for key in stored], sizes)
    return Observations(
        str(path),
        table[:, :2],
        time=frames,
        id=as_labels(table[:, 4]),
        velocities=table[:, 2:4],
        units=Units(length="px", time=FRAMES),
        frame_rate=_FPS,
        place=lambda row: f"frame {frames[row]:.0f}",
    )


def _without_repeats(pairs: list[tuple[str, object]]) -> dict[str, object]:
    merged = dict(pairs)
    if len(merged) < len(pairs):
        keys = pd.Index([key for key, _ in pairs])
        raise ValueError(f"the key {keys[keys.duplicated()][0][:20]!r} appears twice")
    return merged


def _frame(path: Path, key: str, frame: object) -> Floats:
    """(fish, lists), with NaN for null."""
    where = f"{path}, frame {key[:20]!r}"
    if not (key.isascii() and key.isdecimal() and len(key) < 16):
        raise InputError(f"{where}: that is no frame number. Give each frame a whole number.")
    columns = []
    for name in _LISTS:
        values = frame.get(name, "") if isinstance(frame, dict) else ""
        if values is None or type(values) in (int, float):  # how MATLAB writes a list of one
            values = [values]
        if not isinstance(values, list):
            raise InputError(f"{where}: there is no list {name}. {_REMEDY}")
        for value in values if set(map(type, values)) - {float} else ():
            exact = type(value) is int and abs(value) <= 2**53
            if not (value is None or type(value) is float or exact):
                raise InputError(
                    f"{where}: {name} holds {str(value)[:40]!r}. Give numbers or null."
                )
        columns.append(np.array(values, dtype=np.float64))
    if len({len(column) for column in columns}) > 1:
        lengths = ", ".join(str(len(column)) for column in columns)
        raise InputError(f"{where}: the lists have lengths {lengths}. {_REMEDY}")
    ids = columns[4][~np.isnan(columns[4])]
    if (odd := ids[(np.abs(ids) > 2**53) | (ids != np.trunc(ids))]).size:
        raise InputError(f"{where}: onfish holds {odd[0]:g}. Give whole numbers as ids.")
    return np.column_stack(columns)


FORMAT = Format(priority=20, recognises=lambda file: recognises(file.start), read=read)
