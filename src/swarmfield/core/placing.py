"""Tracks in the coordinates of the recording that a model was fitted on, or in another arena."""

from dataclasses import replace

import numpy as np

from swarmfield.arrays import Floats
from swarmfield.core.description import TrainingSet
from swarmfield.data import Tracks
from swarmfield.data.axes import with_vectors_changed
from swarmfield.data.coordinates import distortion
from swarmfield.data.tracks import with_z, without_z
from swarmfield.errors import InputError
from swarmfield.files import PathLike
from swarmfield.geometry import ARENA, Arenas, Flat, Periodic, Space, walled, with_exits
from swarmfield.geometry.arenas import Regions, completed
from swarmfield.notes import note

_NEAR = 1e-4  # the distortion about 150 km from a projection's origin


def in_dimension(tracks: Tracks, dimension: int | None, fitted_on: TrainingSet | None) -> Tracks:
    """A z that never varies is there or not, as a field of this dimension needs it."""
    had_z = fitted_on and fitted_on.coordinates and fitted_on.coordinates.z is not None
    if had_z and tracks.dimension == 3 and tracks.space == Flat():
        return without_z(tracks) or tracks
    return with_z(tracks) if dimension == 3 else tracks


def relocated(tracks: Tracks, arena: PathLike | None, exit: Regions | None) -> Tracks:
    """With these walls or exits, given in the coordinates of the file, in place of their own."""
    placed, d, space = tracks.coordinates.placement, tracks.dimension, tracks.space
    new: Space = space if space.curved else Flat()
    if arena is not None:
        new = Periodic([n or None for n in space.periods(d).tolist()]) if space.wraps else new
        new = walled(new, arena, d, placed)
    new = completed(new if exit is None else with_exits(new, exit, d, placed), space)
    columns = {k: v for k, v in tracks.columns.items() if k != ARENA or isinstance(new, Arenas)}
    return replace(tracks, space=new, columns=columns)


def as_fitted(tracks: Tracks, fitted_on: TrainingSet) -> Tracks:
    """Only a projection is changed. A table may have been scaled or flipped before it was saved."""
    fitted, own, unit = fitted_on.coordinates, tracks.coordinates, fitted_on.units.length
    if fitted is None or not tracks.origins:
        return tracks
    if fitted.y_down != own.y_down:
        ways = ("with `y_down`", "without") if fitted.y_down else ("without `y_down`", "with")
        note(
            f"The model's data were read {ways[0]}, and {tracks.source} {ways[1]}. If y points the "
            "same way in both files, read them alike, or left and right are exchanged."
        )
    if fitted.scale and not own.scale and tracks.units.length in (None, "px"):
        words = (
            f"{tracks.source}: the model's data were scaled to {unit}. If this was filmed alike, "
            f"pass `scale='{1 / fitted.scale:.10g}=1 {unit}'`."
        )
        if tracks.units.length:
            raise InputError(words)
        note(words)
    if not (fitted.origin and own.origin) or fitted.origin == own.origin:
        return tracks

    def projected(points: Floats) -> Floats:
        return fitted.from_file(own.to_file(points))

    positions = projected(tracks.positions)
    if tracks.space != Flat() or distortion(positions).max() > _NEAR:
        note(
            f"{tracks.source} keeps a projection of its own, so anything that the model learned "
            "about particular places does not apply."
        )
        return tracks
    note(f"{tracks.source} is projected as the model's data were.")
    columns = with_vectors_changed(tracks.columns, tracks.dimension, projected, np.asarray)
    coordinates = replace(own, origin=fitted.origin)
    return replace(tracks, positions=positions, columns=columns, coordinates=coordinates)
