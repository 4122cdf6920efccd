import gzip
import json
import re
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.io import savemat

import swarmfield as sf
from swarmfield.cli import main
from tests.io.exports import (
    ATTRIBUTES,
    FRAME,
    POSES,
    POSITIONS,
    ROWS,
    SEEN,
    WRITERS,
    dump_frame,
    ethovision_rows,
    lines,
    petrack,
    trackmate_xml,
    trex_columns,
    written,
)

SEEN_FRAMES = np.sort([row[0] for row in ROWS])


@pytest.mark.parametrize("name", WRITERS)
def test_every_export_gives_the_same_recording(tmp_path, name):
    _, format, fps, unit, clock = WRITERS[name]
    path = written(tmp_path, name)
    tracks = sf.read(path)
    assert_array_equal(tracks.positions, SEEN)
    assert_allclose(tracks.time, SEEN_FRAMES / (fps or clock or 1), atol=1e-12)
    assert (tracks.units.length, tracks.units.time) == (unit, "s" if fps or clock else "frames")
    assert (tracks.trial_count, list(tracks.id.value_counts())) == (1, [6, 5])
    assert [(each.format, each.frame_rate) for each in tracks.origins] == [(format, fps)]

    if not name.endswith(".gz"):
        for each in [path] if path.is_file() else list(path.rglob("*.*")):
            each.with_name(each.name + ".gz" * path.is_dir()).write_bytes(
                gzip.compress(each.read_bytes())
            )
            if path.is_dir():
                each.unlink()
    again = sf.read(path, format=format, fps=8)
    assert_array_equal(again.positions, SEEN)
    assert_array_equal(again.time, tracks.time if clock else SEEN_FRAMES / 8)


@pytest.mark.parametrize(
    "name", ["plain.csv", "wide.csv", "sleap.csv", "deeplabcut.csv", "spots.csv", "petrack_m.txt"]
)
def test_an_export_with_only_a_header_is_named_and_left_out(tmp_path, caplog, name):
    path = written(tmp_path, name)
    header = [row for row in path.read_text().splitlines() if not re.match(r"(ID|track_)?\d", row)]
    assert_array_equal(sf.read([lines(tmp_path / "empty", *header), path]).positions, SEEN)
    assert "empty has no row with a position" in caplog.text


@pytest.mark.parametrize(
    ("name", "observations", "individuals", "reading"),
    [
        ("zebrafish/eight_idtrackerai.npy", 4021, 8, "centroid; lengths in px; 28 fps"),
        ("pedestrians/bi_corr_400_b_03.txt", 120_790, 480, "lengths in cm; 25 fps"),
        ("pedestrians/040_c_56_h-.txt", 63_110, 75, "lengths in m; 25 fps"),
        ("formats/trex/locusts", 14_161, 5, "wcentroid; lengths in cm; 30 fps"),
        ("formats/trex/sunbleak_fish0.npz", 13_683, 1, "wcentroid; lengths in cm; 40.0"),
        ("formats/trex/beetle.csv", 19, 1, "wcentroid; lengths in cm; 30 fps"),
        ("formats/sleap/three-mice.analysis.h5", 1575, 3, "centroid; lengths in px"),
        ("formats/trackmate/Frame8_spots.csv", 433, 16, "lengths in um; 0.333"),
        ("formats/trackmate/Cropped_spots_cell13.csv", 180, 2, "trackmate"),
        ("formats/lammps/nacl.lammpstrj", 3072, 512, "lammps"),
        ("formats/lammps/detect_best_pos_repr.lammpstrj", 4276, 856, "lammps"),
    ],
)
def test_real_exports_have_their_counts(
    recordings, caplog, name, observations, individuals, reading
):
    tracks = sf.read(recordings / name)
    assert (len(tracks), len(tracks.id.unique())) == (observations, individuals)
    assert (tracks.trial_count, tracks.dimension) == (1, 3 if "lammps" in name else 2)
    assert reading in caplog.text


