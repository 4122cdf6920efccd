"""The search over forms for one function, which gives the least error at each size.

It is a best-first search. A form's successors have one factor or summand more, fewer or changed.
Each is fitted for a few steps, and the more promising ones to the end.
"""

import itertools
import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from swarmfield.analysis.formulas.constants import Curve, Problem, fitted
from swarmfield.analysis.formulas.forms import (
    SHAPES,
    Factor,
    Form,
    Product,
    factor_values,
    letters_of,
)
from swarmfield.arrays import Floats

_MOST_SUMMANDS, _MOST_FACTORS, _LARGEST = 4, 3, 24
_MOST_EXPANDED, _PATIENCE = 24, 8
_FIRST_STEPS, _FINISHED = 4, 30
_MOST_TRIES = 2  # of one structure, from the starts that different parents give it
# What one unit of size must take off the logarithm of the squared error, for a form to be the next
# parent. They take turns, so that the search goes both deep and wide.
_PARSIMONIES = (0.3, 1.2, 0.1, 0.6)
_EXPONENTS = {"P": (-12.0, -7.0, -3.0, -1.5, -0.5, 0.5, 1.5, 3.0), "Q": (0.5, 1.5, 3.0, 6.0)}
_SHARE = 0.2  # of the squared error that is left, which each unit of size must remove
_MOST_NOISE = 0.01  # of what the curves explain; a greater error is a misfit, and not noise
_CHANCE = 3.0  # times the mean gain of a needless constant, which a needed one exceeds


@dataclass(frozen=True)
class Penalty:
    """The squared error that a form must remove, to be worth its size and its constants.

    As in Mallows, "Some comments on Cp", it grows with the noise, which is taken to be the error
    that is left. All errors are squares, over the mean square of the model's field.
    """

    unexplained: float  # by curves of any shape
    tolerance: float  # an error too small to matter
    sampling: float  # what a needless constant gains on average
    error: float = 0.0  # that the forms in hand add to the unexplained one

    @property
    def on_size(self) -> float:
        noise = min(self.unexplained + self.error, _MOST_NOISE * max(1 - self.unexplained, 0.0))
        return _SHARE * (noise + self.tolerance)

    @property
    def on_constant(self) -> float:
        return _CHANCE * self.sampling

    def __call__(self, form: Form) -> float:
        return self.on_size * form.size + self.on_constant * len(form.constants)


class Candidate(NamedTuple):
    form: Form
    error: float  # the sum of squares


def front_of(problem: Problem, penalty: Penalty) -> list[Candidate]:
    """The forms that are more accurate than any simpler one, from the smallest."""
    zero = Candidate(Form(), float(problem.target @ problem.target))
    found, expanded = {zero.form.structure: zero}, set[object]()
    tries, starts = Counter[object](), _Starts(problem)
    best, idle = zero, 0

    def cost(each: Candidate) -> float:
        return each.error + penalty(each.form)

    def rank(each: Candidate, parsimony: float = _PARSIMONIES[0]) -> float:
        noise = penalty.on_size + penalty.on_constant
        return math.log(each.error + noise) + parsimony * each.form.size

    for turn in range(_MOST_EXPANDED):
        penalty = replace(penalty, error=min(each.error for each in found.values()))
        leader = min(found.values(), key=cost)
        best, idle = leader, 0 if cost(leader) < cost(best) - penalty.on_size / 2 else idle + 1
        # No larger form could cost less, even with no error at all.
        largest = min(_LARGEST, (cost(best) - penalty.on_constant) / penalty.on_size)
        waiting = [c for key, c in found.items() if key not in expanded and c.form.size <= largest]
        if idle > _PATIENCE or not waiting:
            break
        parsimony = _PARSIMONIES[turn % len(_PARSIMONIES)]
        parent = min(waiting, key=lambda c: rank(c, parsimony))
        expanded.add(parent.form.structure)
        children = []
        for form in _successors(parent.form):
            if form.size <= largest and tries[form.structure] < _MOST_TRIES:
                tries[form.structure] += 1
                children.append(_candidate(problem, starts.begun(form), _FIRST_STEPS))
        children.sort(key=rank)
        children[:_FINISHED] = [_candidate(problem, c.form, 60) for c in children[:_FINISHED]]
        for child in (each for each in children if each.error < zero.error):
            if child.error < found.get(child.form.structure, zero).error:
                found[child.form.structure] = child
    front: list[Candidate] = []
    for each in sorted(found.values(), key=lambda each: (each.form.size, each.error)):
        simpler = (c for c in front if len(c.form.constants) <= len(each.form.constants))
        if all(each.error < 0.99 * other.error for other in simpler):
            front.append(each)
    return front


