"""Tables that hold no positions, such as a study or a schedule."""

from collections.abc import Callable, Collection

import numpy as np
import pandas as pd

from swarmfield.arrays import Ints
from swarmfield.data.spare import Sheet
from swarmfield.io.formats import File
from swarmfield.io.tables import text
from swarmfield.io.tables.cells import Table
from swarmfield.io.tables.data_frame import with_index_as_columns
from swarmfield.io.tables.headers import Header, head, is_number, splits


def best_header(file: File, fits: Callable[[Header], bool]) -> Header | None:
    """Of the lines that fit, the one that looks least like a title or a row."""

    def merit(way: Header) -> tuple[bool, bool, int, int]:
        worded = not any(map(is_number, way.headings))
        return worded, way.delimiter != " ", sum(map(bool, way.names)), way.lines_above

    ways = (way for number, line in enumerate(head(file)) for way in splits(line, number))
    return max(filter(fits, ways), key=merit, default=None)


def from_text(file: File, header: Header, labels: Collection[int] = ()) -> Sheet:
    """Every cell stays as typed. A comma in one of the `labels` is never a decimal mark."""
    every = range(len(header.headings))
    return text.load(file, header, [n for n in every if n not in labels], every).sheet()


def from_frame(source: str, frame: pd.DataFrame) -> Sheet:
    frame = with_index_as_columns(frame).reset_index(drop=True)
    return Table(source, [str(name) for name in frame.columns], {}, whole=frame).sheet()


def filled_rows(sheet: Sheet) -> Ints:
    texts = (column.astype("string").fillna("").str.strip() for column in sheet.columns.values())
    return np.flatnonzero(np.any([(each != "").to_numpy(bool) for each in texts], axis=0))


def is_row_number(heading: str) -> bool:
    """What pandas calls its own index when it reads a table back."""
    return heading.startswith("Unnamed: ")
