"""A pair law for each two kinds, with gains for each individual.

    label_i = own_i + (1 + a_i) sum_j w_ij (1 + s_j) splines(r) (dx, dv) . law[kind_i, kind_j]

Here s_j is the gain of the sender and a_i that of the receiver. The own term is a sum of a few
regressors, whose sizes differ between individuals too, lest a slow swimmer pass for a follower.
Given the rest, the laws are linear, and so is each set of gains. The data sizes the gains' priors.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.linalg import block_diag
from scipy.sparse.linalg import LinearOperator, lsqr

from swarmfield.arrays import Flags, Floats, Ints, place_in_run, rms, run_starts
from swarmfield.core import Description
from swarmfield.data.tracks import INDIVIDUAL
from swarmfield.training.differences.pairs import RecordedPairs
from swarmfield.training.examples import Examples

_BLOCKS = 8  # stretches of each individual's time, whose errors are taken to be independent
_LEAST_SPREAD = 0.2  # of a gain under its prior, so that no interval closes up
_TAILS = 3.0  # Student's degrees of freedom in those priors, since a leader is an outlier
_ITERATIONS = 50
_HELD = 0.05  # damps a step of the laws where the gains could take its place
_RIDGE = 0.3  # in rows, on the effect in one pair
_EXACT = 1e-3  # of the labels; no error is taken to be smaller


@dataclass(frozen=True)
class Sample:
    """The labelled rows of some pairs. Whoever has no id is the individual after the last."""

    pairs: RecordedPairs
    count: int  # of individuals
    labels: Floats
    remainder: Floats | None = None  # what a fitted law adds to a pair law of the distance

    @classmethod
    def of(
        cls, examples: Examples, felt: Description, smooth: bool, most_pairs: float, count: int
    ) -> "Sample":
        """With the recorded labels."""
        pairs = RecordedPairs.of(examples, felt, smooth, most_pairs)
        return cls(pairs, count, examples.labels[pairs.rows])

    @cached_property
    def own(self) -> Floats:
        """(rows, d, regressors)."""
        motion = self.pairs.examples.motion
        velocity = motion.states[self.pairs.rows, motion.tracks.dimension :]
        terms = [] if self.remainder is None else [self.remainder]
        if motion.order == 2:
            speeds = np.linalg.norm(velocity, axis=1, keepdims=True)
            terms += [velocity * (speeds + 0.1 * speeds.mean() + 1e-300) ** n for n in (-1, 0, 1)]
        return np.stack(terms, -1) if terms else np.empty((*self.labels.shape, 0))

    @cached_property
    def receiver(self) -> Ints:
        """Of each row."""
        return np.asarray(self.pairs.examples.motion.tracks.columns[INDIVIDUAL][self.pairs.rows])

    @cached_property
    def sender(self) -> Ints:
        """Of each pair."""
        numbers = self.pairs.examples.motion.tracks.columns[INDIVIDUAL] % (self.count + 1)
        return np.asarray(numbers.astype(np.int32)[self.pairs.sender])

    @cached_property
    def seen(self) -> Flags:
        return np.bincount(self.receiver, minlength=self.count + 1) > 0

    def by_receiver(self, values: Floats) -> Floats:
        return np.bincount(self.receiver, values, self.count + 1).astype(float)

    def by_sender(self, values: Floats) -> Floats:
        return np.bincount(self.sender, values, self.count + 1).astype(float)


@dataclass(frozen=True)
class KindLaw:
    sample: Sample
    kinds: Ints  # of each individual
    coefficients: Floats  # for each kind: its law for each kind of sender, then its own term
    gains: Floats  # (individuals, 2 + own regressors): s, a, and those of the own term
    prior: Floats  # their variances
    regressors: Floats  # (rows, d, coefficients), with the senders' gains
    ridge: Floats

    @classmethod
    def solved(cls, sample: Sample, kinds: Ints, like: "KindLaw | None" = None) -> "KindLaw":
        """The laws by least squares, under the gains of another or under none."""
        none = np.zeros((sample.count + 1, 2 + sample.own.shape[-1]))
        gains, prior = (like.gains, like.prior) if like else (none, none + 1)
        count, factors = int(kinds.max()) + 1, 1 + gains[sample.sender, 0] if like else 1.0
        social = sample.pairs.regressors(kinds[sample.sender], count, factors)
        regressors = np.concatenate([social, sample.own], axis=-1)
        labels = sample.labels - np.einsum(
            "rdo,ro->rd", _own_of(sample), gains[sample.receiver, 2:]
        )
        # It holds a law at zero where there are no pairs, and weakens as the errors do.
        weight = _RIDGE * min(like.variance / rms(sample.labels) ** 2 if like else 1.0, 1.0)
        ridge = block_diag(*[weight * sample.pairs.norm] * count, np.diag(none[0, 2:]))
        gained, found = _gained(sample, regressors, gains), []
        for own in (kinds[sample.receiver] == kind for kind in range(count)):
            columns = gained[own].reshape(-1, len(ridge))
            whitening = _whitening(columns, ridge)
            found.append(whitening @ (labels[own].ravel() @ columns @ whitening))
        return cls(sample, kinds, np.stack(found), gains, prior, regressors, ridge)

    @property
    def count(self) -> int:
        return len(self.coefficients)

    @property
    def laws(self) -> Floats:
        """(receiver's kind, sender's kind, coefficients)."""
        size = len(self.sample.pairs.norm)
        return self.coefficients[:, : self.count * size].reshape(self.count, self.count, size)

    def effects(self, kinds: Ints | None = None) -> Floats:
        """Of each pair without the gains, (d, pairs). The senders may be given other `kinds`."""
        sample, pairs = self.sample, self.sample.pairs
        senders = (self.kinds if kinds is None else kinds)[sample.sender]
        which = (self.count * self.kinds[sample.receiver])[pairs.row_of_pair] + senders
        return pairs.effects(self.laws.reshape(self.count**2, -1), which)

    @cached_property
    def terms(self) -> Floats:
        """What a receiver's gains multiply, (rows, d, 1 + own regressors)."""
        size = self.laws[0].size
        laws = self.coefficients[self.kinds[self.sample.receiver], :size]
        social = np.einsum("rdp,rp->rd", self.regressors[..., :size], laws)
        return np.concatenate([social[..., None], _own_of(self.sample)], axis=-1)

    @cached_property
    def residuals(self) -> Floats:
        sample, size = self.sample, self.laws[0].size
        own = self.coefficients[self.kinds[sample.receiver], size:]
        fitted = self.terms[..., 0] + np.einsum("rdo,ro->rd", sample.own, own)
        gained = np.einsum("rdo,ro->rd", self.terms, self.gains[sample.receiver, 1:])
        return np.asarray(sample.labels - fitted - gained)

    @cached_property
    def variance(self) -> float:
        """Of one coordinate's error, times the number of rows or pairs that share an error."""
        sample, rows = self.sample, self.sample.pairs.row_of_pair
        lengths = np.bincount(sample.receiver)[sample.receiver]
        block = place_in_run(run_starts(sample.receiver)) * _BLOCKS // lengths
        received = np.einsum("rd,rd->r", self.terms[..., 0], self.residuals)
        sent = np.einsum("dp,pd->p", self._effects, self.residuals.astype(np.float32)[rows])
        # Without noise the errors are systematic, and a whole track counts as one observation.
        lasting = sample.labels.size / sample.seen.sum() if sample.pairs.smooth else 1.0
        for scores, who, when in (
            (received, sample.receiver, block),
            (sent, sample.sender, block[rows]),
        ):
            summed = np.bincount(who * _BLOCKS + when, scores)
            lasting = max(
                lasting, summed @ summed / (np.square(scores, dtype=float).sum() + 1e-300)
            )
        least = _EXACT**2 * np.square(sample.labels).mean() + 1e-300
        return float(lasting * max(np.square(self.residuals).mean(), least))

    def with_gains(self) -> "KindLaw":
        """After one more round for the gains, their priors and the laws."""
        gains, seen = self.stepped().gains, self.sample.seen
        gains = (gains - np.median(gains[seen], axis=0)) * seen[:, None]
        squares = np.square(gains) + 1 / self._precisions
        usual = np.maximum(np.median(squares[seen], axis=0), _LEAST_SPREAD**2)
        prior = (_TAILS * usual + squares) / (_TAILS + 1)
        return KindLaw.solved(self.sample, self.kinds, replace(self, gains=gains, prior=prior))

    def stepped(self, rng: np.random.Generator | None = None) -> "KindLaw":
        """After a step of Gauss and Newton in the gains and the laws together.

        With `rng`, all the equations are shaken by their errors, which gives a posterior draw.
        """
        sample, scale, count = self.sample, self.variance**-0.5, self.gains.size
        senders = [sample.pairs.by_row(a, sample.sender, len(self.gains)) for a in self._sent]
        terms, prior, norms = self.terms * scale, self.prior**-0.5, np.sqrt(self._precisions)
        rows, columns, whitening = self._whitened

        def forwards(scaled: Floats) -> Floats:
            step = scaled[:count].reshape(norms.shape) / norms
            change = np.column_stack([each @ step[:, 0].astype(np.float32) for each in senders])
            change = change + np.einsum("rdo,ro->rd", terms, step[sample.receiver, 1:])
            for own, table, law in zip(
                rows, columns, np.split(scaled[count:], self.count), strict=True
            ):
                change[own] += (table @ law).reshape(-1, change.shape[1])
            return np.concatenate([change.ravel(), (prior * step).ravel(), _HELD * scaled[count:]])

        def backwards(errors: Floats) -> Floats:
            of_rows, of_prior, held = np.split(errors, np.cumsum([sample.labels.size, count]))
            of_rows = of_rows.reshape(sample.labels.shape)
            sent = sum(e.astype(np.float32) @ m for e, m in zip(of_rows.T, senders, strict=True))
            received = map(sample.by_receiver, np.einsum("rdo,rd->or", terms, of_rows))
            gains = (
                np.column_stack([sent, *received]) + prior * of_prior.reshape(norms.shape)
            ) / norms
            laws = [of_rows[own].ravel() @ table for own, table in zip(rows, columns, strict=True)]
            return np.append(gains, np.concatenate(laws) + _HELD * held)

        parts = (self.residuals * scale, -prior * self.gains, 0 * self.coefficients)
        wanted = np.concatenate(parts, axis=None)
        wanted += rng.standard_normal(len(wanted)) if rng else 0
        shape = (len(wanted), count + self.coefficients.size)
        system = LinearOperator(shape, forwards, backwards, dtype=np.float64)
        step = lsqr(system, wanted, atol=1e-5, btol=1e-5, iter_lim=_ITERATIONS)[0]
        laws = np.einsum("kpq,kq->kp", whitening, step[count:].reshape(self.count, -1))
        gains = self.gains + step[:count].reshape(norms.shape) / norms
        return replace(self, gains=gains, coefficients=self.coefficients + laws)

    @cached_property
    def _whitened(self) -> tuple[list[Ints], list[Floats], Floats]:
        """For each kind: its rows, their orthonormal regressors, and the matrix that made those."""
        sample, scale = self.sample, self.variance**-0.5
        gained = _gained(sample, self.regressors, self.gains) * scale
        rows = [np.flatnonzero(self.kinds[sample.receiver] == n) for n in range(self.count)]
        tables = [gained[own].reshape(-1, gained.shape[-1]) for own in rows]
        whitening = np.stack([_whitening(table, self.ridge * scale**2) for table in tables])
        return rows, list(map(np.matmul, tables, whitening)), whitening

    @cached_property
    def _sent(self) -> Floats:
        """What a sender's gain multiplies in each pair, in units of the error."""
        felt = (1 + self.gains[self.sample.receiver, 1]) * self.variance**-0.5
        return np.asarray(self._effects * felt.astype(np.float32)[self.sample.pairs.row_of_pair])

    @cached_property
    def _precisions(self) -> Floats:
        """Of each gain, were all else known."""
        received = map(self.sample.by_receiver, np.square(self.terms).sum(1).T / self.variance)
        sent = self.sample.by_sender(np.square(self._sent).sum(0))
        return np.asarray(np.column_stack([sent, *received]) + 1 / self.prior)

    @cached_property
    def _effects(self) -> Floats:
        return self.effects()

    def traits(self) -> Floats:
        """Influence and susceptibility, (individuals, 2), each over the median individual's.

        They are the root mean square effect in one pair, as a sender and as a receiver.
        """
        sample, laws, kinds, pairs = self.sample, self.laws, self.kinds, self.sample.pairs
        meeting = kinds[sample.receiver][pairs.row_of_pair] * self.count + kinds[sample.sender]
        shape = (self.count, self.count, len(pairs.norms))
        counts = np.bincount(meeting * shape[2] + pairs.intervals, None, np.prod(shape)).reshape(
            shape
        )
        met = counts.sum(2).astype(np.float64)
        # Laws are compared only at the distances at which all of them were seen.
        shares = counts[met > 0] / met[met > 0, None]
        shared = shares.min(0) if shares.min(0).any() else shares.mean(0)
        strengths = np.einsum(
            "abp,pq,abq->ab", laws, np.tensordot(shared, pairs.norms, 1), laws
        ).clip(0)
        sizes = (1 + self.gains[:, :2]) * np.sqrt(_sent_and_felt(strengths, met)[kinds])
        return np.asarray(sizes / (np.median(np.abs(sizes[sample.seen]), axis=0) + 1e-300))

    def misfits(self) -> Floats:
        """For each individual, how many times the usual error its trial has, and at least 1."""
        sample = self.sample
        trial = sample.pairs.examples.motion.tracks.trial.codes[sample.pairs.rows]
        squares = np.square(self.residuals).sum(1)
        means = np.bincount(trial, squares) / np.bincount(trial).clip(1)
        found = np.ones(len(self.kinds))
        found[sample.receiver] = np.sqrt(means / (squares.mean() + 1e-300)).clip(1)[trial]
        return found

    def pulls(self) -> Floats:
        """The squared effect of each pair, with the gains."""
        sample = self.sample
        felt = 1 + self.gains[sample.receiver, 1][sample.pairs.row_of_pair]
        gained = self._effects * felt * (1 + self.gains[sample.sender, 0])
        return np.asarray(np.square(gained).sum(0))


