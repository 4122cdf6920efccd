"""Which column is which, from the headings that people write."""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from swarmfield.data import axis_names
from swarmfield.data.units import canonical_unit
from swarmfield.errors import InputError
from swarmfield.notes import note

LABELS = ("trial", "id", "kind")
_ALIASES = {
    "trial": ("trialid", "run", "replicate"),
    "time": ("t", "timestamp", "datetime", "seconds"),
    "frame": ("frameidx", "frameid", "framenumber"),
    "id": ("trackid", "track", "particle", "particleid", "individual", "agentid", "fishid"),
    "kind": ("species",),
    **{axis: (f"pos{axis}", f"position{axis}", f"{axis}pos") for axis in "xyz"},
    **{f"v{axis}": (f"vel{axis}", f"velocity{axis}") for axis in "xyz"},
}
_NUMBERED = re.compile(r"[xv](0|[1-9]\d{0,3})")
_WITH_UNIT = re.compile(r"(.+?)\s*(?:\((.*)\)|\[(.*)\]|/(.+)|[_ ](s|ms|[cmk]?m|um|px))", re.I)


@dataclass(frozen=True)
class Layout:
    """The index of each column by its role, and the indices that make up each vector."""

    columns: Mapping[str, int]
    position: list[int]
    velocity: list[int]

    def indices(self) -> tuple[list[int], list[int]]:
        """Of the columns that hold numbers or times, and of those that hold labels."""
        numbers = [column for role, column in self.columns.items() if role not in LABELS]
        return numbers, [column for role, column in self.columns.items() if role in LABELS]


def names_a_position(headings: Sequence[str], renamed: Mapping[str, str]) -> bool:
    """Whether this row could be the header."""
    wanted = {name_and_unit(renamed[role])[0] for role in ("x", "x0") if role in renamed}
    return any(name_and_unit(h)[0] in (wanted or {"x", "x0", *_ALIASES["x"]}) for h in headings)


def columns_named(headings: Sequence[str], names: Mapping[str, str]) -> dict[str, int]:
    """For a tracker's fixed headings: the column of each role whose name is there."""
    found = {name_and_unit(heading)[0]: n for n, heading in enumerate(headings)}
    return {role: found[name] for role, name in names.items() if name in found}


def find_layout(source: str, headings: Sequence[str], renamed: Mapping[str, str]) -> Layout:
    named = {role: _named(source, headings, role, wanted) for role, wanted in renamed.items()}
    by_name: dict[str, list[int]] = {}
    for index, heading in enumerate(headings):
        if index not in named.values():
            by_name.setdefault(name_and_unit(heading)[0], []).append(index)

    columns = dict(named)
    for role in [*_ALIASES, *filter(_NUMBERED.fullmatch, by_name)]:
        aliased = [column for alias in _ALIASES.get(role, ()) for column in by_name.get(alias, [])]
        matches = by_name.get(role) or aliased
        if role in named or not matches:
            continue
        # pandas saves `frame` twice when it is both the index and a column.
        if len(matches) > 1 and not (role == "frame" and role in by_name):
            rivals = " and ".join(f"{headings[n]!r} (column {n + 1})" for n in matches)
            raise InputError(
                f"{source}: {rivals} could each be {role}. Rename one, or choose with "
                f"`columns='{role}=NAME'`."
            )
        columns[role] = matches[-1]
        if role not in by_name:
            note(f"{source}: reading column {headings[matches[0]]!r} as {role}.")
        elif role == "id" and aliased:
            note(
                f"{source}: reading column {headings[matches[0]]!r} as id. If the tracks are in "
                f"{headings[aliased[0]]!r}, pass `columns='id={headings[aliased[0]]}'`."
            )
    return _with_vectors(source, headings, columns)


def name_and_unit(heading: str) -> tuple[str, str | None]:
    """A heading without its case, spacing and unit, and that unit."""
    name, unit = unicodedata.normalize("NFKC", heading[:200]).strip(), None
    if match := _WITH_UNIT.fullmatch(name):
        name, unit = match[1], canonical_unit(match[match.lastindex or 0])
    return re.sub(r"[\W_]", "", name).lower(), unit


def _named(source: str, headings: Sequence[str], role: str, wanted: str) -> int:
    if role not in _ALIASES and not _NUMBERED.fullmatch(role):
        raise InputError(
            f"`columns` names {role!r}, which is not a column that swarmfield reads. "
            f"Use {', '.join(_ALIASES)}, or x0, x1, ... and v0, v1, ..."
        )
    exact = [n for n, heading in enumerate(headings) if heading.strip() == wanted]
    name = name_and_unit(wanted)[0]
    loose = [n for n, heading in enumerate(headings) if name_and_unit(heading)[0] == name]
    if len(exact or loose) != 1:
        raise InputError(
            f"{source}: `columns` takes {role} from {wanted!r}, but {len(exact or loose)} columns "
            f"have that name. Choose one of: {_listed(headings)}."
        )
    return (exact or loose)[0]


def _with_vectors(source: str, headings: Sequence[str], columns: dict[str, int]) -> Layout:
    if "x" not in columns and "x0" in columns:
        last = max(int(role[1:]) for role in columns if re.fullmatch(r"x\d+", role))
        position, velocity = ([f"{letter}{n}" for n in range(last + 1)] for letter in "xv")
    else:
        axes = [n + 1 for n, axis in enumerate("xyz") if {axis, f"v{axis}"} & columns.keys()]
        position, velocity = (axis_names(letter, max(axes, default=1)) for letter in "xv")
    if not columns.keys() & set(velocity):
        velocity = []
    if missing := [role for role in position + velocity if role not in columns]:
        raise InputError(
            f"{source}: there is no column {missing[0]!r}; the columns are {_listed(headings)}. "
            f"Rename the right one, or name it with `columns='{missing[0]}=NAME'`. For a table "
            "with no header, give the names in order, as in `columns='id,frame,x,y'`."
        )
    return Layout(columns, [columns[r] for r in position], [columns[r] for r in velocity])


def _listed(headings: Sequence[str]) -> str:
    return ", ".join(repr(h[:40]) for h in headings[:20]) + (", ..." if len(headings) > 20 else "")
