"""One small recording, written as each tracker writes it."""

import gzip
import json
import pickle

import h5py
import numpy as np
import pandas as pd
from openpyxl import Workbook
from scipy.io import savemat

FRAME = np.arange(6)
# (frames, animals, 2), in eighths, which every format holds exactly. Animal 1 is lost in frame 3.
POSITIONS = np.array([[10, 20], [70, 45]]) + FRAME[:, None, None] * np.array([[1.5, 0.25], [-1, 2]])
POSITIONS[3, 1] = np.nan
POSES = POSITIONS[:, :, None] + np.array([[2, 1], [-2, -1]])  # nose and tail
SEEN = POSITIONS[np.isfinite(POSITIONS[..., 0])]
ROWS = [(f, n, *POSITIONS[f, n].tolist()) for n in (0, 1) for f in range(6) if (f, n) != (3, 1)]
ATTRIBUTES = {"frames_per_second": 30.0, "version": "6.0.14", "identities_labels": ["Ann", "Bo"]}
WRITERS = {}


def writes(name, format, fps=None, unit=None, clock=None):
    """`clock` is the rate of an export that has times, and states no rate."""

    def register(write):
        WRITERS[name] = write, format, fps, unit, clock
        return write

    return register


def written(folder, name):
    WRITERS[name][0](folder / name)
    return folder / name


def lines(path, *rows, separator=","):
    text = [row if isinstance(row, str) else separator.join(map(str, row)) for row in rows]
    path.write_text("\n".join(text) + "\n", encoding="utf-8")
    return path


@writes("plain.csv", "csv")
def plain(path):
    lines(path, "frame,id,x,y", *ROWS)


@writes("plain.csv.gz", "csv")
def zipped(path):
    plain(path)
    path.write_bytes(gzip.compress(path.read_bytes(), mtime=0))


@writes("plain.xlsx", "xlsx", unit="cm")
def workbook(path):
    book = Workbook()
    book.active.append(["Notes on the tank"])
    sheet = book.create_sheet("Tracks")
    for row in (["Day 1"], [], ["Frame", "Track ID", "X", "Y"], [None, None, "cm", "cm"], *ROWS):
        sheet.append(row)
    book.save(path)


@writes("plain.parquet", "parquet")
def parquet(path):
    pd.DataFrame(ROWS, columns=["frame", "id", "x", "y"]).to_parquet(path)


@writes("plain.npz", "numpy")
def npz(path):
    np.savez_compressed(path, positions=POSITIONS)


@writes("dict.npy", "numpy")
def pickled_arrays(path):
    np.save(path, {"positions": np.asfortranarray(POSITIONS)})


@writes("wide.csv", "wide")
def wide(path):
    lines(path, "x1,y1,x2,y2", "", *POSITIONS.reshape(6, 4))


@writes("v5.mat", "matlab", fps=30)
def matlab_5(path):
    savemat(path, {"note": "tank 2", "tracks": POSITIONS, "fps": 30}, do_compression=True)


@writes("plain_v5.mat", "matlab")
def matlab_uncompressed(path):
    savemat(path, {"xy": POSITIONS.astype(np.float32)})


@writes("v73.mat", "matlab")
def matlab_7_3(path):
    with h5py.File(path, "w", userblock_size=512) as file:
        file["tracks"] = POSITIONS.T
        file["tracks"].attrs["MATLAB_class"] = np.bytes_("double")
    with path.open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM")


@writes("trajectories.npy", "idtrackerai", 30, "px")
def idtrackerai_npy(path):
    np.save(path, {"trajectories": POSITIONS, "length_unit": None, **ATTRIBUTES})


@writes("trajectories.pickle", "idtrackerai", 30, "px")
def idtrackerai_pickle(path):
    stated = ATTRIBUTES | {"frames_per_second": np.float64(30), "video_paths": [path.parent]}
    path.write_bytes(pickle.dumps({"trajectories": POSITIONS, "groups": {1, 2}, **stated}, 5))


@writes("trajectories.h5", "idtrackerai", 30, "px")
def idtrackerai_h5(path):
    with h5py.File(path, "w") as file:
        file["trajectories"] = POSITIONS
        file.create_group("areas")
        file.attrs.update(ATTRIBUTES, length_unit=-1)


@writes("trajectories.csv", "idtrackerai", 30, "px")
def idtrackerai_wide(path):
    path.with_name("attributes.json").write_text(json.dumps(ATTRIBUTES))
    rows = np.column_stack([(FRAME / 30).round(3), POSITIONS.reshape(6, 4)])
    lines(path, "time,x1,y1,x2,y2", *rows)


