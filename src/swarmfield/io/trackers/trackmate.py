"""TrackMate: its table of spots, with the table of edges beside it, or its XML files.

Under a table's keys may come rows of names, short names and units.
"""

import re
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pandas as pd

from swarmfield.arrays import Floats, Ints
from swarmfield.data import FRAMES, Observations, Units
from swarmfield.data.units import canonical_unit
from swarmfield.errors import InputError
from swarmfield.io.formats import File, Format, ReadOptions, parsing
from swarmfield.io.lineages import following_divisions
from swarmfield.io.tables import headers, text
from swarmfield.io.tables.cells import as_labels
from swarmfield.io.tables.clocks import with_times_and_frames
from swarmfield.io.tables.headings import Layout, columns_named, find_layout
from swarmfield.io.unpacking import unpacked
from swarmfield.notes import note

# ID is the spot, which no other row shares.
_KEYS = {"id": "trackid", "time": "positiont", "frame": "frame"}
_KEYS |= {axis: f"position{axis}" for axis in "xyz"}
_ENDS = ("spotsourceid", "spottargetid")
_UNLINKED = ("\N{LATIN SMALL LETTER O WITH STROKE}", "\N{REPLACEMENT CHARACTER}", "?", "None")
_XML = re.compile(rb"\W*(<[?!][^>]*>\s*)*<(TrackMate\b|Tracks\b|root>\s*<TrackContestISBI)")
_SPOT = ("POSITION_X", "POSITION_Y", "POSITION_Z", "POSITION_T", "FRAME", "ID")
_HIDDEN = "that TrackMate's filters hide"


def recognises(file: File) -> bool:
    return bool(_XML.match(file.start) or _spots(file) or _edges(file))


def recording(file: File) -> Path:
    """The tables of spots and of edges have names that differ only in those words."""
    return file.name.with_name(_shared_name(file.name))


def read(file: File, options: ReadOptions) -> Observations:
    files = [file, *file.companions]
    spots = [each for each in files if not _edges(each)]
    if not spots:
        raise InputError(
            f"{file} holds TrackMate's edges, and no positions. Give its spots, under the same "
            "name with 'spots' for 'edges'."
        )
    if len(spots) > 1:
        raise InputError(f"{spots[1]} is given twice, or as two sheets. Give each file once.")
    if options.names:
        return text.read(spots[0], options)
    [file], edges = spots, next(filter(_edges, files), None)
    rows = _from_xml(file, options) if _XML.match(file.start) else _from_table(file, edges, options)
    if rows.positions.shape[1] == 3 and not np.any(rows.positions[rows.seen, 2]):
        note(f"{file}: z is 0 throughout, so the tracks are read in 2-D.")
        rows = replace(rows, positions=rows.positions[:, :2])
    return replace(rows, point="spot centre")


def _spots(file: File) -> headers.Header | None:
    return headers.header_with(file, "positionx", "positiony", "positiont")


def _edges(file: File) -> headers.Header | None:
    return headers.header_with(file, *_ENDS)


def _shared_name(path: Path) -> str:
    return re.sub(r"(?i)edges|links|spots", "spots", path.name)


def _whole_header(file: File, header: headers.Header) -> headers.Header:
    for row in headers.rows_below(file, header)[:3]:
        if any(map(headers.is_number, row.headings)):
            break
        header = replace(headers.with_units_row(file, header), lines_above=row.lines_above)
    return header


def _from_table(file: File, edges: File | None, options: ReadOptions) -> Observations:
    needs = "POSITION_X, POSITION_Y and POSITION_T"
    header = _whole_header(file, headers.require_header(file, _spots(file), needs))
    columns = columns_named(header.headings, _KEYS)
    if options.headings:
        usual = {role: header.headings[index] for role, index in columns.items()}
        chosen = find_layout(str(file), header.headings, usual | dict(options.headings)).columns
        columns = {role: chosen[role] for role in (*usual, *options.headings) if role in chosen}
    layout = Layout(columns, [columns[axis] for axis in "xyz" if axis in columns], [])
    rows, cells = text.read_with(file, options, header, "id", "visibility", layout=layout)
    if "visibility" in cells:
        rows = rows.without(cells["visibility"].numbers() == 0, _HIDDEN)
    if rows.id is None:
        return rows
    ids = as_labels(rows.id.remove_categories([n for n in _UNLINKED if n in rows.id.categories]))
    rows = replace(rows, id=ids)
    shared = pd.DataFrame({"id": ids.codes, "time": rows.time})[rows.seen & ~ids.isna()]
    if "id" not in cells or not shared.duplicated().any():
        return rows
    if (ends := _links_beside(file, edges)) is None:
        note(
            f"{file}: some tracks divide. To follow the daughters, give TrackMate's XML file, or "
            "export its edges beside the spots, with 'edges' for 'spots' in the name."
        )
        return rows
    return following_divisions(rows, _rows_of(cells["id"].numbers(), ends))


