"""LAMMPS text dumps: frames made of sections that each start with `ITEM:`.

Steps are a clock like frames, and the box gives the periodic axes.
"""

import mmap
import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import numpy as np

from swarmfield.arrays import Floats
from swarmfield.data import Observations, Units
from swarmfield.errors import InputError
from swarmfield.io.atoms import Frame, is_tilted, observations
from swarmfield.io.decoding import open_text
from swarmfield.io.formats import File, Format, ReadOptions, require_rows
from swarmfield.io.unpacking import files_where

_STEP = re.compile(rb"ITEM: TIMESTEP\s+(\d{1,30})\s")
_SUFFIXES = ("", "s", "u", "su")  # of coordinates: plain, scaled, unwrapped, and both
_KINDS = ("type", "typelabel", "element")
_STYLES = {
    "real": Units("angstrom", "fs"),
    "metal": Units("angstrom", "ps"),
    "si": Units("m", "s"),
    "cgs": Units("cm", "s"),
    "micro": Units("um", "us"),
    "nano": Units("nm", "ns"),
}


def recognises(file: File) -> bool:
    return file.start.lstrip(b"\xef\xbb\xbf \r\n").startswith(b"ITEM: ")


def recording(file: File) -> Path:
    """The same for the files of a dump whose name has a *, which LAMMPS replaces by the step."""
    if not (step := _STEP.search(file.start)):
        return file.name
    with file.path.open("rb") as raw, mmap.mmap(raw.fileno(), 0, access=mmap.ACCESS_READ) as data:
        if data.find(b"ITEM: TIMESTEP", step.end()) >= 0:
            return file.name
    name = file.name.name
    places = [found for found in re.finditer(r"\d+", name) if int(found[0]) == int(step[1])]
    patterns = [f"{name[: found.start()]}*{name[found.end() :]}" for found in reversed(places)]
    if len(patterns) > 1:  # as in dump_0_rho0.5
        patterns.sort(key=lambda pattern: not _holds_steps(file.name, pattern))
    return file.name.with_name(patterns[0]) if patterns else file.name


def _holds_steps(path: Path, pattern: str) -> bool:
    """Whether another file beside this one has its own step in the place of the *."""
    numbered = re.compile(re.escape(pattern).replace(r"\*", r"(\d+)"))
    others = (other for other in path.parent.iterdir() if other.name != path.name)
    for other in others:
        if (number := numbered.fullmatch(other.name)) and other.is_file():
            step = _STEP.search(File(other, other).start)
            return bool(step and int(step[1]) == int(number[1]))
    return False


def files_in(folder: Path) -> list[Path]:
    return files_where(folder, recognises)


def read(file: File, options: ReadOptions) -> Observations:
    files = [file, *file.companions]
    if len({each.name.resolve() for each in files}) < len(files):
        raise InputError(f"A file of {recording(file)} is given twice. Give each file once.")
    dump = [frame for each in files for frame in _frames(each)]
    if not file.companions:
        return observations(str(file), dump, options)
    return observations(str(recording(file)), sorted(dump, key=lambda frame: frame.step), options)


def _frames(file: File) -> Iterator[Frame]:
    items: dict[str, list[str]] = {}
    number = total = 0
    with open_text(file) as stream:
        for line in stream:
            number += 1
            if not line.strip():
                continue
            where = f"{file}, line {number}"
            if not line.startswith("ITEM: "):
                raise _damaged(where, f"{line.strip()[:40]!r} stands where ITEM: should")
            title, *words = line[6:].split() or [""]
            count = 3 if title == "BOX" else 1
            if title == "ATOMS":
                stated = items.get("NUMBER", ["", ""])[1].strip()
                if not (stated.isascii() and stated.isdecimal() and len(stated) < 30):
                    raise _damaged(where, f"the number of atoms is {stated[:40]!r}")
                count = int(stated)
                require_rows(where, total := total + count)
            lines = list(islice(stream, count))
            if len(lines) < count:
                raise _damaged(where, f"{count:,} lines should follow, and {len(lines):,} do")
            if title == "ATOMS":
                yield _frame(where, number + 1, items, words, lines)
                items = {}
            else:
                items[title] = [" ".join(words), *lines]
            number += count
    if items:
        raise _damaged(f"{file}, line {number}", "the last frame has no atoms")


