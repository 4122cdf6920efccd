"""Forecast whole frames from their past alone, and compare with what happened."""

from dataclasses import dataclass

import numpy as np
import torch

from swarmfield.arrays import Flags, Floats, Ints, spread_evenly
from swarmfield.core.cloud import gather_cloud
from swarmfield.core.field import Field
from swarmfield.notes import counted, note
from swarmfield.simulation.batching import similar_sizes
from swarmfield.simulation.integration import integrate
from swarmfield.simulation.stepping import caught_up
from swarmfield.tracks.horizon import frames_ahead
from swarmfield.tracks.motion import Motion

_MOST_ORIGINS = 2000
_FEWEST_ORIGINS = 20
_TOLERANCE = 3e-5  # for the worst particle of a batch; most are far more accurate
_PAIR_BUDGET = 1e7
_ADAPTIVE_EVALUATIONS = 60  # roughly, for one forecast


@dataclass(frozen=True)
class Forecasts:
    """The frames to start from, and the rows of those that can be followed to the horizon."""

    motion: Motion
    origins: Ints
    ahead: Ints  # frames to the horizon, for each frame
    scored: Flags  # for each row

    @classmethod
    def plan(cls, field: Field, motion: Motion, horizon: float) -> "Forecasts":
        """As many origins as the field's cost allows, spread evenly over the tracks."""
        tracks = motion.tracks
        ahead = frames_ahead(tracks, horizon)
        needed = ahead[tracks.frame_of_row]
        scored = motion.settled & (needed > 0) & (motion.segments.after >= needed)
        origins = np.unique(tracks.frame_of_row[scored])
        unscored = tracks.trial_count - len(np.unique(tracks.frame_trials[origins]))
        if unscored and len(origins):
            note(
                f"{tracks.source}: {counted(unscored, 'trial')} cannot be scored, being too short "
                f"or too coarse for the horizon of {horizon:g}."
            )
        size = int(tracks.frame_sizes.mean())
        evaluations = _ADAPTIVE_EVALUATIONS if field.step is None else horizon / field.step + 2
        affordable = _PAIR_BUDGET / (evaluations * size * field.keys_per_query(size))
        most = _MOST_ORIGINS if field.autonomous else 10 * _FEWEST_ORIGINS
        origins = spread_evenly(origins, int(np.clip(affordable, _FEWEST_ORIGINS, most)))
        return cls(motion, origins, ahead, scored & np.isin(tracks.frame_of_row, origins))

    @property
    def rows(self) -> Ints:
        return np.flatnonzero(self.scored)

    def truth(self) -> tuple[Floats, Floats]:
        """The displacement of each scored row, and the time that it took."""
        return self.motion.moved(self.rows, self.ahead[self.motion.tracks.frame_of_row[self.rows]])

    def baseline(self) -> Floats:
        """Constant velocity, as measured or from the last two frames; at order 1, no motion."""
        motion, rows = self.motion, self.rows
        duration = self.truth()[1]
        coasted = motion.coasted(rows, duration)
        if motion.order == 1:
            return coasted
        given = motion.tracks.velocities
        derived = np.ones(len(rows), dtype=bool) if given is None else np.isnan(given[rows, 0])
        step, interval = motion.moved(rows[derived], -1)
        coasted[derived] = step * (duration[derived] / interval)[:, None]
        return coasted

    @torch.no_grad()
    def run(self, field: Field, device: torch.device) -> Floats:
        """The displacement that the field forecasts for each scored row, without noise."""
        tracks = self.motion.tracks
        starts = tracks.frame_times[self.origins]
        durations = tracks.frame_times[self.origins + self.ahead[self.origins]] - starts
        # Origins share a batch when they last about as long; each reads off its own end.
        alike = np.round(4 * np.log2(durations / np.median(durations)))
        slot = (
            np.arange(len(starts)) // 64 if np.ptp(durations) > 1e-9 * durations[0] else 0 * alike
        )
        moved = np.zeros_like(tracks.positions)
        keys = (alike, slot) if field.autonomous else (starts, durations)
        for group in similar_sizes(tracks.frame_sizes[self.origins], *keys):
            rows = tracks.frame_rows(self.origins[group])
            start = float(starts[group[0]])
            cloud = gather_cloud(self.motion.states, rows, device, tracks.kind_codes)
            lag = torch.as_tensor(self.motion.lag[rows], device=device)
            outputs, ends_at = np.unique(durations[group], return_inverse=True)
            cloud = caught_up(field, start, cloud, lag)
            phases = integrate(field, cloud, start, outputs.tolist(), tolerance=_TOLERANCE)
            for index, phase in enumerate(phases):
                done = (rows >= 0) & (ends_at == index)[:, None]
                moved[rows[done]] = phase.travelled.cpu().numpy()[done]
        return moved[self.rows]
