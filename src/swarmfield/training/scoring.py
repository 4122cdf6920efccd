"""Score a field on held-out data: its forecast skill, the gain from neighbours, and intervals."""

from dataclasses import asdict, dataclass, replace

import numpy as np
import torch
from scipy import stats

from swarmfield.arrays import Flags, Floats, Ints, spread_evenly
from swarmfield.core import Cloud, Field, replaced
from swarmfield.core.scores import IN_PLACE, KindScores, LeadScores, Scores, verdict_of
from swarmfield.core.transport import wasserstein
from swarmfield.core.windows import LARGEST_CLOUD, cut_window, law_of
from swarmfield.data import Motion, Tracks
from swarmfield.data.horizon import frames_ahead
from swarmfield.data.inputs import space_at
from swarmfield.data.kinds import kinds_in
from swarmfield.dynamics.baselines import USUAL, Baselines, baselines_for
from swarmfield.dynamics.draws import remembered
from swarmfield.dynamics.forecasts import FEWEST_BLOCKS, Forecasts
from swarmfield.dynamics.step import advance, solver_for
from swarmfield.notes import note

_RESAMPLES = 4000
_DRAWS = 19  # a twentieth lies within their range nine times in ten
# For snapshots.
_ORIGINS = 8
_UNCONFIRMED = 0.9
_NOISY_RUNS = 3
_STEPS = 16


def score(
    field: Field,
    non_interacting: Field | None,
    motion: Motion,
    horizon: float | None,
    seed: int,
    device: torch.device,
    most_origins: int | None = None,
    training: Motion | None = None,
    still_improving: bool = False,
) -> Scores:
    """With `most_origins`, every field is scored on the same frames, whatever it costs.

    The linear regression is fitted on `training`, or without it is cross-fitted. A fit that was
    `still_improving` when it ended is no evidence that the neighbours have no effect.
    """
    if not motion.segments.before.any():
        return score_snapshots(field, motion.tracks, horizon, seed, device)
    scores = Scores(horizon=horizon, noise=field.noise)
    if horizon is None:
        return scores
    forecasts = Forecasts.plan(field, motion, horizon, most_origins, seed)
    if not len(forecasts.rows):
        return scores
    if len(forecasts.origins) < FEWEST_BLOCKS:
        note(f"Fewer than {FEWEST_BLOCKS} frames can be forecast from, too few for an interval.")
    if abs((reached := float(np.median(forecasts.truth()[1]))) / horizon - 1) > 0.05:
        note(f"The horizon {horizon:g} falls between frames, so the forecasts reach {reached:.4g}.")
        scores = replace(scores, horizon=reached)

    rivals = baselines_for(forecasts, training, remembered(field))
    errors = _Errors.of(forecasts, rivals, field, non_interacting, device)
    overall = errors.summary(np.ones(len(forecasts.rows), dtype=bool))
    scores = replace(
        scores,
        **asdict(overall),
        baseline=rivals.chosen,
        by_lead=errors.by_lead(forecasts.recorded[1]),
        by_kind=errors.by_kind(motion.tracks, forecasts.rows),
    )
    if scores.skill is None:
        note(
            "The baseline forecast is already exact on these tracks, so there is no skill to score."
        )
        return scores
    if rivals.chosen != (usual := USUAL[motion.order]):
        mse = forecasts.errors(rivals.paths[usual][:, -1]).mean()
        still = rivals.chosen == IN_PLACE
        cause = "nothing moves but for jitter" if still else "steps are mostly noise or sway"
        note(
            f"Skill is measured against the baseline '{rivals.chosen}'. {usual.capitalize()} has "
            f"{mse / overall.baseline_mse:.3g} times its error (an MSE of {mse:.4g}), as happens "
            f"where {cause}."
        )
    _note_outliers(forecasts, errors.baseline[:, -1])
    blocks, independent = forecasts.blocks(horizon)

    def interval(gain: float | None, rival: Floats | None) -> tuple[float, float] | None:
        if gain is None or rival is None:
            return None
        return gain_interval(errors.own[:, -1], rival[:, -1], blocks, independent, seed)

    energy_skill, coverage = _score_draws(forecasts, field, errors, device)
    scores = replace(
        scores,
        skill_interval=interval(scores.skill, errors.baseline),
        linear_skill_interval=interval(scores.linear_skill, errors.linear),
        social_gain_interval=interval(scores.social_gain, errors.alone),
        coasting_skill=float(1 - _coasting_errors(forecasts).mean() / overall.baseline_mse),
        energy_skill=energy_skill,
        coverage=coverage,
    )
    return _with_verdict(scores, still_improving)


