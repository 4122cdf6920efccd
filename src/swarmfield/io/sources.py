"""From what the user names (files, folders, objects in memory) to the rows of each recording."""

import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from swarmfield.data.assembly import Observations
from swarmfield.data.tracks import Origin
from swarmfield.errors import InputError
from swarmfield.io import FORMATS, data_frame, dense, movement
from swarmfield.io.file import File
from swarmfield.io.options import ReadOptions
from swarmfield.io.unpacking import unpacked
from swarmfield.notes import note


def observe(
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
            if format in (None, name) and (found := each.files_in(path)):
                return found
    raise InputError(
        f"{path} is a folder, with no idtracker.ai session or TRex export in it. Name the files, "
        f"as in {path}/*.csv."
    )


def _detect(file: File, options: ReadOptions) -> str:
    """With `columns`, a tracker's table that has fixed names is read as a plain table."""
    fitting = (name for name, each in FORMATS.items() if each.recognises(file))
    first = next(fitting, None)
    if first is None:
        raise InputError(
            f"{file} is in no format that swarmfield reads ({', '.join(FORMATS)}). Export it as "
            "one of them, such as CSV."
        )
    if FORMATS[first].columns or not (options.names or options.headings):
        return first
    return next((name for name in fitting if FORMATS[name].columns), first)


def _from_file(name: str, file: File, options: ReadOptions) -> Observations:
    if not FORMATS[name].columns:
        options.refuse_columns(file)
    with _accessing(file.name):
        return _finished(FORMATS[name].read(file, options), name, FORMATS[name].plain, options)


def _in_memory(source: object, number: str, options: ReadOptions) -> Observations:
    if isinstance(source, pd.DataFrame):
        rows = data_frame.read(f"DataFrame{number}", source, options)
        return _finished(rows, "pandas", True, options)
    if isinstance(source, np.ndarray):
        options.refuse_columns(f"array{number}")
        rows = dense.from_arrays(f"array{number}", {"positions": source}, options)
        return _finished(rows, "numpy", True, options)
    if movement.recognises(source):
        options.refuse_columns(f"dataset{number}")
        rows = movement.read(f"dataset{number}", source, options)
        return _finished(rows, "movement", False, options)
    raise InputError(
        f"A {type(source).__name__} cannot be read. Give a path, a DataFrame, a NumPy array, a "
        "movement dataset, or a list of those."
    )


def _finished(rows: Observations, format: str, plain: bool, options: ReadOptions) -> Observations:
    rows = options.in_seconds(rows)
    if options.point not in (None, rows.point):
        note(f"{rows.source}: `point` is not used, since it has one point for each particle.")
    units = rows.units
    origin = Origin(rows.source, format, rows.point, units.length, units.time, rows.frame_rate)
    if not plain:
        note(f"{rows.source} is read as {origin}.")
    return replace(rows, origins=(origin,), space=None if options.space_given else rows.space)
