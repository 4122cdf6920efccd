"""XYZ and extended XYZ: each frame is a count of atoms, a line of keys and values, and the atoms.

Without an `id` among the `Properties`, the atoms keep their order.
"""

import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from pathlib import Path

import numpy as np

from swarmfield.arrays import Floats
from swarmfield.data import Observations
from swarmfield.errors import InputError
from swarmfield.io.atoms import Frame, observations
from swarmfield.io.decoding import open_text, survey
from swarmfield.io.formats import File, Format, ReadOptions, require_rows
from swarmfield.io.tables import headers
from swarmfield.io.unpacking import files_where

_COUNT = re.compile(r"\s*[0-9]{1,18}\s*")
_PAIR = re.compile(r"""(?<!\w)(\w+)\s*[=:]\s*("[^"]*"|\{[^}]*\}|\[[^=]*\]|[^\s,]+)""")
_PLAIN = "species:S:1:pos:R:3"
_STEPS = ("timestep", "step", "i")
_NAMES = {
    "positions": ("pos", "positions"),
    "velocities": ("velo", "vel", "velocities"),
    "ids": ("id", "ids"),
    "kinds": ("species", "type", "z"),
}


def recognises(file: File) -> bool:
    count, comment, atom = [*headers.head(file)[:3], "", "", ""][:3]
    plain = len(cells := atom.split()) >= 4 and all(map(headers.is_number, cells[1:4]))
    headed = {"x", "y"} <= set(comment.lower().split())  # a table under a title that is a number
    return bool(_COUNT.fullmatch(count)) and (
        "properties" in _keys(comment) or (plain and not headed)
    )


def recording(file: File) -> Path:
    """The same for files of one frame each, which state their time and differ in a last number."""
    count, comment = [*headers.head(file)[:2], "", ""][:2]
    alone = _COUNT.fullmatch(count) and survey(file).lines < 2 * (int(count) + 2) - 1
    if not alone or _keys(comment).keys().isdisjoint(("time", *_STEPS)):
        return file.name
    return file.name.with_name(re.sub(r"\d+(?=\D*$)", "*", file.name.name))


def files_in(folder: Path) -> list[Path]:
    return files_where(folder, recognises)


def read(file: File, options: ReadOptions) -> Observations:
    frames = [frame for each in (file, *file.companions) for frame in _frames(each)]
    if file.companions:
        frames.sort(key=lambda frame: (np.nan_to_num(frame.time), frame.step))
    if frames and all(f.ids is None and _same_atoms(f, frames[0]) for f in frames):
        frames = [replace(f, ids=np.arange(1.0, len(f.positions) + 1)) for f in frames]
    return observations(str(recording(file) if file.companions else file), frames, options)


def _same_atoms(frame: Frame, other: Frame) -> bool:
    alike = np.array_equal(np.asarray(frame.kinds), np.asarray(other.kinds))
    return alike and len(frame.positions) == len(other.positions)


def _keys(comment: str) -> dict[str, str]:
    return {key.lower(): value.strip('"') for key, value in _PAIR.findall(comment[:10_000])}


def _frames(file: File) -> Iterator[Frame]:
    number = total = index = 0
    with open_text(file) as stream:
        for line in stream:
            number += 1
            if not line.strip():
                continue
            try:
                if not _COUNT.fullmatch(line):
                    raise ValueError(f"{line.strip()[:40]!r} is not a number of atoms")
                require_rows(file, total := total + (count := int(line)))
                comment, *atoms = list(islice(stream, count + 1)) or [""]
                if len(atoms) < count:
                    raise ValueError(f"{count:,} atoms should follow, and {len(atoms):,} do")
                yield _frame(number + 2, index, _keys(comment), atoms)
            except InputError:
                raise
            except (ValueError, IndexError) as error:
                raise InputError(
                    f"{file}, the frame at line {number}: {str(error)[:200]}. Delete that frame if "
                    "it was cut short, or write it again."
                ) from None
            number, index = number + count + 1, index + 1


def _frame(first_line: int, index: int, keys: dict[str, str], atoms: list[str]) -> Frame:
    fields, columns, width = keys.get("properties", _PLAIN).lower().split(":"), {}, 0
    for name, size in zip(fields[::3], map(int, fields[2::3]), strict=True):
        columns[name], width = slice(width, width + size), width + size
    rows = [line.split()[:width] for line in atoms]
    if short := [" ".join(row) for row in rows if len(row) < width]:
        raise ValueError(f"{short[0][:60]!r} is not an atom with {width} values")
    cells = np.array(rows, object).reshape(len(rows), width)
    found = {
        role: cells[:, columns[name]]
        for role, names in _NAMES.items()
        for name in reversed(names)
        if name in columns
    }
    if "positions" not in found:
        raise ValueError("there is no pos among its Properties")
    words = re.findall(r"[^\s,\[\]{}]+", keys.get("lattice", ""))
    edges = _numbers(np.array(words, object)).reshape(3, 3) if words else np.eye(3)
    periodic = [word[0] in "Tt1" for word in re.findall(r"\w+", keys.get("pbc", "T T T"))]
    step = next((keys[key] for key in _STEPS if keys.get(key, "").isdigit()), index)
    time = keys.get("time", "")
    return Frame(
        first_line,
        step=float(step),
        time=float(time) if headers.is_number(time) else np.nan,
        edges=edges,
        periodic=[bool(words) and each for each in (periodic * 3)[:3]],
        positions=_vectors(found["positions"]),
        velocities=_vectors(found["velocities"]) if "velocities" in found else None,
        ids=_numbers(found["ids"][:, 0]) if "ids" in found else None,
        kinds=found["kinds"][:, 0].astype("U40") if "kinds" in found else None,
    )


def _numbers(cells: np.ndarray) -> Floats:
    """Fortran writes an exponent with a D."""
    return np.reshape([float(cell.lower().replace("d", "e")) for cell in cells.flat], cells.shape)


def _vectors(cells: np.ndarray) -> Floats:
    return np.pad(_numbers(cells), [(0, 0), (0, 3 - cells.shape[1])])


FORMAT = Format(
    priority=95, recognises=recognises, read=read, files_in=files_in, recording=recording
)
