"""How far long runs depart from the recording, and how far they would by chance.

A statistic is a curve: a distribution function, or the velocity autocorrelation. Its departure is
the size of the recorded curve less the simulated one. For a distribution that size is W1 over the
recorded deviation, and for the autocorrelation it is the largest gap at any lag.

Two yardsticks give the departure that the true law would show, and the larger is used. One is the
scatter between the runs. The other is the difference between two halves of the recording, less any
that the runs have too: a group that settles down is not thereby a variable one. Runs that drift
away from a steady recording do not add to it.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations

import numpy as np
import pandas as pd
from scipy.stats import t as student
from scipy.stats import wasserstein_distance

from swarmfield.analysis.distributions import (
    AUTOCORRELATION,
    OF_THE_GROUP,
    Sample,
    samples,
    usable_lags,
    velocity_products,
)
from swarmfield.analysis.kinematics import Kinematics
from swarmfield.analysis.long_runs import LongRuns
from swarmfield.arrays import Floats, Ints, place_in_run, run_starts
from swarmfield.data.kinds import kinds_in
from swarmfield.errors import InputError

ALIKE, DEPARTS, UNCLEAR = "alike", "departs", "may be chance"

_SLIGHT = 0.1  # a departure that is never held against a law
_LARGE = 0.2  # one that is not called alike, even if it may be chance
_CONFIDENCE = 0.95  # for each yardstick; the larger of the two is exceeded far more rarely
_STRETCHES, _FEWEST_VALUES, _MOST_KINDS = 8, 4, 5
_SETTLING = 0.25  # the share of a run that is left out, since it still follows the recording
_SAMPLES_IN_HORIZON, _FEWEST_FRAMES = 4, 24
_WILDER = 2.0  # times the recorded deviation, beyond which a run is no guide to chance
_MEDIAN_TO_DEVIATION = 1.48  # of the size of a normal error
_NODES, _BINS = 200, 40
# Differences too small to matter, however little the recording varies: angles in degrees, order as
# it is, and the rest as a share of the mean of another statistic.
_NEGLIGIBLE = {
    "speed": (0.01, "speed"),
    "turning_angle": (0.1, None),
    "speed_change": (0.002, "speed"),
    "nearest_distance": (0.01, "nearest_distance"),
    "neighbour_angle": (1.0, None),
    "polarisation": (0.02, None),
    "rotation": (0.02, None),
    "radius": (0.01, "radius"),
}


@dataclass(frozen=True)
class Realism:
    """See `Challenges.departures`. `curves` has the densities and the autocorrelation, to draw."""

    departures: pd.DataFrame
    curves: pd.DataFrame
    interval: float  # between the frames that were compared
    runs: int
    trials: int

    @classmethod
    def of(cls, long_runs: LongRuns, horizon: float | None) -> "Realism":
        if long_runs.diverged.any():
            raise InputError("A long run diverged, so it has no statistics to compare.")
        run = long_runs.runs[0]
        every = run.frame_interval or float(np.ptp(run.time)) or 1.0
        # Over a single frame, tracking noise can outweigh a real turn.
        stride = round((horizon or 0.0) / _SAMPLES_IN_HORIZON / every)
        stride = max(1, min(stride, int(np.bincount(run.frame_trials).max()) // _FEWEST_FRAMES))
        recording, runs = long_runs.sampled_alike(stride)
        stretches = _stretches(recording.frame_trials)
        groups = [_Group(Kinematics(each), stretches) for each in (recording, *runs)]
        kinds = kinds_in(recording)
        found = [
            (row | {"kind": kind}, curve.assign(quantity=str(row["quantity"]), kind=kind))
            for kind in ("", *(kinds if len(kinds) <= _MOST_KINDS else ()))
            for row, curve in _compared(groups, kind, stride * every)
        ]
        if not found:
            raise InputError(f"{recording.source} is too short to compare a long run with.")
        names = ["quantity", "kind", "recording", "simulation"]
        table = pd.DataFrame([row for row, _ in found])
        large = table.departure > table.negligible.clip(lower=_LARGE)
        findings = [table.departure > table.allowed, large]
        table = table[[*names, "departure", "allowed"]]
        curves = pd.concat([curve for _, curve in found], ignore_index=True)
        return cls(
            table.assign(finding=np.select(findings, [DEPARTS, UNCLEAR], ALIKE)),
            curves[[*names[:2], "at", *names[2:], "lower", "upper"]],
            stride * every,
            len(runs),
            recording.trial_count,
        )


@dataclass(frozen=True)
class _Group:
    """The recording or one run. They have the same frames, each of which lies in a stretch."""

    motion: Kinematics
    stretches: Ints

    @cached_property
    def samples(self) -> dict[str, Sample]:
        return samples(self.motion)

    def stretch_of(self, rows: Ints) -> Ints:
        return self.stretches[self.motion.tracks.frame_of_row[rows]]

    def rows(self, kind: str) -> Ints:
        """Those that are compared."""
        tracks = self.motion.tracks
        kept = self.stretches[tracks.frame_of_row] >= 0
        if kind and tracks.kind is not None:
            kept &= np.append(tracks.kind.categories.astype(str) == kind, False)[tracks.kind.codes]
        return np.flatnonzero(kept)

    def sample(self, quantity: str, rows: Ints) -> Sample:
        whole = self.samples[quantity]
        kept = np.isin(whole.rows, rows, kind="table")
        return Sample(whole.values[kept], whole.rows[kept])


def _stretches(trials: Ints) -> Ints:
    """For each frame, one of some successive stretches, or -1 while its trial is settling."""
    settled = place_in_run(run_starts(trials)) >= (_SETTLING * np.bincount(trials)[trials]) // 1
    place = np.cumsum(settled) - 1
    if len(np.unique(trials)) >= _STRETCHES:  # whole trials are independent, and their parts not
        place = np.cumsum(run_starts(trials)) - 1
    return np.where(settled, place * _STRETCHES // (place[-1] + 1), -1)


_Finding = tuple[dict[str, object], pd.DataFrame]


def _compared(groups: list[_Group], kind: str, interval: float) -> Iterator[_Finding]:
    """Every statistic that the recording has enough of."""
    rows = [group.rows(kind) for group in groups]
    if not all(map(len, rows)):
        return
    for quantity, (negligible, share_of) in _NEGLIGIBLE.items():
        found = [group.sample(quantity, each) for group, each in zip(groups, rows, strict=True)]
        enough = min(len(each.values) for each in found) >= _FEWEST_VALUES
        if enough and not (kind and quantity in OF_THE_GROUP):
            size = groups[0].sample(share_of, rows[0]).values.mean() if share_of else 1.0
            row, curve = _distribution(groups, found, negligible * size)
            yield row | {"quantity": quantity}, curve
    if len(lags := usable_lags(groups[0].motion, rows[0])):
        yield from _autocorrelation(groups, rows, lags, interval)


def _distribution(groups: list[_Group], found: list[Sample], negligible: float) -> _Finding:
    recorded, simulated = found[0].values, np.concatenate([each.values for each in found[1:]])
    # Particles that never move have no scale of their own, so any motion departs from theirs.
    scale = max(float(recorded.std()), negligible) or float(np.abs(simulated).mean()) or 1.0
    both = np.concatenate([recorded, simulated])
    quantiles = np.quantile(both, np.linspace(0, 1, _NODES))
    nodes = np.unique([quantiles, np.linspace(both.min(), both.max(), _NODES)])
    middles, widths = (nodes[1:] + nodes[:-1]) / 2, np.diff(nodes)
    sums = np.empty((len(groups), _STRETCHES, 3, len(middles)))
    for own, group, sample in zip(sums, groups, found, strict=True):
        counts = np.zeros((_STRETCHES, len(nodes)))
        np.add.at(counts, (group.stretch_of(sample.rows), middles.searchsorted(sample.values)), 1)
        own[:, 0], own[:, 1:] = counts.cumsum(axis=1)[:, :-1], counts.sum(axis=1)[:, None, None]
    # Runs that all vary far more than the recording would excuse themselves by their own scatter.
    excess = max(min(float(each.values.std()) for each in found[1:]) / (_WILDER * scale), 1.0)
    chance = _by_chance(sums, lambda gap: float(np.abs(gap) @ widths) / scale, excess)
    row: dict[str, object] = {
        # In size, since changes of speed would cancel.
        "recording": np.abs(recorded).mean(),
        "simulation": np.abs(simulated).mean(),
        "negligible": negligible / scale,
        "departure": wasserstein_distance(recorded, simulated) / scale,
        "allowed": max(chance, _SLIGHT, negligible / scale),
    }
    edges = _edges(recorded, simulated, negligible)
    counted = [np.histogram(each.values, edges)[0] / len(each.values) for each in found]
    return row, _band((edges[1:] + edges[:-1]) / 2, np.array(counted) / np.diff(edges))


def _edges(recorded: Floats, simulated: Floats, negligible: float) -> Floats:
    """Even bins, over nearly all that was recorded and the bulk of the runs."""
    ends = np.array([np.quantile(recorded, [0.002, 0.99]), np.quantile(simulated, [0.02, 0.92])])
    low, high = ends.min(), ends.max()
    # A margin, so that a distribution is seen to end; but no bin is one that no value could be in.
    margin = 0.05 * (high - low)
    low = max(low - margin, min(recorded.min(), simulated.min()))
    high = min(high + margin, max(recorded.max(), simulated.max()))
    high = max(high, low + 5 * negligible) if high > low or negligible else low + 1.0
    return np.linspace(low, high, int(np.clip(1.5 * len(recorded) ** 0.5, 8, _BINS)) + 1)


def _autocorrelation(
    groups: list[_Group], rows: list[Ints], lags: Ints, interval: float
) -> Iterator[_Finding]:
    sums = np.zeros((len(groups), _STRETCHES, 3, len(lags)))
    for own, group, chosen in zip(sums, groups, rows, strict=True):
        for index, lag in enumerate(lags.tolist()):
            products, first = velocity_products(group.motion, chosen, lag)
            np.add.at(own[..., index], group.stretch_of(first), products.T)
    known = np.isfinite(_curve(sums.sum(axis=1))).all(axis=0)
    if not known.any():
        return
    sums, lags = sums[..., known], lags[known]
    curves = _curve(sums.sum(axis=1))
    worst = np.abs(curves[0] - curves[1:].mean(axis=0)).argmax()
    recorded, simulated = curves[0, worst], curves[1:, worst].mean()
    row: dict[str, object] = {
        "quantity": AUTOCORRELATION,
        "recording": recorded,
        "simulation": simulated,
        "negligible": 0.0,
        "departure": abs(recorded - simulated),
        "allowed": max(_by_chance(sums, lambda gap: float(np.abs(gap).max())), _SLIGHT),
    }
    yield row, _band(np.append(0, lags) * interval, np.insert(curves, 0, 1.0, axis=1))


def _band(at: Floats, curves: Floats) -> pd.DataFrame:
    """From the recording's curve, followed by those of the runs."""
    runs = curves[1:]
    band = {"simulation": runs.mean(axis=0), "lower": runs.min(axis=0), "upper": runs.max(axis=0)}
    return pd.DataFrame({"at": at, "recording": curves[0], **band})


