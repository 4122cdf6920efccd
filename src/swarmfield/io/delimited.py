"""Text tables with a row for each particle and time: CSV and its kin."""

from swarmfield.data.assembly import Observations
from swarmfield.io import data_frame, text, text_body
from swarmfield.io.cells import Table
from swarmfield.io.file import File
from swarmfield.io.headings import Layout, find_layout
from swarmfield.io.options import ReadOptions


def read(file: File, options: ReadOptions) -> Observations:
    return read_under(file, text.find_header(file, options), options)


def read_under(
    file: File, header: text.Header, options: ReadOptions, more_cells: bool = False
) -> Observations:
    layout = find_layout(str(file), header.headings, options.headings)
    table = load(file, header, layout, more_cells or bool(options.names))
    return data_frame.observations(table, layout, options)


def load(file: File, header: text.Header, layout: Layout, more_cells: bool = False) -> Table:
    labels = [c.index for role, c in layout.columns.items() if role in data_frame.LABELS]
    numbers = [c.index for role, c in layout.columns.items() if role not in data_frame.LABELS]
    return text_body.load(file, header, numbers, labels, more_cells=more_cells)
