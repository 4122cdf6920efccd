"""From the rows that a reader found to Tracks: sorted, with missing and repeated rows settled."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce

import numpy as np
import pandas as pd

from swarmfield.arrays import Flags, Floats, Ints, run_starts
from swarmfield.data.clock import count_ticks
from swarmfield.data.coordinates import Coordinates
from swarmfield.data.spare import Spare
from swarmfield.data.tracks import Columns, Labels, Origin, Tracks, Units, coded, uniform_labels
from swarmfield.errors import InputError
from swarmfield.geometry.space import Space
from swarmfield.notes import counted, note


@dataclass(frozen=True)
class Observations:
    """Rows as a source holds them, in its order. This is what the reader of a format returns.

    Attributes:
        source: What messages call the recording.
        positions: An array (rows, d). A position that is not finite is missing.
        time: The time of each row, or its frame number if the unit of time is "frames".
        trial: The trial of each row, as a `pandas.Categorical`.
        id: The individual of each row, likewise.
        velocities: An array (rows, d) of measured velocities.
        kind: The kind of each row, such as its species.
        units: The units of length and time that the source states.
        place: Given a row's index, returns words that tell the user where to find it.
        point: The part of the body that the positions follow.
        frame_rate: The frames a second that the source states.
        space: The geometry that the source states.
        origins: How each recording was read. `read` fills this in.
        columns: Further numbers by name, each with one entry a row.
        unused: The headings of the source's columns that were not read.
        coordinates: What was done to the source's positions. `read` fills this in.
        spare: The cells of the unused columns, which may later be named as inputs.
    """

    source: str
    positions: Floats
    time: Floats | None = None
    trial: Labels | None = None
    id: Labels | None = None
    velocities: Floats | None = None
    kind: Labels | None = None
    units: Units = field(default_factory=Units)
    place: Callable[[int], str] = lambda row: f"row {row + 1}"
    point: str | None = None
    frame_rate: float | None = None
    space: Space | None = None
    origins: tuple[Origin, ...] = ()
    columns: Columns = field(default_factory=dict)
    unused: tuple[str, ...] = ()
    coordinates: Coordinates = field(default_factory=Coordinates)
    spare: tuple[Spare, ...] = ()

    @cached_property
    def seen(self) -> Flags:
        return finite_rows(self.positions)

    def timed(self, time: Floats, unit: str | None) -> "Observations":
        """The rows with these times, in this unit."""
        return replace(self, time=time, units=replace(self.units, time=unit))

    def without(self, rows: Flags, why: str) -> "Observations":
        """With the positions of these rows missing, and a note that counts them."""
        if not (count := int((rows & self.seen).sum())):
            return self
        note(f"{self.source}: left out {counted(count, 'row')} {why}.")
        return replace(self, positions=np.where(rows[:, None], np.nan, self.positions))


def finite_rows(vectors: Floats) -> Flags:
    if (finite := np.isfinite(vectors)).all():
        return np.ones(len(vectors), dtype=bool)
    # Column by column, since NumPy is slow to reduce along a short last axis.
    return np.asarray(reduce(np.logical_and, finite.T))


def assemble(rows: Observations, space: Space, *, cut_duplicates: bool = False) -> Tracks:
    """Sort the rows, number their frames, and leave out those with no position."""
    count = len(rows.positions)
    time = np.zeros(count) if rows.time is None else rows.time
    trial = uniform_labels(count, 0) if rows.trial is None else rows.trial
    ids = uniform_labels(count, None) if rows.id is None else rows.id

    # Rows with no position still tick the clock: a frame where nobody was seen is a gap.
    timed = np.isfinite(time) & (trial.codes >= 0)
    keys, instants = _ticks(trial, time, timed)
    # One number holds the tick and the id. It is changed in place, which halves the time taken.
    id_bits = len(ids.categories).bit_length()
    keys <<= id_bits
    keys += ids.codes
    keys += 1
    order, tick = _sorted(keys, timed & rows.seen)
    with ThreadPoolExecutor(1) as pool:  # this copy takes as long as all the others
        positions = pool.submit(rows.positions.take, order, axis=0)
        tick >>= id_bits
        trial = uniform_labels(len(order), 0) if rows.trial is None else trial[order]
        ids, time = ids[order], instants.take(tick)
    tracks = Tracks(
        trial=trial,
        time=time,
        id=ids,
        positions=positions.result(),
        velocities=None if rows.velocities is None else _measured(rows.velocities[order]),
        kind=None if rows.kind is None else rows.kind[order],
        units=rows.units,
        space=space,
        source=rows.source,
        tick=tick,
        input_row=order,
        missing=int(timed.sum()) - len(order),
        has_trials=rows.trial is not None,
        has_times=rows.time is not None,
        origins=rows.origins,
        columns={name: values[order] for name, values in rows.columns.items()},
        coordinates=rows.coordinates,
        spare=rows.spare,
    )
    return _settle_duplicates(tracks, rows.place, cut_duplicates)


def _ticks(trial: Labels, time: Floats, timed: Flags) -> tuple[Ints, Floats]:
    """The tick of each timed row, and the time of each tick. Only distinct times are sorted."""
    stamp, stamps = _factorized(time if timed.all() else np.where(timed, time, np.nan))
    frame, pairs = stamp, np.arange(len(stamps))
    if len(trial.categories) > 1:
        frame = np.full(len(time), -1)
        frame[timed], pairs = pd.factorize((trial.codes * np.int64(len(stamps)) + stamp)[timed])
    trials, times = pairs // max(len(stamps), 1), stamps[pairs % max(len(stamps), 1)]
    order = np.lexsort((times, trials))
    ticks = np.zeros(len(order) + 1, dtype=np.int64)  # the last is for rows with no time
    ticks[order] = count_ticks(trials[order], times[order])
    instants = np.full(ticks.max() + 1, np.inf)
    np.minimum.at(instants, ticks[:-1], times)
    return ticks[frame], instants


def _factorized(time: Floats) -> tuple[Ints, Floats]:
    """In a table written frame by frame, only the first time of each run needs looking up."""
    starts = run_starts(time)
    if np.count_nonzero(starts) > len(time) / 4:
        return pd.factorize(time, size_hint=1 << 16)  # by default, a slot for every row
    rows = np.flatnonzero(starts)
    codes, distinct = pd.factorize(time[rows])
    return np.repeat(codes, np.diff(rows, append=len(time))), distinct


def _sorted(keys: Ints, kept: Flags) -> tuple[Ints, Ints]:
    """The kept rows by rising key, then in the input's order, and their keys. Reuses `keys`."""
    rows = np.flatnonzero(kept)
    keys = keys if len(rows) == len(keys) else keys[rows]
    if (keys[1:] >= keys[:-1]).all():
        return rows, keys
    bits = len(kept).bit_length()
    if int(keys.max()).bit_length() + bits > 63:
        order = np.argsort(keys, kind="stable")
        return rows[order], keys[order]
    # Sorting numbers that end in their row is several times faster than sorting indices.
    keys <<= bits
    keys |= rows
    keys.sort()
    np.bitwise_and(keys, (1 << bits) - 1, out=rows)
    keys >>= bits
    return rows, keys


