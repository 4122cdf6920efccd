"""EthoVision XT's raw data: a file or a sheet for each subject, under lines of names and values."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from swarmfield.arrays import Floats
from swarmfield.data import Observations, Units
from swarmfield.data.clock import unrounded
from swarmfield.errors import InputError
from swarmfield.io.arrays import dense
from swarmfield.io.formats import File, Format, ReadOptions
from swarmfield.io.tables import headers, text
from swarmfield.io.tables.cells import as_labels
from swarmfield.io.tables.clocks import with_clock
from swarmfield.io.tables.headings import name_and_unit

_POINTS = ("center", "nose", "tail")


def _header(file: File) -> headers.Header | None:
    return headers.header_with(file, "trialtime", "xcenter", "ycenter")


def recording(file: File) -> Path:
    """Subjects were together if they share an experiment, a trial and an arena."""
    stated = _preamble(file)
    if not stated.get("trialname"):
        return file.name.with_name(f"{file.name.name} {stated.get('arenaname', '')}".strip())
    words = " ".join(stated.get(name, "") for name in ("experiment", "trialname", "arenaname"))
    return file.name.parent / " ".join(words.replace("/", " ").replace(".", " ").split())


def read(file: File, options: ReadOptions) -> Observations:
    files = [file, *file.companions]
    subjects = [_subject(each, options) for each in files]
    names = [_preamble(each).get("subjectname") or str(n + 1) for n, each in enumerate(files)]
    if len(set(names)) < len(names):
        twice = next(each for each, n in zip(files, names, strict=True) if names.count(n) > 1)
        raise InputError(f"The subject in {twice} is given twice. Give one export of each.")
    if len({subject.units for subject in subjects}) > 1:
        raise InputError(f"The subjects of {recording(file)} differ in units. Export them alike.")
    owner = np.repeat(np.arange(len(files)), [len(subject.positions) for subject in subjects])

    def place(row: int) -> str:
        own = row - int(np.searchsorted(owner, owner[row]))
        return f"{subjects[owner[row]].place(own)} of {names[owner[row]]!r}"

    return replace(
        subjects[0],
        source=str(recording(file) if _preamble(file).get("trialname") else file),
        positions=np.concatenate([subject.positions for subject in subjects]),
        time=_unrounded(np.concatenate([np.asarray(subject.time) for subject in subjects])),
        id=as_labels(names)[owner],
        place=place,
        spare=tuple(each for subject in subjects for each in subject.spare),
    )


def _subject(file: File, options: ReadOptions) -> Observations:
    header = headers.require_header(file, _header(file), "Trial time, X center and Y center")
    header = headers.with_units_row(file, header)
    points = [name for name in _POINTS if {f"x{name}", f"y{name}"} <= set(header.names)]
    point = points[dense.chosen_point(str(file), points, options.point or "center")]
    time, x, y = (header.names.index(name) for name in ("trialtime", f"x{point}", f"y{point}"))
    table = text.load(file, header, [time, x, y])
    units = Units(table.unit(x, y))
    rows = Observations(str(file), table.numbers([x, y]), units=units, place=table.place)
    rows = with_clock(rows, table, {"time": time}, options)
    return replace(rows, point=point, unused=table.unused, spare=table.spare())


def _unrounded(time: Floats) -> Floats:
    """Times are rounded to the millisecond, and all subjects share them."""
    stamps, frame = np.unique(time, return_inverse=True)
    finite = np.isfinite(stamps)
    stamps[finite] = unrounded(stamps[finite], np.arange(float(finite.sum())))
    return np.asarray(stamps[frame])


def _preamble(file: File) -> dict[str, str]:
    if (header := _header(file)) is None:
        return {}
    rows = (
        headers.split(line, header.delimiter)
        for line in headers.head(file)[: header.lines_above - 1]
    )
    return {name_and_unit(row[0])[0]: row[1].strip() for row in rows if len(row) > 1}


FORMAT = Format(priority=105, recognises=_header, read=read, recording=recording)
