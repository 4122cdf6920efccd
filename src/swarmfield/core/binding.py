"""Find the Field that the user means, and check it against the data that it is to meet."""

import copy
import os
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

import swarmfield
from swarmfield.arrays import Floats, Ints
from swarmfield.core.cloud import Cloud
from swarmfield.core.description import TrainingSet
from swarmfield.core.expected import ExpectedTransformer, unlifted
from swarmfield.core.field import Field, describe
from swarmfield.core.placing import as_fitted, in_dimension
from swarmfield.data import Motion, Observations, Tracks, assemble, estimate_motion, find_segments
from swarmfield.data.estimator import choose_estimator, looks_smooth, vet_velocities
from swarmfield.data.kinds import kind_labels, with_kinds
from swarmfield.data.memory import with_memory
from swarmfield.data.tracks import FRAMES, coded
from swarmfield.errors import InputError, require_whole
from swarmfield.files import PathLike
from swarmfield.geometry import Flat, Space
from swarmfield.io.reading import Recording, as_tracks, on_sphere
from swarmfield.notes import counted, note

FieldLike = Field | PathLike
States = Recording | Cloud


def as_field(
    field: FieldLike, device: torch.device, lift: int | None = None, seed: int = 0
) -> Field:
    """A Field, a known system's name or a model folder, as a Field on the device.

    With `lift`, the expected transformer of it with so many context particles.
    """
    if isinstance(field, str | os.PathLike):
        field = _named(field)
    if not isinstance(field, Field):
        raise InputError(
            f"A {type(field).__name__} is not a Field. Give a Model, a system or its name; "
            "wrap a function as CallableField(law, order=...)."
        )
    require_whole("`lift`", lift)
    elsewhere = any(weight.device != device for weight in field.parameters())
    field = copy.deepcopy(field).to(device) if elsewhere else field
    return field if lift is None else ExpectedTransformer(field, lift, seed=seed)


def _named(name: PathLike) -> Field:
    """Through the public functions, since systems and models are built on this package."""
    try:
        return swarmfield.system(name if isinstance(name, str) else "")
    except InputError as error:
        if Path(name).exists():
            return swarmfield.load(name)
        raise InputError(
            f"{name} is neither a model folder nor a known system. Give the folder that `fit` "
            f"wrote, or one of: {str(error).rpartition(': ')[2]}"
        ) from None


def bind(field: Field, states: States) -> tuple[Field, Tracks]:
    """The field and the tracks in one Space, or an InputError where they cannot be."""
    tracks = _tracks_of(states, field) if isinstance(states, Cloud) else as_tracks(states)
    fitted_on = describe(field).fitted_on
    tracks = in_dimension(tracks, field.dimension or (3 if field.space.curved else None), fitted_on)
    if field.dimension not in (None, tracks.dimension):
        raise InputError(
            f"{tracks.source} has {tracks.dimension} dimensions, but the field has "
            f"{field.dimension}. Give {field.dimension}-D data, or fit a model to this data."
        )
    if fitted_on:
        tracks = as_fitted(tracks, fitted_on)
    if fitted_on and (conflict := _unit_conflict(fitted_on, tracks)):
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


def _tracks_of(cloud: Cloud, field: Field) -> Tracks:
    """One trial for each group. Without a column of ids, a particle's place is its id."""
    d, present = field.require_suited(cloud), cloud.present.cpu().numpy()
    if not present.any(axis=1).all() or not present.size:
        raise InputError("A group in the Cloud has no particle. Give each a weight above 0.")
    states, weights, *values = (each.detach().cpu().numpy()[present] for each in cloud.tensors)
    columns, (trial, place) = dict(zip(cloud.columns, values, strict=True)), np.nonzero(present)
    kinds, states = columns.pop("kind", None), states.astype(np.float64)
    names, ids = np.unique(columns.pop("id", place), return_inverse=True)
    if kinds is not None:
        numbers, codes = np.unique(kinds, return_inverse=True)
        kinds = kind_labels(kinds, field.kinds) if field.kinds else coded(codes, numbers.tolist())
    rows = Observations(
        "The Cloud",
        states[:, :d],
        trial=coded(trial, range(len(cloud))),
        id=coded(ids, names.tolist()),
        velocities=states[:, d:] if field.order == 2 else None,
        kind=kinds,
        columns=columns | ({"weights": weights} if (weights != 1).any() else {}),
    )
    return assemble(rows, Flat())


