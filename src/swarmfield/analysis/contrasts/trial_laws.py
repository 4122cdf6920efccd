"""How each trial departs from a joint fit, as equations for a few coefficients.

They are a gain on the fitted interaction, a gain on the fitted own term, and further attraction,
alignment and propulsion. The latter catch what one level has and the joint fit has averaged away.
"""

from dataclasses import dataclass

import numpy as np
import torch
from scipy.linalg import block_diag
from torch import Tensor

from swarmfield.arrays import Flags, Floats, Ints, rms
from swarmfield.core import Cloud, Field, Monitor, PairFinder, describe, first_members
from swarmfield.data import Tracks, find_segments
from swarmfield.data.horizon import natural_horizon
from swarmfield.data.inputs import DRIVEN
from swarmfield.errors import InputError
from swarmfield.models import LearnedField, Model
from swarmfield.training.examples import Examples, examples_for, relative_blur
from swarmfield.training.objectives.rollouts import Schedule
from swarmfield.training.steps import Steps

_PAIRS = 6_000_000
_FEWEST_QUERIES = 200  # of a trial
_KNOTS = (0.02, 0.2, 0.5, 0.8, 0.98)  # quantiles of the distance in a pair
_SHRINKAGES = (0.0, 0.01, 0.03, 0.1, 0.3, 1.0, 10.0)
_FAINT = 0.2  # of the law; a smaller interaction may be largely the error of the own term
_ROUNDS, _LIKE_ITS_LEVEL = 100, 0.05
_RIDGE = 1e-3  # towards the joint fit, for terms that the others nearly sum to


@dataclass(frozen=True)
class Terms:
    """In order: the interaction, ramps of the distance along dx and dv, and the own terms."""

    model: Model
    knots: Floats

    @property
    def social(self) -> int:
        """How many of the first terms are interaction."""
        return 1 + self.model.order * len(self.knots)

    def ramps(self, distances: Floats) -> Floats:
        """Hat functions that sum to one, on a new first axis."""
        return np.stack([np.interp(distances, self.knots, hat) for hat in np.eye(len(self.knots))])

    def __call__(self, cloud: Cloud, members: Tensor) -> Tensor:
        model, queries = self.model, cloud.take(members)
        own = self._own(cloud, members)
        terms = [(model.for_members(0.0, cloud, members) - own).movedim(-1, 0)[None]]
        pairs = _finder(model, cloud)(queries, members)
        ramps = torch.from_numpy(self.ramps(pairs.dx.norm(dim=0).cpu().numpy())).to(own)
        for vectors in (pairs.dx, pairs.dv)[: model.order]:
            terms.append(torch.einsum("hbqk,dbqk->hdbq", ramps, vectors * pairs.weights))
        positions, velocity = queries.states.tensor_split([own.shape[-1]], dim=-1)
        moving = [velocity, torch.nn.functional.normalize(velocity, dim=-1, eps=1e-300)]
        terms.append(torch.stack([own, *moving[: 2 * (model.order - 1)]]).movedim(-1, 1))
        return model.space.tangent(positions, torch.cat(terms).movedim(1, -1)).movedim(-1, 1)

    def _own(self, cloud: Cloud, members: Tensor) -> Tensor:
        """What each would do alone. With memory, one network does both, so its baseline tells."""
        law, baseline = self.model.field, self.model.parts.non_interacting
        if isinstance(law, LearnedField):
            law = (baseline or law) if law.config.memory else law.rebuilt(model=None)
        alone = cloud.take(members).map(lambda each: each.flatten(0, 1)[:, None])
        return law.forward(0.0, alone).view(*members.shape, -1)


