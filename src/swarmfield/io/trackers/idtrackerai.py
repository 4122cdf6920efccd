"""idtracker.ai: `trajectories` (frames, animals, 2) in pixels, as arrays or tables.

Its attributes lie among the arrays, in a JSON file beside a CSV, or in a Parquet file's metadata.
"""

import json
import re
from collections.abc import Mapping
from dataclasses import replace
from itertools import chain, product
from pathlib import Path
from typing import Any

from swarmfield.data import FRAMES, Observations, Units
from swarmfield.errors import InputError
from swarmfield.io.arrays import dense
from swarmfield.io.arrays.stores import positive_number, store, texts
from swarmfield.io.formats import File, Format, ReadOptions, parsing
from swarmfield.io.tables import headers, parquet, text, wide
from swarmfield.notes import note

_PARQUET_KEY = b"idtrackerai_attributes"
_TIDY = ("frame", "time", "individual", "x", "y", "probability")
_VALIDATED = ("validated", "trajectories_validated")
_UNCHECKED = ("without_gaps", "trajectories_wo_gaps", "trajectories", "with_gaps")
_ENDINGS = (
    ".h5",
    ".hdf5",
    ".npy",
    ".pickle",
    ".parquet",
    "_csv/trajectories.csv",
    "_tidy.csv",
    ".csv",
)


def recognises(file: File) -> bool:
    if parquet.recognises(file):
        return _PARQUET_KEY in parquet.annotations(file)
    if store(file).kind:
        return "trajectories" in store(file)
    described = wide.find_header(file) and _beside(file, "").is_file()
    alone = headers.header_with(file, "trajectories1", "trajectories2")
    return bool(described or alone or headers.header_with(file, *_TIDY))


def files_in(folder: Path) -> list[Path]:
    """A session holds one recording many times over. This is the newest and most checked."""
    places = (folder / "trajectories_wo_gaps", folder / "trajectories", folder)

    def named(*stems: str) -> list[Path]:
        names = map("".join, product(stems, _ENDINGS, ("", ".gz")))
        return [place / name for name in names for place in places if (place / name).is_file()]

    # Version 4 saves each validation under the time at which it was made.
    stamped = [path for place in places for path in place.glob("trajectories*_[0-9]*.npy")]
    stamped.sort(key=lambda path: re.sub(r"\D", "", path.name), reverse=True)
    newest = filter(_from_version_6, named("trajectories"))
    for path in chain(newest, named(*_VALIDATED), stamped, named(*_UNCHECKED)):
        note(f"{folder}: reading only {path.relative_to(folder)}.")
        return [path]
    return []


def _from_version_6(path: Path) -> bool:
    """Earlier ones gave the name `trajectories` to the least corrected file, as npy or CSV."""
    file = File(path, path)
    if path.name == "trajectories.csv" and _beside(file, "").is_file():
        return _version(_attributes_beside(file, "")) >= "6"
    return _version(store(file)) >= "6" if ".npy" in path.name else path.name != "trajectories.csv"


def _version(attributes: Mapping[str, Any]) -> str:
    return "".join(texts(attributes.get("version"))[:1])


def read(file: File, options: ReadOptions) -> Observations:
    attributes: Mapping[str, Any]
    first_id = 1
    if store(file).kind:
        attributes, rows = store(file), _from_arrays(file)
    elif parquet.recognises(file):
        attributes, first_id = _json(file, parquet.annotations(file).get(_PARQUET_KEY, b"{}")), 0
        rows = parquet.read(file, _tidy_options(attributes, options))
    elif header := headers.header_with(file, *_TIDY):
        attributes, first_id = _attributes_beside(file, "_tidy"), 0
        header = headers.with_units_row(file, header)
        rows = text.read(file, _tidy_options(attributes, options), header)
    else:
        attributes = _attributes_beside(file, "")
        rows = wide.read(file, options, positive_number(attributes.get("frames_per_second")))

    rate = positive_number(attributes.get("frames_per_second"))
    if rate and rate.is_integer() and _version(attributes) < "6" and options.fps is None:
        note(
            f"{rows.source}: before version 6, idtracker.ai could round the frame rate down, as "
            f"from 29.97 to 29. If the video's is not exactly {rate:g}, pass `fps`."
        )
    rows = options.without_lost(rows)  # before the calibration changes the code
    pixels = positive_number(attributes.get("length_unit"))
    if pixels:
        note(f"{rows.source}: lengths are in its calibrated unit, which is {pixels:.6g} px.")
    names = texts(attributes.get("identities_labels"))
    numbers = list(range(first_id, first_id + len(names)))
    ids = rows.id
    if ids is not None and names and list(ids.categories) == numbers and not ids.isna().any():
        ids = dense.particle_ids(names, len(names))[ids.codes]
    length = "calibrated units" if pixels else rows.units.length or "px"
    return replace(
        rows,
        positions=rows.positions / (pixels or 1.0),
        id=ids,
        units=Units(length, rows.units.time or "s"),
        frame_rate=rate or rows.frame_rate,
        point="centroid",
    )


def _from_arrays(file: File) -> Observations:
    store(file).require("trajectories", "Give the trajectories file, or drop `format`.")
    positions = dense.numbers(str(file), "trajectories", store(file)["trajectories"])
    if positions.ndim != 3 or positions.shape[2] != 2:
        raise InputError(
            f"{file}: trajectories has shape {positions.shape}, not (frames, animals, 2). Export "
            "it again, or name it positions if it is not from idtracker.ai."
        )
    identities = range(1, positions.shape[1] + 1)
    return dense.on_grid(str(file), positions, Units(time=FRAMES), names=identities)


def _tidy_options(attributes: Mapping[str, Any], options: ReadOptions) -> ReadOptions:
    if positive_number(attributes.get("frames_per_second")):  # the times are rounded
        return replace(options, headings={"id": "individual", "time": "frame", "frame": "frame"})
    return replace(options, headings={"id": "individual"})


def _beside(file: File, suffix: str) -> Path:
    return file.name.with_name(f"attributes{suffix}.json")


def _attributes_beside(file: File, suffix: str) -> Mapping[str, Any]:
    path = _beside(file, suffix)
    if path.is_file():
        return _json(File(path, path), path.read_bytes())
    note(f"{file}: there is no {path.name} beside it to state a frame rate and a calibration.")
    return {}


def _json(file: File, content: bytes) -> Mapping[str, Any]:
    with parsing(file, "idtracker.ai"):
        return dict(json.loads(content))


FORMAT = Format(priority=40, recognises=recognises, read=read, files_in=files_in)