@dataclass(frozen=True)
class _Errors:
    """Squared, (rows, leads)."""

    own: Floats
    baseline: Floats
    linear: Floats | None
    alone: Floats | None  # of the non-interacting baseline
    rounding: float  # an error this small is none

    @classmethod
    def of(
        cls,
        forecasts: Forecasts,
        rivals: Baselines,
        field: Field,
        non_interacting: Field | None,
        device: torch.device,
    ) -> "_Errors":
        def squared(paths: Floats) -> Floats:
            return np.asarray(np.square(paths - forecasts.recorded[0]).sum(axis=-1))

        return cls(
            squared(forecasts.paths(field, device)),
            squared(rivals.baseline),
            None if rivals.linear is None else squared(rivals.linear),
            None if non_interacting is None else squared(forecasts.paths(non_interacting, device)),
            forecasts.motion.rounding_error**2,
        )

    def summary(self, rows: Flags) -> KindScores:
        def means(errors: Floats) -> tuple[float, float, float]:
            distances = np.sqrt(errors[rows])
            mse = float(errors[rows, -1].mean())
            return mse, float(distances.mean()), float(distances[:, -1].mean())

        own, baseline = means(self.own), means(self.baseline)
        linear = (None, None, None) if self.linear is None else means(self.linear)
        alone = None if self.alone is None else means(self.alone)[0]

        def gain(rival: float | None, least: float) -> float | None:
            if rival is None or rival <= least or baseline[0] <= self.rounding:
                return None
            return 1 - own[0] / rival

        return KindScores(
            forecasts=int(rows.sum()),
            mse=own[0],
            baseline_mse=baseline[0],
            linear_mse=linear[0],
            skill=gain(baseline[0], self.rounding),
            linear_skill=gain(linear[0], self.rounding),
            social_gain=gain(alone, 0.0),
            ade=own[1],
            baseline_ade=baseline[1],
            linear_ade=linear[1],
            fde=own[2],
            baseline_fde=baseline[2],
            linear_fde=linear[2],
        )

    def by_lead(self, durations: Floats) -> tuple[LeadScores, ...]:
        return tuple(
            LeadScores(
                lead=float(f"{np.median(durations[:, n]):.6g}"),
                mse=float(self.own[:, n].mean()),
                baseline_mse=float(self.baseline[:, n].mean()),
                linear_mse=None if self.linear is None else float(self.linear[:, n].mean()),
            )
            for n in range(durations.shape[1])
        )

    def by_kind(self, tracks: Tracks, rows: Ints) -> dict[str, KindScores] | None:
        if tracks.kind is None or not kinds_in(tracks):
            return None
        names, codes = tracks.kind.categories, tracks.kind.codes[rows]
        return {str(names[n]): self.summary(codes == n) for n in np.unique(codes[codes >= 0])}


