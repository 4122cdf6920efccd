"""Weights that are normalised: mean_j g(r) dv over mean_j w(r), and likewise for attraction.

After Motsch and Tadmor, "A New Model for Self-organized Dynamics and Its Flocking Behavior". For a
given w the field is still linear in g, so w is found first, with the other terms as free splines.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.linalg import cho_factor, cho_solve
from scipy.optimize import least_squares

from swarmfield.analysis.formulas.constants import Curve
from swarmfield.analysis.formulas.forms import Factor, Form, factor_values, letters_of
from swarmfield.analysis.formulas.regression import Regression, spline_curve
from swarmfield.arrays import Floats
from swarmfield.models.formula_field import PAIR_QUANTITIES

_SHAPES = ("*exp(-r**2/A)", "*exp(-r/L)", "/(1 + r**2/A)", "/(1 + r**2/A)**Q")
_ROWS = 2500
_WORTH_TRYING = 1e-4  # the squared error that the curves leave without one
_GAIN, _GAIN_OF_MORE = 0.4, 0.7  # the share of that error that may be left, and by a later option


class Denominator(NamedTuple):
    quantities: tuple[str, ...]  # that it divides
    weight: Factor

    @property
    def form(self) -> Form:
        return Form(((self.weight,),), amplitudes=(1.0,))


class Denominators:
    def __init__(self, regression: Regression) -> None:
        self._regression = regression
        places, distances, weights = regression.pairs
        apart, count = distances > 0, regression.count
        # Every w is 1 at no distance, which is where a particle is from itself.
        self._own = np.bincount(places[~apart], weights[~apart, 0], count)
        self._others = spline_curve(regression.pairs.at(apart), count)

    def curves(self, denominator: Denominator | None, rows: slice = slice(None)) -> list[Curve]:
        """Those of the regression, divided by it."""
        regressors = self._regression.regressors
        curves = [each.curve._replace(matrix=each.curve.matrix[rows]) for each in regressors]
        if denominator is None or self._others is None:
            return curves
        weights = factor_values(*denominator.weight, self._others.nodes)
        mass = self._own + self._others.matrix @ weights
        mass = np.where(mass > 1e-12, mass, np.inf)
        mass = mass.repeat(len(regressors[0].curve.matrix) // len(mass))[rows, None]
        return [
            curve._replace(matrix=curve.matrix / mass)
            if each.term.quantity in denominator.quantities
            else curve
            for each, curve in zip(regressors, curves, strict=True)
        ]

    def chosen(self, target: Floats) -> Denominator | None:
        """One is kept only if it removes most of the error that is left without."""
        if self._others is None or not target.any():
            return None
        error = float(np.square(self._residuals(None, target)).sum())
        if error < _WORTH_TRYING:
            return None
        terms = {each.term.quantity for each in self._regression.regressors}
        present = tuple(each for each in PAIR_QUANTITIES if each in terms)
        best, needed = None, _GAIN * error
        for quantities in dict.fromkeys([present[-1:], present, present[:1]]):
            for shape in _SHAPES:
                lengths = self._others.usual * np.array([0.15, 0.5, 1.5])
                starts = [Denominator(quantities, _begun(shape, each)) for each in lengths]
                errors = [np.square(self._residuals(each, target)).sum() for each in starts]
                if min(errors) < 0.9 * error:
                    found = self.refitted(starts[int(np.argmin(errors))], target)
                    if (left := np.square(self._residuals(found, target)).sum()) < needed:
                        best, needed = found, _GAIN_OF_MORE * left - 1e-8
        return best and self._rounded(best, target)

    def refitted(self, denominator: Denominator, target: Floats) -> Denominator:
        def moved(logs: Floats) -> Denominator:
            return _with(denominator, (np.exp(logs - 1) * denominator.weight.constants).tolist())

        def residuals(logs: Floats) -> Floats:
            return self._residuals(moved(logs), target)

        start = np.ones(len(denominator.weight.constants))
        found = least_squares(
            residuals,
            start,
            bounds=(-4, 6),
            ftol=1e-4,
            diff_step=np.full(len(start), 1e-5),
            max_nfev=15,
        )
        return moved(found.x)

    def _rounded(self, denominator: Denominator, target: Floats) -> Denominator:
        most = 1.05 * np.square(self._residuals(denominator, target)).sum() + 1e-10
        for digits in range(1, 8):
            constants = [float(f"{each:.{digits}g}") for each in denominator.weight.constants]
            if np.square(self._residuals(_with(denominator, constants), target)).sum() <= most:
                break
        return _with(denominator, constants)

    def _residuals(self, denominator: Denominator | None, target: Floats) -> Floats:
        """Of free splines, on some of the rows. A prime stride meets every axis."""
        strides = (1, 5, 7, 11, 13)
        rows = slice(None, None, min(strides, key=lambda n: abs(len(target) / n - _ROWS)))
        matrix = np.hstack([curve.matrix for curve in self.curves(denominator, rows)])
        gram, target = matrix.T @ matrix, target[rows] / (np.linalg.norm(target[rows]) or 1.0)
        gram += np.diag(1e-10 * gram.diagonal() + 1e-300)
        return np.asarray(target - matrix @ cho_solve(cho_factor(gram), matrix.T @ target))


def _begun(shape: str, length: float) -> Factor:
    starts = {"L": length, "A": length**2, "Q": 1.5}
    return Factor(shape, tuple(starts[letter] for letter in letters_of(shape)))


def _with(denominator: Denominator, constants: Sequence[float]) -> Denominator:
    return denominator._replace(weight=Factor(denominator.weight.shape, tuple(constants)))
