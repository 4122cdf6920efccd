"""A run's states as they are made, kept in a file or in memory, and read back in a table's order.

Trials advance together, but a table lists them one after another. On disk the spool is a file with
no name, so that nothing of it outlasts a kill.
"""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import IO

import numpy as np

from swarmfield.arrays import Floats, Ints, run_starts
from swarmfield.data import Tracks, assemble
from swarmfield.dynamics.starts import rows_like
from swarmfield.errors import InputError
from swarmfield.files import nearest_folder, unwritable

MOST_ROWS = 50_000_000  # in memory
_BLOCK_ROWS = 2**18


class Spool:
    """It holds (outputs, rows of `start`, order x d)."""

    def __init__(self, start: Tracks, elapsed: Floats, order: int, file: IO[bytes]) -> None:
        self.start, self.elapsed, self._file = start, elapsed, file
        self._width = order * start.dimension
        self._reached = np.zeros(len(start), dtype=np.int64)  # the last output of each row
        self.put(0, np.arange(len(start)), start.states(order))

    def put(self, output: int, rows: Ints, states: Floats) -> None:
        """For rising rows. Whatever they had after this output is forgotten."""
        edges = np.flatnonzero(run_starts(rows - np.arange(len(rows))))
        for first, part in zip(rows[edges], np.split(states, edges[1:]), strict=True):
            self._seek(output, int(first))
            self._file.write(np.ascontiguousarray(part, dtype=np.float64).data)
        self._reached[rows] = output

    def whole(self) -> Tracks:
        return self._tracks(range(len(self.start)), range(len(self.elapsed)))

    def blocks(self) -> Iterator[Tracks]:
        """Several short trials at a time, or some frames of a long one."""
        edges, outputs = np.append(self.start.frame_starts, len(self.start)), len(self.elapsed)
        first = 0
        while first < len(self.start):
            fitting = np.searchsorted(edges, first + _BLOCK_ROWS // outputs, side="right") - 1
            rows = range(first, int(edges[max(fitting, np.searchsorted(edges, first) + 1)]))
            at_once = max(1, _BLOCK_ROWS // len(rows))
            reached = int(self._reached[rows.start : rows.stop].max()) + 1
            for output in range(0, reached, at_once):
                yield self._tracks(rows, range(output, min(output + at_once, reached)))
            first = rows.stop

    def _seek(self, output: int, row: int) -> None:
        self._file.seek(8 * self._width * (output * len(self.start) + row))

    def _tracks(self, rows: range, outputs: range) -> Tracks:
        # The memory is that of the start, and a table holds the past in its earlier rows.
        lasting = {name: v for name, v in self.start.columns.items() if name != "memory"}
        start = replace(self.start, columns=lasting)
        states = np.empty((len(outputs), len(rows), self._width))
        for output, part in zip(outputs, states, strict=True):
            self._seek(output, rows.start)
            stored = np.frombuffer(self._file.read(part.nbytes))
            part.ravel()[: len(stored)] = stored
            part[self._reached[rows.start : rows.stop] < output] = np.nan
        origin = np.tile(np.arange(rows.start, rows.stop), len(outputs))
        found = rows_like(start, origin, states.reshape(len(origin), -1))
        time = np.repeat(self.elapsed[outputs], len(rows)) + start.time[origin]
        tracks = assemble(replace(found, source="The simulation", time=time), start.space)
        return replace(tracks, has_trials=start.has_trials, input_row=np.arange(len(tracks)))


@contextmanager
def storage(out: Path) -> Iterator[IO[bytes]]:
    try:
        with tempfile.TemporaryFile(dir=nearest_folder(out)) as file:
            yield file
    except OSError as error:
        raise unwritable(out, error) from error


def require_room(particles: int, outputs: int, width: int, out: Path | None) -> None:
    rows = particles * (outputs + 1)
    request = f"{particles:,} particles at {outputs + 1:,} times"
    fewer = "Raise `every`, or lower `until` or `particles`"
    if max(particles, outputs) > MOST_ROWS:
        raise InputError(
            f"{request} are more than the {MOST_ROWS:,} of each that a run can hold. {fewer}."
        )
    if out is None and rows > MOST_ROWS:
        raise InputError(
            f"{request} make more than {MOST_ROWS:,} rows, which is the most held in memory. "
            f"{fewer}; or give `out`, to write them to a file."
        )
    if out is None:
        return
    needed = rows * width * (8 + (20 if out.suffix.lower() == ".csv" else 8))
    if needed > (free := shutil.disk_usage(nearest_folder(out)).free):
        raise InputError(
            f"{request} need about {needed / 1e9:,.1f} GB while {out} is written, and its disk has "
            f"{free / 1e9:,.1f} GB free. {fewer}."
        )
