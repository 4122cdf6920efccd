"""TRex: an npz or a CSV for each animal, named `<video>_id<k>` or `<video>_fish<k>`.

Files start and end at different frames, so those of one video are joined on `frame`.
"""

import re
from collections.abc import Callable, Collection
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np

from swarmfield.arrays import Floats
from swarmfield.data import FRAMES, Observations, Units
from swarmfield.errors import InputError
from swarmfield.io.arrays import dense
from swarmfield.io.arrays.stores import positive_number, store, texts
from swarmfield.io.formats import File, Format, ReadOptions, stem
from swarmfield.io.tables import headers, text
from swarmfield.io.tables.clocks import with_times_and_frames
from swarmfield.io.tables.headings import name_and_unit
from swarmfield.io.unpacking import unpacked
from swarmfield.notes import note

_NAME = re.compile(r"(?:(.*)_)?([A-Za-z]+)(\d{1,9})")
_PATTERNS = ("*.npz", "*.npz.gz", "*.csv", "*.csv.gz")
_CENTRES = ("wcentroid", "centroid", "pcentroid")  # by preference


def recognises(file: File) -> bool:
    return _fits([name_and_unit(name)[0] for name in store(file)]) or _header(file) is not None


def recording(file: File) -> Path:
    """The same for all the files of one video."""
    named = _named(file)
    return file.name.parent / (named[1] or "") if named else file.name


def files_in(folder: Path) -> list[Path]:
    """Each animal once, as npz where there is a choice, without posture and other exports."""
    found: dict[str, Path] = {}
    for place, pattern in product((folder / "data", folder), _PATTERNS):
        for path in sorted(place.glob(pattern)):
            if not path.is_file() or path.name.startswith(".") or stem(path) in found:
                continue
            with ExitStack() as cleanup:
                if recognises(file := unpacked(path, cleanup)[0]):
                    found[stem(path)] = path
                elif not file.start.strip():
                    note(f"{path} is empty, and is left out.")
    return list(found.values())


def read(file: File, options: ReadOptions) -> Observations:
    files = [file, *file.companions]
    source = str(recording(file) if file.companions else file)
    names = [named[3] if (named := _named(each)) else "0" for each in files]
    if _named(file) is None:
        note(f"{file} is not named <video>_id<k>, so it is a recording of its own, of one animal.")
    if len(set(names)) < len(names):
        twice = next(each for each, n in zip(files, names, strict=True) if names.count(n) > 1)
        raise InputError(f"The animal in {twice} is given twice. Give one file for each animal.")
    animals = [_animal(each, options.point) for each in files]
    first = next((animal for animal in animals if np.isfinite(animal.positions).any()), animals[0])
    for animal in animals:
        if not np.isfinite(animal.positions).any():
            note(f"{animal.source} has no position for the point {animal.point}.")
        elif (animal.point, animal.units) != (first.point, first.units):
            raise InputError(
                f"{animal.source} gives the {animal.point} in {animal.units.length}, and another "
                f"file the {first.point} in {first.units.length}. Set `point` or export them alike."
            )
    if first.units.length == "cm":
        note(f"{source}: TRex writes cm even if it was not calibrated. Check its cm_per_pixel.")
    if (first.point or "").startswith("smooth"):
        note(
            f"{source}: TRex smoothed these positions over later frames too, so forecasts will "
            "score better than they should. Export X#wcentroid and Y#wcentroid if you can."
        )
    columns = _headings(file)
    offered = _points(set(columns.values())).get(first.point or "", ())
    owner = np.repeat(np.arange(len(files)), [len(animal.positions) for animal in animals])
    frame, time = (np.concatenate([a.columns[n] for a in animals]) for n in ("frame", "time"))
    rows = Observations(
        source,
        np.concatenate([animal.positions for animal in animals]),
        time=frame,
        id=dense.particle_ids(names, len(names))[owner],
        units=first.units,
        place=lambda row: f"frame {frame[row]:.0f} of {files[owner[row]].name.name}",
        point=first.point,
        unused=tuple(
            name
            for name, plain in columns.items()
            if plain not in ("frame", "time", "missing", *offered)
        ),
        frame_rate=positive_number(store(file).get("frame_rate")),
    )
    return rows if options.fps else _with_own_clock(rows, frame, time)


