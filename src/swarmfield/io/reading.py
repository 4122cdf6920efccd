"""`read`: files, DataFrames and arrays to Tracks."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from swarmfield.data import Observations, Tracks
from swarmfield.data.audit import Audit, audit
from swarmfield.errors import InputError
from swarmfield.files import PathLike
from swarmfield.geometry.arenas import Regions
from swarmfield.io.calibration import Kinds
from swarmfield.io.formats import Columns
from swarmfield.io.inputs import parse_inputs, with_inputs
from swarmfield.io.settings import Settings
from swarmfield.io.sources import read_sources
from swarmfield.io.steps import finished, prepared
from swarmfield.io.steps import on_sphere as on_sphere
from swarmfield.io.studies import read_studies

Source = PathLike | pd.DataFrame | ArrayLike | Mapping[str, ArrayLike]
Recording = Tracks | Source | Sequence[Source]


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
    exit: Regions | None = None,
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
            list of any of these, each recording brings trials of its own. A table with a "path"
            column and no positions is a study: it lists one recording a row, and its columns that
            are named after these keywords override them for that row.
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
        exit: Where particles leave, written like an arena. Separate several with ";", or give a
            list of them.
        sphere: Whether the points lie on the unit sphere.
        normalise: Whether to scale every point onto the unit sphere.
        encoding: The encoding of a text file, such as "cp1253". UTF-8, UTF-16 and Windows-1252
            need not be named.
        dates: "day-first" or "month-first", for dates such as 04/03/2024 that could be either.
        missing: The position that the tracker writes for a lost particle, as in (0, 0) or "0,0".
        resample: Put all tracks on one clock with this interval, in the recording's unit of time.
            No long gap is bridged.
        scale: A length in the file's unit and what it measures, as in "412=30 cm". `arena`, `exit`
            and `periodic` stay in the file's unit.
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
    settings = Settings(
        fps=fps,
        format=format,
        columns=columns,
        point=point,
        y_down=y_down,
        cut_duplicates=cut_duplicates,
        periodic=periodic,
        arena=arena,
        exit=exit,
        sphere=sphere,
        normalise=normalise,
        encoding=encoding,
        dates=dates,
        missing=missing,
        resample=resample,
        scale=scale,
        variable=variable,
        axes=axes,
        kinds=kinds,
        inputs=parse_inputs(inputs),
    )
    sources = source if isinstance(source, list | tuple) else [source]
    with np.errstate(all="ignore"):  # what overflows is refused once it is assembled
        parts = read_sources(sources, format, settings.options)
        recordings = [part for part in parts if isinstance(part, Observations)]
        if len(recordings) < len(parts):
            tracks = read_studies(parts, settings)
        else:
            tracks = finished(prepared(recordings, settings), settings)
        return with_inputs(tracks, settings.inputs)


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


def as_tracks(recording: Recording) -> Tracks:
    """Let a verb take whatever `read` does."""
    tracks = recording if isinstance(recording, Tracks) else read(recording)
    if not len(tracks):
        raise InputError(f"{tracks.source}: the selection has no rows. Select some.")
    return tracks
