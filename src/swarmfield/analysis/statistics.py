"""`statistics`: what a group does, whether it was recorded or simulated."""

import os
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from swarmfield.analysis.crowds import Crowd
from swarmfield.analysis.kinematics import Kinematics
from swarmfield.analysis.results import Result
from swarmfield.arrays import Floats, Ints, fixed_sample, spread_evenly
from swarmfield.data import Tracks
from swarmfield.data.inputs import space_at
from swarmfield.errors import require_positive, require_whole
from swarmfield.geometry import Space, Walled
from swarmfield.io.reading import Recording, as_tracks

_LAGS, _ORIGINS = 24, 100_000
_QUICK_ROWS, _QUICK_FRAMES = 200_000, 5000  # up to which `frames` takes under a second

_BINS = 30
_PAIRS = 3_000_000  # about so many are counted
_MOST_FRAMES = 400
_EVEN_POINTS = 600  # in each frame's even cloud, of which every pair is counted


@dataclass(frozen=True, repr=False)
class Statistics(Result):
    """What `statistics` returns: the tables `frames`, `distances` and `lags`.

    With a `line` or an `area` it also has `crossings`, `densities`, `travel_times` and `crowd`.
    Each table is computed when you first ask for it. NaN marks a value that cannot be measured.

    Attributes:
        tracks: The recording that is described.
        span: The number of frames over which a velocity is taken, where none was measured.
        reach: The greatest distance in `distances`, or None for `usual_reach`.
        line: The line at which people are counted, or None.
        start_line: The line at which their travel time starts, or None.
        area: The area in which their density is measured, or None.

    Examples:
        >>> import numpy as np
        >>> import swarmfield as sf
        >>> pair = np.array([[[0, 0], [0, 2]], [[3, 0], [3, 2]]])  # side by side, at speed 3
        >>> sf.statistics(pair).frames[["speed", "nearest_distance"]].mean().tolist()
        [3.0, 2.0]
    """

    tracks: Tracks
    span: int = 1
    reach: float | None = None
    line: str | None = None
    start_line: str | None = None
    area: str | os.PathLike[str] | None = None

    @cached_property
    def frames(self) -> pd.DataFrame:
        """A row for each frame, with its `trial`, its `time` and its number of `particles`.

        `polarisation` says how well the headings agree, from 0 to 1. `rotation` says how strongly
        the group circles its centre, from -1 (clockwise) to 1. `speed` and `nearest_distance` are
        means over the particles, and `radius` is their root mean square distance from the centre.
        """
        return self._motion.frames

    @cached_property
    def distances(self) -> pd.DataFrame:
        """A row for each `distance` between two particles, with the number of `pairs` counted.

        `pair_correlation` is above 1 where pairs are more common than among evenly scattered
        particles. `velocity_correlation` says how similarly two particles at that distance deviate
        from the group's velocity.
        """
        velocities = self._motion.velocities
        fluctuations = velocities - self._motion.means(velocities)[self.tracks.frame_of_row]
        return _by_distance(self.tracks, fluctuations, self.reach or self.usual_reach)

    @cached_property
    def lags(self) -> pd.DataFrame:
        """A row for each `lag` in time, with the number of `samples` taken from unbroken tracks.

        `squared_displacement` says how far a particle moves in that time, and
        `velocity_autocorrelation` how similar its velocity remains.
        """
        segments, velocities = self._motion.segments, self._motion.velocities
        time = self.tracks.time
        longest, rows = int(segments.after.max()), []
        lags = np.unique(np.geomspace(1, max(longest // 2, 1), _LAGS).round())
        for lag in lags[lags <= longest]:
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

    @cached_property
    def crossings(self) -> pd.DataFrame:
        """A row for each person who crosses `line`, with the `trial`, `id` and first `time`.

        `count` is the number who have crossed by then. `direction` is 1 for a person who crosses to
        the left, as seen from the line's first end looking at its second, and otherwise -1.
        """
        return self._crowd.crossings

    @cached_property
    def densities(self) -> pd.DataFrame:
        """A row for each frame, with its `trial`, its `time` and the number of `people` in `area`.

        `density` is that number over the size of the area. `speed` is their mean speed, taken from
        their positions `span` frames before and after.
        """
        return self._crowd.densities

    @cached_property
    def travel_times(self) -> pd.DataFrame:
        """A row for each person's journey: its `trial`, `id`, `start`, `end` and `travel_time`.

        It runs from `start_line` to `line`. Without a `start_line`, it is their longest stay in
        `area`, if they were seen both to enter and to leave.
        """
        return self._crowd.travel_times

    @cached_property
    def crowd(self) -> pd.DataFrame:
        """A row for each `trial`, with those measures of a crowd that its lines and area allow.

        `crossed` people passed `line`, and `flow` is their rate over the middle 80% of them.
        `travel_time` is a median. `density` and `speed` are means over the frames in which someone
        is in `area`.
        """
        return self._crowd.trials

    def lines(self) -> dict[str, str]:
        """The mean of each column of `frames`, unless computing that would take long."""
        tracks = self.tracks
        lines = {"statistics of": tracks.source, "tables": "frames, distances, lags"}
        quick = len(tracks) <= _QUICK_ROWS and tracks.frame_count <= _QUICK_FRAMES
        means = self._summary["mean"].dropna().items() if quick or "frames" in vars(self) else ()
        lines |= {f"mean {name}": f"{value:.4g}" for name, value in means}
        if self._has_places:
            offered = {
                "crossings": self.line is not None,
                "densities": self.area is not None,
                "travel_times": self.start_line is not None or self.area is not None,
            }
            lines["tables"] += "".join(f", {name}" for name in offered if offered[name]) + ", crowd"
            if quick or "crowd" in vars(self):
                of_crowd = self.crowd.drop(columns="trial").mean().items()
                lines |= {f"crowd: {name}": f"{value:.4g}" for name, value in of_crowd}
        return lines

    def __str__(self) -> str:
        short = "{:.4g}".format
        text = self._summary.to_string(float_format=short)
        if self._has_places:
            text += f"\n\n{self.crowd.to_string(index=False, float_format=short, max_rows=40)}"
        return text

    def __repr__(self) -> str:
        return f"<Statistics of {self.tracks!r}>"

    @property
    def _summary(self) -> pd.DataFrame:
        return self.frames.drop(columns=["trial", "time"]).agg(["mean", "std", "min", "max"]).T

    @cached_property
    def _motion(self) -> Kinematics:
        return Kinematics(self.tracks, self.span)

    @cached_property
    def _crowd(self) -> Crowd:
        return Crowd(self._motion, self.line, self.start_line, self.area)

    @property
    def _has_places(self) -> bool:
        return self.line is not None or self.area is not None

    @property
    def usual_reach(self) -> float:
        """Ten times the distance to the nearest neighbour, or the group's width if that is less."""
        frames = self.frames[self.frames.particles > 1]
        reach = min(10 * frames.nearest_distance.median(), 2 * frames.radius.median())
        return float(reach) if reach > 0 else 1.0


def statistics(
    tracks: Recording,
    *,
    span: int = 1,
    reach: float | None = None,
    line: str | None = None,
    start_line: str | None = None,
    area: str | os.PathLike[str] | None = None,
) -> Statistics:
    """Describe how a group moves: how aligned, how fast and how closely packed it is.

    A recording and a simulation are measured in the same way, so that they can be compared.

    Args:
        tracks: A recording, in any form that `read` takes.
        span: The number of frames over which to take a velocity, where none was measured. A larger
            span lessens the effect of tracking noise.
        reach: The greatest distance in the table `distances`. By default it is ten times the
            distance to the nearest neighbour, or the group's width if that is less.
        line: For a crowd, the line at which to count people and measure their flow, as
            "X0,Y0,X1,Y1". Like an arena, it is in the file's own coordinates.
        start_line: A second line, from which each person's travel time to `line` is measured.
        area: For a crowd, where to measure density and speed, written like an arena:
            "box:X0,Y0,X1,Y1", "circle:CX,CY,R" or a .wkt file. Without a `start_line`, the travel
            time is the time taken to pass through it.

    Returns:
        Statistics, with three tables: `frames` by time, `distances` by the distance between two
        particles, and `lags` by the time between two observations. A `line` or an `area` adds
        `crossings`, `densities`, `travel_times` and their summary for each trial, `crowd`.

    Examples:
        >>> import numpy as np
        >>> import swarmfield as sf
        >>> pair = np.array([[[0, 0], [0, 2]], [[3, 0], [3, 2]]])  # both head the same way
        >>> sf.statistics(pair).frames.polarisation.tolist()
        [1.0, 1.0]
        >>> queue = np.array([[[t - 2.0 * i, 0] for i in range(6)] for t in range(15)])
        >>> sf.statistics(queue, line="1.5,-1,1.5,1").crowd.flow.round(3).tolist()
        [0.5]
    """
    require_whole("span", span)
    require_positive("reach", reach)
    found = Statistics(as_tracks(tracks), span, reach, line, start_line, area)
    _ = found._crowd  # so that a faulty line or area is refused now, not when a table is asked for
    return found


def crowd_of(found: Statistics) -> Crowd:
    return found._crowd


def _by_distance(tracks: Tracks, fluctuations: Floats, reach: float) -> pd.DataFrame:
    """Over frames spread evenly, and in a large frame from a sample of its particles to all.

    The pair correlation is the count of pairs over that among evenly scattered particles, so the
    edges of an arena or of a group do not bias it.
    """
    rng = np.random.default_rng(0)
    size = float(tracks.frame_sizes.mean())
    count = int(np.clip(_PAIRS / size**2, 10, _MOST_FRAMES))
    frames = spread_evenly(np.flatnonzero(tracks.frame_sizes > 1), count)
    pairs, expected, products, moving = np.zeros((4, _BINS))
    variance, samples = 0.0, 0
    points = max(100, int(_EVEN_POINTS * (10 / max(len(frames), 10)) ** 0.5))
    for frame in frames:
        rows = tracks.frame_rows(frame[None])[0]
        x, u, space = tracks.positions[rows], fluctuations[rows], space_at(tracks, rows)
        focal = rng.permutation(len(rows))[: max(1, _PAIRS // (count * len(rows)))]
        bins = _bins(space, x, focal, reach)
        pairs += _sums(bins)
        overlaps = u[focal] @ u.T
        products += _sums(bins, np.nan_to_num(overlaps))
        moving += _sums(bins, np.isfinite(overlaps).astype(float))
        variance, samples = variance + np.nansum(u**2), samples + np.isfinite(u[:, 0]).sum()
        even = _sums(_bins(space, _even_cloud(space, x, points, rng), np.arange(points), reach))
        expected += even * len(focal) * (len(rows) - 1) / (points * (points - 1))
    with np.errstate(divide="ignore", invalid="ignore"):
        columns = {
            "distance": (np.arange(_BINS) + 0.5) * reach / _BINS,
            "pairs": pairs.astype(np.int64),
            "pair_correlation": np.where(expected > 0, pairs / expected, np.nan),
            "velocity_correlation": products / moving / (np.float64(variance) / samples),
        }
    return pd.DataFrame(columns).replace([np.inf, -np.inf], np.nan)


def _bins(space: Space, points: Floats, focal: Ints, reach: float) -> Ints:
    """(focal, points), with `_BINS` for a particle itself and beyond the reach."""
    distances = np.linalg.norm(space.displacement(points[focal, None], points), axis=-1)
    distances[np.arange(len(focal)), focal] = np.inf
    return np.asarray(np.minimum(distances * _BINS / reach, _BINS).astype(np.int64))


def _sums(bins: Ints, values: Floats | None = None) -> Floats:
    weights = None if values is None else values.ravel()
    return np.bincount(bins.ravel(), weights, _BINS + 1)[:_BINS].astype(np.float64)


def _even_cloud(space: Space, like: Floats, count: int, rng: np.random.Generator) -> Floats:
    """Over the whole of a bounded axis; on open ones, in the ellipsoid of the same covariance."""
    d = like.shape[1]
    points = space.scattered(count, d, rng)
    first_open = d if space.curved else space.axes if isinstance(space, Walled) else 0
    axes = np.flatnonzero((space.periods(d) == 0) & (np.arange(d) >= first_open))
    if len(axes):
        # The first k coordinates of a uniform point on the sphere in k + 2 fill the k-ball evenly.
        ball = rng.standard_normal((count, len(axes) + 2))
        ball *= np.sqrt(len(axes) + 2) / np.linalg.norm(ball, axis=1, keepdims=True)
        variances = np.linalg.eigvalsh(np.atleast_2d(np.cov(like[:, axes].T)))
        points[:, axes] = ball[:, : len(axes)] * np.sqrt(variances.clip(0))
    return points
