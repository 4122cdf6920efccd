"""How much of an interaction no pairwise law explains."""

import numpy as np
import torch
from scipy.interpolate import BSpline

from swarmfield.analysis.encounters import Encounters
from swarmfield.arrays import Floats, spread_evenly
from swarmfield.core.field import Field

_PAIRS = 100_000
_KNOTS = 12
_NO_INTERACTION = 1e-8  # of the field's mean square


def non_pairwise_share(field: Field, encounters: Encounters, device: torch.device) -> float | None:
    """The share of the interaction's mean square that the best pairwise law found leaves over.

    The candidates are the field's own law for two particles alone, which is exact for any pairwise
    field, and splines of the distance along dx and dv. None where there is no interaction.
    """
    motion, slots = encounters.motion, encounters.rows.shape[1]
    rows = encounters.rows[spread_evenly(np.arange(len(encounters.rows)), _PAIRS // slots)]
    sample, d = Encounters(motion, rows), motion.tracks.dimension
    whole, alone = (Encounters(motion, r).felt(field, device) for r in (rows, rows[:, :1]))

    focal, slot = np.nonzero(rows[:, 1:] >= 0)
    couples = Encounters(motion, np.column_stack([rows[focal, 0], rows[focal, slot + 1]]))
    own, other = couples.states(0), couples.states(1)
    dx = motion.tracks.space.displacement(own[:, :d], other[:, :d])
    vectors = [motion.tracks.space.tangent(own[:, :d], dx)]
    vectors += [other[:, d:] - own[:, d:]] if motion.order == 2 else []
    splines = _splines(np.linalg.norm(dx, axis=1))[:, None]
    in_twos = (couples.felt(field, device) - alone[focal])[..., None]
    terms = np.concatenate([in_twos, *(splines * vector[..., None] for vector in vectors)], axis=2)
    pooled = np.zeros((len(rows), *terms.shape[1:]))
    np.add.at(pooled, focal, terms * sample.shares(field)[focal, None, None])

    # A mean over the nearest can hold any own term, so that is no part of the interaction.
    axes = np.broadcast_to(np.eye(d), (len(rows), d, d))
    moving = [sample.states(0)[:, d:, None]] if motion.order == 2 else []
    lone = np.concatenate([alone[..., None], axes, *moving], axis=2)
    interaction = _left_over(lone, whole)
    if not interaction > _NO_INTERACTION * np.square(whole).sum():
        return None
    return _left_over(np.concatenate([lone, pooled], axis=2), whole) / interaction


def _splines(distances: Floats) -> Floats:
    """Hat functions, (pairs, knots)."""
    knots = np.unique(np.quantile(distances, np.linspace(0, 1, _KNOTS) ** 2))
    if len(knots) < 2:
        return np.ones((len(distances), 1))
    matrix = BSpline.design_matrix(distances, np.pad(knots, 1, "edge"), 1)
    return np.asarray(matrix.toarray())


def _left_over(regressors: Floats, values: Floats) -> float:
    columns = regressors.reshape(values.size, -1)
    norms = np.linalg.norm(columns, axis=0)
    columns = columns[:, norms > 0] / norms[norms > 0]
    fitted = columns @ np.linalg.lstsq(columns, values.ravel())[0]
    return float(np.square(values.ravel() - fitted).sum())
