"""Score a field on held-out data: its forecast skill, the gain from neighbours, and intervals."""

from dataclasses import replace

import numpy as np
import torch
from scipy import stats

from swarmfield.arrays import Floats, Ints, spread_evenly
from swarmfield.core import Cloud, Field, replaced
from swarmfield.core.scores import DETECTION_THRESHOLD, Scores
from swarmfield.core.transport import wasserstein
from swarmfield.core.windows import LARGEST_CLOUD, cut_window, law_of
from swarmfield.data import Motion, Tracks
from swarmfield.data.horizon import frames_ahead
from swarmfield.dynamics.forecasts import FEWEST_BLOCKS, Forecasts
from swarmfield.dynamics.step import advance, solver_for
from swarmfield.notes import note

_RESAMPLES = 4000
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
) -> Scores:
    """With `most_origins`, every field is scored on the same frames, whatever it costs."""
    if not motion.segments.before.any():
        return score_snapshots(field, motion.tracks, horizon, seed, device)
    scores = Scores(horizon=horizon, noise=field.noise)
    if horizon is None:
        return scores
    forecasts = Forecasts.plan(field, motion, horizon, most_origins)
    if not len(forecasts.rows):
        return scores
    duration, errors = forecasts.truth()[1], forecasts.errors
    blocks, independent = forecasts.blocks(horizon)
    if len(forecasts.origins) < FEWEST_BLOCKS:
        note(f"Fewer than {FEWEST_BLOCKS} frames can be forecast from, too few for an interval.")

    if abs((reached := float(np.median(duration))) / horizon - 1) > 0.05:
        note(f"The horizon {horizon:g} falls between frames, so the forecasts reach {reached:.4g}.")
        scores = replace(scores, horizon=reached)

    def gain(own: Floats, reference: Floats) -> float:
        return float(1 - own.sum() / reference.sum())

    own, baseline = errors(forecasts.run(field, device)), errors(forecasts.baseline())
    scores = replace(
        scores, forecasts=len(own), mse=float(own.mean()), baseline_mse=float(baseline.mean())
    )
    if baseline.mean() <= motion.rounding_error**2:
        note(
            "The baseline forecast is already exact on these tracks, so there is no skill to score."
        )
        return scores
    coasted, space = motion.coasted(forecasts.rows, duration), motion.tracks.space
    if space.walled:  # forecasts bounce, and that is no merit of the field
        began = motion.tracks.positions[forecasts.rows]
        coasted += space.displacement(began + coasted, space.shift(began, coasted))
    scores = replace(
        scores,
        skill=gain(own, baseline),
        skill_interval=gain_interval(own, baseline, blocks, independent, seed),
        coasting_skill=gain(errors(coasted), baseline),
    )
    if non_interacting is None:
        return scores
    if own.sum() > 1.05 * baseline.sum():
        note("The model forecasts worse than the baseline here, so its social gain says little.")
    alone = errors(forecasts.run(non_interacting, device))
    interval = gain_interval(own, alone, blocks, independent, seed)
    detected = interval is not None and interval[0] > DETECTION_THRESHOLD
    return replace(
        scores,
        social_gain=gain(own, alone),
        social_gain_interval=interval,
        interaction="detected" if detected else "not detected",
    )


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
