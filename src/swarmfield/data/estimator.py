"""Tell smooth data from noisy data, and decide where velocities come from."""

from dataclasses import dataclass, replace

import numpy as np

from swarmfield.arrays import Ints, fixed_sample, rms
from swarmfield.data.kalman import fit_noise
from swarmfield.data.segments import Segments
from swarmfield.data.stencils import Derivative, centred_derivative
from swarmfield.data.tracks import Tracks
from swarmfield.notes import note

# Widening a stencil moves a derivative by about a tenth of the noise in it, so this admits labels
# with roughly a tenth of noise.
_SMOOTH_BELOW = 0.015
_ENOUGH_ROWS = 20


@dataclass(frozen=True)
class Estimator:
    """How velocities are found. Measured ones are used wherever the tracks have them."""

    smooth: bool
    measured: bool = False
    noise_ratio: float = 0.0  # see `kalman`
    position_noise: float = 0.0

    def __str__(self) -> str:
        if self.measured:
            return "as measured"
        if self.smooth:
            return "from a polynomial through past frames"
        return "from a Kalman filter over past frames"


def choose_estimator(
    tracks: Tracks, segments: Segments, order: int, treatment: str = "auto"
) -> Estimator:
    measured = _mostly_measured(tracks)
    smooth = looks_smooth(tracks, segments, order) if treatment == "auto" else treatment == "smooth"
    if smooth or (smooth is None and measured):
        return Estimator(smooth=True, measured=measured)
    return noisy_estimator(tracks, segments, order)


def noisy_estimator(tracks: Tracks, segments: Segments, order: int) -> Estimator:
    measured = _mostly_measured(tracks)
    if order == 2:
        return Estimator(False, measured, *fit_noise(tracks.time, segments))
    # On a random walk seen with errors of variance e, successive second differences a and b have
    # E[a^2] / 2 + E[a b] = -e, whatever the walk's own strength.
    rows = fixed_sample(np.flatnonzero(segments.before >= 3), 200_000)
    a, b = np.diff(segments.path[segments.along(rows, -np.arange(4)[:, None])], 2, axis=0)
    variance = -float(np.mean((a**2 + b**2) / 4 + a * b)) if len(rows) else 0.0
    return Estimator(False, measured, position_noise=max(variance, 0.0) ** 0.5)


def _mostly_measured(tracks: Tracks) -> bool:
    return tracks.velocities is not None and bool(np.isfinite(tracks.velocities).mean() > 0.5)


def looks_smooth(tracks: Tracks, segments: Segments, order: int) -> bool | None:
    """Whether the highest derivative settles as its stencil widens; None if too short to say."""
    rows = fixed_sample(np.flatnonzero(segments.before + segments.after >= 4), 20_000)
    derivative = highest_derivative(tracks, segments, order, rows)
    # Whole pixels stay put for many frames, and that is no sign of smoothness.
    known = np.isfinite(derivative.error) & derivative.value.any(axis=1)
    if known.sum() < _ENOUGH_ROWS:
        return None
    # A quantile, since close encounters may be unresolved in data that is otherwise smooth.
    usual_error = np.quantile(derivative.error[known], 0.75)
    return bool(usual_error <= _SMOOTH_BELOW * rms(derivative.value[known]))


def highest_derivative(tracks: Tracks, segments: Segments, order: int, rows: Ints) -> Derivative:
    """The velocity at order 1 or the acceleration at order 2, from samples on both sides."""
    if order == 1 or tracks.velocities is None:
        return centred_derivative(segments.path, tracks.time, segments, rows, order)
    found = centred_derivative(tracks.velocities, tracks.time, segments, rows, 1)
    unmeasured = np.isnan(found.value[:, 0])
    rest = centred_derivative(segments.path, tracks.time, segments, rows[unmeasured], order)
    found.value[unmeasured], found.error[unmeasured] = rest.value, rest.error
    return found


def vet_velocities(tracks: Tracks, segments: Segments) -> Tracks:
    """The tracks, without their velocities if those contradict the positions or hold the future."""
    fault = _velocity_fault(tracks, segments)
    if fault is None:
        return tracks
    note(f"{tracks.source}: the velocity columns {fault}. Velocities come from positions instead.")
    return replace(tracks, velocities=None)


def _velocity_fault(tracks: Tracks, segments: Segments) -> str | None:
    if tracks.velocities is None:
        return None
    inner = (segments.before > 0) & (segments.after > 0) & np.isfinite(tracks.velocities[:, 0])
    rows = fixed_sample(np.flatnonzero(inner), 20_000)
    if len(rows) < _ENOUGH_ROWS:
        return None
    given = tracks.velocities[rows]
    backward, forward = (segments.mean_velocity(tracks.time, rows, n) for n in (-1, 1))
    centred = (backward + forward) / 2
    if rms(given) == 0:
        return "are all zero, though the particles move" if rms(centred) > 0 else None
    ratio = np.sum(given * centred) / np.sum(given**2)
    uncertainty = rms(centred - ratio * given) / rms(given) / np.sqrt(len(rows))
    # Coarse frames cut corners, which lowers the ratio by about the square of the turn.
    corners = min(0.4, (rms(forward - backward) / max(rms(centred), 1e-300)) ** 2 / 4)
    if not 0.9 - corners - 3 * uncertainty < ratio < 1.1 + 3 * uncertainty:
        return f"do not match the positions, which move {ratio:.3g} times as fast (other units?)"
    copied = min(rms(given - centred), rms(given - forward)) < 0.1 * rms(forward - backward)
    if copied and not looks_smooth(replace(tracks, velocities=None), segments, order=2):
        return "are differences that use the next frame, which would leak the future into a fit"
    return None
