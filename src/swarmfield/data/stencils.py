"""Derivatives of smooth tracks, from the polynomial through nearby samples at their own times."""

from dataclasses import dataclass

import numpy as np

from swarmfield.arrays import Floats, Ints
from swarmfield.data.segments import Segments

_CHUNK = 50_000
_MOST_POINTS = 7


@dataclass(frozen=True)
class Derivative:
    value: Floats  # NaN where the segment is too short
    error: Floats  # how far the two outermost samples moved it; NaN where they are all it has


def centred_derivative(
    values: Floats, time: Floats, segments: Segments, rows: Ints, order: int
) -> Derivative:
    """From the seven samples nearest each row. It sees the future, so it serves as a label only."""
    nearest_first = np.array([0, *(side * n for n in range(1, 7) for side in (-1, 1))])
    return _derivative(values, time, segments, rows, order, nearest_first)


def backward_derivative(values: Floats, time: Floats, segments: Segments, rows: Ints) -> Derivative:
    """The first derivative from each row and the four before it."""
    return _derivative(values, time, segments, rows, 1, -np.arange(5))


def _derivative(
    values: Floats, time: Floats, segments: Segments, rows: Ints, order: int, offsets: Ints
) -> Derivative:
    """From the first few of the `offsets` that lie in each row's segment."""
    points = min(len(offsets), _MOST_POINTS)
    value = np.empty((len(rows), values.shape[1]))
    error = np.empty(len(rows))
    for start in range(0, len(rows), _CHUNK):
        part = slice(start, start + _CHUNK)
        centre = rows[part, None]
        inside = (-segments.before[centre] <= offsets) & (offsets <= segments.after[centre])
        chosen = offsets[np.argsort(~inside, axis=1, kind="stable")[:, :points]]
        degree = np.minimum(inside.sum(axis=1), points) - 1
        stencil = segments.along(centre, chosen)
        nodes = np.where(np.arange(points) <= degree[:, None], time[stencil] - time[centre], np.nan)
        estimates = _newton_estimates(nodes.T, values[stencil.T], order)
        each = np.arange(len(centre))
        value[part] = estimates[degree, each]
        coarser = estimates[np.maximum(degree - 2, 0), each]
        error[part] = np.linalg.norm(value[part] - coarser, axis=1)
    return Derivative(value, error)


def _newton_estimates(nodes: Floats, samples: Floats, order: int) -> Floats:
    """The derivative at 0 of the polynomial through the first k + 1 nodes, for every k.

    In Newton's form p(t) = sum_k f[t_0..t_k] prod_{i<k} (t - t_i), so each node adds one term.
    `nodes` is (points, rows); `samples` and the result are (points, rows, d).
    """
    terms = np.empty_like(samples)
    product = np.zeros((order + 1, nodes.shape[1]))  # the product's derivatives at 0
    product[0] = 1
    differences = samples
    for k, node in enumerate(nodes):
        terms[k] = differences[0] * product[order, :, None]
        lower = np.arange(1, order + 1)[:, None] * product[:-1]
        product = -node * product
        product[1:] += lower
        differences = np.diff(differences, axis=0) / (nodes[k + 1 :] - nodes[: -k - 1])[..., None]
    estimates = np.cumsum(terms, axis=0)
    estimates[:order] = np.nan
    return estimates
