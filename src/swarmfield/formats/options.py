"""What the user says about a file that the file does not say itself."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from swarmfield.arrays import Floats
from swarmfield.errors import InputError, require_positive
from swarmfield.tracks.table import FRAMES

Columns = str | Sequence[str] | Mapping[str, str]


@dataclass(frozen=True)
class ReadOptions:
    fps: float | None = None
    names: tuple[str, ...] = ()  # of a headerless table's columns, in order
    headings: Mapping[str, str] = field(default_factory=dict)  # our name to the file's

    @classmethod
    def parse(cls, fps: float | None, columns: Columns | None) -> "ReadOptions":
        require_positive("--fps", fps)
        if isinstance(columns, Mapping):
            return cls(fps, headings=dict(columns))
        if not isinstance(columns, str):
            return cls(fps, names=tuple(columns or ()))
        entries = [[word.strip() for word in entry.split("=", 1)] for entry in columns.split(",")]
        if all(len(entry) == 1 for entry in entries):
            return cls(fps, names=tuple(entry[0] for entry in entries))
        if all(len(entry) == 2 for entry in entries):
            return cls(fps, headings={entry[0]: entry[1] for entry in entries})
        raise InputError(
            f"--columns is {columns!r}, which mixes two forms. Give either the names in order "
            "(id,frame,x,y) or a mapping (x=PosX,id=Fish)."
        )

    def clock(self, frame: Floats) -> tuple[Floats, str]:
        """Times for frame numbers, and their unit. A frame rate is never invented."""
        return (frame, FRAMES) if self.fps is None else (frame / self.fps, "s")
