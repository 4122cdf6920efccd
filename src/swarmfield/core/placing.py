"""Tracks in the coordinates of the recording that a model was fitted on."""

from dataclasses import replace

from swarmfield.core.description import TrainingSet
from swarmfield.data import Tracks
from swarmfield.data.coordinates import distortion
from swarmfield.data.tracks import with_z, without_z
from swarmfield.errors import InputError
from swarmfield.geometry import Flat
from swarmfield.notes import note

_NEAR = 1e-4  # the distortion about 150 km from a projection's origin


def in_dimension(tracks: Tracks, dimension: int | None, fitted_on: TrainingSet | None) -> Tracks:
    """A z that never varies is there or not, as a field of this dimension needs it."""
    had_z = fitted_on and fitted_on.coordinates and fitted_on.coordinates.z is not None
    if had_z and tracks.dimension == 3 and tracks.space == Flat():
        return without_z(tracks) or tracks
    return with_z(tracks) if dimension == 3 else tracks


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
    positions = fitted.from_file(own.to_file(tracks.positions))
    if tracks.space != Flat() or distortion(positions).max() > _NEAR:
        note(
            f"{tracks.source} keeps a projection of its own, so anything that the model learned "
            "about particular places does not apply."
        )
        return tracks
    note(f"{tracks.source} is projected as the model's data were.")
    return replace(tracks, positions=positions, coordinates=replace(own, origin=fitted.origin))