@pytest.mark.parametrize("name", ["sleap.h5", "sleap_dims.h5", "sleap.csv", "deeplabcut.csv"])
def test_a_pose_gives_the_point_that_is_named(tmp_path, name):
    path = written(tmp_path, name)
    tracks = sf.read(path, point="tail")
    assert_array_equal(tracks.positions, SEEN - [2, 1])
    assert tracks.origins[0].point == "tail"
    with pytest.raises(sf.InputError, match=r"'ear'.*Choose from: 'nose', 'tail'\."):
        sf.read(path, point="ear")


def test_hidden_points_are_left_out_of_the_mean(tmp_path, caplog):
    path = lines(
        tmp_path / "one_mouse.csv",
        "scorer,a,a,a,a,a,a",
        "bodyparts,nose,nose,nose,tail,tail,tail",
        "coords,x,y,likelihood,x,y,likelihood",
        *["0,1,2,0.9,3,6,0.9", "1,1,2,0.9,,,1", "2,-1,-1,-1,3,6,0.01", "3,,,,,,"],
    )
    assert_array_equal(sf.read(path).positions, [[2, 4], [1, 2], [3, 6]])
    assert "hidden in 2 of 3 poses" in caplog.text
    assert "1 of 4 points have a likelihood under" in caplog.text
    assert_array_equal(sf.read(path, columns="frame,x,y").positions[0], [1, 2])


@pytest.mark.parametrize("name", [name for name in WRITERS if name.startswith("trajectories")])
def test_idtrackerai_keeps_its_names_and_is_found_in_a_session(tmp_path, name):
    folder = tmp_path / "trajectories" / ("trajectories_csv" if name == "trajectories.csv" else "")
    folder.mkdir(parents=True)
    written(folder, name)
    assert list(sf.read(tmp_path).id[:2]) == ["Ann", "Bo"]


def test_idtrackerai_is_calibrated_and_its_rate_can_be_overridden(tmp_path, caplog):
    stated = {"frames_per_second": 29, "length_unit": 4.0, "version": "5.2.12"}
    np.save(tmp_path / "with_gaps.npy", {"trajectories": 0 * POSITIONS, **stated})
    np.save(tmp_path / "validated.npy", {"trajectories": POSITIONS, **stated})
    assert_array_equal(sf.read(tmp_path).positions, SEEN / 4)
    assert "round the frame rate down" in caplog.text
    assert sf.read(tmp_path, fps=29.97).time[-1] == 5 / 29.97
    assert "`fps=29.97` overrides its own rate of 29 fps" in caplog.text


def test_a_deleted_row_of_a_wide_table_is_a_gap(tmp_path):
    (tmp_path / "attributes.json").write_text(json.dumps(ATTRIBUTES))
    path = lines(tmp_path / "a.csv", "time,x1,y1", "0,1,1", "0.033,2,2", "0.1,4,4")
    assert_allclose(sf.read(path).time * 30, [0, 1, 3])
    assert_array_equal(sf.read(lines(path, "x1,y1", "1,1", ",", "3,3"), fps=1).time, [0, 2])


def test_trex_files_are_joined_by_video_and_frame(tmp_path):
    for name, animal, start in (("a_id0", 0, 0), ("b_id0", 0, 0), ("a_id10", 1, 2)):
        np.savez(tmp_path / name, **{k: v[start:] for k, v in trex_columns(animal).items()})
    table = sf.read(list(tmp_path.iterdir()), point="head").to_pandas()
    assert table.groupby(["trial", "id"]).size().tolist() == [6, 3, 6]
    late = table[table.id == 10]
    assert_allclose(late.time * 30, [2, 4, 5])
    assert_array_equal(late[["x", "y"]], POSITIONS[[2, 4, 5], 1] + [2, 1])
    with pytest.raises(sf.InputError, match="given twice"):
        sf.read([tmp_path / "a_id0.npz"] * 2)


