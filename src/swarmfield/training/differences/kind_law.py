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
from swarmfield.data.tracks import INDIVIDUAL
from swarmfield.training.differences.pairs import RecordedPairs

_BLOCKS = 8  # stretches of each individual's time, whose errors are taken to be independent
_LEAST_SPREAD = 0.2  # of a gain under its prior, so that no interval closes up
_TAILS = 3.0  # Student's degrees of freedom in those priors, since a leader is an outlier
_ITERATIONS = 50
_RIDGE = 0.3  # in rows, on the effect in one pair; it holds a law at zero where it has no pairs
_EXACT = 1e-3  # of the labels; no error is taken to be smaller


@dataclass(frozen=True)
class Sample:
    """The labelled rows of some pairs. Whoever has no id is the individual after the last."""

    pairs: RecordedPairs
    count: int  # of individuals
    labels: Floats
    remainder: Floats | None = None  # what a fitted law adds to a pair law of the distance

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

    @classmethod
    def solved(cls, sample: Sample, kinds: Ints, like: "KindLaw | None" = None) -> "KindLaw":
        """The laws by least squares, under the gains of another or under none."""
        none = np.zeros((sample.count + 1, 2 + sample.own.shape[-1]))
        gains, prior = (like.gains, like.prior) if like else (none, none + 1)
        count, factors = int(kinds.max()) + 1, 1 + gains[sample.sender, 0] if like else 1.0
        social = sample.pairs.regressors(kinds[sample.sender], count, factors)
        regressors = np.concatenate([social, sample.own], axis=-1)
        mine = gains[sample.receiver]
        labels = sample.labels - np.einsum("rdo,ro->rd", _own_of(sample), mine[:, 2:])
        gained = np.concatenate([social * (1 + mine[:, 1, None, None]), sample.own], axis=-1)
        rows = (kinds[sample.receiver] == kind for kind in range(count))
        ridge = block_diag(
            *[_RIDGE * sample.pairs.norm] * count, np.zeros(sample.own.shape[-1:] * 2)
        )
        found = np.stack([_least_squares(gained[each], labels[each], ridge) for each in rows])
        return cls(sample, kinds, found, gains, prior, regressors)

    @property
    def count(self) -> int:
        return len(self.coefficients)

    @property
    def laws(self) -> Floats:
        """(receiver's kind, sender's kind, coefficients)."""
        size = len(self.sample.pairs.norm)
        return self.coefficients[:, : self.count * size].reshape(self.count, self.count, size)

    def effects(self, sender_kind: int | None = None) -> Floats:
        """Of each pair without the gains, (d, pairs); if need be, were each sender of one kind."""
        sample, pairs = self.sample, self.sample.pairs
        senders = self.kinds[sample.sender] if sender_kind is None else sender_kind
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
        gains, precisions = self.next_gains()
        seen = self.sample.seen
        gains = (gains - np.median(gains[seen], axis=0)) * seen[:, None]
        squares = np.square(gains) + 1 / precisions
        usual = np.maximum(np.median(squares[seen], axis=0), _LEAST_SPREAD**2)
        prior = (_TAILS * usual + squares) / (_TAILS + 1)
        return KindLaw.solved(self.sample, self.kinds, replace(self, gains=gains, prior=prior))

    def next_gains(self, rng: np.random.Generator | None = None) -> tuple[Floats, Floats]:
        """A step of Gauss and Newton, and each gain's precision were the others known.

        With `rng`, all the equations are shaken by their errors, which gives a posterior draw.
        """
        sample, pairs, scale = self.sample, self.sample.pairs, self.variance**-0.5
        felt = (scale * (1 + self.gains[sample.receiver, 1])).astype(np.float32)
        effects = self._effects * felt[pairs.row_of_pair]
        senders = [pairs.by_row(axis, sample.sender, len(self.gains)) for axis in effects]
        terms, prior = self.terms * scale, self.prior**-0.5
        squares = map(sample.by_receiver, np.square(terms).sum(1).T)
        precisions = np.column_stack([sample.by_sender(np.square(effects).sum(0)), *squares])
        precisions += np.square(prior)
        norms = np.sqrt(precisions)

        def forwards(scaled: Floats) -> Floats:
            step = scaled.reshape(norms.shape) / norms
            sent = np.column_stack([each @ step[:, 0].astype(np.float32) for each in senders])
            received = np.einsum("rdo,ro->rd", terms, step[sample.receiver, 1:])
            return np.append(sent + received, prior * step)

        def backwards(errors: Floats) -> Floats:
            of_rows = errors[: sample.labels.size].reshape(sample.labels.shape)
            sent = sum(e.astype(np.float32) @ m for e, m in zip(of_rows.T, senders, strict=True))
            received = map(sample.by_receiver, np.einsum("rdo,rd->or", terms, of_rows))
            of_prior = prior * errors[sample.labels.size :].reshape(norms.shape)
            return np.ravel((np.column_stack([sent, *received]) + of_prior) / norms)

        wanted = np.append(self.residuals * scale, -prior * self.gains)
        wanted += rng.standard_normal(len(wanted)) if rng else 0
        system = LinearOperator((len(wanted), norms.size), forwards, backwards, dtype=np.float64)
        step = lsqr(system, wanted, atol=1e-5, btol=1e-5, iter_lim=_ITERATIONS)[0]
        return self.gains + step.reshape(norms.shape) / norms, precisions

    @cached_property
    def _effects(self) -> Floats:
        return self.effects()

    def traits(self, gains: Floats) -> Floats:
        """Influence and susceptibility, (individuals, 2), each over the median individual's.

        They are the root mean square effect in one pair, as a sender and as a receiver.
        """
        laws, kinds, seen = self.laws, self.kinds, self.sample.seen
        strengths = np.einsum("abp,pq,abq->ab", laws, self.sample.pairs.norm, laws).clip(0)
        met = self._meetings.astype(np.float64) + 1e-300
        of_kinds = np.column_stack(
            [_standardised(strengths, met), _standardised(strengths.T, met.T)]
        )
        sizes = (1 + gains[:, :2]) * np.sqrt(of_kinds[kinds])
        return np.asarray(sizes / (np.median(np.abs(sizes[seen]), axis=0) + 1e-300))

    @cached_property
    def _meetings(self) -> Ints:
        """How many pairs each two kinds have."""
        sample, count = self.sample, self.count
        own = self.kinds[sample.receiver][sample.pairs.row_of_pair]
        return np.bincount(own * count + self.kinds[sample.sender], None, count**2).reshape(
            count, -1
        )

    def pulls(self) -> Floats:
        """The squared effect of each pair, with the gains."""
        sample = self.sample
        felt = 1 + self.gains[sample.receiver, 1][sample.pairs.row_of_pair]
        gained = self._effects * felt * (1 + self.gains[sample.sender, 0])
        return np.asarray(np.square(gained).sum(0))


def _least_squares(regressors: Floats, labels: Floats, ridge: Floats) -> Floats:
    columns = regressors.reshape(-1, regressors.shape[-1])
    normal = columns.T @ columns + ridge
    scale = 1 / np.sqrt(normal.diagonal() + 1e-300)
    balanced = normal * scale * scale[:, None] + 1e-9 * np.eye(len(scale))
    return np.asarray(scale * np.linalg.solve(balanced, scale * (labels.ravel() @ columns)))


def _standardised(strengths: Floats, met: Floats) -> Floats:
    """Each column's mean over what is usual for the partners that it meets.

    Otherwise a lone leader would seem to respond less than the rest, for having no leader.
    """
    usual = np.average(strengths, 1, met)
    return np.asarray((met * strengths).sum(0) / (usual @ met + 1e-300))


def _own_of(sample: Sample) -> Floats:
    """The own regressors, scaled so that a gain of one is a third as large as the labels."""
    sizes = np.sqrt(np.square(sample.own).sum(1).mean(0)) + 1e-300
    return np.asarray(sample.own * (rms(sample.labels) / 3 / sizes))
