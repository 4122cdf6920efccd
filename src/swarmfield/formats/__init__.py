"""Readers, one file a format, and the table that detects a format from a file's first bytes."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from swarmfield.formats import delimited, katz, numpy_files, parquet
from swarmfield.formats.options import ReadOptions
from swarmfield.tracks.assembly import Observations


@dataclass(frozen=True)
class Format:
    recognises: Callable[[bytes], bool]
    read: Callable[[Path, ReadOptions], Observations]


# Tried in this order; text, which has no signature, comes last.
FORMATS = {
    "parquet": Format(parquet.recognises, parquet.read),
    "numpy": Format(numpy_files.recognises, numpy_files.read),
    "katz": Format(katz.recognises, katz.read),
    "csv": Format(delimited.recognises, delimited.read),
}
