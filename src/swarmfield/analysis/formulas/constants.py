"""The constants of given forms, by least squares, and rounded where the error allows.

The amplitudes are solved for exactly at each step of the search over the other constants. That is
the variable projection of Golub and Pereyra, "The differentiation of pseudo-inverses and nonlinear
least squares problems whose variables separate".
"""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import NamedTuple

import numpy as np
from scipy.linalg.lapack import dposv
from scipy.optimize import leastsq

from swarmfield.analysis.formulas.forms import AMPLITUDE, Form, factor_values
from swarmfield.arrays import Floats

_STEEPEST = 20.0  # exponent
_LENGTH_RANGE = 1e4  # either side of the usual value of the variable
_ORIGIN = 10.0  # MINPACK's steps are relative to its unknowns, so they start from this and not 0
_LEAST_RIDGE = 1e-13
_DIGITS = 8


class Curve(NamedTuple):
    """How a function's values at some nodes add to the field."""

    nodes: Floats
    matrix: Floats  # (rows, nodes)
    usual: float = 1.0  # the median of its variable


@dataclass(frozen=True)
class Problem:
    """To bring the sum over curves of matrix @ function(nodes) near to the target.

    The `ridge` is a charge on the square of each summand, against large ones that cancel.
    """

    curves: Sequence[Curve]
    target: Floats
    ridge: float = 0.0


class Fit(NamedTuple):
    forms: list[Form]
    error: float  # the sum of squares


@np.errstate(all="ignore")
def fitted(
    problem: Problem, forms: Sequence[Form], steps: int = 40, held: Collection[int] = ()
) -> Fit:
    """From the forms' own constants. `held` numbers those to keep, through all forms in turn."""
    start = np.array([c for form in forms for c in form.constants])
    letters = np.array([letter for form in forms for letter in form.letters], dtype=str)
    usual = np.repeat([c.usual for c in problem.curves], [len(form.letters) for form in forms])
    free = np.ones(len(start), dtype=bool)
    free[list(held)] = False
    amplitudes = np.flatnonzero(letters == AMPLITUDE)
    searched, solved = np.flatnonzero(free & (letters != AMPLITUDE)), free[amplitudes]
    if not len(amplitudes):
        return Fit(list(forms), float(problem.target @ problem.target))
    ranges = np.array([_range_of(letters[n], usual[n]) for n in searched]).reshape(-1, 4)
    (factor, shift, lowest, highest), columns_at = ranges.T, _Columns(problem, forms)
    root, constants = math.sqrt(problem.ridge + _LEAST_RIDGE), start.copy()
    ridge, origin = root**2 * np.eye(solved.sum()), start[searched]
    failure = np.full(len(problem.target) + len(amplitudes), 1e3)

    def residuals(unknowns: Floats) -> Floats:
        moved = unknowns - _ORIGIN
        moved = origin * np.exp(factor * moved) + shift * moved
        constants[searched] = np.minimum(np.maximum(moved, lowest), highest)
        columns = columns_at(constants.tolist())
        norms = np.sqrt((columns * columns).sum(1))
        if not 1e-140 < norms.min() <= norms.max() < 1e140:
            return failure
        columns = columns / norms[:, None]
        sizes = constants[amplitudes] * norms * ~solved
        if len(ridge):
            own = columns[solved]
            sizes[solved] = dposv(own @ own.T + ridge, own @ (problem.target - sizes @ columns))[1]
            constants[amplitudes[solved]] = (sizes / norms)[solved]
        return np.concatenate([problem.target - sizes @ columns, root * sizes])

    unknowns: Floats = np.full(len(searched), _ORIGIN)
    if 0 < len(searched) <= len(failure) and steps:
        unknowns = leastsq(
            residuals,
            unknowns,
            full_output=True,  # which also keeps it from warning when its steps run out
            ftol=1e-4,
            maxfev=steps * (len(searched) + 1),
            epsfcn=1e-14,
            factor=0.05,
            diag=np.ones(len(searched)),
        )[0]
    left = residuals(unknowns)
    ends = np.cumsum([len(form.letters) for form in forms])[:-1]
    parts = zip(forms, np.split(constants, ends), strict=True)
    found = [form.with_constants(own.tolist()) for form, own in parts]
    return Fit(found, math.inf if left is failure else float(left @ left))


