"""What the user says of any recording's positions and individuals, applied to its rows."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from swarmfield.data import Observations, coded
from swarmfield.data.coordinates import DEGREES, Coordinates, centre_of, distortion
from swarmfield.data.spare import stretched
from swarmfield.data.units import canonical_unit, is_length
from swarmfield.errors import InputError
from swarmfield.geometry import Flat
from swarmfield.io.tables.cells import as_labels
from swarmfield.notes import counted, note

Kinds = str | Mapping[str, str] | Mapping[int, str]
Scale = tuple[float, str]  # the length of one of the file's units, and the unit of that length

_NUMBER = r"(\d+\.?\d*(?:e[+-]?\d+)?|\.\d+)"
_SCALE = re.compile(rf"\s*{_NUMBER}\s*(?:px|pixels?)?\s*=\s*{_NUMBER}\s*([^\W\d][\w ]*)", re.I)
_SLIGHT_DISTORTION = 0.005
_THE_REST = "*"


def parse_scale(text: str) -> Scale:
    if found := _SCALE.fullmatch(str(text)):
        pixels, length, unit = float(found[1]), float(found[2]), canonical_unit(found[3])
        if pixels and 0 < length / pixels < math.inf and unit:
            return length / pixels, unit
    raise InputError(
        f"`scale` is {text!r}. Give a length in the file's own unit and what it measures, as in "
        "`scale='412=30 cm'`."
    )


def parse_missing(code: str | float | Sequence[float]) -> tuple[float, ...]:
    try:
        parts = code.strip("() ").split(",") if isinstance(code, str) else np.ravel(code)
        values = tuple(map(float, parts))
    except (TypeError, ValueError):
        values = ()
    if not values or not all(map(math.isfinite, values)):
        raise InputError(
            f"`missing` is {code!r}. Give the position that means lost, as in `missing='0,0'`."
        )
    return values


def parse_kinds(kinds: Kinds) -> dict[str, str]:
    if isinstance(kinds, str):
        pairs = [entry.rpartition("=")[::2] for entry in kinds.split(",")]
    else:
        items = kinds.items() if hasattr(kinds, "items") else ()
        pairs = [(str(name), str(kind)) for name, kind in items]
    named = {name.strip(): kind.strip() for name, kind in pairs}
    if not pairs or len(named) < len(pairs) or not all([*named, *named.values()]):
        raise InputError(
            f"`kinds` is {kinds!r}. Give each id once with its kind, and * for the rest, as in "
            "`kinds='15=dog,*=sheep'`."
        )
    return named


def with_given_kinds(rows: Observations, kinds: Mapping[str, str]) -> Observations:
    """Those that are not named keep the kind that the file gives them, unless `*` has one."""
    if rows.id is None:
        raise InputError(f"{rows.source} has no ids. Drop `kinds`, or add an id column.")
    ids = [str(name) for name in rows.id.categories]
    if unknown := sorted(kinds.keys() - {*ids, _THE_REST}):
        listed = ", ".join(repr(name[:40]) for name in ids[:20]) + ", ..." * (len(ids) > 20)
        raise InputError(
            f"{rows.source}: `kinds` names the id {unknown[0]!r}, and its ids are {listed}."
        )
    rest = kinds.get(_THE_REST)
    given = np.array([*(kinds.get(name, rest) for name in ids), rest], object)[rows.id.codes]
    if (unnamed := pd.isna(given)).any() and rows.kind is not None:
        given[unnamed] = np.asarray(rows.kind, object)[unnamed]
    elif unnamed.any():
        note(f"{rows.source}: the ids that `kinds` leaves out get the kind 'other'.")
        given[unnamed] = "other"
    codes, names = pd.factorize(given)
    labels = as_labels(names)
    return replace(rows, kind=coded(np.append(labels.codes, -1)[codes], labels.categories))


def calibrated(rows: Observations, y_down: bool, scale: Scale | None) -> Observations:
    """The rows in metres if they were in degrees, and else scaled and with y upwards."""
    if y_down and rows.positions.shape[1] < 2:
        raise InputError(f"{rows.source} has no y axis. Drop `y_down`.")
    if rows.units.length == DEGREES:
        if y_down or scale:
            raise InputError(
                f"{rows.source} holds longitude and latitude, which are projected to metres. "
                "Drop `y_down` and `scale`."
            )
        return _projected(rows)
    if not (y_down or scale):
        return rows
    factor, unit = scale or (None, rows.units.length)
    if factor and is_length(own := rows.units.length or ""):
        note(f"{rows.source} states lengths in {own}, and `scale` makes each {factor:.6g} {unit}.")
    coordinates, spare = Coordinates(y_down, factor), stretched(rows.spare, factor or 1.0)
    return replace(
        rows,
        positions=coordinates.from_file(rows.positions),
        velocities=None if rows.velocities is None else coordinates.scaled(rows.velocities),
        units=replace(rows.units, length=unit),
        coordinates=coordinates,
        spare=tuple(replace(each, y_down=y_down, scale=scale) for each in spare),
    )


def _projected(rows: Observations) -> Observations:
    beyond = rows.seen & (np.abs(rows.positions[:, :2]) > (360, 90)).any(axis=1)
    if beyond.any():
        row = int(beyond.argmax())
        longitude, latitude = rows.positions[row, :2]
        raise InputError(
            f"{rows.source}, {rows.place(row)}: longitude {longitude:.10g} and latitude "
            f"{latitude:.10g} are no place on Earth. Give decimal degrees, check that the two are "
            "not swapped, or pass `missing` if this is a code for a lost fix."
        )
    longitude, latitude = origin = centre_of(rows.positions[rows.seen])
    coordinates = Coordinates(origin=origin)
    metres = np.where(rows.seen[:, None], coordinates.from_file(rows.positions), np.nan)
    words = (
        f"{rows.source}: degrees are projected to metres east and north of longitude "
        f"{longitude:g}, latitude {latitude:g}."
    )
    excess = distortion(metres[rows.seen])
    if far := int((excess > _SLIGHT_DISTORTION).sum()):
        words += (
            f" At {counted(far, 'position')} far from there, a step may come out up to "
            f"{excess.max():.1%} too long. Read distant regions separately."
        )
    note(words)
    units = replace(rows.units, length="m")
    return replace(rows, positions=metres, units=units, coordinates=coordinates)


def in_its_plane(rows: Observations) -> Observations:
    """A recording whose z never varies, in 2-D: a simulation would otherwise leave the plane."""
    if rows.positions.shape[1] != 3 or rows.time is None or rows.space not in (None, Flat()):
        return rows
    z, given = rows.positions[rows.seen, 2], rows.velocities
    if np.ptp(z) or (given is not None and np.nan_to_num(given[rows.seen, 2]).any()):
        return rows
    trial = np.zeros(len(z)) if rows.trial is None else rows.trial.codes[rows.seen]
    lasting = (pd.Series(rows.time[rows.seen]).groupby(trial).nunique() > 1).any()
    if not (lasting and np.ptp(rows.positions[rows.seen, :2], axis=0).any()):
        return rows  # states for a law in three dimensions
    note(f"{rows.source}: z is {z[0]:g} throughout, so the tracks are read in 2-D.")
    return replace(
        rows,
        positions=np.where(rows.seen[:, None], rows.positions[:, :2], np.nan),
        velocities=None if given is None else given[:, :2],
        coordinates=replace(rows.coordinates, z=float(z[0])),
    )
