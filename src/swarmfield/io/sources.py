"""From what the user names (files, folders, objects in memory) to the rows of each recording."""

import glob
import os
import re
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from itertools import chain
from pathlib import Path

import numpy as np
import pandas as pd

from swarmfield.data import Observations
from swarmfield.data.spare import Spare
from swarmfield.data.tracks import Origin
from swarmfield.errors import InputError
from swarmfield.io import FORMATS
from swarmfield.io.arrays import dense, movement, variables
from swarmfield.io.formats import File, Format, ReadOptions
from swarmfield.io.inputs import within_limit
from swarmfield.io.tables import data_frame, parquet, study
from swarmfield.io.tables.study import Study
from swarmfield.io.unpacking import unpacked
from swarmfield.io.unread import refuse_if_known, refuse_if_markup
from swarmfield.notes import note, silenced

_GENERAL = ("csv", "xlsx", "parquet", "pandas", "numpy")  # they assume nothing worth a note


def read_sources(
    sources: Sequence[object], format: str | None, options: ReadOptions
) -> list[Observations | Study]:
    """A study comes back as its table, with its recordings still to be read."""
    parts: list[Observations | Study | tuple[str, File]] = []
    recordings: dict[Path, File] = {}
    with ExitStack() as cleanup:
        for number, source in enumerate(sources, start=1):
            if not isinstance(source, str | os.PathLike):
                parts.append(_in_memory(source, f" {number}" * (len(sources) > 1), options))
                continue
            for path in _files(Path(source), format):
                with accessing(path), ExitStack() as scratch:
                    files = unpacked(path, scratch, options.encoding)
                    name = format or _detect(files[0], options)
                    if listing := _study_in(files, None if format else name, options):
                        parts.append(listing)
                        continue
                    if (recording := FORMATS[name].recording) is None:
                        parts.append(_from_file(name, only_sheet(files), options))
                        continue
                    cleanup.push(scratch.pop_all())  # they wait for the rest of their recording
                    for file in files:
                        first = recordings.setdefault(recording(file).resolve(), file)
                        if first is file:
                            parts.append((name, file))
                        else:
                            first.companions.append(file)
        return [_from_file(*part, options) if isinstance(part, tuple) else part for part in parts]


def _study_in(files: list[File], detected: str | None, options: ReadOptions) -> Study | None:
    if detected is None:  # the user's `format` may be that of the files that it lists
        file = files[0]
        if b"path" not in file.start.lower().replace(b"\0", b"") and not parquet.recognises(file):
            return None
        try:
            detected = _detect(file, options)
        except InputError:
            return None
    found = (study.in_file(file, detected, options) for file in files)
    if listing := next(filter(None, found), None):
        only_sheet(files)
    return listing


def listed_files(path: Path) -> list[Path]:
    """The files and folders that a study names, or none if this is no study that can be read."""
    for encoding in (None, "latin-1") if path.is_file() else ():
        with suppress(InputError, OSError), ExitStack() as scratch, silenced():
            listing = _study_in(unpacked(path, scratch, encoding), None, ReadOptions())
            rows = listing.rows() if listing else []
            return [each for row in rows for n in (row.path, *row.outlines) for each in _meant(n)]
    return []


def _meant(path: Path) -> list[Path]:
    """Under the user's `encoding`, its letters beyond ASCII may be others."""
    if study.exists(path):
        return [path]
    return [*map(Path, glob.glob(re.sub(r"[^\x00-\x7f]+", "*", glob.escape(str(path)))))]  # noqa: PTH207


def only_sheet(sheets: list[File]) -> File:
    if len(sheets) > 1:
        raise InputError(
            f"{sheets[0].name}: the sheets {sheets[0].sheet!r} and {sheets[1].sheet!r} both hold a "
            "table. Save each as a file of its own, or join them with a trial column."
        )
    return sheets[0]


@contextmanager
def accessing(path: Path) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError:
        raise InputError(f"{path} does not exist. Check the path.") from None
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror or error}. Check it.") from None


def _files(path: Path, format: str | None) -> list[Path]:
    with accessing(path):
        if not path.is_dir():
            return [path]
        for name, each in FORMATS.items():
            if format in (None, name) and each.files_in and (found := each.files_in(path)):
                return found
    savers = ", ".join(name for name, each in FORMATS.items() if each.files_in)
    raise InputError(
        f"{path} is a folder, with no export of these formats in it: {savers}. Name the files "
        f"themselves, such as those that match {path}/*.csv."
    )


