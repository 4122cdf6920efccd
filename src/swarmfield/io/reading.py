"""`read`: files, DataFrames and arrays to Tracks."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from swarmfield.data import FRAMES, Observations, Tracks, assemble
from swarmfield.data.audit import Audit, audit
from swarmfield.data.synchronising import resampled
from swarmfield.data.warning_signs import QUICK_ROWS, WarningSigns
from swarmfield.errors import InputError, require_choice, require_positive
from swarmfield.files import PathLike
from swarmfield.geometry import Flat, Periodic, Space, Sphere, walled
from swarmfield.geometry.arenas import Placement
from swarmfield.io import FORMATS
from swarmfield.io.calibration import (
    Kinds,
    calibrated,
    in_its_plane,
    parse_kinds,
    parse_missing,
    parse_scale,
    with_given_kinds,
)
from swarmfield.io.decoding import require_encoding
from swarmfield.io.formats import Columns, ReadOptions
from swarmfield.io.inputs import parse_inputs, with_inputs
from swarmfield.io.merging import merge
from swarmfield.io.sources import read_sources
from swarmfield.io.tables.dates import DATE_ORDERS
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
    encoding: str | None = None,
    dates: str | None = None,
    missing: str | float | Sequence[float] | None = None,
    resample: float | None = None,
    scale: str | None = None,
    variable: str | Sequence[str] | None = None,
    axes: str | Sequence[str] | None = None,
    kinds: Kinds | None = None,
    inputs: str | Sequence[str] | None = None,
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
        encoding: The encoding of a text file, such as "cp1253". UTF-8, UTF-16 and Windows-1252
            need not be named.
        dates: "day-first" or "month-first", for dates such as 04/03/2024 that could be either.
        missing: The position that the tracker writes for a lost particle, as in (0, 0) or "0,0".
        resample: Put all tracks on one clock with this interval, in the recording's unit of time.
            No long gap is bridged.
        scale: A length in the file's unit and what it measures, as in "412=30 cm". `arena` and
            `periodic` stay in the file's unit.
        variable: The array that holds the positions, in a file of several. It may also be one
            array for each coordinate, as in "x,y".
        axes: The array's axes in order, from trial, frame, id, point and xy, as in "id,xy,frame".
        kinds: The kind of each id, with "*" for all the rest, as in {"15": "dog", "*": "sheep"}
            or "15=dog,*=sheep".
        inputs: Further columns to put in `columns`, as in "light,goal". Each name is that of a
            number (light), a place (goal_x, goal_y) or a direction (wind_vx, wind_vy).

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
    require_positive("`resample`", resample)
    if format is not None:
        require_choice("`format`", format, FORMATS)
    if dates is not None:
        require_choice("`dates`", dates, DATE_ORDERS)
    if encoding is not None:
        require_encoding(encoding)
    options = ReadOptions(
        fps,
        point=point,
        space_given=periodic is not None,
        encoding=encoding,
        dates=dates,
        missing=() if missing is None else parse_missing(missing),
        variable=_listed(variable),
        axes=_listed(axes),
        inputs=parse_inputs(inputs),
    ).with_columns(columns)
    calibration = None if scale is None else parse_scale(scale)
    kind_of = None if kinds is None else parse_kinds(kinds)
    if arena is not None and (sphere or normalise):
        raise InputError("An arena cannot lie on the sphere. Drop `arena` or `sphere`.")
    sources = source if isinstance(source, list | tuple) else [source]
    with np.errstate(all="ignore"):  # what overflows is refused below
        rows = merge(_with_positions(read_sources(sources, format, options)))
        if rows.units.time == FRAMES:
            note(
                f"{rows.source} states no frame rate, so time is in frames. Pass `fps` for seconds."
            )
        rows = calibrated(with_given_kinds(rows, kind_of) if kind_of else rows, y_down, calibration)
        if not (sphere or normalise or _asks_for_z(rows, options) or _is_solid(periodic, arena)):
            rows = in_its_plane(rows)
        space = _space(rows, periodic)
        if arena is not None:
            space = walled(space, arena, rows.positions.shape[1], _placement(rows))
        tracks = assemble(rows, space, cut_duplicates=cut_duplicates)
    _require_plausible(tracks, rows)
    if arena is not None:
        _report_outside(tracks, rows)
    with np.errstate(all="ignore"):
        tracks = tracks if resample is None else resampled(tracks, resample)
        if sphere or normalise:
            tracks = on_sphere(tracks, normalise)
        for words in WarningSigns(tracks, QUICK_ROWS).messages().values():
            note(f"{tracks.source}: {words}")
    return with_inputs(tracks, options.inputs)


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


def _listed(names: str | Sequence[str] | None) -> str | None:
    return names if names is None or isinstance(names, str) else ",".join(map(str, names))


def _with_positions(parts: list[Observations]) -> list[Observations]:
    empty = [part.source for part in parts if not part.seen.any()]
    if len(empty) == len(parts):
        names = ", ".join(empty) or "An empty list"
        raise InputError(f"{names}: no row has a finite position. Give a recording that has some.")
    for name in empty:
        note(f"{name} has no row with a position, and is left out.")
    return [part for part in parts if part.seen.any()]


def _asks_for_z(rows: Observations, options: ReadOptions) -> bool:
    """PeTrack's z is left out unless it is named."""
    petrack = rows.origins[0].format == "petrack"
    return "z" in options.headings or (petrack and "z" in options.names)


def _is_solid(periodic: str | Sequence[float | None] | None, arena: str | None) -> bool:
    """Whether the user describes three axes. A ball takes four numbers, and such a box six."""
    shape, _, numbers = str(arena).lower().partition(":")
    walls = numbers.count(",") + 1 == {"box": 6, "circle": 4}.get(shape.strip())
    return walls or (periodic is not None and Periodic.parse(periodic).dimension == 3)


def _space(rows: Observations, periodic: str | Sequence[float | None] | None) -> Space:
    space = rows.space if periodic is None else Periodic.parse(periodic)
    if not isinstance(space, Periodic):
        return space or Flat()
    if space.dimension != rows.positions.shape[1]:
        raise InputError(
            f"{rows.source} has {rows.positions.shape[1]} dimensions, but `periodic` gives "
            f"{space.dimension}. Give a length for each axis, or none for an open one."
        )
    if rows.coordinates.origin:
        raise InputError(f"{rows.source} is projected from the globe. Drop `periodic`.")
    scale = rows.coordinates.scale or 1
    return Periodic([n and n * scale for n in space.lengths]) if any(space.lengths) else Flat()


def _placement(rows: Observations) -> Placement:
    done = rows.coordinates
    return Placement(done.from_file, done.scale or 1.0, keeps_boxes=done.origin is None)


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
    coordinates = ", ".join(
        f"{value:.6g}" for value in rows.coordinates.to_file(rows.positions[[first]])[0]
    )
    words = (
        f"{rows.source}: {len(outside):,} of {len(tracks):,} points lie outside {tracks.space}; "
        f"the first is ({coordinates}), at {rows.place(first)}."
    )
    if len(outside) > len(tracks) / 2:
        raise InputError(f"{words} Give `arena` in the units and the axes of the file.")
    note(f"{words} They are kept.")
