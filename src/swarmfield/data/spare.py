"""The columns that reading had no use for, set aside in case they are later named as inputs.

They stay as the file had them, so that they cost no time and cause no error until then. A row of
Tracks finds its cells by `input_row`, so selecting and resampling rows leave them alone.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from swarmfield.arrays import Ints

MOST_SPARE = 100  # columns of one table


@dataclass(frozen=True, eq=False)
class Sheet:
    """Columns of one table, by their index among its headings."""

    source: str
    headings: Sequence[str]
    columns: Mapping[int, pd.Series]
    lines_above: int | None = None  # of the first row, in a text file
    decimal_comma: bool = False
    cut: bool = False  # whether columns past the limit were dropped

    def place(self, row: int) -> str:
        above = self.lines_above
        return f"row {row + 1}" if above is None else f"line {above + row + 1}"


@dataclass(frozen=True, eq=False)
class Spare:
    """What is set aside for a run of input rows, and what has been done to their positions."""

    source: str
    count: int  # of input rows
    table: Sheet | None = None
    rows_a_line: int = 1  # a wide table has all the particles of a frame on one line
    study: Sheet | None = None  # the conditions in the study that lists the recording
    study_row: int = 0
    length_unit: str | None = None  # the file's own
    time_unit: str | None = None
    length: float = 1.0  # the factor on its lengths
    time: float = 1.0
    y_down: bool = False
    scale: tuple[float, str] | None = None  # as the user gave it, with its unit


def stretched(spare: Sequence[Spare], length: float, time: float = 1.0) -> tuple[Spare, ...]:
    return tuple(replace(s, length=s.length * length, time=s.time * time) for s in spare)


def by_recording(spare: Sequence[Spare], input_row: Ints) -> Iterator[tuple[Spare, Ints, Ints]]:
    """Each part that has some of these rows, their places in `input_row`, and its own numbers."""
    starts = np.cumsum([0, *(part.count for part in spare)])
    owner = np.searchsorted(starts, input_row, side="right") - 1
    order = np.argsort(owner, kind="stable")
    edges = np.searchsorted(owner[order], np.arange(len(starts)))
    for part, start, first, last in zip(spare, starts, edges, edges[1:], strict=False):
        if last > first:
            yield part, order[first:last], input_row[order[first:last]] - start
