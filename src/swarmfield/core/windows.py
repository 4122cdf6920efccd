"""The one way in: windows of Tracks become Clouds, for training, scoring and starting alike.

A window is some rows of a frame, with what is known of their past as columns of a Cloud, and with
where they went in the frames that follow. Rows come as (batch, particles), padded with -1.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from swarmfield.arrays import Floats, Ints
from swarmfield.core.cloud import Cloud
from swarmfield.core.expected import ExpectedTransformer
from swarmfield.core.field import Field
from swarmfield.data import Motion, Tracks

# Where the work grows as the square of a cloud, a random sample of so many stands for a larger one.
LARGEST_CLOUD = 1000


@dataclass(frozen=True)
class Window:
    """`leads` count the frames from the start to each later moment of interest."""

    cloud: Cloud
    motion: Motion
    rows: Ints
    leads: Ints

    def take(self, values: NDArray[Any]) -> Tensor:
        """An array with one entry a row, laid out like the cloud."""
        return self._tensor(values[self.rows])

    @property
    def frames(self) -> Ints:
        return np.asarray(self.motion.tracks.frame_of_row[self.rows[:, 0]])

    @property
    def times(self) -> Floats:
        """At which each cloud starts."""
        return np.asarray(self.motion.tracks.frame_times[self.frames])

    def future(self) -> tuple[Tensor, Tensor, Tensor]:
        """For each lead: the time since the last, the displacements, and who can be followed."""
        motion, rows, ahead = self.motion, self.rows, self.leads[:, None, None]
        times = motion.tracks.frame_times[self.frames + self.leads[:, None]]
        steps = np.diff(times, axis=0, prepend=self.times[None])
        followed = (rows >= 0) & motion.modelled[rows] & (motion.segments.after[rows] >= ahead)
        return (
            self._tensor(steps),
            self._tensor(motion.moved(rows, ahead)[0]),
            self._tensor(followed),
        )

    def _tensor(self, values: NDArray[Any]) -> Tensor:
        return torch.as_tensor(values, device=self.cloud.states.device)


def cut_window(
    motion: Motion, rows: Ints, device: torch.device, leads: Sequence[int] | Ints = ()
) -> Window:
    columns = {name: torch.from_numpy(v[rows]) for name, v in motion.columns.items()}
    weights = torch.from_numpy(rows >= 0) * columns.pop("weights", True)
    cloud = Cloud(torch.as_tensor(motion.states[rows], device=device), weights, columns=columns)
    return Window(cloud, motion, rows, np.asarray(leads, dtype=np.int64))


@torch.no_grad()
def field_values(
    field: Field,
    tracks: Tracks,
    device: torch.device,
    measure: Cloud | None = None,
    errors: Floats | None = None,
) -> Floats:
    """At each row, within its own frame or `measure`. An expected transformer fills in `errors`."""
    motion, values = Motion.as_given(tracks, field.order), np.empty_like(tracks.positions)
    for frames in frame_batches(field, tracks):
        rows = tracks.frame_rows(frames)
        cloud, t = cut_window(motion, rows, device).cloud, float(tracks.frame_times[frames[0]])
        arguments = (t, cloud, None) if measure is None else (t, measure, cloud)
        law = law_of(field, tracks, rows)
        if isinstance(law, ExpectedTransformer) and errors is not None:
            answer, error = law.estimate(*arguments)
            errors[rows[rows >= 0]] = error.cpu().numpy()[rows >= 0]
        else:
            answer = law(*arguments)
        values[rows[rows >= 0]] = answer.cpu().numpy()[rows >= 0]
    return values


def frame_batches(field: Field, tracks: Tracks) -> Iterator[Ints]:
    """Frames that one call of the field can serve: at one time, unless it ignores the time."""
    clock = np.zeros(tracks.frame_count) if field.autonomous else tracks.frame_times
    return similar_sizes(tracks.frame_sizes, clock, tracks.frame_trials * (len(field.trials) > 1))


def law_of(field: Field, tracks: Tracks, rows: Ints) -> Field:
    """The field for a batch of rows, which is of one trial if trials have laws of their own."""
    return field.for_trial(str(tracks.trial[rows.flat[0]]))


def similar_sizes(sizes: Ints, *keys: Floats | Ints) -> Iterator[Ints]:
    """Indices of items that agree in every key, and in size within a factor of two.

    So one large frame does not pad many small ones.
    """
    table = np.column_stack([np.ceil(np.log2(sizes)), *keys])
    _, group = np.unique(table, axis=0, return_inverse=True)
    order = np.argsort(group.ravel(), kind="stable")
    yield from np.split(order, np.flatnonzero(np.diff(group.ravel()[order])) + 1)
