"""Movebank's CSV: a row for each fix of a tag, in degrees and in UTC."""

from dataclasses import replace

import numpy as np

from swarmfield.data import Observations
from swarmfield.io.formats import File, Format, ReadOptions
from swarmfield.io.tables import headers, text
from swarmfield.io.tables.headings import columns_named

_NAMES = {"time": "timestamp", "lon": "locationlong", "lat": "locationlat"}
_NAMES |= {"kind": "individualtaxoncanonicalname"}
_IDS = ("individuallocalidentifier", "individualid", "taglocalidentifier", "tagid")


def _header(file: File) -> headers.Header | None:
    return headers.header_with(file, "timestamp", "locationlong", "locationlat")


def read(file: File, options: ReadOptions) -> Observations:
    needs = "timestamp, location-long and location-lat"
    header = headers.require_header(file, _header(file), needs)
    ids = next((name for name in _IDS if name in header.names), _IDS[0])
    columns = columns_named(header.headings, _NAMES | {"id": ids})
    usual = {role: header.headings[index].strip() for role, index in columns.items()}
    if "x" in options.headings:  # such as the easting and northing that Movebank can add
        del usual["lon"], usual["lat"]
    chosen = replace(options, headings={**usual, **options.headings})
    rows, cells = text.read_with(file, chosen, header, "visible")
    if "visible" in cells:
        outliers = cells["visible"].filled().str.lower().isin(["false", "0"])
        rows = rows.without(np.asarray(outliers), "that Movebank marks as outliers")
    if rows.id is not None and not rows.id.isna().all():
        rows = rows.without(rows.id.isna(), "from a tag that was on no animal")
    kind = None if rows.kind is None or rows.kind.isna().all() else rows.kind
    return replace(rows, kind=kind, point="tag")


FORMAT = Format(priority=104, recognises=_header, read=read, columns=True, data_frames=True)