@dataclass(frozen=True)
class TrialLaws:
    """slopes @ coefficients = moments in each trial, but for noise."""

    terms: Terms
    slopes: Floats  # (trials, terms, terms)
    moments: Floats
    rows: Ints  # in each trial
    gram: Floats  # the quadratic form of a law's mean square, over the states of all the trials

    @classmethod
    def of(
        cls, model: Model, tracks: Tracks, device: torch.device, monitor: Monitor
    ) -> "TrialLaws":
        examples = examples_for(model, tracks, model.record.horizon)
        queries = _PAIRS // model.keys_per_query(examples.group_size)
        queries = max(queries, _FEWEST_QUERIES * tracks.trial_count)
        steps = _steps(model, examples, queries)
        rows, trials, sums = (
            steps.sample(queries, by_trial=True),
            np.unique(tracks.frame_trials),
            [],
        )
        trial_of_frame = steps.past.tracks.trial.codes[rows[:, 0]]
        if len(short := np.setdiff1d(trials, trial_of_frame)):
            raise InputError(
                f"{tracks.source}: in trial '{tracks.trial.categories[short[0]]}' nobody can be "
                "followed for long enough to measure a law. Leave that trial out."
            )
        terms = Terms(model, _knots(model, examples, device))
        for done, trial in enumerate(trials):
            monitor.update("comparing trials", done / len(trials))
            sums.append(steps.sums(terms, rows[trial_of_frame == trial], model, device))
        grams, slopes, moments = (torch.stack(e).cpu().numpy() for e in zip(*sums, strict=True))
        counts = np.bincount(trial_of_frame, (rows >= 0).sum(1))[trials].astype(np.int64)
        return cls(terms, slopes, moments, counts, grams.sum(0) / counts.sum())

    def by_level(self, levels: Ints, shrunk: bool) -> list[tuple[Floats, Floats]]:
        """The mean law of each level's trials, and the same with each trial left out in turn.

        A stronger interaction makes a tighter group, so in pooled trials the strong would seem to
        be the law at short distances. Each trial therefore has a gain of its own. A tight group
        also shows little of long distances. So the laws may be `shrunk` towards multiples of one
        shape, by as much as lets a level's trials predict each other best.
        """
        shape, gains = self._common_shape(levels)
        social = np.where(np.arange(len(shape)) < self.terms.social, shape, 0.0)
        chosen = [levels == level for level in range(levels.max() + 1)]
        means = np.array([gains[each].mean() for each in chosen])
        excess = gains - means[levels]
        moments = self.moments - excess[:, None] * (self.slopes @ social)

        def solved(each: Flags, shrinkage: float) -> tuple[Floats, Floats]:
            penalty = shrinkage * self.rows[each].sum() * self._departure_from(shape)
            return self._jackknifed(self.slopes[each], moments[each], penalty)

        def error(shrinkage: float) -> float:
            found = np.empty_like(moments)
            for each in chosen:
                found[each] = solved(each, shrinkage)[1]
            fitted = np.einsum("tij,tj->ti", self.slopes, found)
            return float(np.sum(found * (fitted - 2 * moments)))

        shrinkage = min(_SHRINKAGES, key=error) if shrunk and np.bincount(levels).min() > 1 else 0.0
        laws = []
        for each in chosen:
            whole, without = solved(each, shrinkage)
            laws.append((whole, without - np.outer(excess[each] / max(each.sum() - 1, 1), social)))
        return laws

    def _common_shape(self, levels: Ints) -> tuple[Floats, Floats]:
        """And each trial's gain on its interaction, found in turn with it."""
        is_social, gains = np.arange(len(self.gram)) < self.terms.social, np.ones(len(levels))
        for _ in range(_ROUNDS):
            factors = np.where(is_social, gains[:, None], 1.0)
            slopes = (self.slopes * factors[:, None] * factors[..., None]).sum(0)
            shape = self._solved(slopes, (self.moments * factors).sum(0))
            social, own = shape * is_social, shape * ~is_social
            sizes = (self.slopes @ social @ social).clip(1e-300)
            pulls = (self.moments - self.slopes @ own) @ social
            usual = (np.bincount(levels, pulls) / np.bincount(levels, sizes))[levels]
            # A very short trial is taken to be like its level.
            gains = usual + (pulls - usual * sizes) / (sizes + _LIKE_ITS_LEVEL * sizes.mean())
        return shape, gains

    def _jackknifed(
        self, slopes: Floats, moments: Floats, penalty: Floats | float = 0.0
    ) -> tuple[Floats, Floats]:
        left, right = slopes.sum(0) + penalty, moments.sum(0)
        return self._solved(left, right), self._solved(left - slopes, right - moments)

    def _departure_from(self, shape: Floats) -> Floats:
        """The mean square of a law, but for multiples of this interaction and this own term."""
        forms = []
        for part in (slice(self.terms.social), slice(self.terms.social, None)):
            along = self.gram[part, part] @ shape[part]
            forms.append(
                self.gram[part, part] - np.outer(along, along) / (shape[part] @ along or 1)
            )
        return np.asarray(block_diag(*forms))

    def _solved(self, slopes: Floats, moments: Floats) -> Floats:
        """For any sums of trials' equations, which may have leading axes."""
        scale = self._scale
        ridge = _RIDGE * self.rows.mean()
        joint = np.isin(np.arange(len(scale)), [0, self.terms.social]) / scale
        balanced = slopes * scale * scale[:, None] + ridge * np.eye(len(scale))
        wanted = (moments * scale + ridge * joint)[..., None]
        return np.asarray(np.linalg.solve(balanced, wanted)[..., 0] * scale)

    def departures(self) -> Floats:
        """Of each trial from all together, (trials, directions), over the size of what departs.

        The first is the trial's gain on the interaction. The rest are orthogonal to it as laws.
        """
        pooled, without = self._jackknifed(self.slopes, self.moments)
        weights = np.einsum("tii,i->t", self.slopes, np.square(self._scale)).clip(1e-300)
        departures = (pooled - without) * (weights.sum() / weights - 1)[:, None]
        balanced = self.gram * self._scale * self._scale[:, None]
        departures = (
            departures / self._scale @ np.linalg.cholesky(balanced + 1e-10 * np.eye(len(pooled)))
        )

        shape, gains = self._common_shape(np.zeros(len(departures), dtype=np.int64))
        is_social = np.arange(len(shape)) < self.terms.social
        laws = (shape * is_social, pooled)
        social, whole = (np.sqrt(max(float(law @ self.gram @ law), 1e-300)) for law in laws)
        departures[:, 0] = social * gains
        interaction = max(social * rms(gains[:, None]), _FAINT * whole)
        return np.asarray(departures / np.where(is_social, interaction, max(whole, interaction)))

    @property
    def _scale(self) -> Floats:
        """What gives each term a mean square of one. A term that is zero stays so."""
        squares = self.gram.diagonal()
        return np.asarray(np.where(squares > 0, squares, 1.0) ** -0.5)


