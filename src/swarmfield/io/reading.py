"""`read`: files, DataFrames and arrays to Tracks."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from swarmfield.arrays import Floats
from swarmfield.data.assembly import Observations, assemble
from swarmfield.data.tracks import FRAMES, Tracks
from swarmfield.errors import InputError, require_choice
from swarmfield.files import PathLike
from swarmfield.geometry import Flat, Periodic, Space, Sphere, walled
from swarmfield.io import FORMATS
from swarmfield.io.merging import merge
from swarmfield.io.options import Columns, ReadOptions
from swarmfield.io.sources import observe
from swarmfield.notes import note

Source = PathLike | pd.DataFrame | Floats
Recording = Tracks | Source | Sequence[Source]

_LARGEST = 1e100  # squares of speeds must not overflow


def read(
    source: Source | Sequence[Source],
    *,
    fps: float | None = None,
    format: str | None = None,
    columns: Columns | None = None,
    point: str | None = None,
    y_down: bool = False,
    cut_duplicates: bool = False,
    periodic: str | Sequence[float | None] | None = None,
    arena: str | None = None,
    sphere: bool = False,
    normalise: bool = False,
) -> Tracks:
    """Read a file, a tracker's folder, a DataFrame, an array or a `movement` dataset.

    In a list of them, each recording brings trials of its own.

    Args:
        fps: Frames a second, for input that counts frames. It overrides a rate the file states.
        format: A name such as "csv", "trex" or "sleap"; by default detected from the content.
        columns: A headerless table's names in order, or a mapping from our names to the table's.
        point: The body point to follow in a pose file; by default the mean of those visible.
        y_down: The y axis points down, as in images. It is negated, so that it points up.
        cut_duplicates: Cut a track where it has two positions at one time, and do not refuse it.
        periodic: The period of each axis, or None for an open one; by default the file's.
        arena: The walls, as "box:X0,Y0,X1,Y1", "circle:CX,CY,R" or a WKT file's path.
        sphere: The points lie on the unit sphere.
        normalise: Scale them to lie on it.
    """
    options = ReadOptions(fps, point=point, space_given=periodic is not None).with_columns(columns)
    if format is not None:
        require_choice("`format`", format, FORMATS)
    if arena is not None and (sphere or normalise):
        raise InputError("An arena cannot lie on the sphere. Drop `arena` or `sphere`.")
    sources = source if isinstance(source, list | tuple) else [source]
    with np.errstate(all="ignore"):  # what overflows is refused below
        rows = merge(_with_positions(observe(sources, format, options)))
        if rows.units.time == FRAMES:
            note(
                f"{rows.source} states no frame rate, so time is in frames. Pass `fps` for seconds."
            )
        if y_down:
            rows = _y_upwards(rows)
        space = _space(rows, periodic)
        if arena is not None:
            space = walled(space, arena, rows.positions.shape[1], y_down)
        tracks = assemble(rows, space, cut_duplicates=cut_duplicates)
    _require_plausible(tracks, rows)
    if arena is not None:
        _report_outside(tracks, rows)
    return on_sphere(tracks, normalise) if sphere or normalise else tracks


def on_sphere(tracks: Tracks, normalise: bool = False) -> Tracks:
    """The tracks exactly on the unit sphere. Without `normalise`, they must be so to rounding."""
    if tracks.space not in (Flat(), Sphere()):
        raise InputError(f"{tracks.source} cannot be on the sphere and in a box. Drop `periodic`.")
    sphere, lengths = Sphere(), np.linalg.norm(tracks.positions, axis=1, keepdims=True)
    points = tracks.positions / np.where(lengths > 0, lengths, 1.0)
    sphere.require_inside(
        points if normalise else tracks.positions, tracks.source, tracks.input_row
    )
    # Points that are on it already keep their last digits.
    points = np.where(np.abs(lengths - 1) < 1e-15, tracks.positions, points)
    given = tracks.velocities
    velocities = None if given is None else sphere.tangent(points, given) / lengths
    return replace(tracks, positions=points, velocities=velocities, space=sphere)


def as_tracks(recording: Recording) -> Tracks:
    """Let a verb take whatever `read` does."""
    tracks = recording if isinstance(recording, Tracks) else read(recording)
    if not len(tracks):
        raise InputError(f"{tracks.source}: the selection has no rows. Select some.")
    return tracks


def _with_positions(parts: list[Observations]) -> list[Observations]:
    filled = [part for part in parts if part.seen.any()]
    if not filled:
        names = ", ".join(part.source for part in parts) or "An empty list"
        raise InputError(f"{names}: no row has a finite position. Give a recording that has some.")
    for part in parts:
        if not part.seen.any():
            note(f"{part.source} has no row with a position, and is left out.")
    return filled


def _y_upwards(rows: Observations) -> Observations:
    dimension = rows.positions.shape[1]
    if dimension < 2:
        raise InputError(f"{rows.source} has no y axis. Drop `y_down`.")
    signs = np.where(np.arange(dimension) == 1, -1.0, 1.0)
    velocities = None if rows.velocities is None else rows.velocities * signs
    return replace(rows, positions=rows.positions * signs, velocities=velocities)


def _space(rows: Observations, periodic: str | Sequence[float | None] | None) -> Space:
    if periodic is None:
        return rows.space or Flat()
    space = Periodic.parse(periodic)
    if space.dimension != rows.positions.shape[1]:
        raise InputError(
            f"{rows.source} has {rows.positions.shape[1]} dimensions, but `periodic` gives "
            f"{space.dimension}. Give one length an axis, or none for an open axis."
        )
    return space if any(space.lengths) else Flat()


def _require_plausible(tracks: Tracks, rows: Observations) -> None:
    if not len(tracks):
        raise InputError(f"{rows.source}: no row with a position has a finite time. Give times.")
    for values in (tracks.positions, tracks.time, tracks.velocities):
        if values is not None and max(np.nanmax(values), -np.nanmin(values)) > _LARGEST:
            row, *axis = np.argwhere(np.abs(values) > _LARGEST)[0]
            raise InputError(
                f"{rows.source}, {rows.place(int(tracks.input_row[row]))}: {values[row, *axis]:g} "
                "is too large to be a measurement. Correct it, or write NaN if it is missing."
            )


def _report_outside(tracks: Tracks, rows: Observations) -> None:
    outside = np.flatnonzero(tracks.space.outside(tracks.positions))
    if not len(outside):
        return
    first = int(tracks.input_row[outside].min())
    coordinates = ", ".join(f"{value:.6g}" for value in rows.positions[first])
    words = (
        f"{rows.source}: {len(outside):,} of {len(tracks):,} points lie outside {tracks.space}; "
        f"the first is ({coordinates}), at {rows.place(first)}."
    )
    if len(outside) > len(tracks) / 2:
        raise InputError(f"{words} Give `arena` in the units and the axes of the file.")
    note(f"{words} They are kept.")
