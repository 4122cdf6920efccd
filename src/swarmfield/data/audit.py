"""What a recording holds, what is wrong with it, and where a fit would cut it."""

from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import pandas as pd

from swarmfield.arrays import Ints
from swarmfield.data.estimator import looks_smooth, noisy_estimator, vet_velocities
from swarmfield.data.inputs import space_at
from swarmfield.data.segments import Segments, find_segments
from swarmfield.data.tracks import Origin, Tracks
from swarmfield.data.warning_signs import WarningSigns
from swarmfield.notes import Tabulated, counted

_MOST_PLACES = 100
_PLACES_SHOWN = 3
_COLUMNS_SHOWN = 30
_PARTS = 10
_FEWEST_FOR_NOISE = 20


@dataclass(frozen=True)
class Place:
    """Where something happened: the trial, the time, and the ids of those involved."""

    trial: int | str | None
    time: float | None
    ids: list[int | str]

    def __str__(self) -> str:
        words = [] if self.trial is None else [f"trial {self.trial}"]
        words += [] if self.time is None else [f"time {self.time:.10g}"]
        return ", ".join([*words, " and ".join(f"id {each}" for each in self.ids) or "no id"])


@dataclass(frozen=True)
class Lengths:
    """How many tracks or segments there are, and how many frames they last."""

    count: int
    shortest: int
    median: float
    longest: int

    def __str__(self) -> str:
        span = f"{self.shortest:,} to {self.longest:,} frames"
        return f"{self.count:,}, of {span} (median {self.median:,.10g})"


@dataclass(frozen=True, repr=False)
class Audit(Tabulated):
    """What a recording holds, what is wrong with it, and where a fit would cut it.

    `inspect` makes one. Print it, or show it in a notebook, to see it as a table. A value that
    cannot be told from the recording is None.

    Attributes:
        observations: The number of rows.
        individuals: The number of ids. One id in two trials counts twice.
        trials: The number of trials.
        frames: The number of frames, over all trials.
        dimensions: The number of coordinates in a position.
        group_size: The fewest and the most particles in a frame.
        group_size_over_time: The mean number of particles in each tenth of a trial's frames.
        frame_interval: The median time from one frame to the next.
        time_unit: The unit of time that the recording states.
        length_unit: The unit of length that the recording states.
        sources: How each recording was read.
        space: The geometry, in words.
        kinds: The number of rows of each kind.
        measured_velocities: Whether the recording gives velocities.
        velocities_usable: Whether it gives velocities that a fit would use.
        smooth: Whether the tracks are smooth enough to be differentiated directly.
        position_noise: The standard deviation of the error in a coordinate, if the motion is of
            second order.
        position_noise_order_1: The same, if the motion is of first order.
        track_lengths: The number of tracks, and the shortest, median and longest.
        segment_lengths: The same, once the tracks are cut at gaps, jumps and bounces.
        missing: The number of rows that had no position.
        without_id: The number of rows that belong to no track.
        repeated: The number of rows that were exact copies, and were dropped.
        duplicates: The number of rows that shared an id and a time, and lost the id.
        outside: The number of points beyond the walls.
        gaps: How often a track resumes after frames in which it was not seen.
        jumps: The number of steps too large or too sudden for the particle to have taken.
        swaps: How often two tracks seem to exchange identities. Each swap is two of the jumps.
        bounces: The number of sharp turns or stops, which are real but cannot be differentiated.
        isolated: The number of rows with no step before or after, which a fit uses only as
            neighbours.
        places: Where the first hundred "gaps", "jumps", "swaps", "bounces" and points "outside"
            are.
        warnings: Signs that the recording does not mean what it seems to, each in a sentence with
            its remedy. Their names are "lost code", "unsynchronised", "unlinked", "coincident",
            "shuffled" and "still".
        unused_columns: The headings of the columns that were not read.

    Examples:
        >>> import numpy as np
        >>> import swarmfield as sf
        >>> audit = sf.inspect(np.zeros((10, 3, 2)))
        >>> audit.individuals, audit.group_size
        (3, (3, 3))
    """

    observations: int
    individuals: int
    trials: int
    frames: int
    dimensions: int
    group_size: tuple[int, int]
    group_size_over_time: list[float]
    frame_interval: float | None
    time_unit: str | None
    length_unit: str | None
    sources: tuple[Origin, ...]
    space: str
    kinds: dict[str, int]
    measured_velocities: bool
    velocities_usable: bool
    smooth: bool | None
    position_noise: float | None
    position_noise_order_1: float | None
    track_lengths: Lengths | None
    segment_lengths: Lengths | None
    missing: int
    without_id: int
    repeated: int
    duplicates: int
    outside: int
    gaps: int
    jumps: int
    swaps: int
    bounces: int
    isolated: int
    places: dict[str, list[Place]]
    warnings: dict[str, str]
    unused_columns: list[str]

    def to_dict(self) -> dict[str, Any]:
        """Return the audit as plain values, ready to be saved as JSON.

        Returns:
            A dict with one entry for each attribute.

        Examples:
            >>> import numpy as np
            >>> import swarmfield as sf
            >>> sf.inspect(np.zeros((10, 3, 2))).to_dict()["track_lengths"]
            {'count': 3, 'shortest': 10, 'median': 10.0, 'longest': 10}
        """
        return asdict(self)

    def __repr__(self) -> str:
        found = {"observation": self.observations, "gap": self.gaps, "jump": self.jumps}
        return f"<Audit: {', '.join(counted(count, noun) for noun, count in found.items())}>"

    def lines(self) -> dict[str, object]:
        """Return the table that printing the audit shows.

        Returns:
            A dict from the name of each line to its value.

        Examples:
            >>> import numpy as np
            >>> import swarmfield as sf
            >>> sf.inspect(np.zeros((500, 3, 2))).lines()["observations"]
            '1,500'
        """

        def events(name: str) -> str:
            count, shown = getattr(self, name), self.places[name][:_PLACES_SHOWN]
            listed = "; ".join([*map(str, shown), *["..."] * (count > len(shown))])
            return f"{count:,} ({listed})" if count else "0"

        fewest, most = self.group_size
        velocities = "given" if self.velocities_usable else "given, but a fit would not use them"
        kinds = [f"{name} ({count:,} rows)" for name, count in list(self.kinds.items())[:10]]
        second, first, noise = self.position_noise, self.position_noise_order_1, "cannot be told"
        if second is not None and first is not None:
            unit = f" {self.length_unit}" if self.length_unit else ""
            noise = f"{second:.2g}{unit} (at order 1: {first:.2g})"
        unused = [name[:40] for name in self.unused_columns[:_COLUMNS_SHOWN]]
        unused += ["..."] * (len(self.unused_columns) > len(unused))
        return {
            **{f"warning: {name}": words for name, words in self.warnings.items()},
            "read as": "; ".join(dict.fromkeys(map(str, self.sources))) or "made in memory",
            "columns not used": ", ".join(unused) or "none",
            "observations": f"{self.observations:,}",
            "individuals": f"{self.individuals:,}",
            "trials": f"{self.trials:,}",
            "frames": f"{self.frames:,}",
            "dimensions": self.dimensions,
            "space": self.space,
            "kinds": ", ".join(kinds + ["..."] * (len(self.kinds) > len(kinds))) or "not given",
            "particles a frame": f"{fewest:,}" + (f" to {most:,}" if most > fewest else ""),
            "  from start to end": " ".join(f"{round(n, 1):g}" for n in self.group_size_over_time),
            "frame interval": f"{self.frame_interval:.6g}" if self.frame_interval else "none",
            "time unit": self.time_unit or "not stated",
            "length unit": self.length_unit or "not stated",
            "velocities": velocities if self.measured_velocities else "not given",
            "motion": {True: "smooth", False: "noisy", None: "cannot be told"}[self.smooth],
            "position noise": noise,
            "tracks": str(self.track_lengths or "none"),
            "missing positions": f"{self.missing:,}",
            "rows without an id": f"{self.without_id:,}",
            "exact repeats dropped": f"{self.repeated:,}",
            "duplicates cut": f"{self.duplicates:,}",
            "outside the walls": events("outside"),
            "tracks cut at gaps": events("gaps"),
            "tracks cut at jumps": events("jumps"),
            "  suspected swaps": events("swaps"),
            "tracks cut at bounces": events("bounces"),
            "segments to fit": str(self.segment_lengths or "none"),
            "rows only neighbours": f"{self.isolated:,}",
        }


