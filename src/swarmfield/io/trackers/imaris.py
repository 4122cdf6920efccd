"""Imaris's statistic Position. `ID` is the spot, and `TrackID`, or earlier `Parent`, its track."""

from dataclasses import replace

from swarmfield.data import Observations
from swarmfield.io.formats import File, Format, ReadOptions
from swarmfield.io.tables import headers, text
from swarmfield.io.tables.data_frame import stated_unit
from swarmfield.io.tables.headings import name_and_unit

_NAMES = {"positionx", "positiony", "id"}
_TRACKS, _CLOCKS = ("trackid", "parent"), ("timeindex", "time", "birth")


def _header(file: File) -> headers.Header | None:
    def fits(names: list[str]) -> bool:
        marks = (_TRACKS, _CLOCKS, ("unit", "category", "collection"))
        return {*names} >= _NAMES and all({*names} & {*each} for each in marks)

    return headers.header_where(file, fits)


def read(file: File, options: ReadOptions) -> Observations:
    header = headers.require_header(file, _header(file), "Position X, Time, TrackID and ID")
    named = dict(zip(header.names, map(str.strip, header.headings), strict=True))
    track, clock = (next(named[n] for n in names if n in named) for names in (_TRACKS, _CLOCKS))
    usual = {axis: named[f"position{axis}"] for axis in "xyz" if f"position{axis}" in named}
    # Without a unit, its Time is the number of the frame.
    usual |= {"id": track, "time" if name_and_unit(clock)[1] else "frame": clock}
    chosen = replace(options, headings={**usual, **options.headings})
    rows, cells = text.read_with(file, chosen, header, "unit")
    units = replace(rows.units, length=rows.units.length or stated_unit(cells.get("unit")))
    return replace(rows, units=units, point="centre of the object")


FORMAT = Format(priority=108, recognises=_header, read=read, columns=True, data_frames=True)