def _damaged(where: str, fault: str) -> InputError:
    return InputError(f"{where}: {fault}. Delete that frame if it was cut short, or dump it again.")


def _stated(where: str, items: dict[str, list[str]], title: str, shape: tuple[int, int]) -> Floats:
    lines = items.get(title, [""])[1:]
    try:
        values = np.array([line.split() for line in lines], dtype=float).reshape(shape)
    except ValueError:
        values = np.array(np.nan)
    if not np.isfinite(values).all():
        raise _damaged(where, f"the {title} before it is {' '.join(''.join(lines).split())[:80]!r}")
    return values


def _cell(where: str, items: dict[str, list[str]]) -> tuple[Floats, Floats, list[bool]]:
    """The origin, the edges as rows, and which axes are periodic."""
    words = items.get("BOX", [""])[0].split()
    periodic = [word == "pp" for word in words[-3:]] if len(words) > 3 else [False] * 3
    if "abc" in words:
        cell = _stated(where, items, "BOX", (3, 4))
        return cell[:, 3], cell[:, :3], periodic
    bounds = _stated(where, items, "BOX", (3, 3 if "xy" in words else 2))
    xy, xz, yz = bounds[:, 2] if "xy" in words else (0.0, 0.0, 0.0)
    # A tilted box is stated by the upright one that encloses it.
    low = bounds[:, 0] - [min(0, xy, xz, xy + xz), min(0, yz), 0]
    x, y, z = bounds[:, 1] - [max(0, xy, xz, xy + xz), max(0, yz), 0] - low
    return low, np.array([[x, 0, 0], [xy, y, 0], [xz, yz, z]]), periodic


def _frame(
    where: str, first_line: int, items: dict[str, list[str]], names: list[str], lines: list[str]
) -> Frame:
    origin, edges, periodic = _cell(where, items)
    tilted = is_tilted(edges)
    # Each axis takes the first form on offer; in a tilted box the scaled ones go together.
    forms = [next((s for s in _SUFFIXES if axis + s in names), None) for axis in "xyz"]
    scaled = np.array([form is not None and "s" in form for form in forms])
    if None in forms[:2] or (tilted and scaled[0] != scaled[1]):
        raise InputError(
            f"{where}: the columns are {' '.join(names)[:80]!r}. Dump id, x, y and z among them."
        )
    axes = [axis + form for axis, form in zip("xyz", forms, strict=True) if form is not None]
    speeds = [f"v{axis[0]}" for axis in axes]
    speeds = speeds if set(speeds) <= set(names) else []
    used = [names.index(name) for name in (*axes, *speeds, "id") if name in names]
    kind = next((names.index(name) for name in _KINDS if name in names), None)
    cells = [line.split() for line in lines]
    values = np.empty((len(cells), len(used)))
    for index, row in enumerate(cells):
        try:
            if len(row) != len(names):
                raise ValueError
            values[index] = [float(row[n]) for n in used]
        except ValueError:
            fault = f"{' '.join(row)[:80]!r} is not an atom with {len(names)} values"
            raise _damaged(f"{where.rpartition(' ')[0]} {first_line + index}", fault) from None
    given, velocities = (np.zeros((len(cells), 3)) for _ in range(2))
    given[:, : len(axes)] = values[:, : len(axes)]
    velocities[:, : len(speeds)] = values[:, len(axes) : len(axes) + len(speeds)]
    return Frame(
        first_line,
        step=_stated(where, items, "TIMESTEP", (1, 1)).item(),
        time=_stated(where, items, "TIME", (1, 1)).item() if "TIME" in items else np.nan,
        edges=edges,
        periodic=periodic,
        positions=np.where(scaled, origin + np.where(scaled, given, 0) @ edges, given),
        velocities=velocities if speeds else None,
        ids=values[:, -1] if "id" in names else None,
        kinds=None if kind is None else np.array([row[kind][:40] for row in cells], dtype=str),
        units=_STYLES.get(items["UNITS"][1].strip()) if "UNITS" in items else None,
    )


FORMAT = Format(
    priority=30, recognises=recognises, read=read, files_in=files_in, recording=recording
)
