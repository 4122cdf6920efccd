"""Arrays of positions, ([trials,] frames, particles, d): what every array format comes to.

An array of poses has one more axis, of body points, which is first reduced to one position.
"""

import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from swarmfield.arrays import Floats
from swarmfield.data import FRAMES, Labels, Observations, Units, coded
from swarmfield.data.spare import Sheet, Spare
from swarmfield.errors import InputError
from swarmfield.io.formats import ReadOptions, require_dimensions, require_rows
from swarmfield.io.tables.cells import as_labels
from swarmfield.notes import note

LANDMARKS = "single"  # the individual under which DeepLabCut keeps points of no animal


def on_grid(
    source: str,
    positions: Floats,
    units: Units,
    time: Floats | None = None,
    names: Sequence[object] = (),
) -> Observations:
    """Frames count from 0 unless `time` is given, and so do particles unless each has a name."""
    if not positions.size:
        return Observations(source, np.empty((0, positions.shape[-1])))
    trials, frames, particles, d = (1, *positions.shape)[-4:]
    require_rows(source, trials * frames * particles)
    require_dimensions(source, d)
    time = np.arange(float(frames)) if time is None else time
    ids = particle_ids(names, particles)
    trial = coded(np.repeat(np.arange(trials), frames * particles), np.arange(trials))
    return Observations(
        source,
        positions.reshape(-1, d),
        time=np.repeat(np.broadcast_to(time, (trials, frames)).ravel(), particles),
        trial=trial if positions.ndim == 4 else None,
        id=coded(np.tile(ids.codes, trials * frames), ids.categories),
        units=units,
        place=lambda row: f"frame {row // particles % frames}",
    )


def particle_ids(names: Sequence[object], count: int) -> Labels:
    """The names if they tell all the particles apart, and else their indices."""
    ids = as_labels([str(name) for name in names])
    distinct = len(ids) == len(ids.categories) == count
    return ids if distinct else coded(np.arange(count), np.arange(count))


def from_arrays(source: str, arrays: Mapping[str, ArrayLike], options: ReadOptions) -> Observations:
    """From `positions`, and optionally `velocities` and `time` or `frame`."""
    positions = numbers(source, "positions", stored := arrays["positions"])
    if positions.ndim not in (3, 4) or not positions.size:
        raise InputError(
            f"{source}: the positions have shape {positions.shape}. Give (frames, particles, d) "
            "or (trials, frames, particles, d), or name its axes, as in `axes='frame,xy'`."
        )
    trials, frames, particles, d = (1, *positions.shape)[-4:]
    if is_tensor(stored):
        _check_tensor_axes(source, positions)
    if d > 3 and {frames, particles} & {2, 3} and not options.axes:
        note(
            f"{source}: read as {particles} particles in {d} dimensions. If its axes are in "
            "another order, name them, as in `axes='frame,xy,id'`."
        )
    counted = "time" not in arrays or (options.fps is not None and "frame" in arrays)
    name = "frame" if counted else "time"
    if counted and "time" in arrays:
        note(f"{source}: the clock comes from the frames and `fps`, not from its times.")
    time = timestamps(source, name, arrays.get(name, np.arange(frames)), (trials, frames))
    rows = on_grid(source, positions, Units(time=FRAMES if counted else None), time)
    if "velocities" not in arrays:
        return rows
    velocities = numbers(source, "velocities", arrays["velocities"])
    if velocities.shape != positions.shape:
        raise InputError(
            f"{source}: the velocities have shape {velocities.shape}. Give them the shape of "
            f"the positions, {positions.shape}, with NaN where they are unknown."
        )
    return replace(rows, velocities=velocities.reshape(-1, d))


def spare_arrays(source: str, arrays: Mapping[str, Any]) -> tuple[Spare, ...]:
    """The further arrays that have a number for each frame, or for each frame and particle."""
    grid, columns = tuple(np.shape(arrays["positions"])[:-1]), {}
    for index, (name, array) in enumerate(arrays.items()):
        if name in ("positions", "velocities", "time", "frame"):
            continue
        with suppress(ValueError, TypeError):  # a dict may hold anything else too
            if is_tensor(array):
                array = array.detach().cpu().double().numpy()
            if (values := np.asarray(array)).dtype.kind in "biuf":
                values = values[:, None] if values.ndim == 1 else values
                columns[index] = pd.Series(np.broadcast_to(values, grid).flatten())
    headings = [str(name) if n in columns else "" for n, name in enumerate(arrays)]
    return (Spare(source, int(np.prod(grid)), Sheet(source, headings, columns)),)


