"""Kinds without labels or a count.

Each individual's own pair law is first reduced to a few factors, which are clustered. Then, in
turn, a law is fitted for each two kinds, and individuals move to the kind that best explains both
their own motion and their neighbours'. A continuum can be cut into kinds too, so a count is
accepted only if hardly anybody lies between any two kinds.
"""

from itertools import combinations, pairwise
from typing import Any

import numpy as np
from scipy.linalg import solve_triangular
from scipy.sparse import coo_array, vstack
from scipy.sparse.linalg import lsqr
from scipy.special import bdtr, entr

from swarmfield.arrays import Floats, Ints, rms
from swarmfield.training.differences.kind_law import KindLaw, Sample

MOST_KINDS = 8
_FACTORS, _FACTOR_ROUNDS = 3, 10
_GAIN_ROUNDS, _SETTLED, _MOST_ROUNDS = 15, 0.05, 30
_PATIENCE, _PROGRESS = 4, 0.9  # rounds in which the error must fall to this share
_MOVING = 0.8  # the share of those who would move in a round that do
_DAMPING, _ITERATIONS = 0.03, 50
_NOTHING_LEFT = 0.02  # of the labels; so small an error hides no further kind
_FAILURES = 2  # in a row end the search, since three kinds in a line are not two
_SLIGHT = 0.05  # of the law; kinds that differ by less are one
_CHANCE = 0.01  # of so few lying between two parts of one even spread
_DIP = 0.6  # the most who may lie between, for each one at the rarer kind
_TIGHT = 0.1  # the deviation within kinds, over their distance, that needs no count to be plain


def fitted_with_gains(sample: Sample, kinds: Ints) -> KindLaw:
    law = KindLaw.solved(sample, kinds)
    for _ in range(_GAIN_ROUNDS):
        before, law = law, law.with_gains()
        if rms(law.gains - before.gains) < _SETTLED and law.variance > _PROGRESS * before.variance:
            break
    return law


