"""The recordings that studies list, each read with its own flags, as one Tracks."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from swarmfield.data import Labels, Observations, Tracks, coded
from swarmfield.data.coordinates import DEGREES, Coordinates
from swarmfield.data.joining import joined
from swarmfield.data.spare import Sheet
from swarmfield.data.tracks import uniform_labels
from swarmfield.data.units import converted, ratio
from swarmfield.errors import InputError
from swarmfield.geometry import Arenas, Space
from swarmfield.io import FORMATS
from swarmfield.io.calibration import calibrated, in_its_plane, with_given_kinds
from swarmfield.io.formats import stem
from swarmfield.io.merging import common_units, merge, require_alike, stacked
from swarmfield.io.settings import Settings
from swarmfield.io.sources import read_sources
from swarmfield.io.steps import finished, may_be_flat, note_frames, with_positions
from swarmfield.io.tables.study import Row, Study, exists
from swarmfield.notes import note


@dataclass
class _Entry:
    """A study's row, or a recording that was given beside the study."""

    settings: Settings
    path: Path
    row: Row | None = None
    conditions: Sheet | None = None
    rows: Observations = None  # type: ignore[assignment]  # until it is read

    @property
    def trial(self) -> int | str | None:
        return self.row.trial if self.row else None

    @property
    def where(self) -> str:
        return self.row.where if self.row else str(self.path)


@contextmanager
def _naming(row: Row | None) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise (InputError(f"{row.where}: {error}") if row else error) from None


def read_studies(parts: Sequence[Observations | Study], settings: Settings) -> Tracks:
    """The rows share units, a projection and labels. All else is each one's own."""
    names = [part.sheet.source if isinstance(part, Study) else part.source for part in parts]
    source = names[0] + f" and {len(names) - 1} more" * (len(names) > 1)
    entries = [entry for part in parts for entry in _entries(part, settings)]
    _require_once(entries)
    for entry in entries:
        _read(entry)
    kept = {id(rows) for rows in with_positions([entry.rows for entry in entries])}
    entries = [entry for entry in entries if id(entry.rows) in kept]
    _calibrate(entries)
    whole = _pooled(entries, source)
    starts = np.cumsum([0, *(len(entry.rows.positions) for entry in entries)])
    pieces = []
    for entry, start in zip(entries, starts, strict=False):
        with _naming(entry.row):
            tracks = finished(_own_rows(entry, whole, int(start)), entry.settings)
        pieces.append(replace(tracks, input_row=tracks.input_row + start))
    _require_like_spaces(entries, [piece.space for piece in pieces])
    return replace(
        joined(pieces),
        source=source,
        origins=whole.origins,
        spare=whole.spare,
        coordinates=_common_coordinates(entries, whole),
    )


def _entries(part: Observations | Study, settings: Settings) -> Iterator[_Entry]:
    if isinstance(part, Observations):
        yield _Entry(settings, Path(part.source), rows=part)
        return
    conditions = part.conditions
    for row in part.rows():
        with _naming(row):
            if absent := [path for path in (row.path, *row.outlines) if not exists(path)]:
                raise InputError(
                    f"{absent[0]} does not exist. A table with a path column and no positions is "
                    "a study, whose paths start from its own folder. Correct the path or, if the "
                    "table is a recording, name its positions with `columns`."
                )
            entry = _Entry(replace(settings, **row.flags), row.path, row, conditions)
        yield entry


def _require_once(entries: Sequence[_Entry]) -> None:
    seen: dict[tuple[Path, str], _Entry] = {}
    for entry in entries:
        if (first := seen.setdefault((entry.path.resolve(), str(entry.trial)), entry)) is not entry:
            raise InputError(
                f"{entry.where}: {entry.path} is listed twice, first as {first.where}. Delete one "
                "of them, or give each a name of its own in a trial column."
            )


def _read(entry: _Entry) -> None:
    if (row := entry.row) is None:
        return
    with _naming(row):
        found = read_sources([row.path], entry.settings.format, entry.settings.options)
        parts = [part for part in found if isinstance(part, Observations)]
        if len(parts) < len(found):
            raise InputError(f"{row.path} is itself a study. List its recordings here instead.")
        seen = any(part.seen.any() for part in parts)
        rows = merge(with_positions(parts)) if seen else parts[0]
    format = FORMATS.get(rows.origins[0].format)
    alone = rows.id is not None and len(rows.id.categories) == 1
    if format and format.recording and alone and row.path.is_file():
        note(f"{row.where}: this file holds one individual. If it had company, list its folder.")
    spare = (replace(each, study=entry.conditions, study_row=row.number) for each in rows.spare)
    entry.rows = replace(rows, spare=tuple(spare))


