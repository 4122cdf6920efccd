"""MTrackJ: its table of points, in calibrated units, or its own `.mdf` file, in pixels.

Tracks are numbered within clusters. Where there are several, an id is `cluster_track`.
"""

from dataclasses import replace

import numpy as np
import pandas as pd

from swarmfield.data import FRAMES, Labels, Observations, Units
from swarmfield.errors import InputError
from swarmfield.io.decoding import open_text
from swarmfield.io.formats import File, Format, ReadOptions
from swarmfield.io.tables import headers, text
from swarmfield.io.tables.cells import as_labels
from swarmfield.notes import note


def recognises(file: File) -> bool:
    return _is_mdf(file) or _header(file) is not None


def read(file: File, options: ReadOptions) -> Observations:
    if _is_mdf(file):
        return _from_mdf(file)
    header = headers.require_header(file, _header(file), "TID, PID, x, y and t")
    chosen = replace(options, headings={"id": "TID", "time": "t", **options.headings})
    rows, cells = text.read_with(file, chosen, headers.with_units_row(file, header), "cid")
    if "cid" in cells and rows.id is not None:
        rows = replace(rows, id=_ids(cells["cid"].labels(), rows.id))
    return replace(rows, point="clicked point")


def _is_mdf(file: File) -> bool:
    return any(
        line.startswith("MTrackJ ") and "Data File" in line for line in headers.head(file)[:1]
    )


def _header(file: File) -> headers.Header | None:
    return headers.header_with(file, "tid", "pid", "x", "y", "t")


def _ids(clusters: Labels, tracks: Labels) -> Labels:
    if len(clusters.categories) < 2:
        return tracks
    cluster, track = (
        pd.Series(n.rename_categories(str), dtype="string") for n in (clusters, tracks)
    )
    return as_labels(cluster + "_" + track)


def _from_mdf(file: File) -> Observations:
    """A point is `Point number x y z t channel`, under the lines of its cluster and its track."""
    within, points = {"Cluster": 1.0, "Track": np.nan}, []
    with open_text(file) as stream:
        for number, line in enumerate(stream, start=1):
            kind, *words = line.split() or [""]
            try:
                if kind in within:
                    within[kind] = float(words[0])
                elif kind == "Point":
                    x, y, z, t = map(float, words[1:5])
                    points.append((x, y, z, t, *within.values(), number))
            except (ValueError, IndexError):
                raise InputError(
                    f"{file}, line {number}: {line.strip()[:60]!r} is not whole. Save it again."
                ) from None
    values = np.reshape(points, (-1, 7))
    if deep := len(np.unique(values[:, 2])) > 1:
        note(f"{file}: z counts slices, and x and y pixels. Its table of points is calibrated.")
    return Observations(
        str(file),
        values[:, : 2 + deep],
        time=values[:, 3],
        id=_ids(as_labels(values[:, 4]), as_labels(values[:, 5])),
        units=Units("px", FRAMES),
        place=lambda row: f"line {values[row, 6]:.0f}",
        point="clicked point",
    )


FORMAT = Format(priority=107, recognises=recognises, read=read, columns=True, data_frames=True)