def _unit_conflict(fitted_on: TrainingSet, tracks: Tracks) -> str | None:
    units, fitted, given = fitted_on.units, fitted_on.seen.frame_interval, tracks.frame_interval
    # A time column of no stated unit may or may not count frames; its spacing tells.
    one_counts_frames = (units.time == FRAMES) != (tracks.units.time == FRAMES)
    if one_counts_frames and fitted and given and not 0.9 < fitted / given < 1.1:
        clocks = [each.time or "the unit of a time column" for each in (units, tracks.units)]
        return "time in {}, not {}".format(*clocks)
    return units.conflict(tracks.units)


def placed_in(field: Field, space: Space, source: str) -> Field:
    if field.space == space:
        return field
    if space.dimension and field.dimension not in (None, space.dimension):
        raise InputError(f"The field has {field.dimension} dimensions. Give `periodic` as many.")
    return field.moved_to(space, source)


def motion_for(field: Field, tracks: Tracks) -> Motion:
    """The states of the tracks, estimated as the field's own training data were where it can be."""
    segments = find_segments(tracks, describe(field).ordinary)
    if field.order == 2:
        tracks = vet_velocities(tracks, segments)
    if (fitted_on := describe(field).fitted_on) is None:
        estimator = choose_estimator(tracks, segments, field.order)
    else:
        estimator = fitted_on.estimator
        if estimator.smooth and looks_smooth(tracks, segments, field.order) is False:
            estimator = choose_estimator(tracks, segments, field.order)
            note(f"{tracks.source} is noisy, unlike the data that the model was fitted on.")
    motion = estimate_motion(tracks, field.order, estimator, segments)
    if (steps := describe(field).memory) and field.step:
        motion = with_memory(motion, field.step, steps)
        if (tracks.frame_interval or 0) > 1.2 * field.step:
            note(
                f"{tracks.source} has a frame every {tracks.frame_interval:.3g}, and the model "
                f"remembers steps of {field.step:.3g}. The past between frames is a guess, so fit "
                "a model at this frame rate if you can."
            )
    OutOfDistribution(field).add(tracks, motion.states).note(tracks.source)
    return motion


_UNLIKE = 1.5  # the factor in the size of a group


class OutOfDistribution:
    """A count of the states far outside a model's data, beyond what its symmetry covers."""

    def __init__(self, field: Field) -> None:
        self._field, self._fitted_on = unlifted(field), describe(field).fitted_on
        self._far, self._states = 0, 0

    def add(self, tracks: Tracks, states: Floats | None = None) -> "OutOfDistribution":
        if self._fitted_on is None:
            return self
        model, seen, d = self._field, self._fitted_on.seen, tracks.dimension
        states = tracks.states(model.order) if states is None else states
        low, high = np.array(seen.lowest), np.array(seen.highest)
        free = np.repeat(self._fitted_on.invariant[: model.order], d)
        means = np.add.reduceat(states, tracks.frame_starts) / tracks.frame_sizes[:, None]
        offsets = np.abs(states - np.where(free, means[tracks.frame_of_row], (low + high) / 2))
        # The size of a group is nothing to a model that feels only those nearby.
        offsets[:, :d] *= (tracks.space.periods(d) == 0) & ~(free[:d] & model.local)
        span = (high - low).reshape(-1, d).max(axis=1).repeat(d)
        self._far += int((offsets > 1.5 * span).any(axis=1).sum())
        self._states += len(states)
        return self

    def note(self, source: str, advice: str = "Check the units.") -> None:
        if self._far:
            note(
                f"{source}: {self._far:,} of {counted(self._states, 'state')} lie far outside the "
                f"range that the model was fitted on, where it is a guess. {advice}"
            )


def note_group_size(field: Field, sizes: Ints) -> None:
    """For clouds much larger or smaller than any in the data, name what is then assumed."""
    if (model := describe(unlifted(field))).fitted_on is None:
        return
    fewest, most = model.fitted_on.seen.group_sizes
    unlike = sizes[(sizes > _UNLIKE * most) | (sizes < fewest / _UNLIKE)]
    if not len(unlike) or not model.interacting:
        return
    if model.pooling == "sum":
        assumed = f"the forces of all within {model.radius:g} add up, at any density"
    elif model.neighbours:
        assumed = f"each feels its {model.neighbours} nearest, however near or far they are"
    else:
        felt = f"all within {model.radius:g}" if model.radius else "all the others"
        assumed = f"each feels a mean over {felt}, so that their number has no effect"
    seen = f"{fewest:,}" + f" to {most:,}" * (most > fewest)
    note(
        f"The model was fitted on groups of {seen}. A run with {unlike.max():,} assumes that "
        f"{assumed}."
    )