def is_tensor(value: object) -> bool:
    """Nobody can hold a tensor before torch has been imported, so it need not be imported here."""
    return isinstance(value, getattr(sys.modules.get("torch"), "Tensor", ()))


def _check_tensor_axes(source: str, positions: Floats) -> None:
    """`rollout` puts frames before trials and velocities beside positions, and arrays do not."""
    shape, remedy = positions.shape, "For the result of `rollout`, see the example under `read`."
    if len(shape) == 4 and shape[0] > 1:
        first = np.abs(np.diff(positions, axis=0)).mean()
        second = np.abs(np.diff(positions, axis=1)).mean() if shape[1] > 1 else np.inf
        if 0 < 2 * first < second:  # particles move less between frames than between trials
            raise InputError(
                f"{source}: the tensor of shape {shape} seems to have its frames first. Put the "
                f"trials first, with transpose(0, 1), or give a NumPy array if they are. {remedy}"
            )
    if len(shape) == 4 or shape[-1] > 3:
        axes = "trials, " * (len(shape) == 4) + "frames, particles, coordinates of position"
        note(f"{source}: the tensor of shape {shape} is read as ({axes}). {remedy}")


def numbers(source: str, name: str, values: Any) -> Floats:
    if is_tensor(values):
        values = values.detach().cpu()  # first, since some devices have no double precision
        values = (values.double() if values.is_floating_point() else values).numpy(force=True)
    array = np.asanyarray(values, dtype=object if isinstance(values, list) else None)
    if array.dtype.kind == "O" and all(type(item) in (int, float) for item in array.flat):
        array = np.array(array.tolist())
    if array.dtype.kind not in "iuf":
        raise InputError(f"{source}: the {name} array holds {array.dtype}. Give real numbers.")
    return np.where(np.ma.getmaskarray(array), np.nan, np.asarray(array, dtype=np.float64))


def timestamps(source: str, name: str, values: ArrayLike, shape: tuple[int, int]) -> Floats:
    """A finite time or number for each of (trials, frames)."""
    given = numbers(source, name, values)
    if given.shape not in (shape, shape[1:]):
        raise InputError(
            f"{source}: {name} has shape {given.shape}, but there are {shape[1]} frames. "
            "Give one value for each frame."
        )
    if not np.isfinite(given).all():
        frame = np.argwhere(~np.isfinite(given))[0, -1]
        raise InputError(f"{source}, frame {frame}: {name} is not finite. Give every frame one.")
    return given


def chosen_point(source: str, names: Sequence[str], wanted: str) -> int:
    if wanted not in names:
        known = ", ".join(repr(name[:40]) for name in names[:30])
        raise InputError(f"{source} has no `point` named {wanted!r}. Choose from: {known}.")
    return names.index(wanted)


def body_position(
    source: str, poses: Floats, names: Sequence[str], options: ReadOptions
) -> tuple[Floats, str]:
    """From poses (..., points, d), the named point or the mean of those visible, and its name."""
    wanted = options.point
    if options.missing:
        poses = np.where(options.lost(source, poses)[..., None], np.nan, poses)
    if wanted is not None or len(names) == 1:
        index = 0 if wanted is None else chosen_point(source, names, wanted)
        return poses[..., index, :], names[index]
    visible = np.isfinite(poses).all(axis=-1, keepdims=True)
    at_origin = (poses == 0).all(axis=-1).reshape(-1, len(names))
    if (at_origin.any(axis=0) & ~at_origin.all(axis=0)).any() and np.nanmin(poses) == 0:
        note(f"{source}: some points are at (0, 0). If that means lost, pass `missing='0,0'`.")
    count = visible.sum(axis=-2)
    if partly := int(((count > 0) & (count < len(names))).sum()):
        note(
            f"{source}: some points are hidden in {partly:,} of {(count > 0).sum():,} poses, which "
            f"shifts their mean. To follow one, set `point` to one of: {', '.join(names[:30])}."
        )
    mean = np.where(visible, poses, 0.0).sum(axis=-2) / np.where(count > 0, count, np.nan)
    return mean, "mean of the visible points"


def animals(source: str, individuals: Sequence[str]) -> list[int]:
    """The indices of the individuals that are animals."""
    if LANDMARKS not in individuals or len(individuals) == 1:
        return list(range(len(individuals)))
    note(f"{source}: {LANDMARKS!r} holds landmarks, not an animal, and is left out.")
    return [n for n, name in enumerate(individuals) if name != LANDMARKS]
