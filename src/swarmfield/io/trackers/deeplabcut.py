"""DeepLabCut's CSV: a row for each frame, under header rows that each start with their name.

They are `scorer`, `individuals` (only with several animals), `bodyparts` and `coords`.
"""

from dataclasses import replace

import numpy as np

from swarmfield.data import FRAMES, Observations, Units
from swarmfield.errors import InputError
from swarmfield.io.arrays import dense
from swarmfield.io.formats import File, Format, ReadOptions, require_bytes
from swarmfield.io.tables import text
from swarmfield.notes import note

_DOUBTFUL = 0.1  # a likelihood


def recognises(file: File) -> bool:
    return all(_level(file, name) for name in ("bodyparts", "coords"))


def read(file: File, options: ReadOptions) -> Observations:
    header, index = _columns(file)
    individuals = list(dict.fromkeys(individual for individual, _, _ in index))
    individuals = [individuals[n] for n in dense.animals(str(file), individuals)]
    index = {key: n for key, n in index.items() if key[0] in individuals}
    parts = list(dict.fromkeys(part for _, part, _ in index))
    axes = ["x", "y", "z"] if any(axis == "z" for _, _, axis in index) else ["x", "y"]
    table = text.load(file, header, [0, *index.values()])
    frame = table.cells(0).numbers()

    shape = (len(frame), len(individuals), len(parts), len(axes) + 1)
    require_bytes(file, 8 * int(np.prod(shape)), file.size)
    values = np.full(shape, np.nan)
    for (individual, part, axis), column in index.items():
        slot = individuals.index(individual), parts.index(part), [*axes, "likelihood"].index(axis)
        values[:, *slot] = table.cells(column).numbers()
    poses, likelihood = values[..., :-1], values[..., -1]
    poses[likelihood <= 0] = np.nan  # placeholders for points that were not found
    found = np.isfinite(poses).all(axis=-1)
    table.cells(0).refuse(found.any(axis=(1, 2)) & ~np.isfinite(frame), "is no frame. Fill it in")
    if doubtful := int((found & (likelihood < _DOUBTFUL)).sum()):
        note(
            f"{file}: {doubtful:,} of {found.sum():,} points have a likelihood under {_DOUBTFUL}, "
            "and are used as they are. Empty their cells to leave them out."
        )
    positions, point = dense.body_position(str(file), poses, parts, options.point)
    units = Units("px" if len(axes) == 2 else None, FRAMES)
    rows = dense.on_grid(str(file), positions, units, frame, individuals)
    return replace(rows, point=point, place=lambda row: table.place(row // len(individuals)))


def _columns(file: File) -> tuple[text.Header, dict[tuple[str, str, str], int]]:
    """One header for all the levels, and the column of each (individual, body part, axis)."""
    parts, coords = (
        text.require_header(file, _level(file, name), f"a row {name!r}")
        for name in ("bodyparts", "coords")
    )
    individuals = _level(file, "individuals")
    index: dict[tuple[str, str, str], int] = {}
    headings, individual, part = ["frame"], "", ""
    for n, axis in enumerate(coords.names[1:], start=1):
        # A spreadsheet leaves a merged cell's other columns empty.
        individual = _cell(individuals, n) or individual
        part = _cell(parts, n) or part
        headings.append(f"{individual} {part} {axis}".strip())
        known = axis in ("x", "y", "z", "likelihood")
        if known and index.setdefault((individual, part, axis), n) != n:
            raise InputError(f"{file}: two columns are {headings[-1]!r}. Keep one scorer's only.")
    if not index:
        raise InputError(f"{file}: the row 'coords' names no x or y. Export it again.")
    return replace(coords, headings=headings), index


def _level(file: File, name: str) -> text.Header | None:
    return text.header_where(file, lambda names: names[0] == name)


def _cell(row: text.Header | None, index: int) -> str:
    return row.headings[index].strip() if row and index < len(row.headings) else ""


FORMAT = Format(priority=90, recognises=recognises, read=read)
