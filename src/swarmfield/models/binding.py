"""Find the Field that the user means, and check it against the data it is to meet."""

import copy
import os
from dataclasses import replace
from pathlib import Path

import torch

from swarmfield.core.field import Field
from swarmfield.core.pairs import require_unambiguous
from swarmfield.data.estimator import choose_estimator, looks_smooth, vet_velocities
from swarmfield.data.kinds import with_kinds
from swarmfield.data.motion import Motion, estimate_motion
from swarmfield.data.segments import find_segments
from swarmfield.data.tracks import FRAMES, Tracks
from swarmfield.errors import InputError
from swarmfield.files import PathLike
from swarmfield.geometry import Flat, Space
from swarmfield.io.reading import on_sphere
from swarmfield.models.expected import ExpectedTransformer, unlifted
from swarmfield.models.familiarity import Strangeness
from swarmfield.models.model import Model, load
from swarmfield.models.relocation import relocated
from swarmfield.notes import counted, note
from swarmfield.systems import SYSTEMS, system

FieldLike = Field | PathLike


def as_field(
    field: FieldLike, device: torch.device, lift: int | None = None, seed: int = 0
) -> Field:
    """A Field, a known system's name or a model folder, as a Field on the device.

    With `lift`, the expected transformer of it with so many context particles.
    """
    if isinstance(field, str) and field in SYSTEMS:
        field = system(field)
    elif isinstance(field, str | os.PathLike):
        if not Path(field).exists():
            raise InputError(
                f"{field} is neither a model folder nor a known system. Give the folder that "
                f"`fit` wrote, or one of: {', '.join(SYSTEMS)}."
            )
        field = load(field)
    if not isinstance(field, Field):
        raise InputError(
            f"A {type(field).__name__} is not a Field. Give a Model, a system or its name; "
            "wrap a function as CallableField(law, order=...)."
        )
    elsewhere = any(weight.device != device for weight in field.parameters())
    field = copy.deepcopy(field).to(device) if elsewhere else field
    return field if lift is None else ExpectedTransformer(field, lift, seed=seed)


def model_in(field: Field) -> Model | None:
    inner = unlifted(field)
    return inner if isinstance(inner, Model) else None


def bind(field: Field, tracks: Tracks) -> tuple[Field, Tracks]:
    """The field and the tracks in one Space, or an InputError where they cannot be."""
    if field.dimension not in (None, tracks.dimension):
        raise InputError(
            f"{tracks.source} has {tracks.dimension} dimensions, but the field has "
            f"{field.dimension}. Give {field.dimension}-D data, or fit a model to this data."
        )
    if (model := model_in(field)) and (conflict := _unit_conflict(model, tracks)):
        raise InputError(
            f"{tracks.source}: the model measures {conflict}. Convert the data, or read both "
            "with the same `fps`."
        )
    if field.space.curved and not tracks.space.curved:
        tracks = on_sphere(tracks)
    if tracks.space != Flat():
        field = placed_in(field, tracks.space, tracks.source)
    elif field.space.walled and (strays := int(field.space.outside(tracks.positions).sum())):
        note(f"{tracks.source} has {counted(strays, 'point')} outside {field.space}.")
    return field, replace(with_kinds(tracks, field.kinds), space=field.space)


def _unit_conflict(model: Model, tracks: Tracks) -> str | None:
    units, fitted, given = (
        model.record.units,
        model.record.seen.frame_interval,
        tracks.frame_interval,
    )
    # A time column of no stated unit may or may not count frames; its spacing tells.
    one_counts_frames = (units.time == FRAMES) != (tracks.units.time == FRAMES)
    if one_counts_frames and fitted and given and not 0.9 < fitted / given < 1.1:
        clocks = [each.time or "the unit of a time column" for each in (units, tracks.units)]
        return "time in {}, not {}".format(*clocks)
    return units.conflict(tracks.units)


def placed_in(field: Field, space: Space, source: str) -> Field:
    """A law of open space can move into another Space; so can a model that ignores position."""
    if field.space == space:
        return field
    movable = model_in(field) is not None and not (space.curved or field.space.curved)
    if field.space != Flat() and not movable:
        raise InputError(
            f"{source} is in {space}, but the field lives in {field.space}. "
            "Drop `periodic`, `arena` or `sphere`, or fit a model there."
        )
    if space.dimension and field.dimension not in (None, space.dimension):
        raise InputError(f"The field has {field.dimension} dimensions. Give `periodic` as many.")
    require_unambiguous(unlifted(field).radius, space)
    if movable and isinstance(field, Model):
        return relocated(field, space, source)
    placed = copy.copy(field)
    if isinstance(field, ExpectedTransformer) and isinstance(field.model, Field):
        placed._modules = {"model": placed_in(field.model, space, source)}
    placed.space, placed.dimension = space, space.dimension or field.dimension
    return placed


def motion_for(field: Field, tracks: Tracks) -> Motion:
    """The states of the tracks, estimated as the field's own training data were where it can be."""
    segments = find_segments(tracks)
    if field.order == 2:
        tracks = vet_velocities(tracks, segments)
    if (model := model_in(field)) is None:
        estimator = choose_estimator(tracks, segments, field.order)
    else:
        estimator = model.record.estimator
        if estimator.smooth and looks_smooth(tracks, segments, field.order) is False:
            estimator = choose_estimator(tracks, segments, field.order)
            note(f"{tracks.source} is noisy, unlike the data that the model was fitted on.")
    motion = estimate_motion(tracks, field.order, estimator, segments)
    Strangeness(field).add(tracks, motion.states).note(tracks.source)
    return motion
