"""DeepLabCut: a row for each frame, and a column for each individual, body part and coordinate.

A CSV has the header rows `scorer`, `individuals` (only with several animals), `bodyparts` and
`coords`. An h5 file is the same table as pandas stores it, with its columns' labels in pickles.
"""

from collections.abc import Callable, Iterable
from dataclasses import replace

import numpy as np

from swarmfield.arrays import Floats
from swarmfield.data import FRAMES, Observations, Units
from swarmfield.errors import InputError
from swarmfield.io.arrays import dense, pickles
from swarmfield.io.arrays.stores import store, texts
from swarmfield.io.formats import File, Format, ReadOptions, parsing, require_bytes
from swarmfield.io.tables import headers, text
from swarmfield.notes import note

_Key = tuple[str, str, str]  # the individual, the body part and the coordinate
_DOUBTFUL = 0.1  # a likelihood


def recognises(file: File) -> bool:
    return bool(_pandas_tables(file)) or all(_level(file, name) for name in ("bodyparts", "coords"))


def read(file: File, options: ReadOptions) -> Observations:
    if store(file).kind:
        with parsing(file, "DeepLabCut"):
            frame, keys, values = _stored(file)
        index = _indexed(file, enumerate(keys))
        return _observations(file, frame, index, lambda n: values[:, n], options)
    header, index = _columns(file)
    table = text.load(file, header, [0, *index.values()])
    frame = table.cells(0).numbers()
    rows = _observations(file, frame, index, lambda n: table.cells(n).numbers(), options)
    count = len(rows.positions) // max(len(frame), 1) or 1
    found = rows.seen.reshape(-1, count).any(axis=1)
    table.cells(0).refuse(found & ~np.isfinite(frame), "is no frame. Fill it in")
    return replace(rows, place=lambda row: table.place(row // count))


def _observations(
    file: File,
    frame: Floats,
    index: dict[_Key, int],
    column: Callable[[int], Floats],
    options: ReadOptions,
) -> Observations:
    individuals = list(dict.fromkeys(individual for individual, _, _ in index))
    slots = {individuals[n]: slot for slot, n in enumerate(dense.animals(str(file), individuals))}
    index = {key: n for key, n in index.items() if key[0] in slots}
    parts = {part: n for n, part in enumerate(dict.fromkeys(part for _, part, _ in index))}
    axes = ["x", "y", "z"] if any(axis == "z" for _, _, axis in index) else ["x", "y"]

    shape = (len(frame), len(slots), len(parts), len(axes) + 1)
    require_bytes(file, 8 * int(np.prod(shape)), file.size)
    values = np.full(shape, np.nan)
    for (individual, part, axis), n in index.items():
        values[:, slots[individual], parts[part], [*axes, "likelihood"].index(axis)] = column(n)
    poses, likelihood = values[..., :-1], values[..., -1]
    poses[likelihood <= 0] = np.nan  # placeholders for points that were not found
    found = np.isfinite(poses).all(axis=-1)
    if doubtful := int((found & (likelihood < _DOUBTFUL)).sum()):
        note(
            f"{file}: {doubtful:,} of {found.sum():,} points have a likelihood under {_DOUBTFUL}, "
            "and are used as they are. Empty their cells to leave them out."
        )
    positions, point = dense.body_position(str(file), poses, list(parts), options)
    units = Units("px" if len(axes) == 2 else None, FRAMES)
    return replace(dense.on_grid(str(file), positions, units, frame, list(slots)), point=point)


def _indexed(file: File, columns: Iterable[tuple[int, _Key]]) -> dict[_Key, int]:
    index: dict[_Key, int] = {}
    for n, key in columns:
        if key[2] in ("x", "y", "z", "likelihood") and index.setdefault(key, n) != n:
            name = " ".join(key).strip()
            raise InputError(f"{file}: two columns are {name!r}. Keep one scorer's only.")
    if not index:
        raise InputError(f"{file}: the row 'coords' names no x or y. Export it again.")
    return index


def _columns(file: File) -> tuple[headers.Header, dict[_Key, int]]:
    """One header for all the levels, and the column of each key."""
    parts, coords = (
        headers.require_header(file, _level(file, name), f"a row {name!r}")
        for name in ("bodyparts", "coords")
    )
    individuals = _level(file, "individuals")
    keys, individual, part = [], "", ""
    for n, axis in enumerate(coords.names[1:], start=1):
        # A spreadsheet leaves a merged cell's other columns empty.
        individual = _cell(individuals, n) or individual
        part = _cell(parts, n) or part
        keys.append((individual, part, axis))
    headings = ["frame", *(" ".join(key).strip() for key in keys)]
    return replace(coords, headings=headings), _indexed(file, enumerate(keys, start=1))


def _level(file: File, name: str) -> headers.Header | None:
    return headers.header_where(file, lambda names: names[0] == name)


def _cell(row: headers.Header | None, index: int) -> str:
    return row.headings[index].strip() if row and index < len(row.headings) else ""


def _pandas_tables(file: File) -> list[str]:
    """The groups in which pandas has stored a table whose columns have a level `bodyparts`."""
    arrays = store(file)
    groups = [name.removesuffix("@pandas_type") for name in arrays if name.endswith("@pandas_type")]
    levels = ("@info", "/axis0_level1@name", "/axis0_level2@name")
    return [g for g in groups if any("bodyparts" in str(arrays.get(g + each)) for each in levels)]


def _stored(file: File) -> tuple[Floats, list[_Key], Floats]:
    """The frames, the key of each column, and the values (frames, columns)."""
    arrays, groups = store(file), _pandas_tables(file)
    if len(groups) != 1:
        raise InputError(f"{file} holds {len(groups)} tables of poses. Export one as CSV.")
    [group], labels, blocks = groups, [], []
    if f"{group}/table" in arrays:
        table = arrays[f"{group}/table"]
        frame = table["index"]
        for name in (name for name in table.dtype.names if name.startswith("values_block")):
            labels += pickles.load_list(str(file), bytes(arrays[f"{group}/table@{name}_kind"]))
            blocks.append(table[name])
    else:
        frame = arrays.get(f"{group}/axis1", np.array([""]))
        for block in (f"{group}/block{n}" for n in range(int(arrays[f"{group}@nblocks"]))):
            levels = [
                np.array(texts(arrays[f"{block}_items_level{n}"]))[
                    arrays[f"{block}_items_label{n}"]
                ]
                for n in range(int(arrays[f"{group}@{block[len(group) + 1 :]}_items_nlevels"]))
            ]
            labels += zip(*levels, strict=True)
            blocks.append(arrays[f"{block}_values"])
    if frame.dtype.kind not in "iuf" or any(block.dtype.kind not in "iuf" for block in blocks):
        raise InputError(
            f"{file} has a row for each labelled image, not for each frame. Give the file that "
            "DeepLabCut writes when it analyses a video."
        )
    keys = [
        (str(each[1]) if len(each) > 3 else "", str(each[-2]), str(each[-1])) for each in labels
    ]
    values = np.column_stack(blocks).astype(np.float64).reshape(len(frame), len(keys))
    return dense.timestamps(str(file), "frame", frame, (1, len(frame))).astype(float), keys, values


FORMAT = Format(priority=75, recognises=recognises, read=read)