def _ids(rows: Observations) -> set[str]:
    return set() if rows.id is None else set(map(str, rows.id.categories))


def _calibrate(entries: Sequence[_Entry]) -> None:
    everyone = set().union(*(_ids(entry.rows) for entry in entries))
    for entry in entries:
        rows, own = entry.rows, entry.settings
        # Kinds that are given for the whole study may name an id that only other rows have.
        absent = set() if entry.row and "kinds" in entry.row.flags else everyone - _ids(rows)
        with _naming(entry.row):
            if own.kind_of:
                kinds = {name: kind for name, kind in own.kind_of.items() if name not in absent}
                rows = with_given_kinds(rows, kinds)
            if own.y_down or own.calibration or rows.units.length != DEGREES:
                rows = calibrated(rows, own.y_down, own.calibration)
        entry.rows = rows


def _pooled(entries: Sequence[_Entry], source: str) -> Observations:
    parts = [replace(entry.rows, space=None) for entry in entries]
    units = common_units(parts)
    for entry, part in zip(entries, parts, strict=True):
        with _naming(entry.row):  # `stacked` would find these faults too, but not the row
            require_alike(parts[0], part)
            converted(part, units)
    whole = replace(stacked(parts, _trials(entries)), source=source)
    note_frames(whole)
    whole = calibrated(whole, False, None)
    flat = all(may_be_flat(e.rows, e.settings) and e.rows.space is None for e in entries)
    return in_its_plane(whole) if flat else whole


def _trials(entries: Sequence[_Entry]) -> list[Labels]:
    """As for several files, except that a row's own name for its trial comes first."""
    own = [e.rows.trial for e in entries if e.rows.trial is not None and e.trial is None]
    labels = [str(name) for trials in own for name in trials.categories]
    if len(own) == len(entries) and len(set(labels)) == len(labels):
        return own
    stems = Counter(stem(path) for path in {entry.path for entry in entries})
    named = Counter(str(entry.trial) for entry in entries if entry.trial is not None)
    if shared := [name for name, count in named.items() if count > 1]:
        note(f"Several rows have the trial {shared[0]!r}, so their files' names tell them apart.")
    found, taken = [], dict[str, _Entry]()
    for entry in entries:
        file = entry.row.typed if entry.row else str(entry.path)
        file = stem(entry.path) if stems[stem(entry.path)] == 1 else file
        name = file if entry.trial is None else entry.trial
        name = f"{file}/{name}" if entry.trial is not None and str(name) in shared else name
        within = entry.rows.trial
        if within is None or (entry.trial is not None and len(within.categories) == 1):
            found.append(uniform_labels(len(entry.rows.positions), name))
        else:
            found.append(coded(within.codes, [f"{name}/{each}" for each in within.categories]))
        for label in map(str, found[-1].categories):
            if (first := taken.setdefault(label, entry)) is not entry:
                raise InputError(
                    f"{entry.where}: the trial {label!r} is also that of {first.where}. Give each "
                    "a name of its own in a trial column."
                )
    return found


def _own_rows(entry: _Entry, whole: Observations, start: int) -> Observations:
    """An entry's part of the whole, with the way from its file's coordinates to the common ones."""
    own, rows = entry.rows, slice(start, start + len(entry.rows.positions))
    arrays: dict[str, Any] = {
        name: getattr(whole, name)[rows]
        for name in ("positions", "time", "trial", "id", "velocities", "kind")
        if getattr(whole, name) is not None
    }
    scale = (own.coordinates.scale or 1) * (ratio(own.units.length, whole.units.length) or 1)
    coordinates = replace(whole.coordinates, y_down=own.coordinates.y_down, scale=scale)
    return replace(own, **arrays, units=whole.units, coordinates=coordinates)


def _require_like_spaces(entries: Sequence[_Entry], spaces: Sequence[Space]) -> None:
    for entry, space in zip(entries, spaces, strict=True):
        try:
            if space != spaces[0]:
                Arenas((spaces[0], space))
        except InputError as error:
            raise InputError(
                f"{entry.where} is in {space}, and {entries[0].where} in {spaces[0]}. {error}"
            ) from None


def _common_coordinates(entries: Sequence[_Entry], whole: Observations) -> Coordinates:
    flips = {entry.settings.y_down for entry in entries}
    scales = {entry.settings.calibration for entry in entries}
    if len(flips) > 1 or len(scales) > 1:
        note(
            f"{whole.source}: the rows differ in `scale` or `y_down`, so `as_read` cannot turn "
            "results back into their files' terms."
        )
    scale = entries[0].rows.coordinates.scale if len(scales) == 1 else None
    return replace(whole.coordinates, y_down=all(flips), scale=scale)
