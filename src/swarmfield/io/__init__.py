"""Readers, one file a format, and the table that detects a format from a file's content."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from swarmfield.data.assembly import Observations
from swarmfield.io import (
    deeplabcut,
    delimited,
    idtrackerai,
    katz,
    lammps,
    matlab,
    numpy_files,
    parquet,
    petrack,
    sleap,
    text,
    trackmate,
    trackpy,
    trex,
    wide,
)
from swarmfield.io.file import File
from swarmfield.io.options import ReadOptions


@dataclass(frozen=True)
class Format:
    recognises: Callable[[File], bool]
    read: Callable[[File, ReadOptions], Observations]  # may count frames; see `in_seconds`
    columns: bool = False  # whether `columns` applies
    plain: bool = False  # it assumes nothing that a note should tell
    files_in: Callable[[Path], list[Path]] = lambda folder: []
    recording: Callable[[File], Path] | None = None  # the same for files that make one trial


# Tried in this order: each tracker before the plain format that it is a case of.
FORMATS = {
    "matlab": Format(matlab.recognises, matlab.read),
    "katz": Format(lambda file: katz.recognises(file.start), katz.read),
    "lammps": Format(lammps.recognises, lammps.read),
    "idtrackerai": Format(idtrackerai.recognises, idtrackerai.read, files_in=idtrackerai.files_in),
    "trex": Format(trex.recognises, trex.read, files_in=trex.files_in, recording=trex.recording),
    "sleap": Format(sleap.recognises, sleap.read),
    "parquet": Format(parquet.recognises, parquet.read, columns=True, plain=True),
    "numpy": Format(numpy_files.recognises, numpy_files.read, plain=True),
    "deeplabcut": Format(deeplabcut.recognises, deeplabcut.read),
    "trackmate": Format(trackmate.recognises, trackmate.read, columns=True),
    "trackpy": Format(trackpy.recognises, trackpy.read, columns=True),
    "petrack": Format(petrack.recognises, petrack.read, columns=True),
    "wide": Format(wide.recognises, wide.read),
    "xlsx": Format(lambda file: file.from_workbook, delimited.read, columns=True, plain=True),
    "csv": Format(text.is_text, delimited.read, columns=True, plain=True),
}