def with_found_kinds(sample: Sample) -> KindLaw:
    """Kinds are numbered from the commonest."""
    alike, seen = np.zeros(sample.count + 1, dtype=np.int64), sample.seen
    best, one_kind = KindLaw.solved(sample, alike), fitted_with_gains(sample, alike)
    profiles, failures = _profiles(one_kind), 0
    while (count := best.count + 1 + failures) <= min(MOST_KINDS, seen.sum() // 2):
        law = _reassigned(sample, _split(best, profiles, count))
        before = best
        if _improves(law, best):
            # The rarest kind may only hold a few whom a search for fewer put in the wrong one.
            fewer = [_reassigned(sample, _without_rarest(law))] if law.count > 2 else []
            best = next((each for each in fewer if _improves(each, best)), best)
            best = law if not fewer or _improves(law, best) else best
        failures = 0 if best.count > before.count else failures + 1
        if failures == _FAILURES or rms(best.residuals) < _NOTHING_LEFT * rms(sample.labels):
            break
        profiles = profiles if best is before else _profiles(best.with_gains())
    if best.count == 1:
        return one_kind
    ranks = np.argsort(np.argsort(-np.bincount(best.kinds[seen]), kind="stable"))
    return fitted_with_gains(sample, np.where(seen, ranks[best.kinds], 0))


def _split(law: KindLaw, profiles: Floats, count: int) -> Ints:
    """So many clusters of the profiles, each of which lies within one of the law's kinds."""
    from sklearn.cluster import KMeans  # it takes a second to import

    apart = 10 * np.abs(profiles).max() * np.eye(law.count)[law.kinds]
    points = np.hstack([profiles, apart])
    count = min(count, len(np.unique(points[law.sample.seen], axis=0)))
    clusters = KMeans(count, n_init=5, random_state=0).fit(points[law.sample.seen])
    return np.asarray(clusters.predict(points))


def _profiles(gained: KindLaw) -> Floats:
    """How each departs from its kind: its gain as a sender, and the factors of its own law."""
    sample = gained.sample
    table = sample.pairs.regressors(0 * sample.sender, 1, 1 + gained.gains[sample.sender, 0])
    table = np.concatenate([table, sample.own], axis=-1)
    edges = np.searchsorted(sample.receiver, np.arange(sample.count + 2))
    scale = 1 / np.sqrt(np.square(table).sum((0, 1)) + 1e-300)
    own_gains = gained.gains[sample.receiver, 1:]
    misfits = gained.residuals + np.einsum("rdo,ro->rd", gained.terms, own_gains)
    joined = np.concatenate([table * scale, misfits[..., None]], axis=-1)
    parts = (joined[first:last].reshape(-1, len(scale) + 1) for first, last in pairwise(edges))
    sums = np.stack([part.T @ part for part in parts]) / gained.variance
    grams, moments = sums[:, :-1, :-1], sums[:, :-1, -1]
    factors, loadings = _factor_analysis(grams, moments)
    whole = np.square(sample.labels - gained.residuals).sum() / gained.variance
    variances, axes = np.linalg.eigh(loadings.T @ grams.sum(0) @ loadings / (whole or 1.0))
    profiles = np.column_stack([gained.gains[:, 0], factors @ axes * np.sqrt(variances.clip(0))])
    # An individual that the data hardly determines must not claim a cluster for itself.
    return np.asarray(profiles.clip(*np.quantile(profiles[sample.seen], [0.01, 0.99], axis=0)))


def _factor_analysis(grams: Floats, moments: Floats) -> tuple[Floats, Floats]:
    """Of coefficients that are known through normal equations, by expectation and maximisation."""
    count, size = moments.shape
    ridge = 1e-7 * grams.mean(0).diagonal().mean() + 1e-300
    root = np.linalg.cholesky(grams.mean(0) + 1e4 * ridge * np.eye(size))
    misfits = solve_triangular(root, moments.T, lower=True)
    variances, axes = np.linalg.eigh(misfits @ misfits.T / count)
    loadings = solve_triangular(root.T, (axes * np.sqrt(variances.clip(0)))[:, -_FACTORS:])
    for _ in range(_FACTOR_ROUNDS):
        covariances = np.linalg.inv(loadings.T @ grams @ loadings + np.eye(_FACTORS))
        factors = np.einsum("iq,iqr->ir", moments @ loadings, covariances)
        products = factors[:, :, None] * factors[:, None] + covariances
        normal = np.tensordot(products, grams, (0, 0)).swapaxes(1, 2).reshape(_FACTORS * size, -1)
        normal += count * ridge * np.eye(len(normal))
        solved = np.linalg.solve(normal, (factors.T @ moments).ravel())
        used, loadings = loadings, solved.reshape(_FACTORS, size).T
    return factors, used


def _reassigned(sample: Sample, kinds: Ints) -> KindLaw:
    rng, errors = np.random.default_rng(0), []
    for turn in range(_MOST_ROUNDS):
        kinds = np.where(sample.seen, kinds, np.bincount(kinds[sample.seen]).argmax())
        law = KindLaw.solved(sample, np.unique(kinds, return_inverse=True)[1])
        distances, pulls = _moves(law)
        errors.append(float(np.square(law.residuals).sum()))
        if errors[-1] <= min(errors):
            best = law
        if turn >= _PATIENCE and min(errors) > _PROGRESS * min(errors[:-_PATIENCE]):
            break
        costs = distances - 2 * pulls
        alone = costs.argmin(1)
        # Two who explain the same error would overshoot if both moved at once.
        kinds = np.where(rng.random(len(kinds)) < _MOVING, alone, law.kinds)
        if turn % 2 or np.array_equal(kinds[sample.seen], law.kinds[sample.seen]):
            others = np.where(law.kinds[:, None] == np.arange(law.count), np.inf, costs).argmin(1)
            kinds = np.where(_shares_of_a_move(law, others) > 0.5, others, law.kinds)
        if all(np.array_equal(e[sample.seen], law.kinds[sample.seen]) for e in (kinds, alone)):
            break
    return best


def _shares_of_a_move(law: KindLaw, others: Ints) -> Floats:
    """How far each would go towards another kind, if all could go part of the way at once.

    Two who keep together and have each other's kinds would both be worse off by moving alone.
    """
    sample, pairs = law.sample, law.sample.pairs
    change = (law.coefficients[others] - law.coefficients[law.kinds])[sample.receiver]
    received = np.einsum("rdp,rp->dr", law.regressors, change)
    sent, places = law.effects(others) - law.effects(), (np.arange(len(change)), sample.receiver)
    shape = (len(change), len(others))
    by_axis = [
        pairs.by_row(of_pairs, sample.sender, len(others)) + coo_array((of_rows, places), shape)
        for of_pairs, of_rows in zip(sent, received, strict=True)
    ]
    slopes: Any = vstack(by_axis, format="csr")
    norms = np.sqrt(slopes.power(2).sum(0)) + 1e-300
    found = lsqr((slopes / norms).tocsr(), law.residuals.T.ravel(), _DAMPING, iter_lim=_ITERATIONS)
    return np.asarray(found[0] / norms)


def _without_rarest(law: KindLaw) -> Ints:
    distances, pulls = _moves(law)
    costs, rarest = distances - 2 * pulls, np.bincount(law.kinds).argmin()
    costs[:, rarest] = np.inf
    return np.where(law.kinds == rarest, costs.argmin(1), law.kinds)


def _moves(law: KindLaw) -> tuple[Floats, Floats]:
    """Were one individual of another kind: the squared change, and its product with the errors.

    Both are (individuals, kinds), and count its own motion and that of its neighbours.
    """
    sample, residuals = law.sample, law.residuals
    at_pairs = residuals.T.astype(np.float32)[:, sample.pairs.row_of_pair]
    fitted, present = sample.labels - residuals, law.effects()
    found = np.empty((2, len(law.kinds), law.count))
    for kind in range(law.count):
        received = law.regressors @ law.coefficients[kind] - fitted
        sent = law.effects(np.full_like(law.kinds, kind)) - present
        against: list[tuple[Floats, Any]] = [(received, sent), (residuals, at_pairs)]
        for n, (of_rows, of_pairs) in enumerate(against):
            found[n, :, kind] = sample.by_receiver(np.einsum("rd,rd->r", received, of_rows))
            found[n, :, kind] += sample.by_sender(np.einsum("dp,dp->p", sent, of_pairs))
    distances, pulls = found * (law.kinds[:, None] != np.arange(law.count))
    return distances, pulls


def _improves(law: KindLaw, best: KindLaw) -> bool:
    """With distinct kinds, and by Schwarz's criterion with the cost of saying who is of which."""

    def cost(each: KindLaw) -> float:
        sizes = np.bincount(each.kinds[each.sample.seen])
        naming = 2 * sizes.sum() * entr(sizes / sizes.sum()).sum()
        misfit = np.square(each.residuals).sum() / law.variance
        return float(misfit + naming + each.coefficients.size * np.log(sizes.sum()))

    return law.count >= max(best.count, 2) and cost(law) < cost(best) and _distinct(law)


def _distinct(law: KindLaw) -> bool:
    """Whether each two kinds differ notably, and have a gap between them."""
    sample, kinds = law.sample, np.where(law.sample.seen, law.kinds, -1)
    distances, pulls = _moves(law)
    places = pulls / (distances + 1e-300)  # 0 at an individual's own kind, and 1 at the other
    usual = np.median(
        sample.by_receiver(np.square(sample.labels - law.residuals).sum(1))[kinds >= 0]
    )
    for one, other in combinations(range(law.count), 2):
        ends = ((kinds == one, other), (kinds == other, one))
        if min(np.median(distances[end]) for end in ends) < _SLIGHT**2 * usual:
            return False
        between = sum(np.sum(np.abs(places[end] - 0.5) < 1 / 6) for end in ends)
        at_one_end = min(np.sum(np.abs(places[end]) < 1 / 6) for end in ends)
        tight = not between and max(rms(places[end][:, None]) for end in ends) < _TIGHT
        sparse = bdtr(between, between + at_one_end, 0.5) < _CHANCE and between < _DIP * at_one_end
        if not (tight or sparse):
            return False
    return True