def audit(tracks: Tracks) -> Audit:
    """Audit the tracks, and change nothing. One id in two trials is two individuals."""
    segments = find_segments(tracks)
    labelled = tracks.id.codes >= 0
    track_lengths = np.bincount(pd.factorize(tracks.individual_of_row[labelled])[0])
    outside = space_at(tracks).outside(tracks.positions)
    events = segments.cuts | {"outside": np.flatnonzero(outside)}
    with np.errstate(all="ignore"):  # an estimate that overflows is reported as unknown
        vetted = vet_velocities(tracks, segments)
        smooth = looks_smooth(vetted, segments, order=2)
        noise = {order: _position_noise(vetted, segments, order) for order in (1, 2)}
        warnings = WarningSigns(tracks).messages()
    unused = (name for origin in tracks.origins for name in origin.unused_columns)
    kinds = pd.Series(tracks.kind).value_counts()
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
        kinds={str(name): int(count) for name, count in kinds.items() if count},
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
        isolated=int((segments.before + segments.after == 0).sum()),
        places={name: _places(tracks, rows) for name, rows in events.items()},
        warnings=warnings,
        unused_columns=list(dict.fromkeys(unused)),
        **{name: len(rows) for name, rows in events.items()},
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


def _lengths(lengths: Ints) -> Lengths | None:
    if not len(lengths):
        return None
    return Lengths(len(lengths), int(lengths.min()), float(np.median(lengths)), int(lengths.max()))


def _places(tracks: Tracks, rows: Ints) -> list[Place]:
    """The earliest events, each of one row or of a pair."""
    groups = np.sort(rows if rows.ndim == 2 else rows[:, None], axis=1)

    return [
        Place(
            tracks.trial[group].tolist()[0] if tracks.has_trials else None,
            float(tracks.time[group[0]]) if tracks.has_times else None,
            tracks.id[group].dropna().tolist(),
        )
        for group in groups[np.argsort(groups[:, 0])[:_MOST_PLACES]].tolist()
    ]