def tidy_table():
    rows = [(f, round(f / 30, 3), n, x, y, 1.0) for f, n, x, y in ROWS]
    return pd.DataFrame(rows, columns=["frame", "time", "individual", "x", "y", "probability"])


@writes("trajectories_tidy.csv", "idtrackerai", 30, "px")
def idtrackerai_tidy(path):
    path.with_name("attributes_tidy.json").write_text(json.dumps(ATTRIBUTES))
    tidy_table().to_csv(path, index=False)


@writes("trajectories.parquet", "idtrackerai", 30, "px")
def idtrackerai_parquet(path):
    import pyarrow.parquet

    table = pyarrow.table(tidy_table())
    stated = {"idtrackerai_attributes": json.dumps(ATTRIBUTES)}
    pyarrow.parquet.write_table(table.replace_schema_metadata(stated), path)


def trex_columns(animal):
    x, y = np.nan_to_num(POSITIONS[:, animal], nan=5.0).T  # as if interpolated
    missing = np.isnan(POSITIONS[:, animal, 0]).astype(float)
    centre = {"X#wcentroid": x, "Y#wcentroid": y}
    return {"frame": FRAME, "time": FRAME / 30, "missing": missing, "X": x + 2, "Y": y + 1} | centre


@writes("trex_npz", "trex", 30, "cm")
def trex_npz(path):
    (path / "data").mkdir(parents=True)
    np.savez(path / "data" / "day_1_posture_id0.npz", frames=FRAME, midline_lengths=FRAME)
    for n in (0, 1):
        columns = {name: values.astype(np.float32) for name, values in trex_columns(n).items()}
        np.savez(path / "data" / f"day_1_id{n}.npz", **columns, frame_rate=[30.0], id=[n])


@writes("trex_csv", "trex", 30, "cm")
def trex_csv(path):
    path.mkdir()
    for n in (0, 1):
        table = pd.DataFrame(trex_columns(n)).round({"time": 2})
        table.columns = [name + " (cm)" * (name[0] in "XY") for name in table]
        table.to_csv(path / f"day_1_fish{n}.csv", index=False)


def sleap_h5(path, axes, stated):
    with h5py.File(path, "w") as file:
        file["tracks"] = POSES.transpose([["frame", "track", "node", "xy"].index(a) for a in axes])
        file["node_names"], file["track_names"] = [b"nose", b"tail"], [b"Ann", b"Bo"]
        if stated:
            file["tracks"].attrs["dims"] = json.dumps(axes)


@writes("sleap.h5", "sleap", unit="px")
def sleap_usual(path):
    sleap_h5(path, ["track", "xy", "node", "frame"], stated=False)


@writes("sleap_dims.h5", "sleap", unit="px")
def sleap_reordered(path):
    sleap_h5(path, ["node", "track", "xy", "frame"], stated=True)


@writes("sleap.csv", "sleap", unit="px")
def sleap_csv(path):
    rows = [(f"track_{n}", f, 1, 1, x + 2, y + 1, 1, x - 2, y - 1) for f, n, x, y in ROWS]
    nodes = "nose.score,nose.x,nose.y,tail.score,tail.x,tail.y"
    lines(path, f"track,frame_idx,instance.score,{nodes}", *rows)


@writes("deeplabcut.csv", "deeplabcut", unit="px")
def deeplabcut(path):
    values = np.concatenate([POSES, np.ones((6, 2, 2, 1))], axis=-1).reshape(6, -1)
    levels = [["DLC_resnet50"], ["Ann", "Bo"], ["nose", "tail"], ["x", "y", "likelihood"]]
    names = ["scorer", "individuals", "bodyparts", "coords"]
    table = pd.DataFrame(values, columns=pd.MultiIndex.from_product(levels, names=names))
    for coordinate in levels[3]:
        table["DLC_resnet50", "single", "corner", coordinate] = 1.0
    table.to_csv(path)


@writes("spots.csv", "trackmate", 2, "um")
def trackmate(path):
    lines(
        path,
        "LABEL,ID,TRACK_ID,POSITION_X,POSITION_Y,POSITION_Z,POSITION_T,FRAME",
        "Label,Spot ID,Track ID,X,Y,Z,T,Frame",
        ",,,(micron),(micron),(micron),(sec),",
        *[(f"ID{k}", k, n, x, y, 0.0, f / 2, f) for k, (f, n, x, y) in enumerate(ROWS[::-1])],
    )


@writes("trackpy.csv", "trackpy", unit="px")
def trackpy(path):
    rows = [(f, y, x, 100, 0.1, f, n) for f, n, x, y in ROWS]
    lines(path, "frame,y,x,mass,ecc,frame,particle", *rows)


def petrack(path, *comments):
    lines(path, *comments, *[(n + 1, f, x, y, 176) for f, n, x, y in ROWS], separator=" ")


