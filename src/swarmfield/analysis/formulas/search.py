"""The search over forms for one function, which gives the least error at each size.

It is a best-first search. A form's successors have one factor or summand more, fewer or changed.
Each is fitted for a few steps, and the more promising ones to the end.
"""

import itertools
import math
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from swarmfield.analysis.formulas.constants import Curve, Problem, fitted
from swarmfield.analysis.formulas.forms import (
    POWERS,
    SHAPES,
    Factor,
    Form,
    Product,
    factor_values,
    letters_of,
)
from swarmfield.arrays import Floats

_MOST_SUMMANDS, _MOST_FACTORS, _LARGEST = 4, 3, 24
_MOST_EXPANDED, _PATIENCE = 40, 12
_FIRST_STEPS, _STEPS = 4, 50
_FINISHED, _FINISHED_PAIRS = 20, 3
_MOST_TRIES = 3  # of one structure, from the starts that different parents give it
_PARSIMONY = 0.3  # what a unit of size must take off the log of the error, to rank a form higher
_SMALLER = (0.9, 0.6, 0.75, 0.45)  # of the leader's size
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
    search = _Search(problem, penalty)
    search.add(_successors(Form()), len(SHAPES) + 1)
    # The halves of a good pair may each be poor alone, so all pairs are tried. Dividing by r turns
    # the strength of a force into the factor of dx.
    for single in [each.form for each in search.found.values() if len(each.form.factors) == 1]:
        own, seconds = single.summands[0], [(), *((Factor(shape),) for shape in SHAPES)]
        for shared in ((), (Factor("/r"),)):
            search.add((Form((own, second), shared) for second in seconds), _FINISHED_PAIRS)
        search.add((Form(((), (Factor(shape),)), own) for shape in POWERS), _FINISHED_PAIRS)
    expanded, idle = set[object](), 0
    for turn in range(_MOST_EXPANDED):
        waiting = [each for key, each in search.found.items() if key not in expanded]
        waiting = [each for each in waiting if each.form.size <= search.largest]
        if idle > _PATIENCE or not waiting:
            break
        leader = search.leader
        if turn % 2:  # the best of a smaller size, lest the search only polish a large form
            limit = leader.form.size * _SMALLER[turn // 2 % len(_SMALLER)]
            waiting = [each for each in waiting if each.form.size <= limit] or waiting
        parent = min(waiting, key=search.rank)
        expanded.add(parent.form.structure)
        search.add(_successors(parent.form), _FINISHED)
        gain = search.cost(leader) - search.cost(search.leader)
        idle = 0 if gain > search.penalty.on_size / 2 else idle + 1
    front: list[Candidate] = []
    for each in sorted(search.found.values(), key=lambda each: (each.form.size, each.error)):
        simpler = (c for c in front if len(c.form.constants) <= len(each.form.constants))
        if all(each.error < 0.99 * other.error for other in simpler):
            front.append(each)
    return front


class _Search:
    """The best fit so far of each structure."""

    def __init__(self, problem: Problem, penalty: Penalty) -> None:
        self._problem, self._starts, self._tries = problem, _Starts(problem), Counter[object]()
        self._zero = self.leader = Candidate(Form(), float(problem.target @ problem.target))
        self.found = {self._zero.form.structure: self._zero}
        self.penalty = replace(penalty, error=self._zero.error)

    def cost(self, candidate: Candidate) -> float:
        return candidate.error + self.penalty(candidate.form)

    def rank(self, candidate: Candidate) -> float:
        noise = self.penalty.on_size + self.penalty.on_constant
        return math.log(candidate.error + noise) + _PARSIMONY * candidate.form.size

    @property
    def largest(self) -> float:
        """No larger form could cost less than the leader, even with no error at all."""
        bound = (self.cost(self.leader) - self.penalty.on_constant) / self.penalty.on_size
        return min(_LARGEST, bound)

    def add(self, forms: Iterable[Form], finished: int) -> None:
        """Fit each for a few steps, and so many of the most promising to the end."""
        largest, children = self.largest, []
        for form in forms:
            if form.size <= largest and _plain(form) and self._tries[form.structure] < _MOST_TRIES:
                self._tries[form.structure] += 1
                children.append(self._fitted(self._starts.begun(form), _FIRST_STEPS))
        children.sort(key=self.rank)
        children[:finished] = [self._fitted(each.form, _STEPS) for each in children[:finished]]
        kept = []
        for child in children:
            known = self.found.get(child.form.structure, self._zero)
            if child.error < known.error and not _explodes(child.form, self._problem.curves[0]):
                self.found[child.form.structure] = child
                kept.append(child)
        least = min([self.penalty.error, *(each.error for each in kept)])
        rivals = self.found.values() if least < self.penalty.error else [self.leader, *kept]
        self.penalty = replace(self.penalty, error=least)
        self.leader = min(rivals, key=self.cost)

    def _fitted(self, form: Form, steps: int) -> Candidate:
        fit = fitted(self._problem, [form], steps)
        return Candidate(fit.forms[0], fit.error)


@np.errstate(all="ignore")
def _explodes(form: Form, curve: Curve) -> bool:
    """Whether it grows a thousandfold just outside the data, where any run will soon stray."""
    at = np.concatenate([curve.nodes[[0, -1]] * (0.8, 1.25), curve.nodes])
    sizes = np.abs(form.values(at))
    return not sizes[:2].max() <= 1000 * sizes[2:].max()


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
        yield from _regrouped(form)
    elif summands:  # a factor of a lone summand can become one that a second summand shares
        for n, factor in enumerate(summands[0]):
            own = summands[0][:n] + summands[0][n + 1 :]
            yield from (Form((own, each), (factor,)) for each in added)


def _regrouped(form: Form) -> Iterator[Form]:
    """With a factor taken out of the brackets, or into them."""

    def without(product: Product, shape: str) -> Product:
        return tuple(factor for factor in product if factor.shape != shape)

    for factor in form.summands[0]:
        if all(without(each, factor.shape) != each for each in form.summands):
            summands = tuple(without(each, factor.shape) for each in form.summands)
            yield Form(summands, (*form.shared, factor))
    for factor in form.shared:  # a summand that has this shape already absorbs it
        summands = tuple(
            (*each, factor) if without(each, factor.shape) == each else each
            for each in form.summands
        )
        yield Form(summands, without(form.shared, factor.shape))


def _plain(form: Form) -> bool:
    """False for one that says the same twice: two powers in a product, or two equal summands."""
    fixed = [each for each in form.summands if not any(letters_of(f.shape) for f in each)]
    powers = (sum(f.shape in POWERS for f in each) for each in (*form.summands, form.shared))
    return len(set(fixed)) == len(fixed) and max(powers) <= 1


class _Starts:
    """Gives a new factor the constants on a grid that suit the rest of its form best."""

    def __init__(self, problem: Problem) -> None:
        self._problem = problem
        self._grids = {shape: _grid(shape, self._problem.curves[0]) for shape in SHAPES}

    @np.errstate(all="ignore")
    def begun(self, form: Form) -> Form:
        [curve], target = self._problem.curves, self._problem.target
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