def test_no_output_replaces_a_file_of_an_input_folder(tmp_path, capsys):
    folder = written(tmp_path, "trex_csv")
    before = (folder / "day_1_fish0.csv").read_bytes()
    for name, status in (("day_1_fish0.csv", "2"), ("new.csv", "0")):
        with pytest.raises(SystemExit, match=status):
            main(["convert", str(folder), "--out", str(folder / name)])
    assert "in the input folder" in capsys.readouterr().err
    assert (folder / "day_1_fish0.csv").read_bytes() == before


@pytest.mark.parametrize("unlinked", ["", "ø"])
def test_unlinked_spots_are_never_one_track(tmp_path, unlinked):
    rows = [(k, "7" if k == 0 else unlinked, k, 1, 2, 0, 0) for k in range(4)]
    header = "ID,TRACK_ID,POSITION_X,POSITION_Y,POSITION_Z,POSITION_T,FRAME"
    tracks = sf.read(lines(tmp_path / "a.csv", header, *rows))
    assert (list(tracks.id.dropna()), tracks.positions.shape) == ([7], (4, 3))


def test_bare_rows_of_frame_then_id_are_not_taken_for_petrack(tmp_path):
    path = lines(tmp_path / "a.txt", *[(*row, 0) for row in sorted(ROWS)], separator=" ")
    with pytest.raises(sf.InputError, match="`columns='id,frame,x,y'`"):
        sf.read(path)
    assert_array_equal(sf.read(path, columns="frame,id,x,y").positions, SEEN)
    tall = sf.read(written(tmp_path, "petrack_cm.txt"), columns="id,frame,x,y,z")
    assert (tall.positions[0].tolist(), tall.units.length) == ([10, 20, 176], "cm")


def test_a_dump_gives_its_box_and_its_kinds(tmp_path):
    path = written(tmp_path, "dump.lammpstrj")
    tracks = sf.read(path)
    assert (tracks.space.lengths, list(tracks.kind)) == ((128, None), list(tracks.id))
    assert sf.read(path, periodic="none,64").space.lengths == (None, 64)


def test_a_dump_with_times_keeps_its_units_and_velocities(tmp_path):
    frames = [dump_frame(50 * n, "id x y vx vy", [(1, n, 0, 4, 0)]) for n in (0, 1)]
    timed = [f"ITEM: TIME\n{n / 4}\n{frame}" for n, frame in enumerate(frames)]
    tracks = sf.read(lines(tmp_path / "a", "ITEM: UNITS\nmetal", *timed))
    assert (tracks.time[1], tracks.units.time, tracks.velocities[0, 0]) == (0.25, "ps", 4)
    assert sf.read(lines(tmp_path / "a", *frames)).velocities is None  # they are not per step


def test_tilted_and_changing_boxes_are_refused_unless_the_periods_are_given(tmp_path):
    # The edges are (10, 0, 0), (-2, 8, 0) and (1, 3, 6), from the origin.
    tilted = "xy xz yz pp pp pp\n-2 11 -2\n0 11 1\n0 6 3"
    atoms = [(1, 0.5, 0.5, 0.5), (2, 0, 1, 0)]
    path = lines(tmp_path / "a", dump_frame(0, "id xs ys zs", atoms, tilted))
    with pytest.raises(sf.InputError, match=r"step 0.*triclinic.*`periodic='none,none,none'`"):
        sf.read(path)
    assert_allclose(sf.read(path, periodic="none,none,none").positions, [[4.5, 5.5, 3], [-2, 8, 0]])
    boxes = [f"pp pp pp\n0 {side}\n0 9\n0 9" for side in (9, 9.5)]
    lines(path, *(dump_frame(n, "id x y z", atoms, box) for n, box in enumerate(boxes)))
    with pytest.raises(sf.InputError, match=r"step 1.*from 9 x 9 x 9 to 9.5 x 9 x 9"):
        sf.read(path)