def _with_own_clock(rows: Observations, frame: Floats, time: Floats) -> Observations:
    seen = rows.seen
    if not seen.any() or not np.isfinite(time[seen]).all():
        return rows
    # The times are single precision, and the stated rate is whole, so each checks the other.
    elapsed, frames = time[seen] - time[seen].min(), frame[seen] - frame[seen].min()
    slack = 2 * np.spacing(np.float32(time[seen].max())) + 2e-6
    found = frames.max() / elapsed.max() if elapsed.max() and frames.max() else None
    for rate in (rows.frame_rate, found and round(found), found):
        if rate and np.abs(elapsed - frames / rate).max() <= slack:
            return replace(rows, frame_rate=float(rate))
    return with_times_and_frames(rows, time, "s", frame)


def _named(file: File) -> re.Match[str] | None:
    """The prefix is a setting, but another one counts only if the file states that id too."""
    named = _NAME.fullmatch(stem(file.name))
    if named and named[2] not in ("id", "fish") and texts(store(file).get("id")) != [named[3]]:
        return None
    return named


def _header(file: File) -> headers.Header | None:
    # A table with a column of ids was put together by hand.
    return headers.header_where(file, lambda names: _fits(names) and "id" not in names)


def _headings(file: File) -> dict[str, str]:
    """Each column's heading, with its plain name."""
    header = _header(file)
    return {name: name_and_unit(name)[0] for name in (header.headings if header else store(file))}


def _fits(names: list[str]) -> bool:
    centred = any(f"x{way}{centre}" in names for way in ("", "smooth") for centre in _CENTRES)
    headed = {"x", "missing"} <= set(names) and bool({"numpixels", "speed"} & set(names))
    return "frame" in names and (centred or headed)


def _points(names: Collection[str]) -> dict[str, tuple[str, str]]:
    """Each body point on offer, with the plain names of its two columns."""
    points = {centre: (f"x{centre}", f"y{centre}") for centre in _CENTRES} | {"head": ("x", "y")}
    points |= {f"smooth {c}": (f"xsmooth{c}", f"ysmooth{c}") for c in _CENTRES}
    numbers = sorted(int(name[5:]) for name in names if re.fullmatch(r"posex\d{1,3}", name))
    points |= {f"pose{n}": (f"posex{n}", f"posey{n}") for n in numbers}
    return {point: pair for point, pair in points.items() if all(n in names for n in pair)}


def _animal(file: File, wanted: str | None) -> Observations:
    columns = _columns(file)
    points = _points(columns)
    if "frame" not in columns or not points:
        raise InputError(f"{file} lacks frame, X or Y. Export them from TRex, or drop `format`.")
    point = list(points)[
        0 if wanted is None else dense.chosen_point(str(file), list(points), wanted)
    ]
    frame = columns["frame"]()

    def column(name: str, absent: float = np.nan) -> Floats:
        values = columns[name]() if name in columns else np.full_like(frame, absent)
        if values.ndim != 1 or values.shape != frame.shape:
            raise InputError(
                f"{file}: {name} has shape {values.shape}, and frame {frame.shape}. Give each one "
                "value for each frame."
            )
        return values

    positions = np.column_stack([column(name) for name in points[point]])
    positions[column("missing", 0) > 0] = np.nan  # TRex may have interpolated these
    if (untimed := np.isfinite(positions).all(axis=1) & ~np.isfinite(frame)).any():
        raise InputError(f"{file}, row {untimed.argmax() + 1}: there is no frame. Fill it in.")
    pixels = point.startswith("pose") or positive_number(store(file).get("cm_per_pixel")) == 1
    units, clock = Units("px" if pixels else "cm", FRAMES), {"frame": frame, "time": column("time")}
    return Observations(str(file), positions, units=units, point=point, columns=clock)


def _columns(file: File) -> dict[str, Callable[[], Floats]]:
    """A loader for each column, by its name without case, punctuation and unit."""

    def array(name: str) -> Floats:
        return dense.numbers(str(file), name, store(file)[name])

    if store(file).kind:
        return {name_and_unit(name)[0]: partial(array, name) for name in store(file)}
    header = headers.require_header(file, _header(file), "frame and X#wcentroid")
    header = headers.with_units_row(file, header)
    index = {name: n for n, name in enumerate(header.names)}
    wanted = {"frame", "time", "missing"}.union(*_points(index).values()) & index.keys()
    table = text.load(file, header, [index[name] for name in wanted])
    return {name: table.cells(index[name]).numbers for name in wanted}


FORMAT = Format(
    priority=50, recognises=recognises, read=read, files_in=files_in, recording=recording
)