def _steps(model: Model, examples: Examples, queries: int) -> Steps:
    motion, estimator, horizon = examples.motion, model.record.estimator, model.record.horizon
    if estimator.smooth or describe(model).memory or not horizon or not len(examples.frames):
        return Steps.exact(examples)
    natural = natural_horizon(motion.tracks, find_segments(motion.tracks)) or horizon
    schedule = Schedule.suited(horizon, natural, [motion], 0, relative_blur(motion, estimator))
    return Steps.noisy(examples, schedule, queries)


def _finder(law: Field, cloud: Cloud) -> PairFinder:
    if DRIVEN in cloud.columns:
        cloud = cloud.with_weights(cloud.weights * ~cloud.columns[DRIVEN])
    summed = 1.0 if law.pooling == "sum" else None
    return PairFinder(cloud, law.space, law.order, law.neighbours, law.radius, summed)


def _knots(law: Field, examples: Examples, device: torch.device) -> Floats:
    frames: Ints = examples.spread_frames(40, lively_first=False)
    cloud = examples.shuffled_batch(frames, 1, np.random.default_rng(0), device).window.cloud
    members = first_members(cloud, 16)
    pairs = _finder(law, cloud)(cloud.take(members), members)
    distances = pairs.dx.norm(dim=0)
    real = (pairs.weights > 0) & (distances > 0) & cloud.take(members).present[..., None]
    return np.unique(np.quantile(distances[real].cpu().numpy() if real.any() else 1.0, _KNOTS))
