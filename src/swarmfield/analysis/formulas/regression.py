"""A law's values at recorded states, as a linear regression on the terms that a formula may have.

Each term is a fine spline through its values at some nodes, and the field is linear in those. So
one QR factorisation turns all the states into a small least-squares problem, in which each distance
counts as much as it does in the recording.
"""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from scipy import sparse
from scipy.interpolate import BSpline
from torch import Tensor

from swarmfield.analysis.formulas.constants import Curve, Problem
from swarmfield.analysis.formulas.forms import number_text
from swarmfield.analysis.formulas.sampling import Sample
from swarmfield.arrays import Flags, Floats, Ints
from swarmfield.core import Cloud, Pairs, cut_window
from swarmfield.data import axis_names
from swarmfield.models import ModelConfig
from swarmfield.models.features import walls_around
from swarmfield.models.formula_field import PAIR_QUANTITIES, FormulaField, Term, parsed, value_of

_INTERVALS = 64
_SMALLEST = 1e-5  # of the median; a spline is constant below it
_MOST_MONOMIALS = 20  # on each axis; the degree is lowered from 3 to stay within this


class Contributions(NamedTuple):
    """A term adds function(length) x vector to the field at a place in the sample."""

    places: Ints
    lengths: Floats
    vectors: Floats

    def at(self, chosen: Flags) -> "Contributions":
        return Contributions(self.places[chosen], self.lengths[chosen], self.vectors[chosen])


class Regressor(NamedTuple):
    term: Term
    curve: Curve  # with a row for each axis of each state
    monomial: str = ""  # the given function of position, for a force


class Regression:
    """For a sample of one kind. Only the Space, the kinds and the pooling of `field` count."""

    def __init__(self, field: FormulaField, sample: Sample, kind: int, positional: bool) -> None:
        config, d = field.config, field.config.dimension
        self._space, self._states = config.space, sample.motion.states[sample.rows]
        self._dimension, self.count = d, len(sample.rows)
        places, others, weights, dx, dv = _felt_pairs(field, sample)
        distances = np.linalg.norm(dx, axis=1)
        self.pairs = Contributions(places, distances, weights[:, None])
        parts = {}
        for quantity, vectors in zip(PAIR_QUANTITIES[: config.order], (dx, dv), strict=False):
            for other in range(max(1, len(config.kinds))):
                at = others == other
                weighted = weights[at, None] * vectors[at]
                parts[Term(quantity, kind, other)] = places[at], distances[at], weighted
        if config.order == 2:
            velocities = self._states[:, d:]
            speeds = np.linalg.norm(velocities, axis=1)
            parts[Term("propulsion", kind)] = np.arange(self.count), speeds, velocities
        if config.space.walled:
            parts[Term("wall", kind)] = _walls(config, sample)
        self.regressors = [
            Regressor(term, self._along_space(curve))
            for term, part in parts.items()
            if (curve := spline_curve(Contributions(*part), self.count))
        ]
        axes = axis_names("x", d)
        for monomial in _monomials(config) if positional else ():
            place = dict(zip(axes, self._states.T, strict=False))
            values = value_of(parsed(monomial, axes), place, np) * np.ones(self.count)
            for axis, unit in enumerate(np.eye(d)):
                curve = self._along_space(Curve(np.ones(1), np.outer(values, unit).reshape(-1, 1)))
                self.regressors.append(Regressor(Term("force", kind, axis), curve, monomial))

    def _along_space(self, curve: Curve) -> Curve:
        vectors = curve.matrix.T.reshape(len(curve.nodes), self.count, self._dimension)
        along = self._space.tangent(self._states[:, : self._dimension], vectors)
        return curve._replace(matrix=along.reshape(len(curve.nodes), -1).T)


def compressed(curves: Sequence[Curve], target: Floats) -> tuple[Problem, float]:
    """The same least squares in few rows, and the squared error that no curves could remove.

    Both are relative to the target's sum of squares.
    """
    whole = np.column_stack([*(curve.matrix for curve in curves), target])
    triangle = np.asarray(np.linalg.qr(whole, mode="r")) / (np.linalg.norm(target) or 1.0)
    ends = np.cumsum([len(curve.nodes) for curve in curves], dtype=np.int64)
    *matrices, last = np.split(triangle[: whole.shape[1] - 1], ends, axis=1)
    small = [curve._replace(matrix=m.copy()) for curve, m in zip(curves, matrices, strict=True)]
    return Problem(small, last[:, 0]), float(np.square(triangle[whole.shape[1] - 1 :]).sum())


