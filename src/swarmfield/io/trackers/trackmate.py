"""TrackMate's table of spots. Under its keys may come rows of names, short names and units."""

from dataclasses import replace

import numpy as np

from swarmfield.data import Observations
from swarmfield.io.formats import File, Format, ReadOptions
from swarmfield.io.tables import data_frame, text
from swarmfield.io.tables.cells import as_labels
from swarmfield.io.tables.headings import Layout, columns_named, find_layout
from swarmfield.notes import note

# ID is the spot, which no other row shares.
_KEYS = {"id": "trackid", "time": "positiont", "frame": "frame"}
_KEYS |= {axis: f"position{axis}" for axis in "xyz"}
_UNLINKED = ("\N{LATIN SMALL LETTER O WITH STROKE}", "\N{REPLACEMENT CHARACTER}", "?", "None")


def _header(file: File) -> text.Header | None:
    return text.header_with(file, "positionx", "positiony", "positiont")


def read(file: File, options: ReadOptions) -> Observations:
    if options.names:
        return text.read(file, options)
    header = text.require_header(file, _header(file), "POSITION_X, POSITION_Y and POSITION_T")
    for row in text.rows_below(file, header)[:3]:
        if any(map(text.is_number, row.headings)):
            break
        joined = text.with_units_row(file, header)
        header = replace(joined, lines_above=row.lines_above)
    columns = columns_named(header.headings, _KEYS)
    if options.headings:
        usual = {role: header.headings[index] for role, index in columns.items()}
        chosen = find_layout(str(file), header.headings, usual | dict(options.headings)).columns
        columns = {role: chosen[role] for role in (*usual, *options.headings)}
    layout = Layout(columns, [columns[axis] for axis in "xyz" if axis in columns], [])
    rows = data_frame.observations(text.load(file, header, *layout.indices()), layout, options)
    if rows.id is not None:
        linked = rows.id.remove_categories([n for n in _UNLINKED if n in rows.id.categories])
        rows = replace(rows, id=as_labels(linked))
    if "z" in columns and not np.any(rows.positions[rows.seen, 2]):
        note(f"{file}: z is 0 throughout, so the tracks are read in 2-D.")
        rows = replace(rows, positions=rows.positions[:, :2])
    return replace(rows, point="spot centre")


FORMAT = Format(priority=100, recognises=_header, read=read, columns=True)
