"""SLEAP's analysis exports: HDF5 with an array of poses, or CSV with a row for each instance."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd

from swarmfield.data import FRAMES, Units
from swarmfield.data.assembly import Observations, finite_rows
from swarmfield.errors import InputError
from swarmfield.io.arrays import dense
from swarmfield.io.arrays.stores import store, texts
from swarmfield.io.formats import File, Format, ReadOptions, parsing
from swarmfield.io.tables import headers, text
from swarmfield.io.tables.clocks import with_clock
from swarmfield.io.tables.headings import columns_named

_COLUMNS = ("track", "frameidx", "instancescore")
_USUAL_AXES = ["track", "xy", "node", "frame"]
_OUR_AXES = ["frame", "track", "node", "xy"]


def recognises(file: File) -> bool:
    return {"tracks", "node_names"} <= store(file).keys() or bool(
        headers.header_with(file, *_COLUMNS)
    )


def read(file: File, options: ReadOptions) -> Observations:
    if not (arrays := store(file)).kind:
        return _from_table(file, options)
    arrays.require("tracks", "Export an analysis file from SLEAP, or drop `format`.")
    poses, axes = dense.numbers(str(file), "tracks", arrays["tracks"]), _USUAL_AXES
    if stated := texts(arrays.get("tracks@dims")):
        with parsing(file, "SLEAP"):
            axes = texts(list(json.loads(stated[0]))) if len(stated) == 1 else stated
    elif texts(arrays.get("transpose")) == ["False"]:
        axes = ["frame", "node", "xy", "track"]
    nodes = texts(arrays.get("node_names"))
    sizes = dict(zip(axes, poses.shape, strict=False))
    named = poses.ndim == 4 and sorted(axes) == sorted(_OUR_AXES)
    if not (named and sizes["xy"] in (2, 3) and sizes["node"] == len(nodes)):
        raise InputError(
            f"{file}: tracks has shape {poses.shape}, which does not fit the axes "
            f"({', '.join(axes)[:80]}) and its {len(nodes)} node names. Export it again."
        )
    poses = poses.transpose([axes.index(axis) for axis in _OUR_AXES])
    positions, point = dense.body_position(str(file), poses, nodes, options)
    names = texts(arrays.get("track_names"))
    rows = dense.on_grid(str(file), positions, Units("px", FRAMES), names=names)
    return replace(rows, point=point)


def _from_table(file: File, options: ReadOptions) -> Observations:
    needs = "track, frame_idx and <node>.x"
    header = headers.require_header(file, headers.header_with(file, *_COLUMNS), needs)
    typed = [heading.strip() for heading in header.headings]
    index = {name[:-1] + name[-1:].lower(): n for n, name in enumerate(typed)}
    header = headers.with_units_row(file, header)
    nodes = [name[:-2] for name in index if name.endswith(".x") and f"{name[:-2]}.y" in index]
    if not nodes:
        raise InputError(f"{file} has no pair of columns <node>.x and <node>.y. Export it again.")
    indices = [index[f"{node}.{axis}"] for node in nodes for axis in "xy"]
    columns = columns_named(header.headings, {"id": "track", "frame": "frameidx"})
    score = header.names.index("instancescore")
    table = text.load(file, header, [*indices, columns["frame"], score], [columns["id"]])
    poses = np.reshape(table.numbers(indices), (-1, len(nodes), 2))
    positions, point = dense.body_position(str(file), poses, nodes, options)
    ids = table.cells(columns["id"]).checked_labels(finite_rows(positions))
    rows = Observations(
        str(file),
        positions,
        id=ids,
        units=Units("px"),
        place=table.place,
        point=point,
        unused=table.unused,
        spare=table.spare(),
    )
    rows = with_clock(rows, table, columns, options)
    # A pose that a person corrected has no score.
    corrected = pd.Series(np.isnan(table.cells(score).numbers()) & rows.seen)
    overruled = corrected.groupby([ids.codes, rows.time]).transform("any") & ~corrected
    return rows.without(overruled.to_numpy() & ~ids.isna(), "whose prediction was corrected")


FORMAT = Format(priority=60, recognises=recognises, read=read)
