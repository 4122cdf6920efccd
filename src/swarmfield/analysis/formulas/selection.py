"""Which terms a law needs, and which formula on each one's front.

The choice has the least sum of its squared error and its `Penalty`.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
from scipy.linalg import orth

from swarmfield.analysis.formulas.constants import Curve, Fit, Problem, fitted, rounded
from swarmfield.analysis.formulas.forms import Form
from swarmfield.analysis.formulas.search import Candidate, Penalty, front_of
from swarmfield.arrays import Floats

_RIDGE, _ROUNDING = 0.003, 0.25  # of the penalty on one unit of size
_CONSTANT = Form(((),))


def chosen_forms(
    problem: Problem, sizes: Sequence[int], penalty: Penalty, advance: Callable[[float], None]
) -> tuple[list[Form], list[list[Candidate]]]:
    """A form for each curve, and the front that it was chosen from.

    A curve with one node is a given function, which has only its amplitude to fit, and whose own
    size is in `sizes`. The errors on a front are those with every other needed curve left free.
    """
    needed = _needed(problem, sizes, penalty)
    fronts = [[Candidate(Form(), 0.0)] for _ in problem.curves]
    left = _left_by([problem.curves[n].matrix for n in needed], problem.target)
    penalty = replace(penalty, unexplained=penalty.unexplained + float(left @ left))
    for done, n in enumerate(needed):
        advance(done / len(needed))
        others = [problem.curves[m].matrix for m in needed if m != n]
        alone = _alone(problem.curves[n], others, problem.target)
        if len(problem.curves[n].nodes) > 1:
            fronts[n] = front_of(replace(alone, ridge=_RIDGE * penalty.on_size), penalty)
        else:
            fits = (fitted(alone, [form]) for form in (Form(), _CONSTANT))
            fronts[n] = [Candidate(fit.forms[0], fit.error) for fit in fits]

    def charge(n: int, form: Form) -> float:
        return penalty(form) + penalty.on_size * sizes[n] * bool(form.summands)

    # From the most accurate forms, the penalty rises as shorter ones are chosen, until it settles.
    picks = [min(front, key=lambda each: each.error) for front in fronts]
    while True:
        penalty = replace(penalty, error=sum(pick.error for pick in picks))
        picks = [
            min(front, key=lambda each: each.error + charge(n, each.form))
            for n, front in enumerate(fronts)
        ]
        if sum(pick.error for pick in picks) <= penalty.error:
            break

    def cost(fit: Fit) -> float:
        return fit.error + sum(charge(n, form) for n, form in enumerate(fit.forms))

    # Terms can stand in for each other, so the last word is with the fit of all together.
    problem = replace(problem, ridge=_RIDGE * penalty.on_size)
    best = fitted(problem, [pick.form for pick in picks])
    for n in 2 * needed:
        for each in fronts[n]:
            if each.form.structure != best.forms[n].structure:
                forms = [*best.forms[:n], each.form, *best.forms[n + 1 :]]
                best = min(best, fitted(problem, forms, steps=15), key=cost)
    allowance = _ROUNDING * penalty.on_size + penalty.on_constant
    forms = rounded(replace(problem, ridge=0.0), best.forms, allowance)
    return [form.positive_first() for form in forms], fronts


def _needed(problem: Problem, sizes: Sequence[int], penalty: Penalty) -> list[int]:
    """Backward elimination of the curves that could not pay for even a constant."""
    matrices = [orth(curve.matrix / _norms(curve.matrix), 1e-9) for curve in problem.curves]
    kept = [n for n, matrix in enumerate(matrices) if matrix.size]
    while kept:
        matrix = np.hstack([matrices[n] for n in kept])
        inverse = np.linalg.inv(matrix.T @ matrix + 1e-10 * np.eye(matrix.shape[1]))
        weights = inverse @ (matrix.T @ problem.target)
        ends = np.cumsum([matrices[n].shape[1] for n in kept])
        spans = map(slice, [0, *ends], ends)
        losses = np.array([weights[s] @ np.linalg.solve(inverse[s, s], weights[s]) for s in spans])
        margins = losses - penalty(_CONSTANT) - penalty.on_size * np.array(sizes)[kept]
        if margins.min() > 0:
            break
        del kept[margins.argmin()]
    return kept


def _alone(curve: Curve, others: list[Floats], target: Floats) -> Problem:
    """The problem of one curve, when the others take whichever shapes suit it best."""
    left = _left_by(others, np.column_stack([curve.matrix, target]))
    triangle = np.asarray(np.linalg.qr(left, mode="r"))[: len(curve.nodes)]
    return Problem([curve._replace(matrix=triangle[:, :-1])], triangle[:, -1])


def _left_by(matrices: list[Floats], values: Floats) -> Floats:
    """The part of the values that no combination of these columns gives."""
    if not matrices:
        return values
    matrix = np.hstack(matrices)
    basis = orth(matrix / _norms(matrix), 1e-9)
    return np.asarray(values - basis @ (basis.T @ values))


def _norms(matrix: Floats) -> Floats:
    norms = np.linalg.norm(matrix, axis=0)
    return np.where(norms > 0, norms, 1.0)
