"""`statistics`: what a group does, whether it was recorded or simulated."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from swarmfield.analysis import correlations
from swarmfield.arrays import Floats, fixed_sample
from swarmfield.data.estimator import vet_velocities
from swarmfield.data.segments import Segments, find_segments
from swarmfield.data.tracks import Tracks
from swarmfield.errors import require_positive, require_whole
from swarmfield.io.reading import Recording, as_tracks

_LAGS, _ORIGINS = 24, 100_000


@dataclass(frozen=True)
class Statistics:
    """Each table is made when it is first asked for. NaN marks what cannot be measured."""

    tracks: Tracks
    span: int = 1
    reach: float | None = None

    @cached_property
    def frames(self) -> pd.DataFrame:
        """A row for each frame: polarisation, rotation, speed, nearest_distance and radius."""
        tracks, offsets, velocities = self.tracks, self._offsets, self._velocities
        headings, outward = _directions(velocities), _directions(offsets)
        turning = np.full(len(tracks), np.nan)
        if tracks.dimension in (2, 3):
            turning = outward[:, 0] * headings[:, 1] - outward[:, 1] * headings[:, 0]
        columns = {
            "trial": np.asarray(tracks.trial[tracks.frame_starts]),
            "time": tracks.frame_times,
            "particles": tracks.frame_sizes,
            "polarisation": np.linalg.norm(self._means(headings), axis=1),
            "rotation": self._means(turning),
            "speed": self._means(np.linalg.norm(velocities, axis=1)),
            "nearest_distance": self._means(self._nearest),
            "radius": np.sqrt(self._means(np.square(offsets).sum(axis=1))),
        }
        return pd.DataFrame(columns)

    @cached_property
    def distances(self) -> pd.DataFrame:
        """By distance: the pairs counted, pair_correlation and velocity_correlation."""
        fluctuations = self._velocities - self._means(self._velocities)[self.tracks.frame_of_row]
        return correlations.by_distance(self.tracks, fluctuations, self.reach or self.usual_reach)

    @cached_property
    def lags(self) -> pd.DataFrame:
        """By lag, within unbroken tracks: squared_displacement and velocity_autocorrelation."""
        segments, time, velocities = self._segments, self.tracks.time, self._velocities
        longest, rows = int(segments.after.max()), []
        for lag in (
            np.unique(np.geomspace(1, max(longest // 2, 1), _LAGS).round()) if longest else ()
        ):
            first = fixed_sample(np.flatnonzero(segments.after >= lag), _ORIGINS)
            last = segments.along(first, int(lag))
            known = np.isfinite(velocities[first, 0] + velocities[last, 0])
            before, after = velocities[first[known]], velocities[last[known]]
            scale = np.sqrt(np.square(before).sum() * np.square(after).sum())
            moved = np.square(segments.path[last] - segments.path[first]).sum(axis=1)
            alike = np.vdot(before, after) / scale if scale else np.nan
            rows.append((np.mean(time[last] - time[first]), len(first), moved.mean(), alike))
        columns = ["lag", "samples", "squared_displacement", "velocity_autocorrelation"]
        return pd.DataFrame(rows, columns=columns)

    def __str__(self) -> str:
        summary = self.frames.drop(columns=["trial", "time"]).agg(["mean", "std", "min", "max"])
        return summary.T.to_string(float_format="{:.4g}".format)

    @cached_property
    def _segments(self) -> Segments:
        return find_segments(self.tracks)

    @cached_property
    def _velocities(self) -> Floats:
        """As given; else over `span` frames onwards, or backwards at the end of a track."""
        segments, time = self._segments, self.tracks.time
        given = vet_velocities(self.tracks, segments).velocities
        velocities = np.full_like(self.tracks.positions, np.nan) if given is None else given.copy()
        for room, offset in ((segments.after, self.span), (segments.before, -self.span)):
            rows = np.flatnonzero((room >= self.span) & np.isnan(velocities[:, 0]))
            velocities[rows] = segments.mean_velocity(time, rows, offset)
        return velocities

    @cached_property
    def _offsets(self) -> Floats:
        """From the frame's centre, which on an axis that wraps is the circular mean."""
        tracks = self.tracks
        centres = self._means(tracks.positions)
        for axis, period in enumerate(tracks.space.periods(tracks.dimension)):
            if period:
                angles = 2 * np.pi * tracks.positions[:, axis] / period
                middle = np.arctan2(self._means(np.sin(angles)), self._means(np.cos(angles)))
                centres[:, axis] = middle * period / (2 * np.pi)
        offsets = tracks.space.displacement(centres[tracks.frame_of_row], tracks.positions)
        return np.asarray(offsets - self._means(offsets)[tracks.frame_of_row])

    @cached_property
    def _nearest(self) -> Floats:
        clouds = self.tracks.by_frame(self.tracks.positions)
        found = np.concatenate(
            [np.ravel(self.tracks.space.tree(c).query(c, [2])[0]) for c in clouds]
        )
        return np.where(np.isfinite(found), found, np.nan)

    @property
    def usual_reach(self) -> float:
        """Ten spacings, or the width of a group that is smaller."""
        frames = self.frames[self.frames.particles > 1]
        reach = min(10 * frames.nearest_distance.median(), 2 * frames.radius.median())
        return float(reach) if reach > 0 else 1.0

    def _means(self, values: Floats) -> Floats:
        """Over the finite values of each frame."""
        known, starts = np.isfinite(values), self.tracks.frame_starts
        counts = np.add.reduceat(known, starts, dtype=np.int64)
        sums = np.add.reduceat(np.where(known, values, 0.0), starts)
        return np.asarray(sums / np.where(counts > 0, counts, np.nan))


def statistics(tracks: Recording, *, span: int = 1, reach: float | None = None) -> Statistics:
    """The group's statistics, as the tables `frames`, `distances` and `lags`.

    Args:
        span: Take velocities that are not given over so many frames; more lessens the noise.
        reach: The greatest distance in `distances`. By default, ten spacings or the group's width.
    """
    require_whole("span", span)
    require_positive("reach", reach)
    return Statistics(as_tracks(tracks), span, reach)


def _directions(vectors: Floats) -> Floats:
    """NaN for a vector of zero, which points nowhere."""
    lengths = np.linalg.norm(vectors, axis=1, keepdims=True)
    return np.asarray(vectors / np.where(lengths > 0, lengths, np.nan))