for unit in ("cm", "m"):
    header = "# framerate: 25 fps", f"# id frame x/{unit} y/{unit} z/{unit}"
    writes(f"petrack_{unit}.txt", "petrack", 25, unit)(lambda path, h=header: petrack(path, *h))
header = "# framerate: 25.00", "", "# PersID\tFrame\tX\tY\tZ"
writes("petrack_no_unit.txt", "petrack", 25)(lambda path: petrack(path, *header))
writes("petrack_bare.txt", "petrack")(petrack)


def dump_frame(step, columns, atoms, box="pp ff pp\n-28 100\n0 64\n-0.5 0.5"):
    items = f"TIMESTEP\n{step}", f"NUMBER OF ATOMS\n{len(atoms)}", f"BOX BOUNDS {box}"
    rows = [" ".join(map(str, atom)) for atom in atoms]
    return "\n".join([*(f"ITEM: {item}" for item in items), f"ITEM: ATOMS {columns}", *rows])


@writes("dump.lammpstrj", "lammps")
def lammps(path):
    def atoms(frame):
        scaled = [(n + 1, n + 1, (x + 28) / 128, y / 64, 0.5) for f, n, x, y in ROWS if f == frame]
        return scaled[:: (-1) ** frame]

    lines(path, *(dump_frame(f, "id type xs ys zs", atoms(f)) for f in range(6)))


@writes("dumps", "lammps")
def lammps_by_step(path):
    path.mkdir()
    lines(path / "log.lammps", "LAMMPS (2 Aug 2023)")
    for frame in FRAME:
        atoms = [(n + 1, x, y) for f, n, x, y in ROWS if f == frame]
        lines(path / f"run2.{frame:03}.dump", dump_frame(frame, "id x y", atoms))


@writes("run.extxyz", "xyz")
def extended_xyz(path):
    keys = 'Lattice="128 0 0 0 64 0 0 0 1" Properties=species:S:1:id:I:1:pos:R:3 pbc="T F F"'
    frames = [[f"Ar {n} {x} {y}D0 0" for f, n, x, y in ROWS if f == frame] for frame in FRAME]
    lines(path, *(line for atoms in frames for line in (str(len(atoms)), keys, *atoms)))


@writes("results.txt", "mot", unit="px")
def mot_results(path):
    lines(path, *[(f, n + 1, x - 10, y - 30, 20, 60, 0.9, -1, -1, -1) for f, n, x, y in ROWS])


@writes("boxes.csv", "mot", unit="px")
def mot_with_header(path):
    mot_results(path)
    lines(path, "frame,id,bb_left,bb_top,bb_width,bb_height,conf,x,y,z", path.read_text().strip())


def ethovision_rows(animal, arena="Arena 1"):
    stated = {"Experiment": "Shoal", "Trial name": "Trial     1", "Arena name": arena}
    stated |= {"Subject name": f"Subject {animal + 1}", **{f"Setting {n}": n for n in range(30)}}
    cells = [["-", "-"] if np.isnan(x) else [x, y] for x, y in POSITIONS[:, animal].tolist()]
    return [
        ["Number of header lines:", len(stated) + 4],
        *map(list, stated.items()),
        [],
        ["Trial time", "Recording time", "X center", "Y center", "Area"],
        ["s", "s", "cm", "cm", "cm²"],
        *([round(f / 30, 3), round(f / 30, 3), *xy, 1.5] for f, xy in enumerate(cells)),
    ]


@writes("raw_data.xlsx", "ethovision", unit="cm", clock=30)
def ethovision_workbook(path):
    book = Workbook()
    book.active.append(["Trial time", "Device", "Value"])
    for animal in (0, 1):
        sheet = book.create_sheet(f"Track-Arena 1-Subject {animal + 1}")
        for row in ethovision_rows(animal):
            sheet.append(row)
    book.save(path)


DLC_COLUMNS = [
    ("DLC_resnet50", animal, part, axis)
    for animal in ("Ann", "Bo")
    for part in ("nose", "tail")
    for axis in ("x", "y", "likelihood")
]
DLC_VALUES = np.concatenate([POSES, np.ones((6, 2, 2, 1))], axis=-1).reshape(6, -1)


@writes("deeplabcut.h5", "deeplabcut", unit="px")
def deeplabcut_h5(path):
    """As `DataFrame.to_hdf(format="table")` lays it out."""
    names = {1: {"names": ["scorer", "individuals", "bodyparts", "coords"], "type": "MultiIndex"}}
    rows = np.zeros(6, [("index", "<i8"), ("values_block_0", "<f8", (12,))])
    rows["index"], rows["values_block_0"] = FRAME, DLC_VALUES
    with h5py.File(path, "w") as file:
        group = file.create_group("df_with_missing")
        group.attrs["pandas_type"] = np.bytes_("frame_table")
        group.attrs["info"] = np.bytes_(pickle.dumps(names, 0))
        group["table"] = rows
        group["table"].attrs["values_block_0_kind"] = np.bytes_(pickle.dumps(DLC_COLUMNS, 0))