def spline_curve(parts: Contributions, count: int) -> Curve | None:
    """For a sample of `count` states, or None if the term adds nothing to any of them.

    The spline is cubic in the logarithm of the length, which suits a steep power as well as a
    smooth bump. Half its knots are even, and half follow the data, with more at the shortest
    lengths, where laws are steep.
    """
    felt = np.asarray(parts.vectors.any(axis=1))
    places, lengths, vectors = parts.at(felt)
    if not lengths.any():
        return None
    usual = float(np.median(lengths[lengths > 0]))
    logs = np.log(lengths.clip(_SMALLEST * usual))
    even = np.linspace(logs.min() - 1e-3, logs.max() + 1e-3, 1000)
    shares = np.searchsorted(np.sort(logs), even) / len(logs)
    ranks = (shares + np.cbrt(shares) + np.linspace(0, 2, len(even))) / 4
    knots = np.pad(np.interp(np.linspace(0, 1, _INTERVALS + 1), ranks, even), 3, "edge")
    nodes = np.convolve(knots[1:-1], np.full(3, 1 / 3), "valid").clip(knots[0], knots[-1])
    splines = BSpline.design_matrix(logs, knots, 3, extrapolate=True)
    shape, each = (count, len(places)), np.arange(len(places))
    sums = [(sparse.csr_array((v, (places, each)), shape) @ splines).toarray() for v in vectors.T]
    through = np.linalg.inv(BSpline.design_matrix(nodes, knots, 3).toarray())
    return Curve(np.exp(nodes), np.stack(sums, axis=1).reshape(-1, len(nodes)) @ through, usual)


@torch.no_grad()
def _felt_pairs(field: FormulaField, sample: Sample) -> tuple[Ints, Ints, Floats, Floats, Floats]:
    """For each pair: the particle's place, the neighbour's kind and weight, dx and dv."""
    found = []

    def collect(pairs: Pairs, queries: Cloud) -> Tensor:
        places, weights = torch.broadcast_tensors(queries.weights[..., None] - 1, pairs.weights)
        kinds = pairs.column("kind") if field.kinds else torch.zeros_like(weights)
        felt = (places >= 0) & (weights > 0)
        numbers = places.long(), kinds.long().expand_as(felt), weights
        vectors = pairs.dx.movedim(0, -1), pairs.dv.movedim(0, -1)
        found.append([each[felt].cpu().numpy() for each in (*numbers, *vectors)])
        return pairs.dx[..., 0]

    for _, _, cloud, members, places in sample.batches(field):
        # A query's weight has no other use, and so carries its place through any chunks.
        queries = cloud.take(members).with_weights(torch.as_tensor(places + 1.0))
        field.pairs_in(cloud, collect)(queries, members)
    places, kinds, weights, dx, dv = map(np.concatenate, zip(*found, strict=True))
    return places, kinds, weights, dx, dv


def _walls(config: ModelConfig, sample: Sample) -> tuple[Ints, Floats, Floats]:
    cloud = cut_window(sample.motion, sample.rows[None], torch.device("cpu")).cloud
    depths, normals = (each.numpy() for each in walls_around(config, cloud))
    places = np.repeat(np.arange(len(sample.rows)), depths.shape[-1])
    return places, depths.ravel() * config.scales.extent, normals.reshape(len(normals), -1).T


def _monomials(config: ModelConfig) -> list[str]:
    """Products of up to three coordinates. An axis that repeats has its first waves instead."""
    scales, coordinates = config.scales, []
    periods = config.space.periods(config.dimension)
    for n, axis in enumerate(axis_names("x", config.dimension)):
        if periods[n]:
            coordinates += [f"{f}({2 * np.pi / periods[n]:.12g}*{axis})" for f in ("sin", "cos")]
        elif not periods.any() and abs(scales.centre[n]) > 2 * scales.extent:
            # Far from the origin, the powers of a coordinate could hardly be told apart.
            centre = round(scales.centre[n], 1 - int(np.floor(np.log10(scales.extent))))
            coordinates.append(f"({axis} - {number_text(centre)})")
        else:
            coordinates.append(axis)
    monomials = ["1"]
    for degree in (1,) if periods.any() else (1, 2, 3):
        products = [
            "*".join(f"{each}**{factors.count(each)}" for each in dict.fromkeys(factors))
            for factors in itertools.combinations_with_replacement(coordinates, degree)
        ]
        if degree == 1 or len(monomials) + len(products) <= _MOST_MONOMIALS:
            monomials += products
    return monomials
