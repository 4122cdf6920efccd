"""How far ahead to forecast, and which frame a forecast ends on."""

import numpy as np
import pandas as pd

from swarmfield.arrays import Floats, Ints, fixed_sample, rms
from swarmfield.data.regression import nearest_rows, sample_rows
from swarmfield.data.segments import Segments
from swarmfield.data.tracks import Tracks
from swarmfield.errors import InputError

_CHANGE = 0.4  # squared change of velocity, over squared velocity
_FEWEST_FRAMES = 4
_REARRANGED = 0.25  # how far nearest neighbours move relative to each other, over their distance
_CAGED = 0.75  # or this share of as far as they ever do
_MOST_NATURAL = 4  # natural horizons; beyond that, little of a particle's motion can be forecast


def default_horizon(tracks: Tracks, segments: Segments) -> float | None:
    """The natural horizon, or longer where the neighbours take longer to rearrange.

    In a dense crowd velocities change with every stride, while each person sways on the spot. The
    neighbours decide where one goes, which shows only once people have moved among each other.
    No forecast error has a say here, so the choice does not bias the test for interaction.
    """
    natural, interval = natural_horizon(tracks, segments), tracks.frame_interval
    if natural is None or interval is None:
        return None
    shortest, longest = max(round(natural / interval), 1), _longest_span(tracks, segments)
    if shortest >= longest:
        return natural
    spans = np.unique(np.geomspace(shortest, longest, 30).round().astype(int))
    moved = _rearrangement(tracks, segments, spans)
    enough = int(spans[np.argmax(moved >= min(_REARRANGED, _CAGED * moved.max()))])
    return float(f"{min(enough, _MOST_NATURAL * shortest) * interval:.3g}")


def natural_horizon(tracks: Tracks, segments: Segments) -> float | None:
    """About the time over which velocities change, or None where no particle is followed.

    It compares the displacements over two successive spans, for ever longer spans. Noise makes
    them differ over the shortest, so the search starts where they agree best.
    """
    if tracks.frame_interval is None or not segments.before.any():
        return None
    longest = _longest_span(tracks, segments)
    spans = np.unique(np.geomspace(1, longest, 30).round().astype(int))
    change = np.array([_relative_change(tracks, segments, int(span)) for span in spans])
    steadiest = int(np.argmax(change <= 1.1 * change.min()))
    changed = spans[steadiest:][change[steadiest:] >= _CHANGE]
    frames = min(max(int(changed[0]), _FEWEST_FRAMES), longest) if len(changed) else longest
    return float(f"{frames * tracks.frame_interval:.3g}")


def snapshot_horizon(tracks: Tracks, segments: Segments) -> float | None:
    """The natural horizon; where no particle is followed, an eighth of a typical trial."""
    if segments.before.any() or tracks.frame_interval is None:
        return natural_horizon(tracks, segments)
    frames = np.bincount(tracks.frame_trials)[tracks.frame_trials]
    return float(f"{max(1, round(np.median(frames) / 8)) * tracks.frame_interval:.3g}")


def _longest_span(tracks: Tracks, segments: Segments) -> int:
    """A forecast has to fit inside a typical track, and many times into the whole recording."""
    lengths = (segments.before + segments.after)[segments.before > 0]
    return max(1, int(min(np.median(lengths) / 4, tracks.frame_count / 30)))


def _rearrangement(tracks: Tracks, segments: Segments, spans: Ints) -> Floats:
    """For each span, the median relative displacement of nearest neighbours over their distance."""
    rows = sample_rows(tracks, segments.after >= spans[-1], 2000)
    others, real = nearest_rows(tracks, rows)
    others = others[np.arange(len(rows)), real.argmax(axis=1)]
    offsets = tracks.space.displacement(tracks.positions[rows], tracks.positions[others])
    distance = np.linalg.norm(offsets, axis=1)
    paired = real.any(axis=1) & (distance > 0) & (segments.after[others] >= spans[-1])
    if not paired.any():
        return np.zeros(len(spans))
    own, theirs = (
        segments.path[segments.along(each, spans)] - segments.path[each]
        for each in (rows[paired, None], others[paired, None])
    )
    relative = np.linalg.norm(theirs - own, axis=-1) / distance[paired, None]
    return np.asarray(np.median(relative, axis=0))


def _relative_change(tracks: Tracks, segments: Segments, span: int) -> float:
    usable = (segments.before >= span) & (segments.after >= span)
    rows = fixed_sample(np.flatnonzero(usable), 20_000)
    earlier, later = (segments.mean_velocity(tracks.time, rows, n) for n in (-span, span))
    velocity = rms(earlier)
    if np.median(tracks.frame_sizes) > 2:
        # The drift of a whole group says nothing of how fast things happen within it.
        drift = pd.DataFrame(earlier).groupby(tracks.trial.codes[rows]).transform("mean")
        velocity = rms(earlier - drift.to_numpy())
    return (rms(later - earlier) / velocity) ** 2 if velocity > 0 else 0.0


def frames_ahead(tracks: Tracks, horizon: float) -> Ints:
    """For each frame, how many frames later comes the one nearest `horizon` ahead; 0 if none."""
    ahead = np.zeros(tracks.frame_count, dtype=np.int64)
    for frames in tracks.unbroken_frames():
        if len(frames) < 2:
            continue
        clock = tracks.frame_times[frames] - tracks.frame_times[frames[0]]
        # Halfway between two frames, rounding error must not pick now one and now the other.
        nearest = np.searchsorted((clock[1:] + clock[:-1]) / 2, clock + horizon * (1 + 1e-4))
        on_record = clock + horizon <= clock[-1] + (clock[-1] - clock[-2]) / 2
        close = np.abs(clock[nearest] - clock - horizon) <= horizon / 2
        ahead[frames] = np.where(on_record & close, nearest - np.arange(len(frames)), 0)
    return ahead


def require_reachable(tracks: Tracks, segments: Segments, horizon: float) -> None:
    """Refuse a horizon that no track can be followed for."""
    ahead = frames_ahead(tracks, horizon)[tracks.frame_of_row]
    if ((ahead > 0) & (segments.after >= ahead)).any():
        return
    rows = np.arange(len(tracks))
    longest = np.max(tracks.time[segments.along(rows, segments.after)] - tracks.time)
    raise InputError(
        f"{tracks.source}: no track can be followed for the horizon of {horizon:g}. Frames are "
        f"{tracks.frame_interval or 0:.3g} apart and the longest unbroken track lasts "
        f"{longest:.3g}. Give a `horizon` between those."
    )
