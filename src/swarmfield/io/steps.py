"""The steps from the rows that a reader found to Tracks in their space."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from swarmfield.data import FRAMES, Observations, Tracks, assemble
from swarmfield.data.synchronising import resampled
from swarmfield.data.warning_signs import QUICK_ROWS, WarningSigns
from swarmfield.errors import InputError
from swarmfield.geometry import Flat, Periodic, Space, Sphere, walled, with_exits
from swarmfield.io.calibration import calibrated, in_its_plane, with_given_kinds
from swarmfield.io.formats import ReadOptions
from swarmfield.io.merging import merge
from swarmfield.io.settings import Settings
from swarmfield.notes import note

_LARGEST = 1e100  # squares of speeds must not overflow


def prepared(parts: list[Observations], settings: Settings) -> Observations:
    """Recordings that share their flags, as one, in the coordinates that the tracks will have."""
    rows = merge(with_positions(parts))
    note_frames(rows)
    rows = with_given_kinds(rows, settings.kind_of) if settings.kind_of else rows
    rows = calibrated(rows, settings.y_down, settings.calibration)
    return in_its_plane(rows) if may_be_flat(rows, settings) else rows


def finished(rows: Observations, settings: Settings) -> Tracks:
    space, d = _space(rows, settings.periodic), rows.positions.shape[1]
    if settings.arena is not None:
        space = walled(space, settings.arena, d, rows.coordinates.placement)
    if settings.exit is not None:
        space = with_exits(space, settings.exit, d, rows.coordinates.placement)
    tracks = assemble(rows, space, cut_duplicates=settings.cut_duplicates)
    _require_plausible(tracks, rows)
    if settings.arena is not None:
        _report_outside(tracks, rows)
    if settings.resample is not None:
        tracks = resampled(tracks, settings.resample)
    if settings.spherical:
        tracks = on_sphere(tracks, settings.normalise)
    for words in WarningSigns(tracks, QUICK_ROWS).messages().values():
        note(f"{tracks.source}: {words}")
    return tracks


def note_frames(rows: Observations) -> None:
    if rows.units.time == FRAMES:
        note(f"{rows.source} states no frame rate, so time is in frames. Pass `fps` for seconds.")


def may_be_flat(rows: Observations, settings: Settings) -> bool:
    """Whether a z that never varies may be left out."""
    solid = _is_solid(settings.periodic, settings.arena) or _has_solid_exit(settings.exit)
    return not (settings.spherical or solid or _asks_for_z(rows, settings.options))


def _has_solid_exit(exits: object) -> bool:
    given = exits if isinstance(exits, list | tuple) else [exits]
    return any(_is_solid(None, part) for each in given for part in str(each).split(";"))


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


def with_positions(parts: list[Observations]) -> list[Observations]:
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
