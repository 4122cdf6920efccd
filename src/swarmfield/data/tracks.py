"""Tracks: one row for each particle and time."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from swarmfield.arrays import Flags, Floats, Ints, run_starts
from swarmfield.data.labels import Labels, as_column
from swarmfield.errors import InputError
from swarmfield.geometry.space import Space
from swarmfield.notes import counted

FRAMES = "frames"

Columns = Mapping[str, NDArray[Any]]  # each has one entry a row


@dataclass(frozen=True)
class Units:
    """The units that the input stated, or None. `time` is "frames" when there is no clock."""

    length: str | None = None
    time: str | None = None

    def conflict(self, other: "Units") -> str | None:
        """Words for the first unit that both state, differently."""
        pairs = (("length", self.length, other.length), ("time", self.time, other.time))
        for quantity, mine, theirs in pairs:
            if mine and theirs and mine != theirs:
                return f"{quantity} in {mine}, not {theirs}"
        return None


@dataclass(frozen=True)
class Origin:
    """How one recording was read, before any conversion to the units of another."""

    source: str
    format: str
    point: str | None  # of the body
    length_unit: str | None
    time_unit: str | None
    frame_rate: float | None

    def __str__(self) -> str:
        point = f"position: {self.point}; " if self.point else ""
        clock = f"time in {self.time_unit or 'no stated unit'}"
        clock = f"{self.frame_rate:.6g} fps" if self.frame_rate else clock
        return f"{self.format} ({point}lengths in {self.length_unit or 'no stated unit'}; {clock})"


@dataclass(frozen=True, eq=False, repr=False)
class Tracks:
    """Observations of a group, sorted by trial, time and id. `read` and `simulate` make them.

    Every row has a finite position. A frame is the rows that share a trial and a time.
    """

    trial: Labels
    time: Floats
    id: Labels  # missing for a point that belongs to no track
    positions: Floats  # (rows, d)
    velocities: Floats | None  # (rows, d), NaN where not measured
    kind: Labels | None
    units: Units
    space: Space
    source: str  # what messages call these tracks
    tick: Ints  # rises by one from frame to frame, and by more across a gap in the clock
    input_row: Ints  # sorting by it restores the input's order
    missing: int  # rows of the input that had no position
    has_trials: bool
    has_times: bool
    origins: tuple[Origin, ...] = ()
    repeated: int = 0  # rows of the input that were exact copies of another, and were dropped
    clashing: int = 0  # rows that shared an id and a time, and lost the id
    columns: Columns = field(default_factory=dict)  # any further ones, which reach a law's Cloud

    def __len__(self) -> int:
        return len(self.time)

    def __repr__(self) -> str:
        return (
            f"<Tracks: {counted(len(self), 'observation')} in {self.dimension}-D, "
            f"{counted(self.frame_count, 'frame')}, {counted(self.trial_count, 'trial')}>"
        )

    @property
    def dimension(self) -> int:
        return int(self.positions.shape[1])

    @property
    def frame_count(self) -> int:
        return len(self.frame_starts)

    @property
    def trial_count(self) -> int:
        return int(run_starts(self.frame_trials).sum())

    @cached_property
    def frame_starts(self) -> Ints:
        """The first row of each frame."""
        return np.flatnonzero(run_starts(self.tick))

    @cached_property
    def frame_sizes(self) -> Ints:
        return np.diff(self.frame_starts, append=len(self))

    @cached_property
    def frame_times(self) -> Floats:
        return self.time[self.frame_starts]

    @cached_property
    def frame_trials(self) -> Ints:
        return self.trial.codes[self.frame_starts].astype(np.int64)

    @cached_property
    def frame_of_row(self) -> Ints:
        return np.repeat(np.arange(self.frame_count), self.frame_sizes)

    @cached_property
    def frame_interval(self) -> float | None:
        """The median time from one frame to the next, or None if no frame has a next."""
        intervals = np.diff(self.frame_times)[np.diff(self.tick[self.frame_starts]) == 1]
        return float(np.median(intervals)) if len(intervals) else None

    @property
    def kind_codes(self) -> Ints | None:
        return None if self.kind is None else self.kind.codes.astype(np.int64)

    def states(self, order: int) -> Floats:
        """Positions, followed at order 2 by the given velocities."""
        if order == 1:
            return self.positions
        if self.velocities is not None and np.isfinite(self.velocities).all():
            return np.hstack([self.positions, self.velocities])
        fault = "there are none"
        if self.velocities is not None:
            fault = f"row {self.input_row[np.isnan(self.velocities[:, 0])].min() + 1} has none"
        raise InputError(
            f"{self.source}: the states of a second-order field need velocities, and {fault}. "
            f"Fill in the columns {', '.join(axis_names('v', self.dimension))}."
        )

    def frame_rows(self, frames: Ints) -> Ints:
        """The rows of each frame, (frames, largest size), padded with -1."""
        sizes = self.frame_sizes[frames, None]
        slots = np.arange(sizes.max(initial=0))
        return np.where(slots < sizes, self.frame_starts[frames, None] + slots, -1)

    def by_frame(self, values: Floats) -> list[Floats]:
        """An array with one entry a row, split into its frames."""
        return np.split(values, self.frame_starts[1:])

    def last_frames(self) -> Ints:
        """Of each trial."""
        return np.flatnonzero(np.roll(run_starts(self.frame_trials), -1))

    def unbroken_frames(self) -> list[Ints]:
        """Each run of frames that no gap in the clock and no new trial interrupts."""
        frames = np.arange(self.frame_count)
        starts = run_starts(self.tick[self.frame_starts] - frames)
        return np.split(frames, np.flatnonzero(starts)[1:])

    def select(self, keep: Flags) -> "Tracks":
        """The rows where `keep` is true, as in `tracks.select(tracks.time < 60)`."""
        keep = np.asarray(keep)
        return replace(
            self,
            trial=self.trial[keep],
            time=self.time[keep],
            id=self.id[keep],
            positions=self.positions[keep],
            velocities=None if self.velocities is None else self.velocities[keep],
            kind=None if self.kind is None else self.kind[keep],
            tick=self.tick[keep],
            input_row=self.input_row[keep],
            columns={name: values[keep] for name, values in self.columns.items()},
        )

    def with_columns(self, **columns: ArrayLike) -> "Tracks":
        """The tracks with further numbers for each row, which a law finds in `cloud.columns`."""
        arrays = {name: np.asarray(values) for name, values in columns.items()}
        axes = (name for each in "xva" for name in axis_names(each, self.dimension))
        taken = {"trial", "time", "frame", "id", "kind", "lag", *axes}
        for name, values in arrays.items():
            if name in taken:
                raise InputError(f"The name {name!r} is that of a standard column. Choose another.")
            if values.shape[:1] != (len(self),) or values.dtype.kind not in "biuf":
                raise InputError(
                    f"The column {name!r} has shape {values.shape} and type {values.dtype}. Give "
                    f"numbers, with one entry for each of the {len(self):,} rows."
                )
        return replace(self, columns={**self.columns, **arrays})

    def to_pandas(self) -> pd.DataFrame:
        """The table that `write` saves. Time in frames appears as both `time` and `frame`."""
        columns: dict[str, object] = {}
        if self.has_trials:
            columns["trial"] = as_column(self.trial)
        if self.has_times:
            columns["time"] = self.time
        if self.has_times and self.units.time == FRAMES:
            columns["frame"] = self.time
        if (self.id.codes >= 0).any():
            columns["id"] = as_column(self.id)
        columns.update(zip(axis_names("x", self.dimension), self.positions.T, strict=True))
        if self.velocities is not None:
            columns.update(zip(axis_names("v", self.dimension), self.velocities.T, strict=True))
        if self.kind is not None:
            columns["kind"] = as_column(self.kind)
        for name, values in self.columns.items():
            for index in np.ndindex(values.shape[1:]):
                columns["_".join([name, *map(str, index)])] = values[:, *index]
        return pd.DataFrame(columns)


def axis_names(quantity: str, dimension: int) -> list[str]:
    """Column names for the position (`x`), the velocity (`v`) or the acceleration (`a`)."""
    if dimension > 3:
        return [f"{quantity}{axis}" for axis in range(dimension)]
    return [axis if quantity == "x" else quantity + axis for axis in "xyz"[:dimension]]
