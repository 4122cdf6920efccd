"""Tables that list recordings."""

import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import swarmfield as sf
from swarmfield.cli import main
from swarmfield.cli.recordings import READING
from swarmfield.geometry import Arenas
from swarmfield.io.inputs import with_inputs
from swarmfield.io.tables.study import _ROLES

WALK = pd.DataFrame({"frame": [0, 0, 1, 1, 2, 2], "id": [1, 2] * 3, "x": [2, 2, 4, 4, 6, 6]})
WALK["y"] = [2, 6] * 3


@pytest.fixture
def study(tmp_path, monkeypatch):
    """Saves a study beside its recordings, in a folder that is not the working one."""
    monkeypatch.chdir(tmp_path)
    Path("lab/raw").mkdir(parents=True)
    for name in ("a.csv", "b.csv", "raw/a.csv"):
        WALK.to_csv(f"lab/{name}", index=False)
    WALK.to_csv("lab/bare.csv", index=False, header=False)
    Path("lab/room.wkt").write_text("POLYGON ((0 0, 9 0, 9 9, 0 9, 0 0))")
    Path("lab/door.wkt").write_text("POLYGON ((8 0, 9 0, 9 2, 8 2, 8 0))")

    def save(text, encoding="utf-8"):
        Path("lab/study.csv").write_text(text.replace(" / ", "\n"), encoding)
        return "lab/study.csv"

    return save


def last_rows(tracks):
    table = tracks.to_pandas().groupby("trial", sort=False).last()
    return {trial: list(row) for trial, row in table[["time", "x", "y"]].iterrows()}


def test_every_reading_flag_can_be_a_column():
    assert set(_ROLES.values()) == {"path", "trial", *READING.flags}


def test_each_row_has_its_own_flags_and_falls_back_on_those_given(study):
    path = study(
        "My fish / Path;FPS;Y-Down;scale;columns;dose;remark / a.csv;0,5;yes;2=1 cm;;1,5;ill / "
        ";; / bare.csv;;;1=1 mm;frame,id,x,y;;X"
    )
    tracks = pickle.loads(pickle.dumps(sf.read(path, fps=4)))
    assert last_rows(tracks) == {
        "a": [4, 3, -3],
        "bare": [0.5, pytest.approx(0.6), pytest.approx(0.6)],
    }
    assert (tracks.units.length, tracks.source, tracks.columns) == ("cm", path, {})
    assert [len(run) for run in tracks.unbroken_frames()] == [3, 3]
    np.testing.assert_equal(with_inputs(tracks, ["dose"]).columns["dose"], [1.5] * 6 + [np.nan] * 6)
    with pytest.raises(sf.InputError, match=r"study.csv, line 3, column 'remark': 'ill' is not"):
        with_inputs(tracks, ["remark"])
    with pytest.raises(sf.InputError, match="Drop `as_read`"):
        tracks.to_pandas(as_read=True)


def test_a_study_with_no_flags_reads_as_its_files_do(study):
    listed = sf.read(study("path / a.csv / b.csv"), y_down=True, scale="2=1 cm")
    given = sf.read(["lab/a.csv", "lab/b.csv"], y_down=True, scale="2=1 cm")
    pd.testing.assert_frame_equal(listed.to_pandas(), given.to_pandas())
    assert (listed.tick.tolist(), listed.coordinates) == (given.tick.tolist(), given.coordinates)
    assert listed.input_row.tolist() == given.input_row.tolist()


@pytest.mark.parametrize("saved", ["to_excel", "to_parquet", None])
def test_a_study_may_be_any_table_and_stand_beside_other_paths(study, saved):
    source = pd.DataFrame({"path": ["a.csv", "b.csv"], "fps": [2, None], "y_down": [True, False]})
    if saved:
        getattr(source, saved)(path := "lab/s.xlsx" if saved == "to_excel" else "lab/s.parquet")
    else:
        source["path"] = [Path("lab", name) for name in source.path]
    WALK.to_csv("c.csv")
    tracks = sf.read(["c.csv", path if saved else source], fps=1, format="csv")
    assert last_rows(tracks) == {"c": [2, 6, 6], "a": [1, 6, -6], "b": [2, 6, 6]}


def test_flags_for_the_files_do_not_hide_the_study(study):
    path = study("path,dose,age,size / bare.csv,1,2,3")
    assert last_rows(sf.read(path, columns="frame,id,x,y")) == {"bare": [2, 6, 6]}


@pytest.mark.parametrize(
    ("text", "trials"),
    [
        ("path,trial / a.csv,2 / a.csv,1", [2, 1]),
        ("path,trial / a.csv,dawn / b.csv,", ["dawn", "b"]),
        ("path,trial / a.csv,1 / b.csv,1", ["a/1", "b/1"]),
        ("path / a.csv / raw\\a.csv / b.csv", ["a.csv", "raw\\a.csv", "b"]),
    ],
)
def test_trials_are_named_by_the_row_or_the_file(study, text, trials):
    assert list(last_rows(sf.read(study(text)))) == trials


