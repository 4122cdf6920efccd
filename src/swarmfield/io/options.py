"""What the user says about a file that the file does not say itself."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from swarmfield.data.assembly import Observations
from swarmfield.data.tracks import FRAMES
from swarmfield.errors import InputError, require_positive
from swarmfield.notes import note

Columns = str | Sequence[str] | Mapping[str, str]


@dataclass(frozen=True)
class ReadOptions:
    fps: float | None = None
    names: tuple[str, ...] = ()  # of a headerless table's columns, in order
    headings: Mapping[str, str] = field(default_factory=dict)  # our name to the file's
    point: str | None = None
    space_given: bool = False  # so a box that the file states is not needed

    def __post_init__(self) -> None:
        require_positive("`fps`", self.fps)

    def with_columns(self, columns: Columns | None) -> "ReadOptions":
        if isinstance(columns, Mapping):
            return replace(self, headings=dict(columns))
        if not isinstance(columns, str):
            return replace(self, names=tuple(columns or ()))
        entries = [[word.strip() for word in entry.split("=", 1)] for entry in columns.split(",")]
        if all(len(entry) == 1 for entry in entries):
            return replace(self, names=tuple(entry[0] for entry in entries))
        if all(len(entry) == 2 for entry in entries):
            return replace(self, headings={entry[0]: entry[1] for entry in entries})
        raise InputError(
            f"`columns` is {columns!r}, which mixes two forms. Give either the names in order "
            "(id,frame,x,y) or a mapping (x=PosX,id=Fish)."
        )

    def refuse_columns(self, source: object) -> None:
        if self.names or self.headings:
            raise InputError(f"{source} has no columns to name. Drop `columns`.")

    def in_seconds(self, rows: Observations) -> Observations:
        """Turn frame numbers into times, at the user's rate or the file's. None is invented."""
        if rows.time is None:
            return rows
        if rows.units.time != FRAMES:
            if self.fps is not None:
                note(
                    f"{rows.source}: `fps` is not used, since it has times and no frame numbers. "
                    "If a table's times count frames, say so with `columns='frame=NAME'`."
                )
            return rows
        stated = rows.frame_rate
        if self.fps and stated and not math.isclose(self.fps, stated):
            note(f"{rows.source}: `fps={self.fps:g}` overrides its own rate of {stated:g} fps.")
        if (rate := self.fps or stated) is None:
            return rows
        units = replace(rows.units, time="s")
        return replace(rows, time=rows.time / rate, units=units, frame_rate=float(rate))
