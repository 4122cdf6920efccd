"""Sparse regression: the fewest columns that validation does not fault."""

from collections.abc import Iterator, Sequence

import numpy as np

from swarmfield.arrays import Floats
from swarmfield.training.choices import first_good_enough
from swarmfield.training.weak_equations import Equations

_MOST_TERMS = 16
_CUTOFF = 1e-9  # for singular values
_EXACT = 1e-3  # a residual under this share of the changes is no reason for another term


def sparse_solution(
    training: Equations, validation: Equations, allowed: Sequence[int]
) -> tuple[Floats, float]:
    """Coefficients on the `allowed` columns, and the share of the validation changes they miss.

    The terms are chosen on validation, and then sized on both parts. The last coefficient, a
    variance, is never negative.
    """
    fitting = _Problem(training)
    idle = float(np.square(validation.changes).mean()) or 1.0

    def losses(terms: tuple[int, ...]) -> Floats:
        errors = validation.columns @ fitting.solve(terms)[0] - validation.changes
        return np.asarray(np.square(errors).mean(axis=1) / idle)

    scored = {terms: losses(terms) for terms in fitting.best_subsets(allowed)}
    terms = first_good_enough(scored, lambda loss: _EXACT**2 + 0.002 * loss)
    both = Equations(
        np.concatenate([training.columns, validation.columns]),
        np.concatenate([training.changes, validation.changes]),
    )
    return _Problem(both).solve(terms)[0], float(scored[terms].mean())


class _Problem:
    def __init__(self, equations: Equations) -> None:
        columns = equations.columns.reshape(equations.changes.size, -1)
        self._norms = np.linalg.norm(columns, axis=0)
        self._norms[self._norms == 0] = 1.0
        # The triangle of a QR factorisation has the same residuals in far fewer rows.
        joined = np.column_stack([columns / self._norms, equations.changes.ravel()])
        triangle = np.asarray(np.linalg.qr(joined, mode="r"))
        self._columns, self._changes = triangle[:, :-1], triangle[:, -1]

    def solve(self, terms: tuple[int, ...]) -> tuple[Floats, float]:
        """The coefficients of all columns, and the squared residual."""
        found, last = np.zeros(len(self._norms)), len(self._norms) - 1
        chosen = list(terms)
        found[chosen] = np.linalg.lstsq(self._columns[:, chosen], self._changes, _CUTOFF)[0]
        if found[last] < 0:
            return self.solve(tuple(term for term in terms if term != last))
        residual = self._columns @ found - self._changes
        return found / self._norms, float(residual @ residual)

    def best_subsets(self, allowed: Sequence[int]) -> Iterator[tuple[int, ...]]:
        """One for each size from none, by adding a term and then swapping while that helps.

        Thresholding, as in WSINDy, would keep near-duplicate columns with large opposite sizes.
        """
        terms: tuple[int, ...] = ()
        yield terms
        for _ in range(min(len(allowed), _MOST_TERMS)):
            terms, before = self._grown(terms, allowed), np.inf
            while (residual := self.solve(terms)[1]) < 0.999 * before:
                before = residual
                for _ in terms:
                    terms = self._grown(terms[1:], allowed)
            yield terms

    def _grown(self, terms: tuple[int, ...], allowed: Sequence[int]) -> tuple[int, ...]:
        grown = ((*terms, term) for term in allowed if term not in terms)
        return min(grown, key=lambda each: self.solve(each)[1])
