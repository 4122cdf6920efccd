"""LAMMPS text dumps. Steps are a clock like frames, and the box gives the periodic axes."""

from itertools import pairwise

import numpy as np
import pandas as pd

from swarmfield.arrays import Floats
from swarmfield.data.assembly import Observations
from swarmfield.data.labels import Labels, coded
from swarmfield.data.tracks import FRAMES, Units
from swarmfield.errors import InputError
from swarmfield.geometry import Flat, Periodic, Space
from swarmfield.io.cells import Cells
from swarmfield.io.file import File
from swarmfield.io.lammps_frames import Frame, frames
from swarmfield.io.options import ReadOptions
from swarmfield.notes import note

_STYLES = {
    "real": Units("angstrom", "fs"),
    "metal": Units("angstrom", "ps"),
    "si": Units("m", "s"),
    "cgs": Units("cm", "s"),
    "micro": Units("um", "us"),
    "nano": Units("nm", "ns"),
}


def recognises(file: File) -> bool:
    return file.start.lstrip(b"\xef\xbb\xbf \r\n").startswith(b"ITEM: ")


def read(file: File, options: ReadOptions) -> Observations:
    dump = list(frames(file))
    sizes = [len(frame.positions) for frame in dump]
    if not sum(sizes):
        return Observations(str(file), np.empty((0, 3)))
    positions = np.concatenate([frame.positions for frame in dump])
    d = 3 if np.ptp(positions[:, 2]) else 2
    if d == 2:
        note(f"{file}: z is absent or never varies, so the atoms are read in 2-D.")
    space = None if options.space_given else _box(file, dump, d)

    units = _STYLES.get(dump[0].style or "", Units())
    clock = np.array([frame.time for frame in dump])
    in_steps = options.fps is not None or not np.isfinite(clock).all()
    if in_steps:
        clock, units = np.array([frame.step for frame in dump]), Units(units.length, FRAMES)
    given = [frame.velocities for frame in dump if frame.velocities is not None]
    velocities = np.concatenate(given)[:, :d] if len(given) == len(dump) else None
    if in_steps and options.fps is None and len(dump) > 1:
        unused = "" if velocities is None else ", which also lets its velocities be used"
        note(f"{file}: a frame here is one time step. Pass `fps` as 1 / timestep{unused}.")
        velocities = None
    kinds = [frame.kinds for frame in dump if frame.kinds is not None]
    lines = np.concatenate([f.first_line + np.arange(len(f.positions)) for f in dump])
    return Observations(
        str(file),
        positions[:, :d],
        time=np.repeat(clock, sizes),
        id=_ids(file, dump, clock, space or Flat(), d),
        velocities=velocities,
        kind=_labels(np.concatenate(kinds)) if len(kinds) == len(dump) else None,
        units=units,
        place=lambda row: f"line {lines[row]}",
        space=space,
    )


def _box(file: File, dump: list[Frame], d: int) -> Space | None:
    first = dump[0]
    periodic = np.array(first.periodic[:d])
    for frame in dump:
        change = np.abs(frame.lengths / first.lengths - 1)[:d][periodic]
        if frame.tilted and any(frame.periodic[:d]):
            fault = "is periodic and tilted (triclinic)"
        elif not (frame.lengths[:d][periodic] > 0).all():
            fault = "has no width"
        elif frame.periodic != first.periodic or (change > 1e-9).any():
            fault = f"has changed from {_sides(first, d)} to {_sides(frame, d)}"
        else:
            continue
        raise InputError(
            f"{file}, step {frame.step:.0f}: the box {fault}, and distances across its faces "
            "would be wrong. Dump a run in a fixed upright box, or choose the periods yourself "
            f"with `periodic`; {','.join(['none'] * d)} ignores the faces."
        )
    if not periodic.any():
        return None
    space = Periodic(
        [float(n) if p else None for n, p in zip(first.lengths, periodic, strict=False)]
    )
    note(f"{file} states {space}. `periodic` sets another.")
    return space


def _sides(frame: Frame, d: int) -> str:
    return " x ".join(f"{length:.10g}" for length in frame.lengths[:d])


def _labels(values: object) -> Labels:
    return Cells(pd.Series(values), str).labels()


def _ids(file: File, dump: list[Frame], clock: Floats, space: Space, d: int) -> Labels | None:
    if any(frame.ids is not None for frame in dump):
        ids = [np.full(len(f.positions), np.nan) if f.ids is None else f.ids for f in dump]
        return _labels(np.concatenate(ids))
    if _keeps_its_order(dump, space, d):
        note(f"{file} has no ids, but each row moves little, so rows are taken for the same atoms.")
        count = len(dump[0].positions)
        return coded(np.tile(np.arange(count), len(dump)), np.arange(count) + 1)
    if len(np.unique(clock)) < len(clock):
        raise InputError(f"{file} has no ids and repeats a step. Delete the repeat, or dump id.")
    note(f"{file} has no ids, and its rows change places, so no atom can be followed. Dump id.")
    return None


def _keeps_its_order(dump: list[Frame], space: Space, d: int) -> bool:
    """Whether nearly every row stays nearer to its last position than any other row comes."""
    for earlier, later in pairwise(dump):
        before, after = earlier.positions[:, :d], later.positions[:, :d]
        if before.shape != after.shape or not np.isfinite([before, after]).all():
            return False
        _, nearest = space.tree(after).query(before)
        if np.mean(nearest == np.arange(len(before))) < 0.9:
            return False
    return True