def _curve(sums: Floats) -> Floats:
    """From sums (..., 3, points) of products and two squares. For counts, both are the total."""
    scale = np.sqrt(sums[..., 1, :]) * np.sqrt(sums[..., 2, :])
    return np.asarray(sums[..., 0, :] / np.where(scale > 0, scale, np.nan))


def _by_chance(sums: Floats, size: Callable[[Floats], float], excess: float = 1.0) -> float:
    """The departure that the true law would rarely exceed.

    The sums are (groups, stretches, 3, points), and the recording is the first group. Each
    yardstick is a standard error times Student's t. The runs' scatter is divided by `excess`.
    """
    recorded, simulated, runs = sums[0], sums[1:].sum(axis=0), len(sums) - 1
    used = np.flatnonzero(recorded[:, 1].any(axis=1)).tolist()

    def change(of: Floats, half: tuple[int, ...]) -> Floats:
        rest = [each for each in used if each not in half]
        return _curve(of[list(half)].sum(axis=0)) - _curve(of[rest].sum(axis=0))

    def rarely(sizes: list[float], factor: float, freedom: int) -> float:
        known = np.array(sizes)[np.isfinite(sizes)]
        if not len(known) or freedom < 1:
            return 0.0
        # One run that goes astray must not excuse the others.
        usual = min(np.sqrt(np.square(known).mean()), _MEDIAN_TO_DEVIATION * np.median(known))
        return float(factor * usual * _critical(freedom))

    halves = list(combinations(used, len(used) // 2))
    own = [size(change(recorded, half)) for half in halves]
    unshared = [size(change(recorded, half) - change(simulated, half)) for half in halves]
    curves = _curve(sums[1:].sum(axis=1))
    scatter = [size(each - curves.mean(axis=0)) for each in curves]
    # Two halves differ by twice the error of the whole, and the recording is like one more run.
    one_more = np.sqrt((runs + 1) / max(runs - 1, 1))
    within = min(rarely(each, 0.5, len(used) - 1) for each in (own, unshared))
    return max(within, rarely(scatter, one_more / excess, runs - 1))


def _critical(freedom: int) -> float:
    return float(student.ppf((1 + _CONFIDENCE) / 2, freedom))
