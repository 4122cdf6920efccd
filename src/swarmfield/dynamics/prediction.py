"""`predict`: a Field's value at given states."""

from dataclasses import replace

import numpy as np
import pandas as pd
import torch

from swarmfield.arrays import Floats, Ints
from swarmfield.core.cloud import Cloud, gather_cloud
from swarmfield.core.devices import choose_device
from swarmfield.core.field import Field
from swarmfield.data.tracks import Tracks, axis_names
from swarmfield.dynamics.batching import frame_batches, law_of
from swarmfield.errors import InputError
from swarmfield.io.reading import Recording, as_tracks
from swarmfield.models.binding import FieldLike, as_field, bind
from swarmfield.models.expected import ExpectedTransformer
from swarmfield.models.familiarity import Strangeness
from swarmfield.notes import counted, note


def predict(
    field: FieldLike,
    states: Recording,
    *,
    context: Recording | None = None,
    lift: int | None = None,
    seed: int = 0,
    device: str = "auto",
) -> pd.DataFrame:
    """The rows of `states` in their order, with the acceleration, or at order 1 the velocity.

    The measure is the row's own frame, or the one cloud in `context`. With `lift`, the field is
    the expected transformer with so many context particles, drawn by `seed`. The standard errors of
    an expected transformer follow, as `se_ax` and so on.
    """
    where = choose_device(device)
    field, tracks = bind(as_field(field, where, lift, seed), as_tracks(states))
    Strangeness(field).add(tracks).note(tracks.source)
    if tracks.missing:
        note(f"{tracks.source}: left out {counted(tracks.missing, 'row')} with no position.")
    measure = None
    if context is not None:
        surroundings = _one_cloud(field, tracks, as_tracks(context))
        everyone = np.arange(len(surroundings))[None]
        measure = gather_cloud(
            surroundings.states(field.order), everyone, where, _kinds_as_in(tracks, surroundings)
        )
    errors = np.empty_like(tracks.positions)
    values = field_values(field, tracks, where, measure, errors)

    if field.order == 1:
        table = replace(tracks, velocities=values).to_pandas()
    else:
        table = tracks.to_pandas()
        table[axis_names("a", tracks.dimension)] = values
    if isinstance(field, ExpectedTransformer):
        names = axis_names("va"[field.order - 1], tracks.dimension)
        table[[f"se_{name}" for name in names]] = errors
    return table.iloc[np.argsort(tracks.input_row)].reset_index(drop=True)


@torch.no_grad()
def field_values(
    field: Field,
    tracks: Tracks,
    device: torch.device,
    measure: Cloud | None = None,
    errors: Floats | None = None,
) -> Floats:
    """At each row, within its own frame or `measure`. An expected transformer fills in `errors`."""
    vectors, kinds = tracks.states(field.order), tracks.kind_codes
    values = np.empty_like(tracks.positions)
    for frames in frame_batches(field, tracks):
        rows = tracks.frame_rows(frames)
        cloud, t = gather_cloud(vectors, rows, device, kinds), float(tracks.frame_times[frames[0]])
        arguments = (t, cloud, None) if measure is None else (t, measure, cloud)
        law = law_of(field, tracks, rows)
        if isinstance(law, ExpectedTransformer) and errors is not None:
            answer, error = law.estimate(*arguments)
            errors[rows[rows >= 0]] = error.cpu().numpy()[rows >= 0]
        else:
            answer = law(*arguments)
        values[rows[rows >= 0]] = answer.cpu().numpy()[rows >= 0]
    return values


def _one_cloud(field: Field, states: Tracks, context: Tracks) -> Tracks:
    if context.frame_count > 1:
        raise InputError(
            f"{context.source} holds {context.frame_count:,} clouds (trials or times), and "
            "`context` takes one. Keep the rows of one trial and time."
        )
    if context.dimension != states.dimension:
        raise InputError(
            f"{context.source} has {context.dimension} dimensions, but {states.source} has "
            f"{states.dimension}. Give both the same."
        )
    return bind(field, context)[1]


def _kinds_as_in(states: Tracks, context: Tracks) -> Ints | None:
    """The context's kinds, numbered so that each has the number that it has among the states."""
    if states.kind is None or context.kind is None:
        return context.kind_codes
    names = states.kind.categories.union(context.kind.categories, sort=False)
    return context.kind.set_categories(names).codes.astype(np.int64)
