"""Which column is which, from the headings that people write."""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import product

from swarmfield.data import axis_names
from swarmfield.data.units import canonical_unit, is_length
from swarmfield.errors import InputError
from swarmfield.io.formats import require_dimensions
from swarmfield.notes import note

LABELS = ("trial", "id", "kind")
SAMPLE = "sample"  # numbers the draws of a forecast
UNIT = "lengthunit"  # the same in every row
HEMISPHERES = {"lon": "ew", "lat": "ns"}  # columns that hold the sign of a coordinate as a letter


def _joined(*parts: str) -> str:
    """Every name made of one word from each part, in which ? stands for none."""
    return " ".join(map("".join, product(*map(str.split, parts)))).replace("?", "")


_DEGREES = "? gps location decimal wgs84", "? deg degrees dd decimal wgs84"
_CALIBRATED = "um \N{GREEK SMALL LETTER MU}m micron microns nm"
_NUMBERS = "id no nr num number index idx"
_ALIASES = {
    "trial": "trialid run replicate",
    "time": "t timestamp datetime seconds",
    "date": "",
    "frame": "frameidx frameid framenumber",
    "id": "trackid track particle particleid individual agentid fishid",
    "kind": "species",
    **{axis: f"pos{axis} position{axis} {axis}pos" for axis in "xyz"},
    **{f"v{axis}": f"vel{axis} velocity{axis}" for axis in "xyz"},
    "lon": _joined(_DEGREES[0], "lon long lng longitude", _DEGREES[1]),
    "lat": _joined(_DEGREES[0], "lat latitude", _DEGREES[1]),
}
# These count only where a table has none of the above.
_RARER = {
    "time": "trialtime timeofday hour datetimeutc timestamputc timeutc "
    + _joined("acquisition fix gps utc gmt", "time"),
    "date": "dateutc",
    "frame": "frameindex frameno framenr framenum",
    "id": "trackn animal collar individuallocalidentifier tracklet trajectory "
    + _joined("track tracklet trajectory animal individual person pedestrian cell", _NUMBERS)
    + " objectid collarid tagid deviceid birdid",
    **{
        axis: f"{axis}center {axis}centre center{axis} centre{axis} centroid{axis} {axis}coord "
        f"{axis}coordinate {_joined(axis, _CALIBRATED)} "
        + {"x": "easting", "y": "northing", "z": ""}[axis]
        for axis in "xyz"
    },
}
# Rows that differ in one of these may not have been filmed together.
_SEPARATING = _joined(
    "video movie clip recording session experiment sequence scene well fov arena tank dish file",
    f"? name file path {_NUMBERS}",
)
_NAMES = {
    role: {role, *f"{names} {_RARER.get(role, '')}".split()} for role, names in _ALIASES.items()
}
_POSITIONS = {"x0", *_NAMES["x"], *_NAMES["lon"]}
_KNOWN = set().union(*_NAMES.values())
_AS_TYPED = (*LABELS, SAMPLE, UNIT, *HEMISPHERES.values())
_NUMBERED = re.compile(r"[xv](0|[1-9]\d{0,8})")
_WITH_UNIT = re.compile(r"(.+?)\s*(?:\((.*)\)|\[(.*)\]|/(.+)|[_ ](s|ms|[cmk]?m|um|px))", re.I)


@dataclass(frozen=True)
class Layout:
    """The index of each column by its role, and of the columns whose role only the rows tell."""

    columns: Mapping[str, int]
    position: list[int]
    velocity: list[int]
    in_degrees: bool = False
    twins: Mapping[int, str] = field(default_factory=dict)  # which repeat the heading of a role
    tracks: int | None = None  # which may name the tracks, if the column of ids numbers the rows
    separating: Sequence[int] = ()  # which may name trials

    def indices(self) -> tuple[list[int], list[int]]:
        """Of the columns that hold numbers or times, and of those that hold labels."""
        roles = {**self.twins, **{column: role for role, column in self.columns.items()}}
        labels = [n for n, role in roles.items() if role in _AS_TYPED]
        others = [*self.separating, *([] if self.tracks is None else [self.tracks])]
        return sorted(roles.keys() - set(labels)), [*labels, *others]


def names_a_position(headings: Sequence[str], renamed: Mapping[str, str]) -> int | None:
    """If this row could be the header, the column of its first coordinate."""
    wanted = {name_and_unit(renamed[role])[0] for role in ("x", "x0", "lon") if role in renamed}
    names = (name_and_unit(heading)[0] for heading in headings)
    return next((n for n, name in enumerate(names) if name in (wanted or _POSITIONS)), None)


