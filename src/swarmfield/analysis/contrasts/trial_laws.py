"""How each trial departs from a joint fit, as equations for a few coefficients.

They are a gain on the fitted interaction, a gain on the fitted own term, and further attraction,
alignment and propulsion. The latter catch what one level has and the joint fit has averaged away.
"""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from swarmfield.arrays import Flags, Floats, Ints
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
_KNOTS = (0.05, 0.5, 0.95)  # quantiles of the distance in a pair
_RIDGE = 1e-4  # towards the joint fit, for terms that the others nearly sum to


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
    gram: Floats  # the quadratic form of a law's mean square, over the states of all the trials

    @classmethod
    def of(
        cls, model: Model, tracks: Tracks, device: torch.device, monitor: Monitor
    ) -> "TrialLaws":
        examples = examples_for(model, tracks, model.record.horizon)
        queries = _PAIRS // model.keys_per_query(examples.group_size)
        queries = max(queries, _FEWEST_QUERIES * tracks.trial_count)
        steps = _steps(model, examples, queries)
        rows, trials, sums = steps.sample(queries), np.unique(tracks.frame_trials), []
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
        return cls(terms, slopes, moments, grams.sum(0) / (rows >= 0).sum())

    def solved(self, slopes: Floats, moments: Floats) -> Floats:
        """The coefficients for any sums of trials' equations, which may have leading axes."""
        scale = self._scale
        balanced = slopes * scale * scale[:, None]
        ridge = _RIDGE * np.abs(np.einsum("...ii->...i", balanced)).mean(-1)[..., None] + 1e-300
        joint = np.isin(np.arange(len(scale)), [0, self.terms.social]) / scale
        wanted = (moments * scale + ridge * joint)[..., None]
        return (
            np.linalg.solve(balanced + ridge[..., None] * np.eye(len(scale)), wanted)[..., 0]
            * scale
        )

    def jackknifed(self, chosen: Flags) -> tuple[Floats, Floats]:
        """The coefficients of these trials together, and with each left out in turn."""
        slopes, moments = self.slopes[chosen], self.moments[chosen]
        whole = self.solved(slopes.sum(0), moments.sum(0))
        return whole, self.solved(slopes.sum(0) - slopes, moments.sum(0) - moments)

    def departures(self) -> Floats:
        """Of each trial from all together, (trials, directions), over the size of the law.

        The directions are orthogonal as laws, and the first is the strength of the interaction.
        """
        pooled, without = self.jackknifed(np.ones(len(self.slopes), dtype=bool))
        sizes = np.einsum("tii,i->t", self.slopes, np.square(self._scale)).clip(1e-300)
        departures = (pooled - without) * (sizes.sum() / sizes - 1)[:, None]
        balanced = self.gram * self._scale * self._scale[:, None]
        root = np.linalg.cholesky(balanced + 1e-10 * np.eye(len(pooled)))
        size = np.sqrt(max(float(pooled @ self.gram @ pooled), 1e-300))
        return np.asarray(departures / self._scale @ root / size)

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
