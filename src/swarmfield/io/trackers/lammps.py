"""LAMMPS text dumps: frames made of sections that each start with `ITEM:`.

Steps are a clock like frames, and the box gives the periodic axes.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice, pairwise

import numpy as np
from numpy.typing import NDArray

from swarmfield.arrays import Floats
from swarmfield.data import FRAMES, Labels, Observations, Units, coded
from swarmfield.errors import InputError
from swarmfield.geometry import Flat, Periodic, Space
from swarmfield.io.formats import File, Format, ReadOptions, require_rows
from swarmfield.io.tables.cells import as_labels
from swarmfield.notes import note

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


def recognises(file: File) -> bool:
    return file.start.lstrip(b"\xef\xbb\xbf \r\n").startswith(b"ITEM: ")


def read(file: File, options: ReadOptions) -> Observations:
    dump = list(_frames(file))
    sizes = [len(frame.positions) for frame in dump]
    if not sum(sizes):
        return Observations(str(file), np.empty((0, 3)))
    positions = np.concatenate([frame.positions for frame in dump])
    d = 3 if np.ptp(positions[:, 2]) else 2
    if d == 2:
        note(f"{file}: z is absent or never varies, so the atoms are read in 2-D.")
    space = None if options.space_given else _space(file, dump, d)

    units = _STYLES.get(dump[0].style or "", Units())
    clock = np.array([frame.time for frame in dump])
    in_steps = options.fps is not None or not np.isfinite(clock).all()
    if in_steps:
        clock, units = np.array([frame.step for frame in dump]), Units(units.length, FRAMES)
    given = [frame.velocities for frame in dump if frame.velocities is not None]
    velocities = np.concatenate(given)[:, :d] if len(given) == len(dump) else None
    if in_steps and options.fps is None and len(dump) > 1:
        unused = "" if velocities is None else ", which also lets its velocities be used"
        note(f"{file}: a frame here is one time step. Set `fps` to 1 / timestep{unused}.")
        velocities = None
    kinds = [frame.kinds for frame in dump if frame.kinds is not None]
    lines = np.concatenate([f.first_line + np.arange(len(f.positions)) for f in dump])
    return Observations(
        str(file),
        positions[:, :d],
        time=np.repeat(clock, sizes),
        id=_ids(file, dump, clock, space or Flat(), d),
        velocities=velocities,
        kind=as_labels(np.concatenate(kinds)) if len(kinds) == len(dump) else None,
        units=units,
        place=lambda row: f"line {lines[row]}",
        space=space,
    )


def _space(file: File, dump: list[Frame], d: int) -> Space | None:
    first = dump[0]
    periodic = np.array(first.periodic[:d])
    for frame in dump:
        change = np.abs(frame.lengths / first.lengths - 1)[:d][periodic]
        if frame.tilted and any(frame.periodic[:d]):
            fault = "is periodic and tilted (triclinic)"
        elif not (frame.lengths[:d][periodic] > 0).all():
            fault = "has no width"
        elif frame.periodic != first.periodic or (change > 1e-9).any():
            fault = f"has changed from {_sides(first, d)} to {_sides(frame, d)}"
        else:
            continue
        raise InputError(
            f"{file}, step {frame.step:.0f}: the box {fault}, and distances across its faces "
            "would be wrong. Dump a run in a fixed upright box, or choose the periods yourself: "
            f"`periodic='{','.join(['none'] * d)}'` ignores the faces."
        )
    if not periodic.any():
        return None
    space = Periodic([float(first.lengths[n]) if periodic[n] else None for n in range(d)])
    note(f"{file} states {space}. Pass `periodic` to set another.")
    return space


def _sides(frame: Frame, d: int) -> str:
    return " x ".join(f"{length:.10g}" for length in frame.lengths[:d])


def _ids(file: File, dump: list[Frame], clock: Floats, space: Space, d: int) -> Labels | None:
    if any(frame.ids is not None for frame in dump):
        ids = [np.full(len(f.positions), np.nan) if f.ids is None else f.ids for f in dump]
        return as_labels(np.concatenate(ids))
    if _keeps_its_order(dump, space, d):
        note(f"{file} has no ids, but each row moves little, so rows are taken for the same atoms.")
        count = len(dump[0].positions)
        return coded(np.tile(np.arange(count), len(dump)), np.arange(count) + 1)
    if len(np.unique(clock)) < len(clock):
        raise InputError(f"{file} has no ids and repeats a step. Delete the repeat, or dump id.")
    note(f"{file} has no ids, and its rows change places, so no atom can be followed. Dump id.")
    return None


def _keeps_its_order(dump: list[Frame], space: Space, d: int) -> bool:
    """Whether nearly every row stays nearer to its last position than any other row comes."""
    for before, after in pairwise(frame.positions[:, :d] for frame in dump):
        if before.shape != after.shape or not np.isfinite([before, after]).all():
            return False
        _, nearest = space.tree(after).query(before)
        if np.mean(nearest == np.arange(len(before))) < 0.9:
            return False
    return True


def _frames(file: File) -> Iterator[Frame]:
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
        style=items["UNITS"][1].strip() if "UNITS" in items else None,
        lengths=np.diag(edges),
        periodic=periodic,
        tilted=tilted,
        positions=np.where(scaled, origin + np.where(scaled, given, 0) @ edges, given),
        velocities=velocities if speeds else None,
        ids=values[:, -1] if "id" in names else None,
        kinds=None if kind is None else np.array([row[kind][:40] for row in cells], dtype=str),
    )


FORMAT = Format(priority=30, recognises=recognises, read=read)