def names_a_clock(names: Sequence[str]) -> bool:
    return any(n in names for role in ("time", "frame") for n in (role, *_ALIASES[role].split()))


def column_of(source: str, headings: Sequence[str], role: str) -> int | None:
    """The column with a role's own name or, failing that, with another usual name for it."""
    names = [name_and_unit(heading)[0] for heading in headings]
    found = [n for n, name in enumerate(names) if name == role]
    found = found or [n for n, name in enumerate(names) if name in _ALIASES[role].split()]
    if len(found) > 1:
        rivals = listed([headings[n] for n in found])
        raise InputError(f"{source}: {rivals} could each be {role}. Keep one of them.")
    return next(iter(found), None)


def known_names(names: Sequence[str]) -> int:
    return len(_KNOWN.intersection(names))


def columns_named(headings: Sequence[str], names: Mapping[str, str]) -> dict[str, int]:
    """For a tracker's fixed headings: the column of each role whose name is there."""
    found = {name_and_unit(heading)[0]: n for n, heading in enumerate(headings)}
    return {role: found[name] for role, name in names.items() if name in found}


def find_layout(source: str, headings: Sequence[str], renamed: Mapping[str, str]) -> Layout:
    """In `renamed`, an empty name says that the table has no column for that role."""
    matches = {role: _named(source, headings, role, wanted) for role, wanted in renamed.items()}
    taken = {column for found in matches.values() for column in found}
    by_name: dict[str, list[int]] = {}
    for index, heading in enumerate(headings):
        if index not in taken:
            by_name.setdefault(name_and_unit(heading)[0], []).append(index)

    def called(names: str) -> list[int]:
        return [column for name in dict.fromkeys(names.split()) for column in by_name.get(name, [])]

    for unit in _CALIBRATED.split() if called("z") else ():  # z then counts slices
        if all(called(axis + unit) for axis in "xyz"):
            matches = {axis: called(axis + unit) for axis in "xyz"} | matches
    for role in [*_ALIASES, *filter(_NUMBERED.fullmatch, by_name)]:
        found = called(role) or called(_ALIASES.get(role, ""))
        # Beside frames, such a column as time_of_day more often describes the whole recording.
        sure = role == "time" and called(f"frame {_ALIASES['frame']}")
        matches.setdefault(role, found or ([] if sure else called(_RARER.get(role, ""))))
    if matches["time"] and "date" not in renamed:  # "GMT Date" belongs with "GMT Time"
        paired = name_and_unit(headings[matches["time"][0]])[0].replace("time", "date", 1)
        matches["date"] = ("date" in paired and called(paired)) or matches["date"]
    matches = _one_kind_of_position(source, matches, renamed, written=bool(called(UNIT)))

    columns: dict[str, int] = {}
    twins: dict[int, str] = {}
    for role, found in filter(lambda match: match[1], matches.items()):
        columns[role], *repeats = _rivals_settled(source, headings, role, found)
        twins |= dict.fromkeys(repeats, role)
        heading = headings[columns[role]]
        if role not in renamed and name_and_unit(heading)[0] != role:
            note(f"{source}: reading column {heading!r} as {role}.")
    for role in (SAMPLE, UNIT) if "id" in columns else (UNIT,):
        if len(called(role)) == 1:
            [columns[role]] = called(role)
    position, velocity, in_degrees = _vectors(source, headings, columns)
    for index, heading in enumerate(headings) if in_degrees else ():
        if (letters := re.sub(r"[\W_]", "", heading.lower())) in HEMISPHERES.values():
            columns[letters] = index
    rivals = called(f"{_ALIASES['id']} {_RARER['id']} parent") if called("id") else []
    tracks = rivals[0] if rivals and "id" not in renamed else None
    separating = [] if "trial" in renamed else called(_SEPARATING)
    return Layout(columns, position, velocity, in_degrees, twins, tracks, separating)


def name_and_unit(heading: str) -> tuple[str, str | None]:
    """A heading without its case, spacing and unit, and that unit."""
    name, unit = unicodedata.normalize("NFKC", heading[:200]).strip(), None
    if match := _WITH_UNIT.fullmatch(name):
        name, unit = match[1], canonical_unit(match[match.lastindex or 0])
    name = re.sub(r"[\W_]", "", name).lower()
    calibrated = name[:1] in ("x", "y", "z") and name[1:] in _CALIBRATED.split()
    return name, canonical_unit(name[1:]) if calibrated else unit