def _links_beside(file: File, given: File | None) -> Floats | None:
    """The ids of the two spots of each edge."""
    name = _shared_name(file.name)
    beside = [p for p in file.name.parent.iterdir() if p != file.name and _shared_name(p) == name]
    with ExitStack() as cleanup:
        for edges in [given] if given else (unpacked(p, cleanup, file.encoding)[0] for p in beside):
            if header := _edges(edges):
                ends = [header.names.index(name) for name in _ENDS]
                return text.load(edges, _whole_header(edges, header), ends).numbers(ends)
    return None


def _rows_of(spot_ids: Floats, ends: Floats) -> Ints:
    """The two rows of each edge whose spots are both there."""
    rows = pd.Series(np.arange(len(spot_ids)), spot_ids).groupby(level=0).first()
    links = rows.reindex(ends.ravel(), fill_value=-1).to_numpy().reshape(-1, 2)
    return np.asarray(links[(links >= 0).all(axis=1)])


def _from_xml(file: File, options: ReadOptions) -> Observations:
    with parsing(file, "TrackMate XML"):
        root = ElementTree.parse(file.path).getroot()
        if root.tag != "TrackMate":
            return _from_particles(file, root, options)
        [model] = root.iterfind("Model")
        spots = list(model.iterfind("AllSpots/SpotsInFrame/Spot"))
        values = np.array([[s.attrib[key] for key in _SPOT] for s in spots], float).reshape(-1, 6)
        hidden = np.array([float(spot.get("VISIBILITY", 1)) == 0 for spot in spots], bool)
        listed = model.find("FilteredTracks")
        kept = None if listed is None else {each.attrib["TRACK_ID"] for each in listed}
        edges = [
            (edge.attrib["SPOT_SOURCE_ID"], edge.attrib["SPOT_TARGET_ID"], track.attrib["TRACK_ID"])
            for track in model.iterfind("AllTracks/Track")
            for edge in track.iterfind("Edge")
        ]
        ends = np.array(edges, float).reshape(-1, 3)
    track = pd.Series(ends[:, 2].repeat(2), ends[:, :2].ravel()).groupby(level=0).first()
    ids = as_labels(track.reindex(values[:, 5]).to_numpy())
    rows = Observations(
        str(file),
        values[:, :3],
        time=values[:, 4],
        id=ids,
        units=Units(canonical_unit(model.get("spatialunits", "")), FRAMES),
        place=lambda row: f"spot {values[row, 5]:.0f}",
    )
    if kept is not None:
        hidden |= ids.isin([name for name in ids.categories if str(name) not in kept])
    rows = rows.without(hidden, _HIDDEN)
    unit = canonical_unit(model.get("timeunits", ""))
    if options.fps is None and unit != FRAMES:
        rows = with_times_and_frames(rows, values[:, 3], unit, values[:, 4])
    return following_divisions(rows, _rows_of(values[:, 5], ends[:, :2]))


def _from_particles(file: File, root: ElementTree.Element, options: ReadOptions) -> Observations:
    """From "Export tracks to XML file", in which t counts frames."""
    detections = [
        [number, *(each.attrib[key] for key in "txyz")]
        for number, particle in enumerate(root.iter("particle"))
        for each in particle.iterfind("detection")
    ]
    values = np.array(detections, float).reshape(-1, 5)
    rows = Observations(
        str(file),
        values[:, 2:],
        time=values[:, 1],
        id=as_labels(values[:, 0]),
        units=Units(canonical_unit(root.get("spaceUnits", "")), FRAMES),
        place=lambda row: f"detection {row + 1}",
    )
    unit, interval = canonical_unit(root.get("timeUnits", "")), float(root.get("frameInterval", 0))
    if unit in (None, FRAMES) or options.fps or not 0 < interval < np.inf:
        return rows
    return with_times_and_frames(rows, values[:, 1] * interval, unit, values[:, 1])


FORMAT = Format(
    priority=100,
    recognises=recognises,
    read=read,
    columns=True,
    recording=recording,
    data_frames=True,
)