def _gained(sample: Sample, regressors: Floats, gains: Floats) -> Floats:
    """With the receivers' gains on all but the own term."""
    social = np.arange(regressors.shape[-1])[::-1] >= sample.own.shape[-1]
    return np.asarray(regressors * (1 + gains[sample.receiver, 1, None, None] * social))


def _whitening(columns: Floats, ridge: Floats) -> Floats:
    """A matrix whose product with its transpose is the inverse of the normal equations."""
    normal = columns.T @ columns + ridge
    scale = np.where(normal.diagonal() > 0, normal.diagonal(), np.inf) ** -0.5
    root = np.linalg.cholesky(normal * scale * scale[:, None] + 1e-9 * np.eye(len(scale)))
    return np.asarray(scale[:, None] * np.linalg.inv(root).T)


def _sent_and_felt(strengths: Floats, met: Floats) -> Floats:
    """Factors (kinds, 2) for senders and receivers whose products fit the strengths of the pairs.

    By plain means, a lone leader would seem to respond less than the rest, for having no leader.
    """
    sent = np.ones(len(met))
    for _ in range(_ITERATIONS):
        felt = (met * strengths).sum(1) / (met @ sent + 1e-300)
        sent = (met * strengths).sum(0) / (felt @ met + 1e-300)
    return np.column_stack([sent, felt])


def _own_of(sample: Sample) -> Floats:
    """The own regressors, scaled so that a gain of one is a third as large as the labels."""
    sizes = np.sqrt(np.square(sample.own).sum(1).mean(0)) + 1e-300
    return np.asarray(sample.own * (rms(sample.labels) / 3 / sizes))
