"""Sparse regression with instruments: two-stage least squares on a subset of the columns."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from swarmfield.arrays import Floats
from swarmfield.training.methods.weak_equations import Equations

_MOST_TERMS = 16
_CUTOFF = 1e-7  # for singular values
_EXACT = 1e-3  # a gain under this share of the changes is no reason for another term


class SparseProblem:
    """The last coefficient, a variance, is never negative."""

    def __init__(self, equations: Equations) -> None:
        self._equations = equations
        instruments = equations.instruments.reshape(equations.changes.size, -1)
        axes, sizes, _ = np.linalg.svd(instruments / _norms(instruments), full_matrices=False)
        self._axes = axes[:, sizes > _CUTOFF * sizes[0]].reshape(*equations.changes.shape, -1)
        columns = np.tensordot(self._axes, equations.columns, ([0, 1], [0, 1]))
        self._norms = _norms(columns)
        self._columns = columns / self._norms
        self._changes = np.tensordot(equations.changes, self._axes)

        total = float(self._changes @ self._changes)
        subsets = self.best_subsets(range(len(self._norms)))
        noise = min(self._noise(self.solve(terms)[0]) for terms in subsets)
        self._penalty = noise * math.log(equations.changes.size) + _EXACT**2 * total
        # Smooth test functions barely detect large short-range forces, so the field's size is
        # penalised too. A field as large as the changes call for is penalised like one more term.
        variances, axes = np.linalg.eigh(equations.energy / np.outer(self._norms, self._norms))
        weights = np.sqrt(variances.clip(0) * self._penalty / (total or 1.0))
        self._columns = np.vstack([self._columns, (axes * weights).T])
        self._changes = np.append(self._changes, np.zeros(len(weights)))

    def solution(self, allowed: Sequence[int]) -> tuple[Floats, float]:
        """As many `allowed` columns as Schwarz's criterion supports, and the share explained."""
        solved = [self.solve(terms) for terms in self.best_subsets(allowed)]
        found, left = min(
            solved, key=lambda each: each[1] + self._penalty * np.count_nonzero(each[0])
        )
        return found, 1 - left / (solved[0][1] or 1.0)

    def solve(self, terms: tuple[int, ...]) -> tuple[Floats, float]:
        """The coefficients of all columns, and the squared residual along the instruments."""
        found, last = np.zeros(len(self._norms)), len(self._norms) - 1
        chosen = list(terms)
        found[chosen] = np.linalg.lstsq(self._columns[:, chosen], self._changes, _CUTOFF)[0]
        if found[last] < 0:
            return self.solve(tuple(term for term in terms if term != last))
        residual = self._columns @ found - self._changes
        return found / self._norms, float(residual @ residual)

    def _noise(self, coefficients: Floats) -> float:
        """The variance along one instrument. Windows overlap, so each two are taken together."""
        residuals = self._equations.columns @ coefficients - self._equations.changes
        shares = np.einsum("wt,wti->wi", residuals, self._axes)
        return float(np.square(shares[1:] + shares[:-1]).sum() / 2 / shares.shape[1])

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


def _norms(columns: Floats) -> Floats:
    norms = np.linalg.norm(columns, axis=0)
    return np.asarray(np.where(norms > 0, norms, 1.0))
