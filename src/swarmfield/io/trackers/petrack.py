"""PeTrack and the Jülich archive: `id frame x y z`, under comments that may state rate and unit."""

import re
from dataclasses import replace

import numpy as np

from swarmfield.data import Observations
from swarmfield.data.units import canonical_unit, is_length
from swarmfield.io.arrays.stores import positive_number
from swarmfield.io.formats import File, Format, ReadOptions
from swarmfield.io.tables import headers, text
from swarmfield.notes import note

_HEADINGS = re.compile(r"^[#\s]*(pers)?id\s+fr(ame)?\s+x\S*\s+y\S*(\s+z\S*)?", re.I | re.M)
_RATE = re.compile(r"\bframe ?rate[^\w\n]*(\d+([.,]\d+)?)", re.I)
_UNIT = re.compile(r"\bx/(\w+)|\bin \[?(\w+)", re.I)
# A file's name may hold any words, such as framerate_50.pet.
_NAMES_A_FILE = re.compile(r"^.*\.(pet|trc|txt|avi|mp4|mts|mov)\b.*$", re.I | re.M)
_BARE_ROW = re.compile(r"\s*\d{1,9}\s+\d{1,9}(\s+-?\d{1,9}(\.\d*)?(e-\d+)?){3}\s*", re.I)


def recognises(file: File) -> bool:
    comments, rows = _comments(file), _rows(file)
    if re.search(r"\bx\S*\s+y\b", comments, re.I) or not rows:
        signed = _RATE.search(comments) or re.search(r"petrack|persid|\bx/c?m\b", comments, re.I)
        first = rows[0].split() if rows else []
        return bool(signed and _HEADINGS.search(comments)) and all(
            map(headers.is_number, first[:4])
        )
    return all(map(_BARE_ROW.fullmatch, rows)) and _follow_people(rows)


def read(file: File, options: ReadOptions) -> Observations:
    if not _rows(file):
        return Observations(str(file), np.empty((0, 2)))
    comments = _NAMES_A_FILE.sub("", _comments(file))
    rows = text.read(file, replace(options, names=options.names or ("id", "frame", "x", "y")))
    if not options.names:
        note(
            f"{file}: the columns are id, frame, x and y. Its z is often just a person's height; "
            "to keep it, pass `columns='id,frame,x,y,z'`."
        )
    # The line that is about the rate, or about the coordinates, comes before a passing mention.
    rate = _RATE.search(_lines_with(r"^\W*frame ?rate", comments)) or _RATE.search(comments)
    units = _lengths(_lines_with(r"\bx\b|coordinate", comments)) or _lengths(comments)
    length = rows.units.length or (canonical_unit(units[-1]) if units else None)
    return replace(
        rows,
        units=replace(rows.units, length=length),
        frame_rate=positive_number(float(rate[1].replace(",", "."))) if rate else None,
        point="head",
    )


def _lines_with(pattern: str, comments: str) -> str:
    return "\n".join(line for line in comments.split("\n") if re.search(pattern, line, re.I))


def _lengths(comments: str) -> list[str]:
    return [unit for pair in _UNIT.findall(comments) for unit in pair if is_length(unit)]


def _comments(file: File) -> str:
    return "\n".join(line[:300] for line in headers.head(file) if line.lstrip().startswith("#"))


def _rows(file: File) -> list[str]:
    return [
        line for line in headers.head(file) if line.strip() and not line.lstrip().startswith("#")
    ]


def _follow_people(lines: list[str]) -> bool:
    """Whether bare rows are `id frame`, person by person, and not `frame id`, frame by frame."""
    rows = np.array([line.split() for line in lines], dtype=float)

    def usual_step(same: int, rising: int) -> float | None:
        ordered = rows[np.lexsort((rows[:, rising], rows[:, same]))]
        steps = np.diff(ordered, axis=0)
        steps = steps[steps[:, same] == 0]
        return float(np.median(np.hypot(steps[:, 2], steps[:, 3]))) if len(steps) else None

    along, across = usual_step(0, 1), usual_step(1, 0)
    grouped = (np.diff(rows[:, 0]) >= 0).all() and (np.diff(rows[:, 1]) == 1).sum() > len(rows) / 2
    apart = float(np.ptp(rows[:, 2:4], axis=0).max()) / 2 if across is None else across
    return bool(grouped) and along is not None and along < apart / 2


FORMAT = Format(priority=120, recognises=recognises, read=read, columns=True)