def test_rows_may_be_in_different_arenas(study):
    path = study(
        "path|arena|exit|resample / a.csv|room.wkt|door.wkt; circle:0,0,1| / "
        "b.csv|box:0,0,5,8|box:0,0,1,1|0.5 / raw/a.csv|room.wkt|door.wkt; circle:0,0,1|"
    )
    tracks = sf.read(path)
    numbers = tracks.columns["arena number"]
    assert isinstance(tracks.space, Arenas)
    assert (numbers.dtype, numbers.tolist()) == (np.int64, [0] * 6 + [1] * 10 + [0] * 6)
    assert [len(part.exits) for part in tracks.space.parts] == [2, 1]
    assert (sf.inspect(tracks).outside, sf.inspect(tracks).places["outside"][0].trial) == (2, "b")
    assert "arena number" not in tracks.to_pandas()
    alone = tracks.select(tracks.trial == "b")
    assert alone.space == sf.read("lab/b.csv", arena="box:0,0,5,8", exit="box:0,0,1,1").space
    assert not alone.columns
    assert tracks.select(tracks.trial == "b", keep_clock=True).space == tracks.space


def test_one_arena_filmed_at_two_scales_is_one_space(study):
    (WALK * [1, 1, 2, 2]).to_csv("lab/near.csv")
    text = "path;scale;arena;goal_x;goal_y / a.csv;2=1 m;box:0,0,8,8;2;4 / "
    text += "near.csv;4=1 m;box:0,0,16,16;4;8"
    tracks = sf.read(study(text), inputs="goal")
    assert str(tracks.space) == "the arena box:0,0,4,4"
    assert {name: set(v) for name, v in tracks.columns.items()} == {"goal_x": {1}, "goal_y": {2}}


def test_rows_in_degrees_share_a_projection(study):
    for name, latitude in (("south", 60), ("north", 60.002)):
        pd.DataFrame({"lon": [10.0], "lat": latitude}).to_csv(f"lab/{name}.csv")
    tracks = sf.read(study("path / south.csv / north.csv"))
    assert tracks.coordinates.origin == (10, 60.001)
    assert tracks.positions[:, 1] == pytest.approx([-111.41, 111.41], abs=0.01)


def test_kinds_for_the_whole_study_may_name_an_id_that_one_row_lacks(study):
    WALK[WALK.id == 1].to_csv("lab/b.csv")
    tracks = sf.read(study("path / a.csv / b.csv"), kinds="2=dog,*=sheep")
    assert list(tracks.kind) == ["sheep", "dog"] * 3 + ["sheep"] * 3


@pytest.mark.parametrize(
    "text",
    [
        "path,x,y / a.csv,1,2",
        "path,a.csv / x,y / 1,2",
        "path: a.csv / x;y / 1;2",
        "x,y,id / 1,2,path",
        "path,x1,y1 / a.csv,1,2",
    ],
)
def test_a_recording_that_mentions_a_path_stays_a_recording(study, text):
    assert sf.read(study(text)).positions.tolist() == [[1, 2]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("path,format / a.csv,trex / gone.csv,", r"study.csv, line 3: lab/gone.csv does not exist"),
        ("path,arena / a.csv,gone.wkt", r"line 2: lab/gone.wkt does not exist"),
        ("path,fps / a.csv,1 / b.csv,-1", "line 3: `fps`"),
        ("path,fps / a.csv,fast", "line 2, column 'fps': 'fast' is not a number"),
        ("path,y_down / a.csv,maybe", "line 2, column 'y_down': 'maybe' is neither yes nor no"),
        ("path,scale / a.csv,big", "line 2: `scale` is 'big'"),
        ("path,fps / a.csv,1 / ,2", "line 3, column 'path': the empty cell names no recording"),
        ("path / a.csv / raw/../a.csv", "line 3: .* listed twice, first as lab/study.csv, line 2"),
        ("path / study.csv", "line 2: lab/study.csv is itself a study"),
        ("path,fps", "lists no recording"),
        ("path,fps / a.csv,1 / b.csv,", "line 3: .* one counts frames"),
        ("path,arena / a.csv,room.wkt / b.csv,", "line 3 is in .* each need an `arena`"),
        ("path;arena;exit / a.csv;room.wkt;box:20,20,21,21", "line 2: The exit .* be reached"),
    ],
)
def test_an_error_names_the_row(study, text, message):
    with pytest.raises(sf.InputError, match=message):
        sf.read(study(text))


def run(*arguments):
    with pytest.raises(SystemExit) as stop:
        main(list(arguments))
    return stop.value.code


def test_convert_writes_the_conditions(study):
    path = study(
        "path;Dose (mg);fish;=note;kind;goal_x;goal_y / a.csv;0,5;007;=1+1;cod;1;2 / b.csv;;8;;;3;4"
    )
    assert run("convert", path, "--fps", "1", "--y-down", "--out", "all.csv") == 0
    lines = Path("all.csv").read_text().splitlines()
    assert lines[0] == "trial,time,id,x,y,goal_x,goal_y,Dose (mg),fish,'=note,study_kind"
    assert lines[1] == "a,0.0,1,2.0,-2.0,1.0,-2.0,0.5,007,'=1+1,cod"
    assert lines[-1] == "b,2.0,2,6.0,-6.0,3.0,-4.0,,8,,"
    assert run("convert", path, "--inputs", "dose", "--out", "all.parquet") == 0
    assert "Dose (mg)" not in pd.read_parquet("all.parquet")
    assert sf.read("all.parquet", inputs="dose").columns["dose"][0] == 0.5


@pytest.mark.parametrize(("name", "encoding"), [("b.csv", "utf-8"), ("ψάρι.csv", "cp1253")])
def test_no_output_replaces_a_file_that_a_study_lists(study, capsys, name, encoding):
    WALK.to_csv(out := Path("lab", name))
    before, path = out.read_bytes(), study(f"path / a.csv / {name}", encoding)
    assert run("convert", path, "--encoding", encoding, "--out", str(out)) == 2
    assert "is also an input" in capsys.readouterr().err
    assert out.read_bytes() == before