def test_rows_of_a_dump_that_change_places_get_no_ids(tmp_path):
    atoms = [(1, 1), (30, 30), (60, 5)]
    frames = dump_frame(0, "x y", atoms), dump_frame(1, "x y", atoms[::-1])
    assert sf.read(lines(tmp_path / "a", *frames)).id.isna().all()


def test_matlab_never_guesses_between_arrays(tmp_path):
    savemat(tmp_path / "a.mat", {"raw": POSITIONS, "smooth": POSITIONS})
    with pytest.raises(sf.InputError, match=r"2 arrays.*raw \(6, 2, 2\), smooth"):
        sf.read(tmp_path / "a.mat")
    savemat(tmp_path / "a.mat", {"raw": -POSITIONS, "positions": POSITIONS, "t": FRAME / 4})
    tracks = sf.read(tmp_path / "a.mat")
    assert_array_equal(tracks.positions, SEEN)
    assert_array_equal(tracks.time, SEEN_FRAMES / 4)


class Dataset(SimpleNamespace):
    def __getitem__(self, name):
        return self.data_vars[name]


@pytest.mark.parametrize("plural", ["", "s"])
def test_a_movement_dataset_is_read_by_its_dimensions(plural):
    coords = {"time": FRAME / 30, "space": ["x", "y"], f"keypoint{plural}": ["nose", "tail"]}
    coords[f"individual{plural}"] = ["Ann", "Bo"]
    coords = {name: SimpleNamespace(values=np.array(each)) for name, each in coords.items()}
    position = SimpleNamespace(dims=tuple(coords), coords=coords, values=POSES.swapaxes(1, 3))
    attrs = {"fps": 30, "time_unit": "seconds"}
    dataset = Dataset(dims=coords, coords=coords, attrs=attrs, data_vars={"position": position})
    tracks = sf.read(dataset)
    assert_array_equal(tracks.positions, SEEN)
    assert (list(tracks.id[:2]), tracks.time[-1]) == (["Ann", "Bo"], 5 / 30)
    nose = sf.read(dataset, point="nose", fps=10)
    assert (nose.positions[0].tolist(), nose.time[-1]) == ([12, 21], 0.5)


def test_boxes_give_their_centres_and_ground_truth_its_flags(tmp_path, caplog):
    detections = lines(tmp_path / "det.txt", *["1, -1, 100, 50, 20, 60, 0.5, -1, -1, -1"] * 2)
    assert sf.read(detections).positions.tolist() == [[110, 80]] * 2
    assert sf.read(detections).id.isna().all()
    named = sf.read(detections, columns="frame,id,bb_left,bb_top,bb_width,bb_height,conf,x,y,z")
    assert named.positions.tolist() == [[110, 80]] * 2
    (tmp_path / "gt").mkdir()
    lines(tmp_path / "seqinfo.ini", "[Sequence]", "frameRate=25")
    boxes = "5,1,0,0,2,4,1,1,0.8", "5,2,9,9,2,4,0,12,1", "5,3,4,4,2,4,1,3,1"
    lines(tmp_path / "gt" / "gt.txt", *boxes)
    table = sf.read(tmp_path).to_pandas()
    assert table.values.tolist() == [[0.2, 1, 1, 2, 1], [0.2, 3, 5, 6, 3]]
    assert "1 row that the ground truth says to ignore" in caplog.text


@pytest.mark.parametrize("top", ["Take 2", "frame,id,bb_left,bb_top,bb_width,bb_height,conf,x,y,z"])
@pytest.mark.parametrize("between", ["", ",,,,,,,,,", "2,2,,,,,1,-1,-1,-1"])
def test_boxes_are_still_boxes_among_titles_and_empty_rows(read_text, top, between):
    first, last = (f"{frame},1,100,50,20,60,1,-1,-1,-1" for frame in (1, 2))
    tracks = read_text(" / ".join([top, first, between, last, ""]))
    assert tracks.positions.tolist() == [[110, 80]] * 2


