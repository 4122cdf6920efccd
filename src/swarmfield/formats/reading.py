"""`read`: files, DataFrames and arrays to Tracks."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from swarmfield.arrays import Floats
from swarmfield.errors import InputError, require_choice
from swarmfield.files import PathLike
from swarmfield.formats import FORMATS, data_frame, numpy_files
from swarmfield.formats.merging import merge
from swarmfield.formats.options import Columns, ReadOptions
from swarmfield.geometry import Flat, Periodic, Space, Sphere
from swarmfield.notes import note
from swarmfield.tracks.assembly import Observations, assemble
from swarmfield.tracks.table import FRAMES, Tracks

Source = PathLike | pd.DataFrame | Floats
Recording = Tracks | Source | Sequence[Source]


def read(
    source: Source | Sequence[Source],
    *,
    fps: float | None = None,
    format: str | None = None,
    columns: Columns | None = None,
    y_down: bool = False,
    cut_duplicates: bool = False,
    periodic: str | Sequence[float | None] | None = None,
    sphere: bool = False,
    normalise: bool = False,
) -> Tracks:
    """Read a file, a DataFrame or an array, or a list of them, each with trials of its own.

    Args:
        fps: Frames a second, for input that counts frames. Without it, time is in frames.
        format: "csv", "parquet", "numpy" or "katz"; by default detected from the content.
        columns: A headerless table's names in order, or a mapping from our names to the table's.
        y_down: The y axis points down, as in images. It is negated, so that it points up.
        cut_duplicates: Cut a track where it has two positions at one time, and do not refuse it.
        periodic: The period of each axis, or None for an open one.
        sphere: The points lie on the unit sphere.
        normalise: Scale them to lie on it.
    """
    options = ReadOptions.parse(fps, columns)
    if format is not None:
        require_choice("--format", format, FORMATS)
    if isinstance(source, list | tuple):
        parts = [_observe(each, f" {n + 1}", format, options) for n, each in enumerate(source)]
    else:
        parts = [_observe(source, "", format, options)]
    rows = merge(_with_positions(parts))
    if rows.units.time == FRAMES:
        note(f"{rows.source} states no frame rate, so time is in frames. Pass --fps for seconds.")
    if y_down:
        rows = _y_upwards(rows)
    tracks = assemble(rows, _space(rows, periodic), cut_duplicates=cut_duplicates)
    return on_sphere(tracks, normalise) if sphere or normalise else tracks


def on_sphere(tracks: Tracks, normalise: bool = False) -> Tracks:
    """The tracks exactly on the unit sphere. Without `normalise`, they must be so to rounding."""
    if tracks.space not in (Flat(), Sphere()):
        raise InputError(f"{tracks.source} cannot be on the sphere and in a box. Drop --periodic.")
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


def _observe(source: object, number: str, format: str | None, options: ReadOptions) -> Observations:
    if isinstance(source, pd.DataFrame):
        return data_frame.read(f"DataFrame{number}", source, options)
    if isinstance(source, np.ndarray):
        return numpy_files.observations(f"array{number}", {"positions": source}, options)
    if not isinstance(source, str | os.PathLike):
        raise InputError(
            f"A {type(source).__name__} cannot be read. Give a path, a DataFrame, a NumPy array, "
            "or a list of those."
        )
    path = Path(source)
    try:
        with path.open("rb") as file:
            start = file.read(4096)
        format = format or next((n for n, f in FORMATS.items() if f.recognises(start)), None)
        if format is None:
            raise InputError(
                f"{path} is in no format that swarmfield reads. Export it as CSV, Parquet, "
                ".npy or .npz."
            )
        return FORMATS[format].read(path, options)
    except FileNotFoundError:
        raise InputError(f"{path} does not exist. Check the path.") from None
    except IsADirectoryError:
        raise InputError(f"{path} is a folder. Name the files in it, as in {path}/*.csv.") from None
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror or error}. Check it.") from None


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
        raise InputError(f"{rows.source} has no y axis. Drop --y-down.")
    signs = np.where(np.arange(dimension) == 1, -1.0, 1.0)
    velocities = None if rows.velocities is None else rows.velocities * signs
    return replace(rows, positions=rows.positions * signs, velocities=velocities)


def _space(rows: Observations, periodic: str | Sequence[float | None] | None) -> Space:
    if periodic is None:
        return Flat()
    space = Periodic.parse(periodic)
    if space.dimension != rows.positions.shape[1]:
        raise InputError(
            f"{rows.source} has {rows.positions.shape[1]} dimensions, but --periodic gives "
            f"{space.dimension}. Give one length an axis, or none for an open axis."
        )
    return space
