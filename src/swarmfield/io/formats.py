"""What every reader builds on: the file, the user's options, and guards against a damaged file.

A reader checks how much a file claims, or expands to, before it allocates.
"""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar, cast

import numpy as np

from swarmfield.arrays import Flags, Floats
from swarmfield.data import FRAMES, Observations
from swarmfield.errors import InputError
from swarmfield.notes import note

Parsed = TypeVar("Parsed")
Columns = str | Sequence[str] | Mapping[str, str]
MOST_ROWS = 200_000_000
MOST_COLUMNS = 100_000
MOST_DIMENSIONS = 10_000
MOST_BYTES = 20_000_000_000
MOST_EXPANSION = 200  # tracks compress 2 to 20 times
SMALL_BYTES = 500_000_000  # up to here any expansion is allowed, as for an array that is mostly NaN


@dataclass(eq=False)
class File:
    """A file as the readers see it: unpacked, under the name that the user gave."""

    name: Path
    path: Path  # where the bytes are: a scratch file, if they had to be unpacked
    encoding: str | None = None  # as the user states it
    from_workbook: bool = False
    sheet: str | None = None  # if the workbook has several tables
    companions: list["File"] = field(default_factory=list)  # more files of the same recording
    parsed: dict[object, Any] = field(default_factory=dict)

    def __str__(self) -> str:
        return f"{self.name}, sheet {self.sheet!r}" if self.sheet else str(self.name)

    @cached_property
    def start(self) -> bytes:
        with self.path.open("rb") as stream:
            return stream.read(4096)

    @property
    def size(self) -> int:
        return self.path.stat().st_size


@dataclass(frozen=True)
class ReadOptions:
    """What the user says about a file that the file does not say itself."""

    fps: float | None = None
    names: tuple[str, ...] = ()  # of a headerless table's columns, in order
    headings: Mapping[str, str] = field(default_factory=dict)  # our name to the file's
    point: str | None = None
    space_given: bool = False  # so a box that the file states is not needed
    encoding: str | None = None
    dates: str | None = None
    missing: tuple[float, ...] = ()  # the position that means lost
    variable: str | None = None
    axes: str | None = None
    inputs: tuple[str, ...] = ()  # whose columns are kept, however many the table has

    def lost(self, source: str, points: Floats) -> Flags:
        """Which of the points (..., d) are at the position that means lost."""
        if not self.missing:
            return np.zeros(points.shape[:-1], bool)
        if len(self.missing) > points.shape[-1]:
            raise InputError(
                f"{source} has {points.shape[-1]} dimensions, and `missing` has "
                f"{len(self.missing)} numbers. Give one for each axis."
            )
        given = points[..., : len(self.missing)] if len(self.missing) > 1 else points
        # The file may hold it in single precision.
        return np.asarray(np.isclose(given, self.missing, rtol=1e-7, atol=0).all(axis=-1))

    def without_lost(self, rows: Observations) -> Observations:
        if not self.missing:
            return rows
        return rows.without(self.lost(rows.source, rows.positions), "at the `missing` position")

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
            f"`columns` is {columns!r}, which mixes two forms. Give either the names in order, as "
            "in `columns='id,frame,x,y'`, or a mapping, as in `columns='x=PosX,id=Fish'`."
        )

    def in_seconds(self, rows: Observations) -> Observations:
        """Turn frame numbers into times, at the user's rate or the file's. None is invented."""
        if rows.time is None:
            return rows
        if rows.units.time != FRAMES:
            if self.fps not in (None, rows.frame_rate):
                note(
                    f"{rows.source}: `fps` is not used, since there are times and no frame "
                    "numbers. If a table's times count frames, pass `columns='frame=NAME'`."
                )
            return rows
        stated = rows.frame_rate
        if self.fps and stated and not math.isclose(self.fps, stated):
            note(f"{rows.source}: `fps={self.fps:g}` overrides its own rate of {stated:g} fps.")
        if (rate := self.fps or stated) is None:
            return rows
        return replace(rows.timed(rows.time / rate, "s"), frame_rate=float(rate))


@dataclass(frozen=True)
class Format:
    """How to recognise and read one kind of file.

    Each module in `swarmfield.io.trackers` holds one, under the name `FORMAT`.

    Attributes:
        priority: Formats are tried from the lowest number to the highest, and the first that
            recognises a file reads it. A tracker must come before the general format that it is a
            case of: Parquet is 70, NumPy and HDF5 are 80, wide tables 130, and other text 150.
        recognises: Given a file of any kind, returns something true if it is in this format.
        read: Returns the file's rows. Its times may count frames, which `fps` or the rows'
            `frame_rate` then turns into seconds.
        columns: Whether the reader obeys the `columns` keyword.
        files_in: Given a folder, returns the files to read, if the tracker saves folders.
        recording: If several files make one trial, returns the same path for each of them. The
            reader is then called on the first, and finds the rest in `file.companions`.
        variables: Whether the reader obeys the `variable` and `axes` keywords.
        data_frames: Whether it also reads a DataFrame or a Parquet table that has its headings.
    """

    priority: int
    recognises: Callable[[File], object]
    read: Callable[[File, ReadOptions], Observations]
    columns: bool = False
    files_in: Callable[[Path], list[Path]] | None = None
    recording: Callable[[File], Path] | None = None
    variables: bool = False
    data_frames: bool = False


def once_per_file(parse: Callable[[File], Parsed]) -> Callable[[File], Parsed]:
    """Remember what `parse` finds in a file, since each format in turn looks at the same parts."""

    def remembered(file: File) -> Parsed:
        if parse not in file.parsed:
            file.parsed[parse] = parse(file)
        return cast(Parsed, file.parsed[parse])

    return remembered


def stem(path: Path) -> str:
    return Path(path.name.removesuffix(".gz")).stem


@contextmanager
def parsing(file: File, kind: str) -> Iterator[None]:
    """Around another library's parser, which may answer damage with any exception at all."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        cause = " ".join(str(error).replace(str(file.path), file.name.name).split())[:200]
        raise InputError(
            f"{file} is not a whole {kind} file ({cause or type(error).__name__}). Copy or export "
            "it again."
        ) from None


def require_rows(source: object, rows: int) -> None:
    if rows > MOST_ROWS:
        raise InputError(
            f"{source} claims {rows:,} rows, and the limit is {MOST_ROWS:,}. If it is not "
            "damaged, split it into shorter recordings."
        )


def require_dimensions(source: object, dimensions: int) -> None:
    if dimensions > MOST_DIMENSIONS:
        raise InputError(
            f"{source} has {dimensions:,} dimensions, and the limit is {MOST_DIMENSIONS:,}. If "
            "they are frames or particles, give those rows or an axis of their own."
        )


def require_bytes(source: object, expanded: int, stored: int, text: bool = False) -> None:
    """Less `text` is let through, since it grows again as it is parsed."""
    if expanded > MOST_BYTES:
        raise InputError(
            f"{source} expands to {expanded / 1e9:,.1f} GB or more, and the limit is "
            f"{MOST_BYTES / 1e9:g} GB. If it is not damaged, split it into shorter recordings."
        )
    if expanded > max(SMALL_BYTES // (10 if text else 1), MOST_EXPANSION * stored):
        raise InputError(
            f"{source} expands from {stored:,} bytes to {expanded:,} or more, and the limit is "
            f"{MOST_EXPANSION} times. If it is not damaged, save it without compression."
        )
