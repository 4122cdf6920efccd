"""From a text file's bytes to its lines."""

import codecs
import math
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple, TextIO

import numpy as np

from swarmfield.errors import InputError
from swarmfield.io.formats import File, once_per_file
from swarmfield.notes import note

_ENCODINGS = ["utf_8", "utf_16", "cp1252"]  # by preference; a few labels cannot tell more apart
_UTF16_MARKS = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
_BLOCK, _STRETCH = 1 << 19, 1 << 26  # bytes
_MOST_THREADS = 8


class Survey(NamedTuple):
    lines: int
    spaces: int
    ascii: bool


def require_encoding(name: str) -> None:
    try:
        "a".encode(name)
    except (LookupError, TypeError, ValueError):
        raise InputError(
            f"`encoding` is {name!r}, which names no encoding. Give one such as utf-8 or cp1253."
        ) from None


def is_text(file: File) -> bool:
    wide = len("ab".encode(file.encoding or "ascii")) > 3  # such text is full of zero bytes
    return wide or file.start.startswith(_UTF16_MARKS) or b"\0" not in file.start


def open_text(file: File) -> TextIO:
    return file.path.open(encoding=encoding(file), errors="replace")


@once_per_file
def encoding(file: File) -> str:
    name = _stated(file) or _detected(file)
    return "utf-8-sig" if codecs.lookup(name).name == "utf-8" else name


def has_stray_bytes(file: File) -> bool:
    """Under a stated encoding, bytes that do not fit it are read as U+FFFD."""
    try:
        file.path.read_bytes().decode(encoding(file))
    except UnicodeError:
        return True
    return False


def _stated(file: File) -> str | None:
    return file.encoding or ("utf-8" if file.start.startswith(codecs.BOM_UTF8) else None)


def _detected(file: File) -> str:
    if survey(file).ascii:
        return "utf-8"
    from charset_normalizer import from_path

    # Labels are not prose, so no reading is ruled out for looking odd.
    matches = from_path(file.path, cp_isolation=_ENCODINGS, threshold=math.inf)
    if not (name := min((m.encoding for m in matches), key=_ENCODINGS.index, default="")):
        raise InputError(
            f"{file} is not text in UTF-8, UTF-16 or Windows-1252. Name its encoding, as in "
            "`encoding='cp1253'`, or save it as UTF-8."
        )
    if not name.startswith("utf"):
        note(
            f"{file} is not in Unicode, and is read as Windows-1252 ({name}). If its labels look "
            "wrong, name another with `encoding`."
        )
    return name


@once_per_file
def survey(file: File) -> Survey:
    """One quick pass, so that a large file of plain numbers is never held in memory as text."""
    end = ord("\r" if b"\r" in file.start else "\n")

    def stretch(first: int) -> Survey:
        block, lines, spaces, ascii = bytearray(_BLOCK), 0, 0, True
        with file.path.open("rb", buffering=0) as stream:
            stream.seek(first)
            while stream.tell() < first + _STRETCH and (size := stream.readinto(block)):
                values = np.frombuffer(block, np.uint8, size)
                lines += int(np.count_nonzero(values == end))
                if b" " in block:
                    spaces += int(np.count_nonzero(values == ord(" ")))
                ascii &= bool(values.max() < 128)
        return Survey(lines, spaces, ascii)

    with ThreadPoolExecutor(_MOST_THREADS) as pool:
        parts = list(pool.map(stretch, range(0, file.size, _STRETCH)))
    return Survey(
        sum(part.lines for part in parts),
        sum(part.spaces for part in parts),
        all(part.ascii for part in parts),
    )
