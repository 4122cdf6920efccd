"""Forecasts that need no law: a linear regression on the past, its mean, and a line through it.

The regression forecasts a particle's mean velocity up to each lead. Its features are vectors: the
particle's own mean velocities over the last few frames, the mean offset to its nearest neighbours,
and their mean velocities relative to its own. Each has one coefficient for all axes, so the
forecast turns with the data. Each kind has its own coefficients.
"""

from dataclasses import dataclass, fields

import numpy as np

from swarmfield.arrays import Flags, Floats, Ints, fixed_sample, spread_evenly
from swarmfield.data.segments import Segments
from swarmfield.data.tracks import Tracks

_SHORTEST_PAST = 10  # frames, as many as the Kalman filter reads
_RECENT, _EARLIER = 4, 6  # lags: each of the last frames, then ever further apart
_NEIGHBOURS = 6
_MOST_ROWS, _MOST_POINTS = 15_000, 200_000  # to fit each kind on, and to search for neighbours
_MOST_KINDS = 20
_NUMBERS_A_COEFFICIENT = 5
_FOLDS = 5
_WILD = 10.0  # times the 99th percentile
_FAR = 1e100


@dataclass(frozen=True)
class Design:
    """What the regression knows of some rows, and where they went."""

    frames: Ints
    kinds: Ints
    features: Floats  # (rows, d, features), with the neighbours' first and the longest lag last
    known: Ints  # how many of the features a row's past is long enough for
    velocity: Floats  # the latest, which the regression corrects
    durations: Floats  # (rows, leads)
    moved: Floats  # (rows, leads, d)

    def __len__(self) -> int:
        return len(self.frames)

    def select(self, keep: Flags) -> "Design":
        return Design(*(getattr(self, each.name)[keep] for each in fields(self)))


def past_frames(ahead: int, remembered: int = 0) -> int:
    """How far back the baselines look, for a horizon and a law's memory of so many frames."""
    return max(ahead, remembered, _SHORTEST_PAST)


def make_design(tracks: Tracks, segments: Segments, rows: Ints, leads: Ints, past: int) -> Design:
    """`leads` count frames, (rows, leads), and `past` is the longest lag."""
    recent = np.arange(1, _RECENT + 1)
    lags = np.union1d(recent, np.geomspace(_RECENT, past, _EARLIER + 1).round().astype(int))
    own = [_past_velocity(tracks, segments, rows, lag) for lag in lags]
    latest = own[0]
    features = _neighbour_features(tracks, segments, rows, lags[[0, _RECENT - 1, -1]])
    if tracks.velocities is not None:
        latest = np.where(np.isnan(tracks.velocities[rows]), latest, tracks.velocities[rows])
        features.append(latest)
    known = len(features) + np.searchsorted(lags, segments.before[rows], side="right")
    # Differences span the same forecasts, and are far better conditioned on smooth tracks.
    features += [own[0], *np.diff(own, axis=0)]
    later = segments.along(rows[:, None], leads)
    kinds = tracks.kind_codes
    pooled = tracks.kind is None or len(tracks.kind.categories) > _MOST_KINDS
    return Design(
        frames=tracks.frame_of_row[rows],
        kinds=np.zeros_like(rows) if pooled or kinds is None else kinds[rows],
        features=np.stack(features, axis=-1),
        known=known,
        velocity=latest,
        durations=tracks.time[later] - tracks.time[rows, None],
        moved=segments.path[later] - segments.path[rows, None],
    )


def sample_rows(tracks: Tracks, usable: Flags, most: int = _MOST_ROWS) -> Ints:
    """Enough of the usable rows to fit on, from frames that are spread over the recording."""
    affordable = max(int(_MOST_POINTS / tracks.frame_sizes.mean()), 2 * _FOLDS)
    frames = spread_evenly(np.unique(tracks.frame_of_row[usable]), affordable)
    rows = np.flatnonzero(usable & np.isin(tracks.frame_of_row, frames))
    if tracks.kind is None or len(tracks.kind.categories) > _MOST_KINDS or not len(rows):
        return fixed_sample(rows, most)
    kinds = tracks.kind.codes[rows]
    return np.sort(np.concatenate([fixed_sample(rows[kinds == k], most) for k in np.unique(kinds)]))


def regress(training: Design, test: Design) -> Floats | None:
    """The displacements forecast for `test`, or None if there is too little to fit on.

    A row with a short past gets a regression on the lags that it has. A row that no regression can
    be fitted for keeps its velocity.
    """
    targets = training.moved / training.durations[..., None] - training.velocity[:, None]
    vectors = np.concatenate([training.features, targets.swapaxes(1, 2)], axis=-1)
    change, fitted = np.zeros_like(test.moved), False
    _, leads, d = test.moved.shape
    for kind in np.unique(test.kinds):
        waiting, alike = test.kinds == kind, training.kinds == kind
        alike[alike] = _plausible(vectors[alike])
        for count in range(int(test.known[waiting].max()), 0, -1):
            served, usable = waiting & (test.known >= count), alike & (training.known >= count)
            if not served.any() or usable.sum() * d < _NUMBERS_A_COEFFICIENT * count:
                continue
            inputs = training.features[usable, :, :count].reshape(-1, count)
            outputs = targets[usable].swapaxes(1, 2).reshape(-1, leads)
            coefficients = np.linalg.lstsq(inputs, outputs, rcond=1e-9)[0]
            change[served] = (test.features[served, :, :count] @ coefficients).swapaxes(1, 2)
            waiting, fitted = waiting & ~served, True
    return (test.velocity[:, None] + change) * test.durations[..., None] if fitted else None