def _note_outliers(forecasts: Forecasts, errors: Floats) -> None:
    """A few tracking errors can ruin the baseline, and then any law that ignores them shines."""
    worst = np.argsort(-errors)[: len(errors) // 1000]
    if (share := errors[worst].sum() / errors.sum()) < 0.5:
        return
    tracks, row = forecasts.motion.tracks, forecasts.rows[worst[0]]
    trial = f" of trial '{tracks.trial[row]}'" if tracks.has_trials else ""
    note(
        f"{tracks.source}: {len(worst):,} of {len(errors):,} forecasts hold {share:.0%} of the "
        f"baseline's squared error, so the skill rests on them. Check id '{tracks.id[row]}'{trial} "
        f"near time {tracks.time[row]:g} for a tracking error, or go by the ADE and FDE."
    )


def _coasting_errors(forecasts: Forecasts) -> Floats:
    motion, space = forecasts.motion, forecasts.motion.tracks.space
    coasted = motion.coasted(forecasts.rows, forecasts.truth()[1])
    if space.walled:  # forecasts bounce, and that is no merit of the field
        began, space = (
            motion.tracks.positions[forecasts.rows],
            space_at(motion.tracks, forecasts.rows),
        )
        coasted += space.displacement(began + coasted, space.shift(began, coasted))
    return forecasts.errors(coasted)


def _score_draws(
    forecasts: Forecasts, field: Field, errors: _Errors, device: torch.device
) -> tuple[float | None, float | None]:
    """The energy skill and the coverage. Without noise, the energy score is the distance."""
    missed = np.sqrt(errors.baseline[:, -1])
    if not field.noise:
        return float(1 - np.sqrt(errors.own[:, -1]).sum() / missed.sum()), None
    few = forecasts.thinned(_DRAWS)
    draws, truth = few.draws(field, device, _DRAWS), few.truth()[0]
    coverage = float(((draws.min(axis=1) <= truth) & (truth <= draws.max(axis=1))).mean())
    reference = missed[np.searchsorted(forecasts.rows, few.rows)].sum()
    return float(1 - energy_score(draws, truth).sum() / reference) if reference else None, coverage


def energy_score(draws: Floats, truth: Floats) -> Floats:
    """E|X - y| - E|X - X'| / 2 for each row, from draws (rows, count, d).

    Only distinct draws are paired, so the estimate is unbiased whatever their count.
    """
    count = draws.shape[1]
    gaps = (np.linalg.norm(draws[:, n:] - draws[:, :-n], axis=-1) for n in range(1, count))
    spread = sum(each.sum(axis=1) for each in gaps) / (count * (count - 1))
    return np.asarray(np.linalg.norm(draws - truth[:, None], axis=-1).mean(axis=1) - spread)


def _with_verdict(scores: Scores, still_improving: bool) -> Scores:
    verdict = verdict_of(scores, still_improving)
    if verdict.outcome == "not tested":
        return scores
    if verdict.outcome == "loses":
        note(verdict.reason)
    return replace(scores, interaction=verdict.interaction, interaction_reason=verdict.reason)


def gain_interval(
    errors: Floats, reference: Floats, blocks: Ints, independent: float, seed: int
) -> tuple[float, float] | None:
    """A 95% bootstrap interval over blocks, or None with fewer than ten of them."""
    count = int(blocks.max()) + 1
    if count < FEWEST_BLOCKS:
        return None
    sums = np.stack([np.bincount(blocks, errors), np.bincount(blocks, reference)])
    draws = sums[:, np.random.default_rng(seed).integers(count, size=(_RESAMPLES, count))].sum(-1)
    draws = draws[:, draws[1] > 0]
    ratio = sums[0].sum() / sums[1].sum()
    if ratio == 0:
        return 1.0, 1.0
    bounds = np.quantile(draws[0] / draws[1], [0.975, 0.025]) / ratio
    # The plain bootstrap is too narrow with few blocks, and with blocks that overlap in time.
    freedom = max(independent - 1, 1.0)
    widening = stats.t.ppf(0.975, freedom) / stats.norm.ppf(0.975) * np.sqrt(count / freedom)
    low, high = 1 - ratio * np.minimum(bounds, 1e12 ** (1 / widening)) ** widening
    return float(low), float(high)


@torch.no_grad()
def score_snapshots(
    field: Field, tracks: Tracks, horizon: float | None, seed: int, device: torch.device
) -> Scores:
    """Score a first-order field where no particle can be followed: by where the whole cloud goes.

    The forecasts include the field's noise, since diffusion changes a cloud's shape.

    Several runs are then pooled, to bring them nearer to the expected cloud. If the field tells
    kinds apart, each kind is compared with its own.
    """
    scores = Scores(horizon=horizon, noise=field.noise)
    if horizon is None or field.order != 1:
        return scores
    runs = _NOISY_RUNS if field.noise else 1
    ahead = frames_ahead(tracks, horizon)
    rng, noise = np.random.default_rng(seed), torch.Generator().manual_seed(int(seed))

    motion = Motion.as_given(tracks, 1)

    def snapshot(frame: int, copies: int) -> Cloud:
        rows = tracks.frame_starts[frame] + rng.permutation(tracks.frame_sizes[frame])
        return cut_window(motion, np.tile(rows[:LARGEST_CLOUD], (copies, 1)), device).cloud

    own, still = 0.0, 0.0
    for origin in spread_evenly(np.flatnonzero(ahead), _ORIGINS):
        start, end = snapshot(origin, runs), snapshot(origin + ahead[origin], 1)
        began, ended = tracks.frame_times[[origin, origin + ahead[origin]]].tolist()
        law = law_of(field, tracks, tracks.frame_starts[origin, None])
        law = law if law.step else replaced(law, step=horizon / _STEPS)
        [state] = advance(law, start, began, [ended - began], solver_for(law, noise))
        own += _distance(field, state.cloud.map(lambda each: each.flatten(0, 1)[None]), end)
        still += _distance(field, start[:1], end)
    if not still:
        return scores
    if own > _UNCONFIRMED * still:
        note(
            "The forecast clouds are little nearer the recorded ones than standing still is, so "
            "these snapshots do not confirm the law. That takes clouds that change shape by more "
            "than their sampling noise."
        )
    return replace(scores, transport_skill=1 - own / still)


def _distance(field: Field, one: Cloud, other: Cloud) -> float:
    """W1 within each kind that both clouds have, weighted by its share."""
    if not field.kinds or one.kinds is None or other.kinds is None:
        return wasserstein(one, other, space=field.space)
    total = 0.0
    for kind in np.intersect1d(one.kinds.cpu(), other.kinds.cpu()):
        these, those = one[:, one.kinds[0] == kind], other[:, other.kinds[0] == kind]
        total += these.size / one.size * wasserstein(these, those, space=field.space)
    return total