def test_a_table_with_boxes_keeps_positions_of_its_own(read_text):
    tracks = read_text("frame,id,left,top,width,height,x,y / 1,1,100,50,20,60,3.5,4.5")
    assert (tracks.positions.tolist(), tracks.units.length) == ([[3.5, 4.5]], None)


def test_ethovision_joins_the_subjects_of_an_arena(tmp_path):
    for animal, arena in ((0, "Arena 1"), (1, "Arena 1"), (0, "Arena 2")):
        rows = [
            [f'"{c}"' if isinstance(c, str) else c for c in r]
            for r in ethovision_rows(animal, arena)
        ]
        path = lines(tmp_path / f"Track-{arena}-Subject {animal + 1}.txt", *rows, separator=";")
        path.write_bytes(path.read_text("utf-8").replace(".", ",").encode("utf-16"))
    tracks = sf.read(sorted(tmp_path.iterdir()))
    assert list(tracks.trial.categories) == ["Shoal Trial 1 Arena 1", "Shoal Trial 1 Arena 2"]
    assert_array_equal(tracks.positions, [*SEEN, *POSITIONS[:, 0]])
    assert list(tracks.id[:2]) == ["Subject 1", "Subject 2"]


# A cell that divides after frame 2 of 6, a hidden spot, and a track of two spots.
LINEAGE = {k: (k, k, 0, 1) for k in range(3)}
LINEAGE |= {10 * n + k: (k, k, (-1) ** n * (k - 2), 1) for n in (1, 2) for k in (3, 4, 5)}
LINEAGE |= {30: (0, 9, 9, 0), 40: (0, 20, 20, 1), 41: (1, 21, 20, 1)}
LINKS = [(0, 1), (1, 2), (2, 13), (23, 2), (13, 14), (14, 15), (23, 24), (24, 25)]


def assert_daughters_are_followed(tracks):
    paths = tracks.to_pandas().groupby("id").y.agg(list).to_dict()
    assert sorted(paths) == ["7", "7_1", "7_2"]
    assert sorted(paths.values()) == [[-1, -2, -3], [0, 0, 0], [1, 2, 3]]


def test_daughters_are_followed_in_trackmates_xml(tmp_path, caplog):
    path = trackmate_xml(tmp_path / "a.xml", LINEAGE, {7: LINKS, 8: [(40, 41)]}, shown=[7])
    assert_daughters_are_followed(sf.read(path))
    assert "3 rows that TrackMate's filters hide" in caplog.text


def test_daughters_are_followed_where_the_edges_lie_beside_the_spots(tmp_path, caplog):
    header = "ID,TRACK_ID,POSITION_X,POSITION_Y,POSITION_T,FRAME,VISIBILITY"
    rows = [(k, 7, x, y, f, f, shown) for k, (f, x, y, shown) in LINEAGE.items() if k < 40]
    spots = lines(tmp_path / "a_spots.csv", header, *rows)
    with pytest.raises(sf.InputError, match="`cut_duplicates`"):
        sf.read(spots)
    assert "export its edges" in caplog.text
    keys = "SPOT_SOURCE_ID,SPOT_TARGET_ID", "Source spot ID,Target spot ID"
    edges = lines(tmp_path / "a_edges.csv", *keys, *LINKS)
    for given in (spots, [edges, spots]):
        assert_daughters_are_followed(sf.read(given))
    assert "1 row that TrackMate's filters hide" in caplog.text
    with pytest.raises(sf.InputError, match="edges, and no positions"):
        sf.read(edges)


def test_a_corrected_pose_replaces_its_prediction(read_text):
    header = "track,frame_idx,instance.score,nose.x,nose.y"
    tracks = read_text(f"{header} / a,0,0.4,1,1 / a,0,,2,2 / a,1,0.9,3,3 / ,1,,8,8 / ,1,0.9,9,9")
    assert sorted(tracks.positions[:, 0]) == [2, 3, 8, 9]


