"""Files that people try, which hold no table of tracks, and what to export instead."""

import re

from swarmfield.errors import InputError
from swarmfield.io.arrays.stores import is_hdf5, store
from swarmfield.io.formats import File

_TRACK_IT = "Track it first, and give the tracker's export"
_BY_START = {
    rb"\xd0\xcf\x11\xe0": ("an old Excel workbook", "Save it as xlsx or CSV"),
    rb"(?s)....ftyp|RIFF....AVI |\x1a\x45\xdf\xa3": ("a video", _TRACK_IT),
    rb"II\*\0|MM\0\*|\x89PNG|\xff\xd8\xff": ("an image", _TRACK_IT),
    rb"SQLite format 3": ("a database", "Export its table of tracks as CSV"),
}
_BY_ENTRY = {
    "tracks_json": ("a SLEAP project", "In SLEAP, export an analysis h5 or CSV"),
    "ImarisVersion": ("an Imaris image", "In Imaris, export the statistic Position"),
}


def refuse_if_known(file: File) -> None:
    found = [advice for start, advice in _BY_START.items() if re.match(start, file.start)]
    if is_hdf5(file):
        found += [advice for entry, advice in _BY_ENTRY.items() if entry in store(file)]
    for what, remedy in found:
        raise InputError(f"{file} is {what}, which swarmfield does not read. {remedy}.")


def refuse_if_markup(file: File) -> None:
    """For text that no tracker's reader has claimed."""
    start = file.start.lstrip(b"\xef\xbb\xbf \r\n\t")
    if root := re.match(rb"(?:<[?!][^>]*>\s*)+<([\w:.-]+)|<(html|gpx|kml|root)\b", start):
        what = f"XML, of the type {(root[1] or root[2]).decode()[:40]!r}"
    elif re.match(rb'(\[\s*)*\{\s*"[^"]*"\s*:|\[\s*\[\s*[-\d\[]', start):
        what = "JSON"
    else:
        return
    raise InputError(
        f"{file} is {what}, in a layout that swarmfield does not read. Export the tracks as CSV, "
        "with columns such as time, id, x and y."
    )
