"""The pairs of a sample of frames, kept as flat arrays so that they can be summed many times."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from scipy import sparse
from scipy.interpolate import BSpline

from swarmfield.arrays import Floats, Ints, spread_evenly
from swarmfield.core import Description, PairFinder, cut_window, first_members
from swarmfield.core.calling import PAIRS_PER_CHUNK
from swarmfield.core.windows import similar_sizes
from swarmfield.data.inputs import DRIVEN
from swarmfield.data.tracks import INDIVIDUAL
from swarmfield.errors import InputError
from swarmfield.training.examples import Examples

MOST_PAIRS = 4_000_000
_ALL_FELT, _NEAREST = 128, 64  # in a larger group than the first, the nearest stand for all
_INTERVALS = 10  # of the splines
_FEWEST_FRAMES = 8  # for each individual, whatever they cost


@dataclass(frozen=True)
class RecordedPairs:
    """In each pair, a labelled row feels a sender. Its law is splines of r, along dx and dv."""

    examples: Examples
    smooth: bool
    rows: Ints  # of the examples, sorted by individual and then by time
    row_of_pair: Ints  # as a place in `rows`, in rising order
    sender: Ints  # as a row of the examples
    vectors: Floats  # (order, d, pairs), times the pair's weight
    splines: sparse.csr_array  # (pairs, splines)
    norms: Floats  # for each interval of distance, the form of a law's mean square effect in a pair

    @classmethod
    def of(cls, examples: Examples, law: Description, smooth: bool, most: float) -> "RecordedPairs":
        """About so many pairs, formed as the law forms them. Driven particles are in none."""
        motion, size = examples.motion, examples.group_size
        tracks, number = motion.tracks, motion.tracks.columns[INDIVIDUAL]
        nearest = law.neighbours or (_NEAREST if size > _ALL_FELT and not law.radius else None)
        felt = (nearest, law.radius, 1.0 if law.pooling == "sum" else None)

        def pairs_in(frames: Ints) -> list[tuple[NDArray[Any], ...]]:
            rows = tracks.frame_rows(frames)
            cloud = cut_window(motion, rows, torch.device("cpu")).cloud
            if DRIVEN in cloud.columns:
                cloud = cloud.with_weights(cloud.weights * ~cloud.columns[DRIVEN])
            finder = PairFinder(cloud, tracks.space, motion.order, *felt)
            found: list[tuple[NDArray[Any], ...]] = []
            wanted = (rows >= 0) & examples.labelled[rows] & (number[rows] >= 0)
            for members in first_members(cloud, cloud.size).split(_ALL_FELT, dim=1):
                own = members[0].numpy()
                if found and not wanted[:, own].any():  # the first gives the arrays their shapes
                    continue
                pairs = finder(cloud.take(members), members)
                shape = pairs.dx.shape[1:]
                keys = rows[:, None] if pairs.slots is None else rows.ravel()[pairs.slots]
                owners, keys = (np.broadcast_to(a, shape) for a in (rows[:, own, None], keys))
                weights = pairs.weights.expand(shape).numpy()
                real = (weights > 0) & wanted[:, own, None] & (owners != keys)
                offsets = torch.cat([pairs.dx, pairs.dv]).numpy()[:, real].astype(np.float32)
                found.append((owners[real], keys[real], weights[real].astype(np.float32), offsets))
            return found

        if smooth:  # beside labels so exact, the pull of someone unseen would be a gross error
            examples = in_whole_frames(examples)
        trial_run = examples.spread_frames(3, smooth)
        each = sum(len(part[0]) for part in pairs_in(trial_run)) / len(trial_run)
        count = max(int(most / max(each, 1)), _FEWEST_FRAMES * tracks.trial_count)
        every = count >= len(examples.frames)
        frames = examples.frames if every else np.unique(examples.spread_frames(count, smooth))
        at_once = max(1, 16 * PAIRS_PER_CHUNK // (size * min(size, _ALL_FELT)))
        parts = [
            part
            for alike in similar_sizes(tracks.frame_sizes[frames])
            for first in range(0, len(alike), at_once)
            for part in pairs_in(frames[alike[first : first + at_once]])
        ]
        owners, senders, weights, offsets = (
            np.concatenate(e, -1) for e in zip(*parts, strict=True)
        )
        distances = np.linalg.norm(offsets[: tracks.dimension], axis=0).astype(np.float64)
        if not distances.any():
            raise InputError(
                f"{tracks.source}: no individual that can be followed has a neighbour that it "
                "feels. Give a recording of a group, with ids."
            )
        rows = np.unique(owners)
        rows = rows[np.argsort(number[rows], kind="stable")]
        place = np.empty(len(tracks), dtype=np.int32)
        place[rows] = np.arange(len(rows))
        vectors = offsets.reshape(motion.order, tracks.dimension, -1)
        if tracks.space.curved:
            here = tracks.positions[owners]
            vectors = np.stack([tracks.space.tangent(here, each.T).T for each in vectors])
        by_row = np.argsort(place[owners], kind="stable")
        vectors, splines = vectors[..., by_row], _splines(distances[by_row])
        norms, weighted = _norms(splines, vectors), vectors * weights[by_row]
        return cls(
            examples, smooth, rows, place[owners[by_row]], senders[by_row], weighted, splines, norms
        )

    @cached_property
    def intervals(self) -> Ints:
        """Of each pair."""
        return np.asarray(self.splines.indices[::4])

    @cached_property
    def norm(self) -> Floats:
        """Over all the pairs."""
        shares = np.bincount(self.intervals, minlength=_INTERVALS) / len(self.sender)
        return np.tensordot(shares, self.norms, 1)

    def by_row(self, values: Floats, columns: Ints, width: int) -> sparse.csr_array:
        """The matrix (rows, width) with each pair's value in its row, and in the given column."""
        return sparse.csr_array((values, columns, self._edges), (len(self.rows), width))

    @cached_property
    def _edges(self) -> Ints:
        return np.searchsorted(self.row_of_pair, np.arange(len(self.rows) + 1)).astype(np.int32)

    def regressors(self, kinds: Ints, count: int, factors: Floats | float = 1.0) -> Floats:
        """(rows, d, count x coefficients), for a kind of sender and a factor in each pair."""
        order, d, _ = self.vectors.shape
        size = self.splines.shape[1]
        first = (kinds * size).astype(np.int32) + self.intervals
        found = np.zeros((order, d, len(self.rows), count * size))
        for offset in range(4):
            values = (self.splines.data[offset::4] * factors).astype(np.float32)
            for n, axis in np.ndindex(order, d):
                part = self.by_row(values * self.vectors[n, axis], first + offset, count * size)
                found[n, axis] += part.toarray()
        by_kind = found.reshape(order, d, -1, count, size).transpose(2, 1, 3, 0, 4)
        return by_kind.reshape(len(self.rows), d, -1)

    def effects(self, laws: Floats, law_of_pair: Ints) -> Floats:
        """Of each pair, (d, pairs), under its own among the laws (count, coefficients)."""
        size, splines = self.splines.shape[1], self.splines
        columns = splines.indices + (law_of_pair * size).astype(np.int32).repeat(4)
        shape = (len(law_of_pair), len(laws) * size)
        kernels = laws.reshape(len(laws), -1, size).transpose(0, 2, 1).reshape(shape[1], -1)
        sizes = sparse.csr_array((splines.data, columns, splines.indptr), shape) @ kernels
        return np.asarray(np.einsum("po,odp->dp", sizes.astype(np.float32), self.vectors))