def rivalry(source: str, headings: Sequence[str], role: str, columns: Sequence[int]) -> InputError:
    rivals = " and ".join(f"{headings[n]!r} (column {n + 1})" for n in columns[:5])
    return InputError(
        f"{source}: {rivals} could each be {role}. Rename one, or choose with "
        f"`columns='{role}=NAME'`."
    )


def listed(headings: Sequence[str]) -> str:
    return ", ".join(repr(h[:40]) for h in headings[:20]) + (", ..." if len(headings) > 20 else "")


def _named(source: str, headings: Sequence[str], role: str, wanted: str) -> list[int]:
    if role not in _ALIASES and not _NUMBERED.fullmatch(role):
        raise InputError(
            f"`columns` names {role!r}, which is not a column that swarmfield reads. "
            f"Use {', '.join(_ALIASES)}, or x0, x1, ... and v0, v1, ..."
        )
    if not wanted and "" not in headings:
        return []
    exact = [n for n, heading in enumerate(headings) if heading.strip() == wanted]
    name = name_and_unit(wanted)[0]
    loose = [n for n, heading in enumerate(headings) if name_and_unit(heading)[0] == name]
    if not exact and len(loose) != 1:
        raise InputError(
            f"{source}: `columns` takes {role} from {wanted!r}, but {len(loose)} columns have "
            f"that name. Choose one of: {listed(headings)}."
        )
    return exact or loose


def _one_kind_of_position(
    source: str, matches: dict[str, list[int]], renamed: Mapping[str, str], written: bool
) -> dict[str, list[int]]:
    """Degrees are used if the user asks for them, or if there is nothing else."""
    plain = matches["x"] or matches.get("x0")
    if {"lon", "lat"} & renamed.keys() or (matches["lon"] and not plain):
        # A z beside an x that is not used is an accelerometer's.
        return matches | {axis: [] for axis in ("xyz" if plain and "z" not in renamed else "xy")}
    if matches["lon"] and matches["lat"] and "x" not in renamed and not written:
        note(
            f"{source}: the positions are x and y. To use longitude and latitude instead, name "
            "them, as in `columns='lon=NAME,lat=NAME'`."
        )
    return matches | {"lon": [], "lat": []}


def _rivals_settled(source: str, headings: Sequence[str], role: str, found: list[int]) -> list[int]:
    """The column of a role, and then any with the same heading, as pandas saves an index."""
    calibrated = [n for n in found if is_length(name_and_unit(headings[n])[1] or "")]
    if role in ("x", "y", "z") and len(calibrated) == 1:
        return calibrated
    if len({name_and_unit(headings[n]) for n in found}) > 1:
        raise rivalry(source, headings, role, found)
    return found[::-1]


def _vectors(
    source: str, headings: Sequence[str], columns: dict[str, int]
) -> tuple[list[int], list[int], bool]:
    """The columns of the position and of the velocity, and whether the position is in degrees."""
    plane = {name_and_unit(headings[columns[a]])[0]: a for a in "xy" if a in columns}
    if all(_NAMES[role] & plane.keys() for role in ("lon", "lat")):  # given as x and y
        for role in ("lon", "lat"):
            columns[role] = columns.pop(plane[min(_NAMES[role] & plane.keys())])
    in_degrees = "lon" in columns or "lat" in columns
    if in_degrees:
        position = ["lon", "lat", "z"] if "z" in columns else ["lon", "lat"]
        velocity = axis_names("v", len(position))
    elif "x" not in columns and "x0" in columns:
        count = 1 + max(int(role[1:]) for role in columns if re.fullmatch(r"x\d+", role))
        require_dimensions(source, count)
        position, velocity = ([f"{letter}{n}" for n in range(count)] for letter in "xv")
    else:
        axes = [n + 1 for n, axis in enumerate("xyz") if {axis, f"v{axis}"} & columns.keys()]
        position, velocity = (axis_names(letter, max(axes, default=1)) for letter in "xv")
    if not columns.keys() & set(velocity):
        velocity = []
    if missing := [role for role in position + velocity if role not in columns]:
        hint = " Name degrees as lon and lat." * (missing[0] == "x")
        raise InputError(
            f"{source}: there is no column {missing[0]!r}; the columns are {listed(headings)}. "
            f"Rename the right one, or name it with `columns='{missing[0]}=NAME'`.{hint} For a "
            "table with no header, give the names in order, as in `columns='id,frame,x,y'`, or "
            "`format='mot'` if its rows are boxes."
        )
    return [columns[r] for r in position], [columns[r] for r in velocity], in_degrees