def _detect(file: File, options: ReadOptions) -> str:
    """With `columns` or `variable`, a tracker's file with fixed names is read as a plain one."""
    refuse_if_known(file)
    fitting = (name for name, each in FORMATS.items() if each.recognises(file))
    if (first := next(fitting, None)) is None:
        raise InputError(
            f"{file} is in no format that swarmfield reads ({', '.join(FORMATS)}). Export it as "
            "one of them, such as CSV."
        )
    if first == "csv":
        refuse_if_markup(file)
    return next((name for name in chain([first], fitting) if _obeys(FORMATS[name], options)), first)


def _obeys(format: Format, options: ReadOptions) -> bool:
    columns, variables = options.names or options.headings, options.variable or options.axes
    return (format.columns or not columns) and (format.variables or not variables)


def _from_file(name: str, file: File, options: ReadOptions) -> Observations:
    if not FORMATS[name].columns:
        _refuse_columns(file, options)
    if not FORMATS[name].variables:
        _refuse_variables(file, options)
    with accessing(file.name):
        if name == "parquet":
            return _from_data_frame(file.name, parquet.load(file), name, options)
        return _with_origin(FORMATS[name].read(file, options), name, options)


def _in_memory(source: object, number: str, options: ReadOptions) -> Observations | Study:
    if isinstance(source, pd.DataFrame):
        if listing := study.in_frame(Path(name := f"DataFrame{number}"), source, options):
            return listing
        _refuse_variables(name, options)
        return _from_data_frame(Path(name), source, "pandas", options)
    if isinstance(source, np.ndarray) or dense.is_tensor(source):
        source = {"positions": source}
    if movement.recognises(source):
        _refuse_columns(name := f"dataset{number}", options)
        _refuse_variables(name, options)
        return _with_origin(movement.read(name, source, options), "movement", options)
    wanted = [each.strip() for each in (options.variable or "positions").split(",")]
    if isinstance(source, Mapping) and all(each in source for each in wanted):
        _refuse_columns(name := f"array{number}", options)
        rows = variables.oriented(name, [source[each] for each in wanted], source, options)
        if not (options.variable or options.axes):
            rows = replace(rows, spare=dense.spare_arrays(name, source))
        return _with_origin(rows, "numpy", options)
    raise InputError(
        f"A {type(source).__name__} cannot be read. Give a path, a DataFrame, an array, a tensor, "
        f"a dict with the array {wanted[0]!r}, a movement dataset, or a list of those."
    )


def _from_data_frame(
    name: Path, frame: pd.DataFrame, format: str, options: ReadOptions
) -> Observations:
    """A tracker's table goes through its CSV, so that one set of rules reads both."""
    frame = data_frame.with_index_as_columns(frame)
    with tempfile.TemporaryDirectory(prefix="swarmfield-") as folder:

        def saved(rows: pd.DataFrame) -> File:
            headed = not isinstance(frame.columns, pd.RangeIndex)
            rows.to_csv(Path(folder, "a"), header=headed, index=False, errors="replace")
            return File(name, Path(folder, "a"))

        top = saved(frame.iloc[:10, :200])
        for tracker, each in () if options.names or "x" in options.headings else FORMATS.items():
            if each.data_frames and each.recognises(top):
                return _with_origin(each.read(saved(frame), options), tracker, options)
    return _with_origin(data_frame.read(str(name), frame, options), format, options)


def _refuse_columns(source: object, options: ReadOptions) -> None:
    if options.names or options.headings:
        raise InputError(f"{source} has no columns to name. Drop `columns`.")


def _refuse_variables(source: object, options: ReadOptions) -> None:
    if options.variable or options.axes:
        raise InputError(f"{source} has no arrays to choose from. Drop `variable` and `axes`.")


def _with_origin(rows: Observations, format: str, options: ReadOptions) -> Observations:
    rows = options.without_lost(options.in_seconds(rows))
    if options.point not in (None, rows.point):
        note(f"{rows.source}: `point` is not used, since each particle has only one point.")
    units = rows.units
    stated = (units.length, units.time, rows.frame_rate)
    origin = Origin(rows.source, format, rows.point, *stated, rows.unused)
    if format not in _GENERAL:
        note(f"{rows.source} is read as {origin}.")
    space = None if options.space_given else rows.space
    return replace(rows, origins=(origin,), space=space, spare=_set_aside(rows, options))


def _set_aside(rows: Observations, options: ReadOptions) -> tuple[Spare, ...]:
    """Every row is covered, so that those of the next file keep their places."""
    count, units = len(rows.positions), rows.units
    covered = sum(each.count for each in rows.spare) == count
    return tuple(
        replace(
            each,
            table=each.table and within_limit(each.table, options.inputs),
            length_unit=units.length,
            time_unit=units.time,
        )
        for each in (rows.spare if covered else [Spare(rows.source, count)])
    )
