"""The results of Fiji's Manual Tracking: `Track n°`, `Slice n°`, X and Y, in pixels.

A slice is a frame. The table of 3-D tracks has a `Timepoint` in its place, and Z in slices.
"""

from dataclasses import replace

from swarmfield.data import Observations
from swarmfield.io.formats import File, Format, ReadOptions
from swarmfield.io.tables import headers, text
from swarmfield.notes import note


def _header(file: File) -> headers.Header | None:
    return headers.header_where(file, lambda names: {"x", "y"} <= {*names} and bool(_roles(names)))


def _roles(names: list[str]) -> dict[str, int]:
    """The degree sign comes through spreadsheets as anything, so only the starts are compared."""
    starts = {"trackn": "id", "slicen": "frame", "timepoint": "frame"}
    found = {
        role: n
        for start, role in starts.items()
        for n, name in enumerate(names)
        if name.startswith(start) and len(name) <= len(start) + 3
    }
    return found if len(found) == 2 else {}


def read(file: File, options: ReadOptions) -> Observations:
    header = headers.require_header(file, _header(file), "Track n°, Slice n°, X and Y")
    usual = {role: header.headings[n].strip() for role, n in _roles(header.names).items()}
    rows = text.read(file, replace(options, headings={**usual, **options.headings}))
    if rows.positions.shape[1] == 3:
        note(f"{file}: Z counts slices, and X and Y pixels. Multiply Z by the pixels in a slice.")
    units = replace(rows.units, length=rows.units.length or "px")
    return replace(rows, units=units, point="clicked point")


FORMAT = Format(priority=106, recognises=_header, read=read, columns=True, data_frames=True)
