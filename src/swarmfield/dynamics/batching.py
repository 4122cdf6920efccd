"""Group frames into padded batches, without letting one large frame pad many small ones."""

from collections.abc import Iterator

import numpy as np

from swarmfield.arrays import Floats, Ints
from swarmfield.core.field import Field
from swarmfield.data.tracks import Tracks


def frame_batches(field: Field, tracks: Tracks) -> Iterator[Ints]:
    """Frames that one call of the field can serve: at one time, unless it ignores the time."""
    clock = np.zeros(tracks.frame_count) if field.autonomous else tracks.frame_times
    return similar_sizes(tracks.frame_sizes, clock, tracks.frame_trials * (len(field.trials) > 1))


def law_of(field: Field, tracks: Tracks, rows: Ints) -> Field:
    """The field for a batch of rows, which is of one trial if trials have laws of their own."""
    return field.for_trial(str(tracks.trial[rows.flat[0]]))


def similar_sizes(sizes: Ints, *keys: Floats | Ints) -> Iterator[Ints]:
    """Indices of items that agree in every key, and in size within a factor of two."""
    _, group = np.unique(
        np.column_stack([np.ceil(np.log2(sizes)), *keys]), axis=0, return_inverse=True
    )
    order = np.argsort(group.ravel(), kind="stable")
    yield from np.split(order, np.flatnonzero(np.diff(group.ravel()[order])) + 1)