def _range_of(letter: str, usual: float) -> tuple[float, float, float, float]:
    """By what factor (as a logarithm) or shift one unit moves a constant, and its bounds."""
    shortest, longest = usual / _LENGTH_RANGE, usual * _LENGTH_RANGE
    return {
        "L": (1.0, 0.0, shortest, longest),
        "A": (2.0, 0.0, shortest**2, longest**2),
        "M": (0.0, usual, -longest, longest),
        "P": (0.0, 2.0, -_STEEPEST, _STEEPEST),
        "Q": (1.0, 0.0, 0.01, _STEEPEST),
    }[letter]


class _Columns:
    """What each amplitude multiplies, (amplitudes, rows), for any values of the constants."""

    def __init__(self, problem: Problem, forms: Sequence[Form]) -> None:
        self._products, first = [], 0
        for curve, form in zip(problem.curves, forms, strict=True):
            count = len(form.letters)
            numbered = form.with_constants(range(first, first := first + count))
            # A finite difference moves one factor at a time, so most values are asked for again.
            values = cache(partial(factor_values, at=curve.nodes))
            ones = np.ones(len(curve.nodes))
            self._products += [
                (curve, ones, values, [*summand, *numbered.shared]) for summand in numbered.summands
            ]

    def __call__(self, constants: list[float]) -> Floats:
        columns = []
        for curve, ones, values, factors in self._products:
            product = ones
            for shape, places in factors:
                product = product * values(shape, tuple([constants[int(n)] for n in places]))
            columns.append(curve.matrix @ product)
        return np.array(columns)


def rounded(problem: Problem, forms: Sequence[Form], allowance: float) -> list[Form]:
    """With the simplest constants that together add no more than `allowance` to the error.

    All are tried with few digits before any is with more, and the rest are fitted again each time.
    Of those that could be rounded, the one that costs least goes first.
    """
    best, held = fitted(problem, forms), set[int]()
    most, letters = best.error + allowance, "".join(form.letters for form in forms)
    for level in range(_DIGITS + 2):
        untried = set(range(len(letters))) - held
        while untried:
            constants = [c for form in best.forms for c in form.constants]
            trials = {}
            for n in untried:
                options = [
                    fitted(problem, _with_one(best.forms, n, value), 12, held | {n})
                    for value in _simple_near(constants[n], letters[n], level)
                ]
                trials[n] = min(options, key=lambda fit: fit.error, default=Fit([], math.inf))
            untried = {n for n in untried if trials[n].error <= most}
            if untried:
                chosen = min(untried, key=lambda n: trials[n].error)
                best, held, untried = trials[chosen], held | {chosen}, untried - {chosen}
    return best.forms


def _simple_near(value: float, letter: str, level: int) -> set[float]:
    """First 1 and whole exponents, then one digit, then small fractions, then more digits."""
    if level == 0:
        options = {float(round(value))} if letter in "PQ" else {math.copysign(1.0, value)}
    elif level == 2:
        options = {round(2 * value) / 2, 1 / (round(1 / value) or 1) if abs(value) > 0.1 else 0.0}
    else:
        options = {float(f"{value:.{max(1, level - 1)}g}")}
    return {each for each in options if abs(each - value) <= 0.35 * abs(value)}


def _with_one(forms: Sequence[Form], index: int, value: float) -> list[Form]:
    constants = [c for form in forms for c in form.constants]
    constants[index] = value
    left = iter(constants)
    return [form.with_constants([next(left) for _ in form.letters]) for form in forms]
