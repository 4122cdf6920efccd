"""The frames of a LAMMPS text dump, one at a time: sections that each start with `ITEM:`."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

import numpy as np
from numpy.typing import NDArray

from swarmfield.arrays import Floats
from swarmfield.errors import InputError
from swarmfield.io import limits
from swarmfield.io.file import File

_SUFFIXES = ("", "s", "u", "su")  # of coordinates: plain, scaled, unwrapped, and both
_KINDS = ("type", "typelabel", "element")


@dataclass(frozen=True)
class Frame:
    first_line: int  # of its atoms
    step: float
    time: float  # NaN if it is not stated
    style: str | None  # of the units
    lengths: Floats  # of the box
    periodic: list[bool]
    tilted: bool
    positions: Floats  # (atoms, 3), with z = 0 if there is none
    velocities: Floats | None
    ids: Floats | None
    kinds: NDArray[np.str_] | None


def frames(file: File) -> Iterator[Frame]:
    items: dict[str, list[str]] = {}
    number = total = 0
    with file.path.open(encoding="utf-8-sig", errors="replace") as stream:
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
                count = _atom_count(where, items)
                limits.require_rows(where, total := total + count)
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


def _atom_count(where: str, items: dict[str, list[str]]) -> int:
    stated = items.get("NUMBER", ["", ""])[1].strip()
    if not (stated.isascii() and stated.isdecimal() and len(stated) < 30):
        raise _damaged(where, f"the number of atoms is {stated[:40]!r}")
    return int(stated)


def _stated(where: str, items: dict[str, list[str]], title: str, shape: tuple[int, int]) -> Floats:
    lines = items.get(title, [""])[1:]
    try:
        values = np.array([line.split() for line in lines], dtype=float).reshape(shape)
    except ValueError:
        values = np.array(np.nan)
    if not np.isfinite(values).all():
        raise _damaged(where, f"the {title} before it is {' '.join(''.join(lines).split())[:80]!r}")
    return values


def _box(where: str, items: dict[str, list[str]]) -> tuple[Floats, Floats, list[bool]]:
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
    origin, edges, periodic = _box(where, items)
    tilted = bool((edges != np.diag(np.diag(edges))).any())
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
    values = _numbers(where.rpartition(", ")[0], first_line, cells, len(names), used)

    def vectors(start: int) -> Floats:
        padded = np.zeros((len(lines), 3))
        padded[:, : len(axes)] = values[:, start : start + len(axes)]
        return padded

    given = vectors(0)
    return Frame(
        first_line,
        step=_stated(where, items, "TIMESTEP", (1, 1)).item(),
        time=_stated(where, items, "TIME", (1, 1)).item() if "TIME" in items else np.nan,
        style=items["UNITS"][1].strip() if "UNITS" in items else None,
        lengths=np.diag(edges),
        periodic=periodic,
        tilted=tilted,
        positions=np.where(scaled, origin + np.where(scaled, given, 0) @ edges, given),
        velocities=vectors(len(axes)) if speeds else None,
        ids=values[:, -1] if "id" in names else None,
        kinds=None if kind is None else np.array([row[kind][:40] for row in cells], dtype=str),
    )


def _numbers(
    source: str, first_line: int, cells: list[list[str]], width: int, used: list[int]
) -> Floats:
    values = []
    for number, row in enumerate(cells, first_line):
        try:
            if len(row) != width:
                raise ValueError
            values.append([float(row[n]) for n in used])
        except ValueError:
            fault = f"{' '.join(row)[:80]!r} is not an atom with {width} values"
            raise _damaged(f"{source}, line {number}", fault) from None
    return np.array(values).reshape(len(cells), len(used))