def in_whole_frames(examples: Examples) -> Examples:
    """Without the labels of frames in which somebody was missed, if enough are left."""
    tracks = examples.motion.tracks
    named = tracks.id.codes >= 0
    spans = pd.Series(tracks.frame_of_row[named]).groupby(tracks.individual_of_row[named])
    arrivals, departures = (
        np.bincount(ends, minlength=tracks.frame_count + 1)
        for ends in (spans.min(), spans.max() + 1)
    )
    expected = np.cumsum(arrivals - departures)[:-1]
    # Where a group is mostly complete, a track that starts late or ends early was missed too.
    members = np.bincount(tracks.frame_trials, arrivals[:-1])[tracks.frame_trials]
    complete = pd.Series(members <= tracks.frame_sizes).groupby(tracks.frame_trials)
    whole = np.where(complete.transform("mean") > 0.5, members, expected) <= tracks.frame_sizes
    labelled = examples.labelled & whole[tracks.frame_of_row]
    return (
        replace(examples, labelled=labelled)
        if labelled.sum() > examples.labelled.sum() / 4
        else examples
    )


def _splines(distances: Floats) -> sparse.csr_array:
    """Cubic, with knots half way between even in the distance and even among the pairs."""
    shares = np.linspace(0, 1, _INTERVALS + 1)
    quantiles = np.quantile(distances[:: len(distances) // 100_000 + 1], 0.995 * shares)
    reach = quantiles[-1] or distances.max()
    knots = np.pad((quantiles - quantiles[0] * (1 - shares) + reach * shares) / 2, 3, "edge")
    return BSpline.design_matrix(distances.clip(knots[0], knots[-1]), knots, 3, extrapolate=True)


def _norms(splines: sparse.csr_array, vectors: Floats) -> Floats:
    found = np.zeros((_INTERVALS, *[len(vectors) * splines.shape[1]] * 2))
    for interval in np.unique(splines.indices[::4]):
        some = spread_evenly(np.flatnonzero(splines.indices[::4] == interval), 5000)
        terms = np.einsum("ps,odp->pdos", splines[some].toarray(), vectors[..., some])
        terms = terms.reshape(-1, found.shape[1])
        found[interval] = terms.T @ terms / len(some)
    return found
