"""Frames of atoms in a box, as simulation programs write them."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from swarmfield.arrays import Floats
from swarmfield.data import FRAMES, Labels, Observations, Units, coded
from swarmfield.errors import InputError
from swarmfield.geometry import Flat, Periodic, Space
from swarmfield.io.formats import ReadOptions
from swarmfield.io.tables.cells import as_labels
from swarmfield.notes import note


@dataclass(frozen=True)
class Frame:
    first_line: int  # of its atoms
    step: float
    time: float  # NaN if it is not stated
    edges: Floats  # of the box, as rows
    periodic: list[bool]
    positions: Floats  # (atoms, 3), with z = 0 if there is none
    velocities: Floats | None
    ids: Floats | None
    kinds: NDArray[np.str_] | None
    units: Units | None = None

    @property
    def lengths(self) -> Floats:
        return np.diag(self.edges)


def is_tilted(edges: Floats) -> bool:
    return bool((edges != np.diag(np.diag(edges))).any())


def observations(source: str, frames: Sequence[Frame], options: ReadOptions) -> Observations:
    sizes = [len(frame.positions) for frame in frames]
    if not sum(sizes):
        return Observations(source, np.empty((0, 3)))
    positions = np.concatenate([frame.positions for frame in frames])
    d = 3 if np.ptp(positions[:, 2]) else 2
    if d == 2:
        note(f"{source}: z is absent or never varies, so the atoms are read in 2-D.")
    space = None if options.space_given else _space(source, frames, d)

    units = next((frame.units for frame in frames if frame.units), Units())
    given = [frame.velocities for frame in frames if frame.velocities is not None]
    velocities = np.concatenate(given)[:, :d] if len(given) == len(frames) else None
    clock, steps = np.array([(frame.time, frame.step) for frame in frames]).T
    if options.fps is not None:  # steps in a unit of the simulation's own time, not in a second
        if np.isfinite(clock).any() and not np.allclose(clock, steps / options.fps, atol=0):
            note(f"{source}: `fps={options.fps:g}` overrides the times that it states.")
        clock = steps / options.fps
    elif not np.isfinite(clock).all():
        clock, units = steps, Units(units.length, FRAMES)
        if len(frames) > 1:
            unused = "" if velocities is None else ", which also lets its velocities be used"
            note(f"{source}: a frame here is one time step. Set `fps` to 1 / timestep{unused}.")
            velocities = None
    kinds = [frame.kinds for frame in frames if frame.kinds is not None]
    lines = np.concatenate([f.first_line + np.arange(len(f.positions)) for f in frames])
    return Observations(
        source,
        positions[:, :d],
        time=np.repeat(clock, sizes),
        id=_ids(source, frames, clock, space or Flat(), d),
        velocities=velocities,
        kind=as_labels(np.concatenate(kinds)) if len(kinds) == len(frames) else None,
        units=units,
        place=lambda row: f"line {lines[row]} (step {np.repeat(steps, sizes)[row]:.0f})",
        frame_rate=options.fps,
        space=space,
    )


def _space(source: str, frames: Sequence[Frame], d: int) -> Space | None:
    first = frames[0]
    periodic = np.array(first.periodic[:d])
    for frame in frames:
        change = np.abs(frame.lengths / first.lengths - 1)[:d][periodic]
        if is_tilted(frame.edges) and any(frame.periodic[:d]):
            fault = "is periodic and tilted (triclinic)"
        elif not (frame.lengths[:d][periodic] > 0).all():
            fault = "has no width"
        elif frame.periodic != first.periodic or (change > 1e-9).any():
            fault = f"has changed from {_sides(first, d)} to {_sides(frame, d)}"
        else:
            continue
        raise InputError(
            f"{source}, step {frame.step:.0f}: the box {fault}, and distances across its faces "
            "would be wrong. Dump a run in a fixed upright box, or choose the periods yourself: "
            f"`periodic='{','.join(['none'] * d)}'` ignores the faces."
        )
    if not periodic.any():
        return None
    space = Periodic([float(first.lengths[n]) if periodic[n] else None for n in range(d)])
    note(f"{source} states {space}. Pass `periodic` to set another.")
    return space


def _sides(frame: Frame, d: int) -> str:
    return " x ".join(f"{length:.10g}" for length in frame.lengths[:d])


def _ids(
    source: str, frames: Sequence[Frame], clock: Floats, space: Space, d: int
) -> Labels | None:
    if any(frame.ids is not None for frame in frames):
        ids = [np.full(len(f.positions), np.nan) if f.ids is None else f.ids for f in frames]
        return as_labels(np.concatenate(ids))
    if _keeps_its_order(frames, space, d):
        note(
            f"{source} has no ids, but each row moves little, so rows are taken for the same atoms."
        )
        count = len(frames[0].positions)
        return coded(np.tile(np.arange(count), len(frames)), np.arange(count) + 1)
    if len(np.unique(clock)) < len(clock):
        raise InputError(f"{source} has no ids and repeats a step. Delete the repeat, or dump id.")
    note(f"{source} has no ids, and its rows change places, so no atom can be followed. Dump id.")
    return None


def _keeps_its_order(frames: Sequence[Frame], space: Space, d: int) -> bool:
    """Whether nearly every row stays nearer to its last position than any other row comes."""
    for before, after in pairwise(frame.positions[:, :d] for frame in frames):
        if before.shape != after.shape or not np.isfinite([before, after]).all():
            return False
        _, nearest = space.tree(after).query(before)
        if np.mean(nearest == np.arange(len(before))) < 0.9:
            return False
    return True
