"""A run's states as they are made, kept in a file or in memory, and read back in a table's order.

Trials advance together, but a table lists them one after another. On disk the spool is a file with
no name, so that nothing of it outlasts a kill.
"""

import bisect
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import IO

import numpy as np

from swarmfield.arrays import Floats, Ints, run_starts
from swarmfield.data import Tracks, assemble
from swarmfield.data.inputs import CLOCK
from swarmfield.dynamics.starts import rows_like
from swarmfield.errors import InputError
from swarmfield.files import nearest_folder, unwritable

MOST_ROWS = 50_000_000  # in memory
_BLOCK_ROWS = 2**18


class Spool:
    """A line for each particle that is there: its row in `start`, its state, and its `inputs`."""

    def __init__(
        self,
        start: Tracks,
        elapsed: Floats,
        order: int,
        inputs: Sequence[str],
        file: IO[bytes],
        most: float = np.inf,
    ) -> None:
        self._start, self._elapsed, self._inputs, self._file = start, elapsed, inputs, file
        self._width = 1 + order * start.dimension + len(inputs)
        self._fullest = np.zeros(start.frame_count, dtype=np.int64)  # of each trial
        # For each `put`: its output, its first line, its count, and its first and last row.
        self._entries: list[tuple[int, int, int, int, int]] = []
        self.lines, self._most = 0, most

    def put(self, output: int, rows: Ints, values: Floats) -> None:
        if not len(rows):
            return
        if self.lines + len(rows) > self._most:  # those who come and go cannot be counted ahead
            raise InputError(
                f"The run makes more than {MOST_ROWS:,} rows, which is the most held in memory. "
                "Raise `every`, or give `out`, to write them to a file."
            )
        lines = np.column_stack([rows, values])
        if (rows[1:] < rows[:-1]).any():
            lines, rows = lines[np.argsort(rows)], np.sort(rows)
        self._file.seek(8 * self._width * self.lines)
        self._file.write(np.ascontiguousarray(lines, dtype=np.float64).data)
        self._entries.append((output, self.lines, len(rows), rows[0], rows[-1]))
        self.lines += len(rows)
        trials = self._start.frame_of_row[rows]
        firsts = np.flatnonzero(run_starts(trials))
        counts = np.diff(firsts, append=len(rows))
        self._fullest[trials[firsts]] = np.maximum(self._fullest[trials[firsts]], counts)

    def rewind(self, lines: int) -> None:
        """Forget all that was put since there were so many lines."""
        del self._entries[bisect.bisect_left(self._entries, lines, key=lambda entry: entry[1]) :]
        self.lines = lines

    def whole(self) -> Tracks:
        return self._tracks(np.array(self._entries), range(len(self._start)))

    def blocks(self) -> Iterator[Tracks]:
        """Several short trials at a time, or some frames of a long one."""
        entries, outputs = np.array(self._entries), len(self._elapsed)
        entries = entries[np.argsort(entries[:, 0], kind="stable")]
        edges = np.append(self._start.frame_starts, len(self._start))
        sizes, first = np.append(0, self._fullest.cumsum()), 0
        while first < self._start.frame_count:
            fitting = np.searchsorted(sizes, sizes[first] + _BLOCK_ROWS // outputs, side="right")
            last = max(int(fitting) - 1, first + 1)
            rows = range(edges[first], edges[last])
            own = entries[(entries[:, 3] < rows.stop) & (entries[:, 4] >= rows.start)]
            at_once = max(1, _BLOCK_ROWS // max(1, sizes[last] - sizes[first]))
            for some in np.split(own, np.flatnonzero(run_starts(own[:, 0] // at_once))[1:]):
                if len(some) and len(block := self._tracks(some, rows)):
                    yield block
            first = last

    def _read(self, line: int, count: int) -> Floats:
        self._file.seek(8 * self._width * int(line))
        return np.frombuffer(self._file.read(8 * self._width * int(count))).reshape(-1, self._width)

    def _find(self, entry: Ints, row: int) -> int:
        """The first of an entry's lines whose row is this one or a later one."""
        _, line, count, lowest, highest = entry.tolist()
        if row <= lowest or row > highest or highest - lowest + 1 == count:
            return int(line + (count if row > highest else max(row - lowest, 0)))
        lines = range(line, line + count)
        return int(line + bisect.bisect_left(lines, row, key=lambda n: self._read(n, 1)[0, 0]))

    def _tracks(self, entries: Ints, rows: range) -> Tracks:
        # The memory is that of the start, and a table holds the past in its earlier rows.
        lasting = {name: v for name, v in self._start.columns.items() if name != "memory"}
        start = replace(self._start, columns=lasting)
        firsts, ends = np.array(
            [[self._find(e, n) for e in entries] for n in (rows.start, rows.stop)]
        )
        lines = np.concatenate(list(map(self._read, firsts, ends - firsts)))
        origin, given = lines[:, 0].astype(np.int64), self._width - len(self._inputs)
        found = rows_like(start, origin, lines[:, 1:given])
        time = np.repeat(self._elapsed[entries[:, 0]], ends - firsts) + start.time[origin]
        columns = {**found.columns, **dict(zip(self._inputs, lines[:, given:].T, strict=True))}
        columns |= {CLOCK: time} if CLOCK in columns else {}
        found = replace(found, source="The simulation", time=time, columns=columns)
        tracks = assemble(found, start.space)
        return replace(tracks, has_trials=start.has_trials, input_row=np.arange(len(tracks)))


@contextmanager
def storage(out: Path) -> Iterator[IO[bytes]]:
    try:
        with tempfile.TemporaryFile(dir=nearest_folder(out)) as file:
            yield file
    except OSError as error:
        raise unwritable(out, error) from error


def require_room(
    particles: int, outputs: int, width: int, out: Path | None, leaving: bool = False
) -> None:
    """Where particles are `leaving`, only the start is sure to be written."""
    rows = particles * (1 if leaving else outputs + 1)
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
    needed = rows * (width + 1) * (8 + (20 if out.suffix.lower() == ".csv" else 8))
    if needed > (free := shutil.disk_usage(nearest_folder(out)).free):
        raise InputError(
            f"{request} need about {needed / 1e9:,.1f} GB while {out} is written, and its disk has "
            f"{free / 1e9:,.1f} GB free. {fewer}."
        )
