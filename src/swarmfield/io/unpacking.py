"""Gzip and workbooks are wrappers: what they hold goes to a scratch file and is detected there."""

import gzip
import tempfile
from contextlib import ExitStack
from pathlib import Path

from swarmfield.errors import InputError
from swarmfield.io.arrays.stores import ZIP
from swarmfield.io.formats import File, parsing, require_bytes
from swarmfield.io.tables.workbook import is_workbook, sheet_as_text

_BLOCK = 1 << 20


def unpacked(path: Path, cleanup: ExitStack) -> File:
    def scratch() -> Path:
        return Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="swarmfield-")), "a")

    if path.exists() and not path.is_file():
        raise InputError(f"{path} is not an ordinary file. Save the recording to one first.")
    file = File(path, path)
    if file.start.startswith(b"\x1f\x8b"):
        file = File(path, _gunzip(file, scratch()))
    if file.start.startswith(ZIP) and is_workbook(file):
        file = File(path, sheet_as_text(file, scratch()), from_workbook=True)
    return file


def _gunzip(file: File, target: Path) -> Path:
    with file.path.open("rb") as packed, gzip.open(packed) as stream, target.open("wb") as out:
        while True:
            with parsing(file, "gzip"):
                block = stream.read(_BLOCK)
            if not block:
                return target
            require_bytes(file, out.tell() + len(block), packed.tell(), text=True)
            out.write(block)
