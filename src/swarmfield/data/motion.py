"""Motion: the state of every row, as far as it can be known without looking ahead."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from swarmfield.arrays import Flags, Floats, Ints
from swarmfield.data.estimator import Estimator
from swarmfield.data.inputs import driven_rows
from swarmfield.data.kalman import filter_velocities
from swarmfield.data.segments import Segments, find_segments
from swarmfield.data.stencils import backward_derivative
from swarmfield.data.tracks import Columns, Tracks

_LENDERS = 3

# The columns that are derived from tracks. Each gives one entry a row, or None where it has none.
COLUMNS: dict[str, Callable[["Motion"], NDArray[Any] | None]] = {
    "kind": lambda motion: motion.kinds,
    "id": lambda motion: motion.tracks.id.codes.astype(np.int64),
    "lag": lambda motion: motion.lag if motion.lag.any() else None,
    "memory": lambda motion: motion.memory,
}


@dataclass(frozen=True)
class Motion:
    tracks: Tracks
    order: int
    states: Floats  # (rows, order x d)
    lag: Floats  # the velocity trails the truth by this time; see `kalman`
    known: Flags  # false where the velocity is borrowed from neighbours
    settled: Flags  # false also where the history is too short for the estimator
    found_segments: Segments | None = None
    memory: NDArray[np.float32] | None = None  # see `memory`

    @classmethod
    def as_given(cls, tracks: Tracks, order: int) -> "Motion":
        """With the states that the tracks hold, and nothing estimated."""
        every_row = np.ones(len(tracks), dtype=bool)
        return cls(tracks, order, tracks.states(order), np.zeros(len(tracks)), every_row, every_row)

    @cached_property
    def segments(self) -> Segments:
        return self.found_segments or find_segments(self.tracks)

    @cached_property
    def columns(self) -> Columns:
        """All that a Cloud carries for each particle, beside its state."""
        found = {name: find(self) for name, find in COLUMNS.items()}
        return {name: v for name, v in found.items() if v is not None} | dict(self.tracks.columns)

    @cached_property
    def modelled(self) -> Flags:
        """The settled rows that are not driven, which are those to learn from and to score."""
        return self.settled & ~driven_rows(self.tracks)

    @cached_property
    def kinds(self) -> Ints | None:
        return self.tracks.kind_codes

    @property
    def rounding_error(self) -> float:
        """A displacement too small to tell from the rounding of the positions."""
        return 1e3 * float(np.spacing(np.abs(self.segments.path).max()))

    def moved(self, rows: Ints, frames: Ints | int) -> tuple[Floats, Floats]:
        """The displacement of each row over so many frames of its segment, and the time taken."""
        other = self.segments.along(rows, frames)
        path, time = self.segments.path, self.tracks.time
        return path[other] - path[rows], time[other] - time[rows]

    def coasted(self, rows: Ints, duration: Floats) -> Floats:
        """The displacement under no force: none at order 1."""
        d = self.tracks.dimension
        return self.states[rows, -d:] * duration[..., None] * (self.order - 1)


def estimate_motion(
    tracks: Tracks, order: int, estimator: Estimator, segments: Segments | None = None
) -> Motion:
    if order == 1:
        return replace(Motion.as_given(tracks, order), found_segments=segments)
    segments = segments or find_segments(tracks)
    given, lag = tracks.velocities, np.zeros(len(tracks))
    velocities = np.full_like(tracks.positions, np.nan) if given is None else given.copy()
    measured = np.isfinite(velocities[:, 0])
    rows = np.flatnonzero(~measured & (segments.before > 0))
    if estimator.smooth:
        velocities[rows] = backward_derivative(segments.path, tracks.time, segments, rows).value
    else:
        velocities[rows], lag[rows] = filter_velocities(
            tracks.time, segments, rows, estimator.noise_ratio
        )
    known = np.isfinite(velocities[:, 0])
    borrow_velocities(tracks, velocities, known)
    settled = measured | (segments.before >= (3 if estimator.smooth else 1))
    states = np.hstack([tracks.positions, velocities])
    return Motion(tracks, order, states, lag, known, settled, segments)


def borrow_velocities(tracks: Tracks, velocities: Floats, known: Flags) -> None:
    """Give a particle with no past its nearest neighbours' velocity, so that it can be one too."""
    velocities[~known] = 0.0
    for frame in np.intersect1d(tracks.frame_of_row[~known], tracks.frame_of_row[known]):
        rows = tracks.frame_starts[frame] + np.arange(tracks.frame_sizes[frame])
        lenders, borrowers = rows[known[rows]], rows[~known[rows]]
        ranks = np.arange(min(_LENDERS, len(lenders))) + 1
        tree = tracks.space.tree(tracks.positions[lenders])
        _, nearest = tree.query(tracks.positions[borrowers], ranks)
        velocities[borrowers] = velocities[lenders[nearest]].mean(axis=1)
