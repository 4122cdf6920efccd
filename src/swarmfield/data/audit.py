"""What a recording holds, what is wrong with it, and where a fit would cut it."""

from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import pandas as pd

from swarmfield.arrays import Ints
from swarmfield.data.audit_text import audit_lines
from swarmfield.data.estimator import looks_smooth, noisy_estimator, vet_velocities
from swarmfield.data.labels import Labels
from swarmfield.data.segments import Segments, find_segments
from swarmfield.data.tracks import Origin, Tracks
from swarmfield.notes import aligned

_MOST_PLACES = 100
_PARTS = 10
_FEWEST_FOR_NOISE = 20


@dataclass(frozen=True)
class Place:
    trial: int | str | None
    time: float | None
    ids: list[int | str]


@dataclass(frozen=True)
class Lengths:
    """In observations."""

    count: int
    shortest: int
    median: float
    longest: int


@dataclass(frozen=True)
class Audit:
    observations: int
    individuals: int
    trials: int
    frames: int
    dimensions: int
    group_size: tuple[int, int]  # the fewest and the most particles in a frame
    group_size_over_time: list[float]  # the mean in each tenth of a trial's frames
    frame_interval: float | None
    time_unit: str | None
    length_unit: str | None
    sources: tuple[Origin, ...]
    space: str
    kinds: dict[str, int]  # the observations of each
    measured_velocities: bool
    velocities_usable: bool  # false if a fit would set them aside
    smooth: bool | None
    position_noise: float | None  # a standard deviation, if the motion is of second order
    position_noise_order_1: float | None
    track_lengths: Lengths | None
    segment_lengths: Lengths | None  # once the tracks are cut
    missing: int  # rows with no position
    without_id: int
    repeated: int  # rows that were exact copies, and were dropped
    duplicates: int  # rows that shared an id and a time, and lost the id
    outside: int  # the walls
    gaps: int
    jumps: int
    swaps: int  # each is two of the jumps
    bounces: int
    isolated: int  # rows with no step before or after, which a fit uses only as neighbours
    places: dict[str, list[Place]]  # of the first gaps, jumps, swaps, bounces and points outside

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    def __str__(self) -> str:
        return aligned(audit_lines(self))


def inspect(tracks: Tracks) -> Audit:
    """Audit the tracks, and change nothing. One id in two trials is two individuals."""
    segments = find_segments(tracks)
    labelled = tracks.id.codes >= 0
    individual = tracks.trial.codes.astype(np.int64) * len(tracks.id.categories) + tracks.id.codes
    track_lengths = np.bincount(pd.factorize(individual[labelled])[0])
    events = {
        "gaps": segments.gap_rows,
        "jumps": segments.jump_rows,
        "swaps": segments.swap_rows,
        "bounces": segments.bounce_rows,
        "outside": np.flatnonzero(tracks.space.outside(tracks.positions)),
    }
    with np.errstate(all="ignore"):  # an estimate that overflows is reported as unknown
        vetted = vet_velocities(tracks, segments)
        smooth = looks_smooth(vetted, segments, order=2)
        noise = {order: _position_noise(vetted, segments, order) for order in (1, 2)}
    return Audit(
        observations=len(tracks),
        individuals=len(track_lengths),
        trials=tracks.trial_count,
        frames=tracks.frame_count,
        dimensions=tracks.dimension,
        group_size=(int(tracks.frame_sizes.min()), int(tracks.frame_sizes.max())),
        group_size_over_time=_sizes_over_time(tracks),
        frame_interval=tracks.frame_interval,
        time_unit=tracks.units.time,
        length_unit=tracks.units.length,
        sources=tracks.origins,
        space=str(tracks.space),
        kinds={} if tracks.kind is None else _counts(tracks.kind),
        measured_velocities=tracks.velocities is not None,
        velocities_usable=vetted.velocities is not None,
        smooth=smooth,
        position_noise=noise[2],
        position_noise_order_1=noise[1],
        track_lengths=_lengths(track_lengths),
        segment_lengths=_lengths(segments.after[labelled & (segments.before == 0)] + 1),
        missing=tracks.missing,
        without_id=int((~labelled).sum()),
        repeated=tracks.repeated,
        duplicates=tracks.clashing,
        outside=len(events["outside"]),
        gaps=segments.gaps,
        jumps=segments.jumps,
        swaps=len(segments.swap_rows),
        bounces=segments.bounces,
        isolated=int((segments.before + segments.after == 0).sum()),
        places={name: _places(tracks, rows) for name, rows in events.items()},
    )


def _position_noise(tracks: Tracks, segments: Segments, order: int) -> float | None:
    if (segments.before >= 3).sum() < _FEWEST_FOR_NOISE:
        return None
    noise = noisy_estimator(tracks, segments, order).position_noise
    return float(noise) if np.isfinite(noise) else None


def _sizes_over_time(tracks: Tracks) -> list[float]:
    """Trials are laid over each other, from the start of each to its end."""
    frames = pd.Series(tracks.frame_sizes).groupby(tracks.frame_trials)
    part = frames.cumcount() * _PARTS // frames.transform("size")
    return [float(size) for size in pd.Series(tracks.frame_sizes).groupby(part).mean()]


def _counts(labels: Labels) -> dict[str, int]:
    return {str(name): int(n) for name, n in pd.Series(labels).value_counts().items() if n}


def _lengths(lengths: Ints) -> Lengths | None:
    if not len(lengths):
        return None
    return Lengths(len(lengths), int(lengths.min()), float(np.median(lengths)), int(lengths.max()))


def _places(tracks: Tracks, rows: Ints) -> list[Place]:
    """The earliest events, each of one row or of a pair."""
    groups = np.sort(rows if rows.ndim == 2 else rows[:, None], axis=1)

    def label(labels: Labels, row: int) -> int | str:
        name = labels.categories[labels.codes[row]]
        return name if isinstance(name, str) else int(name)

    return [
        Place(
            label(tracks.trial, group[0]) if tracks.has_trials else None,
            float(tracks.time[group[0]]) if tracks.has_times else None,
            [label(tracks.id, row) for row in group if tracks.id.codes[row] >= 0],
        )
        for group in groups[np.argsort(groups[:, 0])[:_MOST_PLACES]].tolist()
    ]