@pytest.mark.parametrize(
    ("best", "others"),
    [
        ("trajectories_wo_gaps/trajectories_wo_gaps.npy", ["trajectories/trajectories.npy"]),
        (
            "trajectories/trajectories_2021-03-02_101500.npy",
            [
                "trajectories/trajectories_2021-03-01_170000.npy",
                "trajectories_wo_gaps/trajectories_wo_gaps.npy",
            ],
        ),
        ("trajectories/trajectories.npy", ["trajectories/validated.npy"]),
    ],
)
def test_the_best_file_of_a_session_is_read(tmp_path, best, others):
    for name in (best, *others):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        version = "6.0.1" if name == best == "trajectories/trajectories.npy" else "4.0.12"
        np.save(tmp_path / name, {"trajectories": POSITIONS + (name != best), "version": version})
    assert_array_equal(sf.read(tmp_path).positions, SEEN)


def test_idtrackerai_with_one_animal(read_text):
    tracks = read_text("time,trajectories1,trajectories2 / 0,1,2 / 0.04,3,4")
    assert tracks.to_pandas().values.tolist() == [[0, 1, 1, 2], [0.04, 1, 3, 4]]


def test_a_dump_for_each_step_is_one_run_and_whole_dumps_are_several(tmp_path):
    def dump(name, *steps):
        return lines(tmp_path / name, *(dump_frame(n, "id x y", [(1, n, 0)]) for n in steps))

    assert list(sf.read([dump(f"dump.{n}", n) for n in (0, 100, 20)]).time) == [0, 20, 100]
    assert sf.read([dump("run0", 0, 5), dump("run5", 5, 10)]).trial_count == 2


def test_a_simulations_time_is_not_called_seconds(tmp_path, caplog):
    frames = [f"ITEM: TIME\n{n / 4}\n{dump_frame(50 * n, 'id x y', [(1, n, 0)])}" for n in (0, 1)]
    path = lines(tmp_path / "a", "ITEM: UNITS\nmetal", *frames)
    assert (sf.read(path, fps=200).units.time, "overrides" in caplog.text) == ("ps", False)
    assert sf.read(path, fps=1000).time[1] == 0.05
    assert "`fps=1000` overrides the times" in caplog.text
    assert sf.read(written(tmp_path, "dump.lammpstrj"), fps=100).units.time is None


def test_xyz_gives_its_box_times_velocities_and_kinds(tmp_path):
    keys = 'Lattice="9 0 0 0 8 0 0 0 7" Properties=species:S:1:pos:R:3:velo:R:3 Time={}'
    frames = [("2", keys.format(n / 4), f"Na {n} 0 0 4 0 0", "Cl 5 5 5 0 0 0") for n in (0, 1)]
    tracks = sf.read(lines(tmp_path / "a", *frames[0], *frames[1]))
    assert (tracks.space.lengths, list(tracks.kind)) == ((9, 8, 7), ["Na", "Cl"] * 2)
    assert (tracks.time[2], tracks.id[2], list(tracks.states(2)[2])) == (
        0.25,
        1,
        [1, 0, 0, 4, 0, 0],
    )
    plain = sf.read(lines(tmp_path / "a", "2", "water", "O 0 0 0", "H 1 2 3"))
    assert plain.positions.tolist() == [[0, 0, 0], [1, 2, 3]]
    with pytest.raises(sf.InputError, match="frame at line 5: 2 atoms should follow, and 1 do"):
        sf.read(lines(tmp_path / "a", *frames[0], *frames[1][:3]))


