"""From what the user names (files, folders, objects in memory) to the rows of each recording."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from swarmfield.data import Observations
from swarmfield.data.tracks import Origin
from swarmfield.errors import InputError
from swarmfield.io import FORMATS
from swarmfield.io.arrays import dense, movement
from swarmfield.io.formats import File, ReadOptions
from swarmfield.io.tables import data_frame
from swarmfield.io.unpacking import unpacked
from swarmfield.notes import note

_GENERAL = ("csv", "xlsx", "parquet", "pandas", "numpy")  # they assume nothing worth a note


def read_sources(
    sources: Sequence[object], format: str | None, options: ReadOptions
) -> list[Observations]:
    parts: list[Observations | tuple[str, File]] = []
    recordings: dict[Path, File] = {}
    with ExitStack() as cleanup:
        for number, source in enumerate(sources, start=1):
            if not isinstance(source, str | os.PathLike):
                parts.append(_in_memory(source, f" {number}" * (len(sources) > 1), options))
                continue
            for path in _files(Path(source), format):
                with _accessing(path), ExitStack() as scratch:
                    file = unpacked(path, scratch)
                    name = format or _detect(file, options)
                    if (recording := FORMATS[name].recording) is None:
                        parts.append(_from_file(name, file, options))
                        continue
                    cleanup.push(scratch.pop_all())  # it waits for the rest of its recording
                    if (first := recordings.setdefault(recording(file).resolve(), file)) is file:
                        parts.append((name, file))
                    else:
                        first.companions.append(file)
        return [_from_file(*part, options) if isinstance(part, tuple) else part for part in parts]


@contextmanager
def _accessing(path: Path) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError:
        raise InputError(f"{path} does not exist. Check the path.") from None
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror or error}. Check it.") from None


def _files(path: Path, format: str | None) -> list[Path]:
    with _accessing(path):
        if not path.is_dir():
            return [path]
        for name, each in FORMATS.items():
            if format in (None, name) and each.files_in and (found := each.files_in(path)):
                return found
    savers = " or ".join(name for name, each in FORMATS.items() if each.files_in)
    raise InputError(
        f"{path} is a folder, with no export of {savers} in it. Name the files themselves, such "
        f"as those that match {path}/*.csv."
    )


def _detect(file: File, options: ReadOptions) -> str:
    """With `columns`, a tracker's table that has fixed names is read as a plain table."""
    fitting = (name for name, each in FORMATS.items() if each.recognises(file))
    if (first := next(fitting, None)) is None:
        raise InputError(
            f"{file} is in no format that swarmfield reads ({', '.join(FORMATS)}). Export it as "
            "one of them, such as CSV."
        )
    if FORMATS[first].columns or not (options.names or options.headings):
        return first
    return next((name for name in fitting if FORMATS[name].columns), first)


def _from_file(name: str, file: File, options: ReadOptions) -> Observations:
    if not FORMATS[name].columns:
        _refuse_columns(file, options)
    with _accessing(file.name):
        return _with_origin(FORMATS[name].read(file, options), name, options)


def _in_memory(source: object, number: str, options: ReadOptions) -> Observations:
    if isinstance(source, pd.DataFrame):
        rows = data_frame.read(f"DataFrame{number}", source, options)
        return _with_origin(rows, "pandas", options)
    if isinstance(source, np.ndarray) or dense.is_tensor(source):
        source = {"positions": source}
    if movement.recognises(source):
        _refuse_columns(name := f"dataset{number}", options)
        return _with_origin(movement.read(name, source, options), "movement", options)
    if isinstance(source, Mapping) and "positions" in source:
        _refuse_columns(name := f"array{number}", options)
        return _with_origin(dense.from_arrays(name, source, options), "numpy", options)
    raise InputError(
        f"A {type(source).__name__} cannot be read. Give a path, a DataFrame, an array, a tensor, "
        "a dict with the array 'positions', a movement dataset, or a list of those."
    )


def _refuse_columns(source: object, options: ReadOptions) -> None:
    if options.names or options.headings:
        raise InputError(f"{source} has no columns to name. Drop `columns`.")


def _with_origin(rows: Observations, format: str, options: ReadOptions) -> Observations:
    rows = options.in_seconds(rows)
    if options.point not in (None, rows.point):
        note(f"{rows.source}: `point` is not used, since each particle has only one point.")
    units = rows.units
    origin = Origin(rows.source, format, rows.point, units.length, units.time, rows.frame_rate)
    if format not in _GENERAL:
        note(f"{rows.source} is read as {origin}.")
    return replace(rows, origins=(origin,), space=None if options.space_given else rows.space)
