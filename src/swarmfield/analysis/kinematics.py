"""Kinematics: each observation's velocity and nearest neighbour, and their means in each frame."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from swarmfield.arrays import Floats, Ints
from swarmfield.data import Segments, Tracks, find_segments
from swarmfield.data.estimator import vet_velocities


@dataclass(frozen=True)
class Kinematics:
    """Arrays have one entry a row, which is NaN where it cannot be measured."""

    tracks: Tracks
    span: int = 1

    @cached_property
    def segments(self) -> Segments:
        return find_segments(self.tracks)

    @cached_property
    def velocities(self) -> Floats:
        """As given; else over `span` frames onwards, or backwards at the end of a track."""
        segments, time = self.segments, self.tracks.time
        given = vet_velocities(self.tracks, segments).velocities
        velocities = np.full_like(self.tracks.positions, np.nan) if given is None else given.copy()
        for room, offset in ((segments.after, self.span), (segments.before, -self.span)):
            rows = np.flatnonzero((room >= self.span) & np.isnan(velocities[:, 0]))
            velocities[rows] = segments.mean_velocity(time, rows, offset)
        return velocities

    @cached_property
    def headings(self) -> Floats:
        return _directions(self.velocities)

    @cached_property
    def nearest(self) -> tuple[Floats, Ints]:
        """The distance to the nearest neighbour, and its row. A lone particle has its own row."""
        tracks = self.tracks
        found = [tracks.space.tree(c).query(c, 2) for c in tracks.by_frame(tracks.positions)]
        distances, places = (np.concatenate(each) for each in zip(*found, strict=True))
        own, rows = np.arange(len(tracks)), places + tracks.frame_starts[tracks.frame_of_row, None]
        # Of two particles at one place, either may be listed first.
        other = np.where(rows[:, 0] == own, rows[:, 1], rows[:, 0])
        alone = np.isinf(distances[:, 1])
        return np.where(alone, np.nan, distances[:, 1]), np.where(alone, own, other)

    @cached_property
    def frames(self) -> pd.DataFrame:
        """As `Statistics.frames`."""
        tracks, offsets, headings = self.tracks, self._offsets(), self.headings
        outward, turning = _directions(offsets), np.full(len(tracks), np.nan)
        if tracks.dimension in (2, 3):
            turning = outward[:, 0] * headings[:, 1] - outward[:, 1] * headings[:, 0]
        columns = {
            "trial": np.asarray(tracks.trial[tracks.frame_starts]),
            "time": tracks.frame_times,
            "particles": tracks.frame_sizes,
            "polarisation": np.linalg.norm(self.means(headings), axis=1),
            "rotation": self.means(turning),
            "speed": self.means(np.linalg.norm(self.velocities, axis=1)),
            "nearest_distance": self.means(self.nearest[0]),
            "radius": np.sqrt(self.means(np.square(offsets).sum(axis=1))),
        }
        return pd.DataFrame(columns)

    def means(self, values: Floats) -> Floats:
        """Over the finite values of each frame."""
        known, starts = np.isfinite(values), self.tracks.frame_starts
        counts = np.add.reduceat(known, starts, dtype=np.int64)
        sums = np.add.reduceat(np.where(known, values, 0.0), starts)
        return np.asarray(sums / np.where(counts > 0, counts, np.nan))

    def _offsets(self) -> Floats:
        """From the frame's centre, which on an axis that wraps is the circular mean."""
        tracks = self.tracks
        centres = self.means(tracks.positions)
        for axis, period in enumerate(tracks.space.periods(tracks.dimension)):
            if period:
                angles = 2 * np.pi * tracks.positions[:, axis] / period
                middle = np.arctan2(self.means(np.sin(angles)), self.means(np.cos(angles)))
                centres[:, axis] = middle * period / (2 * np.pi)
        offsets = tracks.space.displacement(centres[tracks.frame_of_row], tracks.positions)
        return np.asarray(offsets - self.means(offsets)[tracks.frame_of_row])


def _directions(vectors: Floats) -> Floats:
    """NaN for a vector of zero, which points nowhere."""
    lengths = np.linalg.norm(vectors, axis=1, keepdims=True)
    return np.asarray(vectors / np.where(lengths > 0, lengths, np.nan))