def _candidate(problem: Problem, form: Form, steps: int) -> Candidate:
    fit = fitted(problem, [form], steps)
    return Candidate(fit.forms[0], fit.error)


def _successors(form: Form) -> Iterator[Form]:
    """A new factor has no constants yet."""
    summands, shared = form.summands, form.shared
    new = [Factor(shape) for shape in SHAPES]

    def changes(product: Product) -> Iterator[Product]:
        if len(product) < _MOST_FACTORS:
            yield from ((*product, factor) for factor in new)
        for n, old in enumerate(product):
            yield (rest := product[:n] + product[n + 1 :])
            yield from ((*rest, factor) for factor in new if factor.shape != old.shape)

    if len(summands) < _MOST_SUMMANDS:
        added: list[Product] = [(), *((factor,) for factor in new)]
        yield from (Form((*summands, each), shared) for each in added)
    for n, summand in enumerate(summands):
        before, after = summands[:n], summands[n + 1 :]
        yield from (Form((*before, each, *after), shared) for each in changes(summand))
        if len(rest := before + after) > 1:
            yield Form(rest, shared)
        elif rest:
            yield Form((rest[0] + shared,))
    if len(summands) > 1:
        yield from (Form(summands, each) for each in changes(shared))
    elif summands:  # a factor of a lone summand can become one that a second summand shares
        for n, factor in enumerate(summands[0]):
            own = summands[0][:n] + summands[0][n + 1 :]
            yield from (Form((own, each), (factor,)) for each in added)


@dataclass
class _Starts:
    """Gives a new factor the constants on a grid that suit the rest of its form best."""

    problem: Problem

    def __post_init__(self) -> None:
        self._grids = {shape: _grid(shape, self.problem.curves[0]) for shape in SHAPES}

    @np.errstate(all="ignore")
    def begun(self, form: Form) -> Form:
        [curve], target = self.problem.curves, self.problem.target
        new = next((f for f in form.factors if len(f.constants) < len(letters_of(f.shape))), None)
        if new is None:
            return form
        grid, on_grid = self._grids[new.shape]
        values = np.ones((len(grid), len(form.summands), len(curve.nodes)))
        for n, summand in enumerate(form.summands):
            for factor in (*summand, *form.shared):
                values[:, n] *= on_grid if factor is new else factor_values(*factor, curve.nodes)
        columns = values @ curve.matrix.T
        columns = np.nan_to_num(columns / np.linalg.norm(columns, axis=-1, keepdims=True), posinf=0)
        gram = columns @ columns.swapaxes(1, 2) + 1e-6 * np.eye(len(form.summands))
        overlaps = (columns @ target)[..., None]
        explained = (overlaps * np.linalg.solve(gram, overlaps)).sum((1, 2))
        begun = Factor(new.shape, tuple(grid[np.nan_to_num(explained).argmax()].tolist()))
        *summands, shared = (
            tuple(begun if factor is new else factor for factor in product)
            for product in (*form.summands, form.shared)
        )
        return Form(tuple(summands), shared)


@np.errstate(all="ignore")
def _grid(shape: str, curve: Curve) -> tuple[Floats, Floats]:
    """Constants (starts, letters), and the factor's values at each (starts, nodes)."""
    lengths = curve.usual * 2.0 ** np.arange(-4.5, 4, 0.75)
    places = curve.usual * np.array([0.1, 0.25, 0.45, 0.7, 1.0, 1.4, 2.0])
    axes = {"L": lengths, "A": lengths**2, "M": places, **_EXPONENTS}
    grid = np.array(list(itertools.product(*(axes[letter] for letter in letters_of(shape)))))
    return grid, factor_values(shape, list(grid.T[..., None]), curve.nodes)