def _measured(velocities: Floats) -> Floats | None:
    finite = finite_rows(velocities)
    return np.where(finite[:, None], velocities, np.nan) if finite.any() else None


def _settle_duplicates(tracks: Tracks, place: Callable[[int], str], cut: bool) -> Tracks:
    shared = _sharing_id_and_time(tracks)
    if not len(shared):
        return tracks
    repeats = shared[tracks.select(shared, keep_clock=True).to_pandas().duplicated().to_numpy()]
    if len(repeats):
        note(f"{tracks.source}: dropped {counted(len(repeats), 'exactly repeated row')}.")
        others = np.delete(np.arange(len(tracks)), repeats)
        tracks = replace(tracks.select(others, keep_clock=True), repeated=len(repeats))
        shared = _sharing_id_and_time(tracks)
    if not len(shared):
        return tracks
    if not cut:
        raise _duplicate_error(tracks, shared, place)
    note(
        f"{tracks.source}: cut tracks at {counted(len(shared), 'row')} that share an id and a "
        "time. Those rows stay as neighbours, without an id."
    )
    codes = tracks.id.codes.copy()
    codes[shared] = -1
    return replace(tracks, id=coded(codes, tracks.id.categories), clashing=len(shared))


def _sharing_id_and_time(tracks: Tracks) -> Ints:
    again = np.flatnonzero(~run_starts(tracks.tick, tracks.id.codes) & (tracks.id.codes >= 0))
    return np.union1d(again - 1, again)


def _duplicate_error(tracks: Tracks, shared: Ints, place: Callable[[int], str]) -> InputError:
    row = int(shared[0])
    first, second = (place(int(n)) for n in tracks.input_row[shared[:2]])
    where = f"{tracks.source}, {first} and {second}: id '{tracks.id[row]}' has two states"
    if not tracks.has_times:
        return InputError(
            f"{where}, and there is no time or frame column to tell them apart. "
            "Add one, or name it with `columns='time=NAME'`."
        )
    trial = f" in trial '{tracks.trial[row]}'" if tracks.has_trials else ""
    return InputError(
        f"{where} at time {tracks.time[row]:.12g}{trial}; a particle has one position at a time. "
        "Correct the ids, add a trial column if these are separate runs, or use "
        "`cut_duplicates` to cut the tracks there."
    )