@writes("Results.xls", "manual-tracking", unit="px")
def manual_tracking(path):
    rows = [(k + 1, n + 1, f, x, y, -1, -1, 80) for k, (f, n, x, y) in enumerate(ROWS)]
    header = " ", "Track n°", "Slice n°", "X", "Y", "Distance", "Velocity", "Pixel Value"
    lines(path, header, *rows, separator="\t")
    path.write_bytes(path.read_text("utf-8").encode("cp1252"))


@writes("points.csv", "mtrackj", unit="um", clock=2)
def mtrackj_table(path):
    rows = [(k + 1, n + 1, 1, k + 1, x, y, f / 2, "NA") for k, (f, n, x, y) in enumerate(ROWS)]
    lines(path, "Nr,CID,TID,PID,x [micron],y [micron],t [sec],v [micron/sec]", *rows)


@writes("tracks.mdf", "mtrackj", unit="px")
def mtrackj_mdf(path):
    def cluster(animal):
        points = [f"Point {f + 1} {x} {y} 1.0 {f}.0 1.0" for f, n, x, y in ROWS if n == animal]
        return f"Cluster {animal + 1} FF0000", "Track 1 FF0000 true", *points

    start = "MTrackJ 1.5.1 Data File", "Displaying true true true 1 2", "Assembly 1 FF0000"
    lines(path, *start, *cluster(0), *cluster(1), "End of MTrackJ Data File")


@writes("cells_Position.csv", "imaris", unit="um")
def imaris(path):
    rows = [
        (x, y, 0.5, "µm", "Spot", "Position", f, 10**9 + n, k, "")
        for k, (f, n, x, y) in enumerate(ROWS)
    ]
    header = "Position X,Position Y,Position Z,Unit,Category,Collection,Time,TrackID,ID,"
    lines(path, " ", "Position", " ==================== ", header, *rows)


@writes("ultrack.csv", "ultrack", unit="px")
def ultrack(path):
    rows = [(n + 1, f, y, x, (f + 1) * 10**6 + n, -1, -1) for f, n, x, y in ROWS]
    lines(path, "track_id,t,y,x,id,parent_track_id,parent_id", *rows)


def trackmate_xml(path, spots, tracks, shown=None):
    """`spots` maps ids to (frame, x, y, visible), and `tracks` maps ids to their edges."""
    spot = (
        '<SpotsInFrame frame="{1}"><Spot ID="{0}" FRAME="{1}" POSITION_T="{t}" POSITION_X="{2}" '
        'POSITION_Y="{3}" POSITION_Z="0.0" VISIBILITY="{4}"/></SpotsInFrame>'
    )
    edge = '<Edge SPOT_SOURCE_ID="{}" SPOT_TARGET_ID="{}"/>'
    lines(
        path,
        '<?xml version="1.0" encoding="UTF-8"?>\n<TrackMate version="7.11.1"><Log>A log</Log>',
        '<Model spatialunits="µm" timeunits="sec"><AllSpots>',
        *(spot.format(k, *each, t=each[0] / 2) for k, each in spots.items()),
        "</AllSpots><AllTracks>",
        *(
            f'<Track TRACK_ID="{n}">{"".join(edge.format(*each) for each in edges)}</Track>'
            for n, edges in tracks.items()
        ),
        "</AllTracks><FilteredTracks>",
        *(f'<TrackID TRACK_ID="{n}"/>' for n in shown or tracks),
        "</FilteredTracks></Model></TrackMate>",
    )
    return path


@writes("session.xml", "trackmate", 2, "um")
def trackmate_session(path):
    spots = {k: (f, x, y, 1) for k, (f, _, x, y) in enumerate(ROWS)}
    edges = {0: [(k, k + 1) for k in range(5)], 1: [(k + 1, k) for k in range(6, 10)]}
    trackmate_xml(path, spots, edges)


@writes("Tracks.xml", "trackmate", 2, "um")
def trackmate_particles(path):
    def particle(animal):
        found = [
            f'<detection t="{f}" x="{x}" y="{y}" z="0"/>' for f, n, x, y in ROWS if n == animal
        ]
        return "<particle>", *found, "</particle>"

    start = '<Tracks nTracks="2" spaceUnits="micron" frameInterval="0.5" timeUnits="sec">'
    lines(path, '<?xml version="1.0"?>', start, *particle(0), *particle(1), "</Tracks>")
