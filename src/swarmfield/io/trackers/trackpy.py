"""trackpy's linked features, saved from pandas: y before x, in pixels, with no frame rate."""

from dataclasses import replace

from swarmfield.data import Observations
from swarmfield.io.formats import File, Format, ReadOptions
from swarmfield.io.tables import headers, text

_NAMES = {"y", "x", "mass", "frame", "particle"}
_MEASURES = {"ecc", "signal", "rawmass", "ep"}  # a mass alone could be any simulation's


def recognises(file: File) -> bool:
    return bool(headers.header_where(file, lambda n: set(n) >= _NAMES and bool(_MEASURES & set(n))))


def read(file: File, options: ReadOptions) -> Observations:
    rows = text.read(file, replace(options, headings={"id": "particle", **options.headings}))
    units = replace(rows.units, length=rows.units.length or "px")
    return replace(rows, units=units, point="feature centre")


FORMAT = Format(priority=110, recognises=recognises, read=read, columns=True)