def test_petrack_takes_nothing_from_a_files_name(tmp_path):
    comments = "# PeTrack project: framerate 50 in m.pet", "# framerate: 25 fps", "# x and y in cm"
    petrack(tmp_path / "a.txt", *comments, "# id frame x y z")
    [origin] = sf.read(tmp_path / "a.txt").origins
    assert (origin.frame_rate, origin.length_unit) == (25, "cm")


def test_trex_with_only_smoothed_positions_is_read_with_a_warning(tmp_path, caplog):
    x, y = POSITIONS[:, 0].T
    smoothed = {"X#smooth#wcentroid": x, "Y#smooth#wcentroid": y, "SPEED": x}
    np.savez(tmp_path / "a_id0.npz", frame=FRAME, **smoothed)
    tracks = sf.read(tmp_path)
    assert_array_equal(tracks.positions, POSITIONS[:, 0])
    assert "TRex smoothed" in caplog.text
    assert sf.inspect(tracks).unused_columns == ["SPEED"]


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b'<?xml version="1.0"?>\n<gpx version="1.1"></gpx>', "XML, of the type 'gpx'.*CSV"),
        (b'{"tracks": [[1, 2]]}', "JSON.*CSV"),
        (b"\0\0\0\x20ftypisom", "a video"),
        (b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1\0", "old Excel workbook.*xlsx"),
    ],
)
def test_a_format_that_is_not_read_is_named(tmp_path, content, words):
    (tmp_path / "a").write_bytes(content)
    with pytest.raises(sf.InputError, match=words):
        sf.read(tmp_path / "a")


@pytest.mark.parametrize(
    "table",
    [
        "frame,id,bb_left,bb_top,bb_width,bb_height,conf,x,y,z / 1,1,100,50,20,60,1,-1,-1,-1",
        "visible,timestamp,location-long,location-lat,individual-local-identifier"
        " / true,2012-08-01 03:00:00,36.9,0.35,A / false,2012-08-01 03:00:01,38,0.35,A",
        "ID,TRACK_ID,POSITION_X,POSITION_Y,POSITION_T,FRAME,VISIBILITY"
        " / 0,0,1,1,0,0,1 / 1,0,2,1,10,1,1 / 2,,2,5,10,1,0",
        " ,Track n°,Slice n°,X,Y / 1,1,1,10,20 / 2,1,2,11,20",
    ],
)
def test_a_trackers_table_reads_alike_as_a_data_frame_and_as_parquet(read_text, tmp_path, table):
    expected = read_text(table).to_pandas()
    (frame := pd.read_csv(tmp_path / "a.csv")).to_parquet(tmp_path / "a.parquet")
    for source in (frame, tmp_path / "a.parquet"):
        pd.testing.assert_frame_equal(sf.read(source).to_pandas(), expected)


def test_a_dumps_step_is_told_from_the_other_numbers_in_its_name(tmp_path):
    for step in (0, 10, 20):
        lines(tmp_path / f"dump_{step}_rho0.5", dump_frame(step, "id x y", [(1, step, 5)]))
    tracks = sf.read(tmp_path)
    assert (tracks.trial_count, tracks.time.tolist()) == (1, [0, 10, 20])


def test_xyz_files_of_one_step_each_are_one_run(tmp_path):
    for step in (0, 20, 100):
        lines(tmp_path / f"run.{step}.xyz", "1", f"Atoms. Timestep: {step}", f"1 {step} 1 1")
    tracks = sf.read(tmp_path, fps=100)
    assert (tracks.time.tolist(), list(tracks.id)) == ([0, 0.2, 1], [1, 1, 1])


def test_petrack_heeds_the_lines_about_its_rate_and_its_coordinates(tmp_path):
    comments = "# project: framerate 50", "# framerate: 25 fps", "# coordinates in cm"
    rows = "# width in m", "# id frame x y z", "1 0 1 1 170", "1 1 2 1 170"
    tracks = sf.read(lines(tmp_path / "a.txt", *comments, *rows))
    assert (tracks.time[1], tracks.units.length) == (0.04, "cm")
