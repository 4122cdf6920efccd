"""What a recording holds, and where a fit would cut it."""

from dataclasses import asdict, dataclass

import numpy as np

from swarmfield.notes import aligned
from swarmfield.tracks.segments import find_segments
from swarmfield.tracks.table import Tracks


@dataclass(frozen=True)
class Audit:
    observations: int
    individuals: int
    trials: int
    frames: int
    dimensions: int
    group_size: tuple[int, int]  # the fewest and the most particles in a frame
    frame_interval: float | None
    time_unit: str | None
    length_unit: str | None
    measured_velocities: bool
    missing: int  # rows with no position
    without_id: int
    gaps: int
    jumps: int

    def to_dict(self) -> dict[str, object]:
        return asdict(self)

    def __str__(self) -> str:
        interval = "none" if self.frame_interval is None else f"{self.frame_interval:.6g}"
        fewest, most = self.group_size
        lines = {
            "observations": f"{self.observations:,}",
            "individuals": f"{self.individuals:,}",
            "trials": f"{self.trials:,}",
            "frames": f"{self.frames:,}",
            "dimensions": self.dimensions,
            "particles a frame": f"{fewest:,}" + (f" to {most:,}" if most > fewest else ""),
            "frame interval": interval,
            "time unit": self.time_unit or "not stated",
            "length unit": self.length_unit or "not stated",
            "velocities": "given" if self.measured_velocities else "not given",
            "missing positions": f"{self.missing:,}",
            "rows without an id": f"{self.without_id:,}",
            "tracks cut at gaps": f"{self.gaps:,}",
            "tracks cut at jumps": f"{self.jumps:,}",
        }
        return aligned(lines)


def inspect(tracks: Tracks) -> Audit:
    """Count what the tracks hold. One id in two trials is two individuals."""
    segments = find_segments(tracks)
    labelled = tracks.id.codes >= 0
    individual = tracks.trial.codes.astype(np.int64) * len(tracks.id.categories) + tracks.id.codes
    return Audit(
        observations=len(tracks),
        individuals=len(np.unique(individual[labelled])),
        trials=tracks.trial_count,
        frames=tracks.frame_count,
        dimensions=tracks.dimension,
        group_size=(int(tracks.frame_sizes.min()), int(tracks.frame_sizes.max())),
        frame_interval=tracks.frame_interval,
        time_unit=tracks.units.time,
        length_unit=tracks.units.length,
        measured_velocities=tracks.velocities is not None,
        missing=tracks.missing,
        without_id=int((~labelled).sum()),
        gaps=segments.gaps,
        jumps=segments.jumps,
    )
