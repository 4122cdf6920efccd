"""TrackMate's table of spots. Under its keys may come rows of names, short names and units."""

from dataclasses import replace

import numpy as np
import pandas as pd

from swarmfield.data.assembly import Observations
from swarmfield.io import data_frame, delimited, text
from swarmfield.io.cells import Cells
from swarmfield.io.file import File
from swarmfield.io.headings import Layout, columns_named, find_layout
from swarmfield.io.options import ReadOptions
from swarmfield.notes import note

# ID is the spot, which no other row shares.
_KEYS = {"id": "trackid", "time": "positiont", "frame": "frame"}
_KEYS |= {axis: f"position{axis}" for axis in "xyz"}
_UNLINKED = ("\N{LATIN SMALL LETTER O WITH STROKE}", "\N{REPLACEMENT CHARACTER}", "?", "None")


def recognises(file: File) -> bool:
    return _header(file) is not None


def read(file: File, options: ReadOptions) -> Observations:
    if options.names:
        return delimited.read(file, options)
    header = text.require_header(file, _header(file), "POSITION_X, POSITION_Y and POSITION_T")
    for row in text.rows_below(file, header)[:3]:
        if any(map(text.is_number, row.headings)):
            break
        joined = text.with_units_row(file, header)
        header = replace(joined, lines_above=row.lines_above)
    columns = columns_named(header.headings, _KEYS)
    if options.headings:
        usual = {role: column.heading for role, column in columns.items()}
        chosen = find_layout(str(file), header.headings, usual | dict(options.headings)).columns
        columns = {role: chosen[role] for role in (*usual, *options.headings)}
    layout = Layout(columns, [axis for axis in "xyz" if axis in columns], [])
    rows = data_frame.observations(delimited.load(file, header, layout), layout, options)
    if rows.id is not None:
        linked = rows.id.remove_categories([n for n in _UNLINKED if n in rows.id.categories])
        rows = replace(rows, id=Cells(pd.Series(linked), str).labels())
    if "z" in columns and not np.any(rows.positions[rows.seen, 2]):
        note(f"{file}: z is 0 throughout, so the tracks are read in 2-D.")
        rows = replace(rows, positions=rows.positions[:, :2])
    return replace(rows, point="spot centre")


def _header(file: File) -> text.Header | None:
    return text.header_where(
        file, lambda names: {"positionx", "positiony", "positiont"} <= set(names)
    )
