"""The forecasts that a law has to beat, for the same rows and leads as its own."""

from dataclasses import dataclass, replace

import numpy as np

from swarmfield.arrays import Floats, Ints
from swarmfield.core.scores import IN_PLACE
from swarmfield.data import Motion
from swarmfield.data.estimator import looks_smooth
from swarmfield.data.horizon import frames_ahead
from swarmfield.data.regression import (
    Design,
    cross_fit,
    line_through_past,
    make_design,
    past_frames,
    regress,
    sample_rows,
)
from swarmfield.dynamics.forecasts import Forecasts

LINEAR = "linear regression"
USUAL = {1: "standing still", 2: "constant velocity"}  # by order
# The share of the usual baseline's error under which a steadier one replaces it. At order 1 no
# average can do better than halve the error.
_NOISE_DOMINATES = {1: 0.7, 2: 0.5}


@dataclass(frozen=True)
class Baselines:
    """Displacements (rows, leads, d)."""

    paths: dict[str, Floats]  # by name, with the usual baseline first
    chosen: str  # the one that skill is measured against

    @property
    def baseline(self) -> Floats:
        return self.paths[self.chosen]

    @property
    def linear(self) -> Floats | None:
        return self.paths.get(LINEAR)


def baselines_for(
    forecasts: Forecasts, training: Motion | None = None, remembered: float = 0.0
) -> Baselines:
    """The regression is fitted on `training`, or without it on the rest of the same recording.

    The baselines look back at least as far as `remembered`, the time that the law's memory spans.
    """
    motion, order = forecasts.motion, forecasts.motion.order
    ahead = int(np.median(forecasts.ahead[forecasts.origins]))
    past = past_frames(ahead, round(remembered / (motion.tracks.frame_interval or np.inf)))
    paths, chosen = {USUAL[order]: _usual(forecasts)}, USUAL[order]
    steadier = _steadier(forecasts, past)
    errors = {
        name: forecasts.errors(path[:, -1]).sum() for name, path in (paths | steadier).items()
    }
    best = min(steadier, key=errors.__getitem__)
    # Smooth tracks that turn back within the horizon also favour a steadier one, but not by noise.
    if errors[best] < _NOISE_DOMINATES[order] * errors[chosen] and not looks_smooth(
        motion.tracks, motion.segments, order
    ):
        paths[best], chosen = steadier[best], best
    if (linear := _regression(forecasts, training, past)) is not None:
        paths[LINEAR] = linear
    return Baselines(paths, chosen)


def _usual(forecasts: Forecasts) -> Floats:
    """Constant velocity, as measured or from the last two frames; at order 1, no motion."""
    motion, rows = forecasts.motion, forecasts.rows
    velocity = motion.coasted(rows, np.ones(len(rows)))
    if motion.order == 2:
        given = motion.tracks.velocities
        derived = np.ones(len(rows), dtype=bool) if given is None else np.isnan(given[rows, 0])
        velocity[derived] = motion.segments.mean_velocity(motion.tracks.time, rows[derived], -1)
    return velocity[:, None] * forecasts.recorded[1][..., None]


def _steadier(forecasts: Forecasts, past: int) -> dict[str, Floats]:
    """The forecasts with no force that average out the noise in the positions."""
    motion, (moved, durations) = forecasts.motion, forecasts.recorded
    when, where, slope = line_through_past(motion.tracks, motion.segments, forecasts.rows, past)
    paths = {IN_PLACE: np.broadcast_to(where[:, None], moved.shape)}
    if motion.order == 2:
        along = slope[:, None] * (durations - when)[..., None]
        paths["line through the past"] = where[:, None] + along
        paths[USUAL[1]] = np.zeros_like(moved)  # the best there is for a random walk
    return paths


def _regression(forecasts: Forecasts, training: Motion | None, past: int) -> Floats | None:
    scored, source = forecasts.motion, training or forecasts.motion

    def design(motion: Motion, rows: Ints, ahead: Ints) -> Design:
        # Measured velocities are checked for leaks of the future only where a law reads them.
        tracks = motion.tracks if motion.order == 2 else replace(motion.tracks, velocities=None)
        leads = forecasts.leads(ahead[tracks.frame_of_row[rows]])
        return make_design(tracks, motion.segments, rows, leads, past)

    ahead = frames_ahead(source.tracks, forecasts.horizon) if training else forecasts.ahead
    needed = ahead[source.tracks.frame_of_row]
    usable = source.modelled & (needed > 0) & (source.segments.after >= needed)
    examples = design(source, sample_rows(source.tracks, usable), ahead)
    test = design(scored, forecasts.rows, forecasts.ahead)
    if training:
        return regress(examples, test)
    return cross_fit(scored.tracks, examples, test, int(ahead.max()))
