"""Conversion between the units of length and of time that files state."""

from dataclasses import replace
from fractions import Fraction
from typing import TypeVar

from swarmfield.data.assembly import Observations
from swarmfield.data.axes import with_vectors_changed
from swarmfield.data.spare import stretched
from swarmfield.data.tracks import Tracks, Units
from swarmfield.errors import InputError
from swarmfield.geometry import Flat, Periodic

Rows = TypeVar("Rows", Tracks, Observations)

# Exact, so that a factor such as 100 carries no rounding of its own.
_METRES = {"km": "1e3", "m": "1", "dm": "0.1", "cm": "0.01", "mm": "1e-3", "um": "1e-6"}
_METRES |= {"nm": "1e-9", "angstrom": "1e-10", "in": "0.0254", "ft": "0.3048"}
_SECONDS = {"days": "86400", "h": "3600", "min": "60", "s": "1", "ms": "1e-3", "us": "1e-6"}
_SECONDS |= {"ns": "1e-9", "ps": "1e-12", "fs": "1e-15"}
_WORDS = {
    "m": "meter metre",
    "cm": "centimeter centimetre",
    "mm": "millimeter millimetre",
    "km": "kilometer kilometre",
    "um": "micron micrometer micrometre \N{MICRO SIGN}m \N{GREEK SMALL LETTER MU}m",
    "nm": "nanometer nanometre",
    "angstrom": "\N{LATIN SMALL LETTER A WITH RING ABOVE}",
    "in": "inch inches",
    "ft": "foot feet",
    "px": "pixel",
    "s": "sec second",
    "ms": "msec millisecond",
    "us": "microsecond \N{MICRO SIGN}s \N{GREEK SMALL LETTER MU}s",
    "min": "minute",
    "h": "hr hour",
    "days": "d day",
    "frames": "frame",
}
_SPELLINGS = {
    word + plural: unit
    for unit, words in _WORDS.items()
    for word in words.split()
    for plural in ("", "s")
}


def canonical_unit(unit: str) -> str | None:
    """One spelling for each unit. An unknown one is kept, in lower case."""
    unit = unit.strip().lower()
    return _SPELLINGS.get(unit, unit) or None


def is_unit(unit: str) -> bool:
    return canonical_unit(unit) in {*_METRES, *_SECONDS, *_WORDS}


def is_length(unit: str) -> bool:
    """Whether it has a fixed size, as a pixel has not."""
    return canonical_unit(unit) in _METRES


def ratio(old: str | None, new: str | None) -> float | None:
    """How many of the new unit make one of the old, if both are known lengths or known times."""
    for sizes in (_METRES, _SECONDS):
        if old in sizes and new in sizes:
            return float(Fraction(sizes[old]) / Fraction(sizes[new]))
    return None


def converted(tracks: Rows, units: Units) -> Rows:
    """The rows in other units. A unit that either side leaves unstated stays as it is."""
    own = tracks.units
    length = _factor(tracks.source, "length", own.length, units.length)
    time = _factor(tracks.source, "time", own.time, units.time)
    if length == time == 1:
        return tracks
    space = tracks.space
    if length != 1 and type(space) is Periodic and not space.exits:
        space = Periodic([period and period * length for period in space.lengths])
    elif length != 1 and space not in (None, Flat()):
        raise InputError(
            f"{tracks.source} lies in {space}, which cannot be converted to another unit of "
            "length. Convert the positions and the geometry to that unit first."
        )
    return replace(
        tracks,
        time=None if tracks.time is None else tracks.time * time,
        positions=tracks.positions * length,
        velocities=None if tracks.velocities is None else tracks.velocities * (length / time),
        units=Units(
            own.length and (units.length or own.length), own.time and (units.time or own.time)
        ),
        space=space,
        columns=with_vectors_changed(
            tracks.columns,
            tracks.positions.shape[1],
            lambda places: places * length,
            lambda directions: directions * (length / time),
        ),
        spare=stretched(tracks.spare, length, time),
    )


def _factor(source: str, quantity: str, old: str | None, new: str | None) -> float:
    if old is None or new is None or old == new:
        return 1.0
    if (found := ratio(old, new)) is None:
        raise InputError(
            f"{source} has {quantity} in {old}, not {new}, and no factor between them is known. "
            "Convert them to one unit, or pass `fps` if one counts frames."
        )
    return found
