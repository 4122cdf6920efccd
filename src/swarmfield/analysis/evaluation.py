"""`evaluate`: forecast skill, and the gain from neighbours."""

from dataclasses import replace

import numpy as np
import torch

from swarmfield.analysis.forecasts import Forecasts
from swarmfield.analysis.intervals import FEWEST_BLOCKS, gain_interval
from swarmfield.analysis.snapshots import score_snapshots
from swarmfield.arrays import Floats
from swarmfield.core.devices import choose_device
from swarmfield.core.field import Field
from swarmfield.core.scores import DETECTION_THRESHOLD, Scores
from swarmfield.data.horizon import natural_horizon, require_reachable, snapshot_horizon
from swarmfield.data.motion import Motion
from swarmfield.data.segments import find_segments
from swarmfield.errors import InputError, require_positive, require_whole
from swarmfield.io.reading import Recording, as_tracks
from swarmfield.models.binding import FieldLike, as_field, bind, model_in, motion_for
from swarmfield.notes import note


def evaluate(
    field: FieldLike,
    tracks: Recording,
    *,
    horizon: float | None = None,
    lift: int | None = None,
    seed: int = 0,
    device: str = "auto",
) -> Scores:
    """Score a model, or a known system as a theory, by forecasting the tracks.

    Args:
        field: A Field, a known system's name, or a model folder.
        horizon: How far ahead. By default a model's own, else one suited to the tracks.
        lift: Use the field as the expected transformer with so many context particles.
        seed: For the resampling behind the intervals, and for any draws of the field.
    """
    require_positive("`horizon`", horizon)
    require_whole("`seed`", seed, least=0)
    where = choose_device(device)
    field, tracks = bind(as_field(field, where, lift, seed), as_tracks(tracks))
    model = model_in(field)
    horizon = horizon or (model.record.horizon if model else None)
    if (tracks.id.codes < 0).all() and tracks.frame_interval is not None:
        note(f"{tracks.source} has no ids, so no particle's forecast can be checked.")
        horizon = horizon or snapshot_horizon(tracks, find_segments(tracks))
        return score_snapshots(field, tracks, horizon, seed, where)
    motion = motion_for(field, tracks)
    horizon = horizon or natural_horizon(tracks, motion.segments)
    if horizon is not None:
        require_reachable(tracks, motion.segments, horizon)
    scores = score(field, model.twin if model else None, motion, horizon, seed, where)
    if not scores.forecasts:
        raise InputError(
            f"{tracks.source}: too little data to score. No particle has both a past to take a "
            "velocity from and a future to compare with. Give a longer recording."
        )
    return scores


def score(
    field: Field,
    twin: Field | None,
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
    if twin is None:
        return scores
    if own.sum() > 1.05 * baseline.sum():
        note("The model forecasts worse than the baseline here, so its social gain says little.")
    alone = errors(forecasts.run(twin, device))
    interval = gain_interval(own, alone, blocks, independent, seed)
    detected = interval is not None and interval[0] > DETECTION_THRESHOLD
    return replace(
        scores,
        social_gain=gain(own, alone),
        social_gain_interval=interval,
        interaction="detected" if detected else "not detected",
    )