def cross_fit(tracks: Tracks, training: Design, test: Design, ahead: int) -> Floats | None:
    """As `regress` within one recording, where each stretch is forecast from a fit to the rest.

    The rest leaves out the frames within `ahead` of the stretch, which share part of its future.
    """
    moved, frames = np.empty_like(test.moved), np.unique(test.frames)
    for stretch in np.array_split(frames, min(_FOLDS, len(frames))):
        nearest = np.clip(training.frames, stretch[0], stretch[-1])
        near = np.abs(training.frames - nearest) < ahead
        near &= tracks.frame_trials[training.frames] == tracks.frame_trials[nearest]
        within = np.isin(test.frames, stretch)
        if (found := regress(training.select(~near), test.select(within))) is None:
            return None
        moved[within] = found
    return moved


def line_through_past(
    tracks: Tracks, segments: Segments, rows: Ints, past: int
) -> tuple[Floats, Floats, Floats]:
    """The mean time and place of the last `past` steps, from each row's own, and their slope."""
    lags = spread_evenly(np.arange(past + 1), 64)
    count, t, tt = np.zeros((3, len(rows), 1))
    x, tx = np.zeros((2, len(rows), tracks.dimension))
    for lag in lags:
        earlier, seen = segments.along(rows, -lag), (segments.before[rows] >= lag)[:, None]
        when = (tracks.time[earlier] - tracks.time[rows])[:, None] * seen
        where = (segments.path[earlier] - segments.path[rows]) * seen
        count, t, tt, x, tx = count + seen, t + when, tt + when**2, x + where, tx + when * where
    spread = tt - t**2 / count
    return t / count, x / count, (tx - t * x / count) / np.where(spread > 0, spread, np.inf)


def _plausible(vectors: Floats) -> Flags:
    """Rows of (rows, d, vectors) with no tracking error so large that it would set the fit."""
    if not len(vectors):
        return np.zeros(0, dtype=bool)
    sizes = np.linalg.norm(vectors, axis=1)
    usual = np.quantile(sizes, 0.99, axis=0, method="lower")
    return np.asarray(((sizes <= _WILD * usual) | (usual == 0)).all(axis=1))


def _past_velocity(tracks: Tracks, segments: Segments, rows: Ints, lag: int) -> Floats:
    """Over as much of the lag as a row has; zero for one with no past."""
    earlier = segments.along(rows, -lag)
    elapsed = np.where(earlier == rows, np.inf, tracks.time[rows] - tracks.time[earlier])
    return np.asarray((segments.path[rows] - segments.path[earlier]) / elapsed[..., None])


def _neighbour_features(tracks: Tracks, segments: Segments, rows: Ints, lags: Ints) -> list[Floats]:
    others, real = nearest_rows(tracks, rows)

    def mean(vectors: Floats, counted: Flags) -> Floats:
        total = (vectors * counted[..., None]).sum(axis=1)
        return np.asarray(total / np.maximum(counted.sum(axis=1, keepdims=True), 1))

    offsets = tracks.space.displacement(tracks.positions[rows, None], tracks.positions[others])
    # As a speed, so that the units of time have no say in what counts as rounding error.
    features = [mean(offsets, real) / (tracks.frame_interval or 1.0)]
    for lag in lags:
        theirs, own = (_past_velocity(tracks, segments, each, lag) for each in (others, rows))
        features.append(mean(theirs - own[:, None], real & (segments.before[others] > 0)))
    return features


def nearest_rows(tracks: Tracks, rows: Ints) -> tuple[Ints, Flags]:
    """The rows of each one's nearest neighbours, and which of those exist."""
    if not len(rows):
        return np.empty((0, 1), dtype=np.int64), np.empty((0, 1), dtype=bool)
    members = np.flatnonzero(np.isin(tracks.frame_of_row, tracks.frame_of_row[rows]))

    def lifted(rows: Ints) -> Floats:
        """One more axis holds the frames far apart, so that one tree serves them all."""
        return np.column_stack([tracks.positions[rows], tracks.frame_of_row[rows] * _FAR])

    tree = tracks.space.tree(lifted(members))
    _, hits = tree.query(lifted(rows), _NEIGHBOURS + 1, distance_upper_bound=_FAR / 2)
    others = np.append(members, -1)[hits]
    return others, (others >= 0) & (others != rows[:, None])
