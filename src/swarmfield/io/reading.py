"""`read`: files, DataFrames and arrays to Tracks."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from swarmfield.data import FRAMES, Observations, Tracks, assemble
from swarmfield.data.audit import Audit, audit
from swarmfield.errors import InputError, require_choice, require_positive
from swarmfield.files import PathLike
from swarmfield.geometry import Flat, Periodic, Space, Sphere, walled
from swarmfield.io import FORMATS
from swarmfield.io.formats import Columns, ReadOptions
from swarmfield.io.merging import merge
from swarmfield.io.sources import read_sources
from swarmfield.notes import note

Source = PathLike | pd.DataFrame | ArrayLike | Mapping[str, ArrayLike]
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
    """Read one or more recordings as Tracks.

    The format of a file is found from its content. Whatever had to be assumed is told in a note,
    on the `swarmfield` logger.

    Args:
        source: The path of a file or of a tracker's folder, a DataFrame, a `movement` dataset, or a
            NumPy array or torch tensor of positions shaped (frames, particles, d) or (trials,
            frames, particles, d). It may also be a dict with such an array as "positions", and
            optionally "velocities" of the same shape and one "time" or "frame" for each frame. In a
            list of any of these, each recording brings trials of its own.
        fps: The number of frames a second, for a recording that counts frames. It overrides a rate
            that the file states.
        format: The name of the format, such as "csv", "trex" or "sleap", to overrule detection.
        columns: For a table with no header, the names of its columns in order, as in
            "id,frame,x,y". For a table with other names, a mapping from the standard names to its
            own, as in {"x": "PosX"} or "x=PosX,id=Fish".
        point: The body point to follow in a file of poses. By default it is the mean of the points
            that are visible.
        y_down: Whether the y axis points down, as it does in images. It is then negated.
        cut_duplicates: Whether to cut a track where it has two positions at one time. By default
            such a recording is refused.
        periodic: The length after which each axis wraps round, with None for one that does not, as
            in (10, None) or "10,none". By default it is what the file states.
        arena: The walls, as "box:X0,Y0,X1,Y1", "circle:CX,CY,R" or the path of a WKT file.
        sphere: Whether the points lie on the unit sphere.
        normalise: Whether to scale every point onto the unit sphere.

    Returns:
        The Tracks, sorted by trial, time and id, without the rows that have no position.

    Raises:
        InputError: If the source cannot be read. The message names the place and the remedy.

    Examples:
        >>> import pandas as pd
        >>> import swarmfield as sf
        >>> table = pd.DataFrame({"frame": [0, 1], "Fish": "Ann", "x": [0.0, 0.5], "y": 2.0})
        >>> table.to_csv("tank.csv")
        >>> sf.read("tank.csv", fps=25, columns={"id": "Fish"})
        <Tracks: 2 observations in 2-D, 2 frames, 1 trial>

        `rollout` returns (frames, batch, particles, order x d). Put its batch first, to be the
        trials, and at order 2 part the velocities from the positions:

        >>> import torch
        >>> run = torch.zeros(11, 3, 5, 4)
        >>> positions, velocities = run.transpose(0, 1).chunk(2, dim=-1)
        >>> sf.read({"positions": positions, "velocities": velocities}, fps=10)
        <Tracks: 165 observations in 2-D, 33 frames, 3 trials>
    """
    require_positive("`fps`", fps)
    options = ReadOptions(fps, point=point, space_given=periodic is not None).with_columns(columns)
    if format is not None:
        require_choice("`format`", format, FORMATS)
    if arena is not None and (sphere or normalise):
        raise InputError("An arena cannot lie on the sphere. Drop `arena` or `sphere`.")
    sources = source if isinstance(source, list | tuple) else [source]
    with np.errstate(all="ignore"):  # what overflows is refused below
        rows = merge(_with_positions(read_sources(sources, format, options)))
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


def inspect(tracks: Recording) -> Audit:
    """Find out what a recording holds, what is wrong with it, and where a fit would cut it.

    Args:
        tracks: Tracks, or anything that `read` takes. To give options such as `fps`, call `read`
            first. Nothing is changed.

    Returns:
        An Audit, which prints as a table and has each finding as an attribute.

    Examples:
        >>> import numpy as np
        >>> import swarmfield as sf
        >>> positions = np.zeros((10, 3, 2))
        >>> positions[4, 1] = np.nan
        >>> sf.inspect(positions)
        <Audit: 29 observations, 1 gap, 0 jumps>
    """
    return audit(as_tracks(tracks))


def on_sphere(tracks: Tracks, normalise: bool = False) -> Tracks:
    """The tracks exactly on the unit sphere. Without `normalise`, they must be so to rounding."""
    if tracks.space not in (Flat(), Sphere()):
        raise InputError(f"{tracks.source} cannot be on the sphere and in a box. Drop `periodic`.")
    sphere, lengths = Sphere(), np.linalg.norm(tracks.positions, axis=1, keepdims=True)
    points = tracks.positions / np.where(lengths > 0, lengths, 1.0)
    checked = points if normalise else tracks.positions
    sphere.require_inside(checked, tracks.source, tracks.input_row)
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
    empty = [part.source for part in parts if not part.seen.any()]
    if len(empty) == len(parts):
        names = ", ".join(empty) or "An empty list"
        raise InputError(f"{names}: no row has a finite position. Give a recording that has some.")
    for name in empty:
        note(f"{name} has no row with a position, and is left out.")
    return [part for part in parts if part.seen.any()]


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
            f"{space.dimension}. Give a length for each axis, or none for an open one."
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
