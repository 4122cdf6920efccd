"""Gzip and workbooks are wrappers: what they hold goes to a scratch file and is detected there."""

import gzip
import tempfile
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path

from swarmfield.errors import InputError
from swarmfield.io.arrays.stores import ZIP
from swarmfield.io.formats import File, parsing, require_bytes
from swarmfield.io.tables.workbook import is_workbook, sheets_as_text
from swarmfield.notes import silenced

_BLOCK = 1 << 20


def unpacked(path: Path, cleanup: ExitStack, encoding: str | None = None) -> list[File]:
    """One file, or one for each sheet of a workbook that has several tables."""

    def scratch() -> Path:
        return Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="swarmfield-")), "a")

    if path.exists() and not path.is_file():
        raise InputError(f"{path} is not an ordinary file. Save the recording to one first.")
    file = File(path, path, encoding)
    if file.start.startswith(b"\x1f\x8b"):
        file = File(path, _gunzip(file, scratch()), encoding)
    return (
        sheets_as_text(file, scratch)
        if file.start.startswith(ZIP) and is_workbook(file)
        else [file]
    )


def files_where(folder: Path, recognises: Callable[[File], object]) -> list[Path]:
    """Those files of a folder that are in one format. The rest may be anything at all."""
    found = []
    for path in sorted(folder.iterdir()):
        with ExitStack() as cleanup, suppress(InputError), silenced():
            if not path.name.startswith(".") and recognises(unpacked(path, cleanup)[0]):
                found.append(path)
    return found


def _gunzip(file: File, target: Path) -> Path:
    with file.path.open("rb") as packed, gzip.open(packed) as stream, target.open("wb") as out:
        while True:
            with parsing(file, "gzip"):
                block = stream.read(_BLOCK)
            if not block:
                return target
            require_bytes(file, out.tell() + len(block), packed.tell(), text=True)
            out.write(block)
