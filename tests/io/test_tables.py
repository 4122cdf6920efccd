import io
from datetime import datetime, timedelta

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from openpyxl import Workbook
from pandas.testing import assert_frame_equal

import swarmfield as sf

CLEAN = "time,id,x,y\n0.0,1,1.5,2.25\n0.0,2,-3.5,4.0\n0.5,1,1.75,2.5\n0.5,2,-3.25,1004.5\n"
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (CLEAN, "utf-8-sig"),
        (CLEAN.replace(",", "\t"), "utf-16"),
        (CLEAN.replace("\n", "\r\n"), "utf-8"),
        (CLEAN.replace("\n", "\r"), "utf-8"),
        (CLEAN.replace("\n", ",,\n"), "utf-8"),
        (CLEAN.replace("\n", "\n\n"), "utf-8"),
        (CLEAN.replace(",", " , "), "utf-8"),
        (CLEAN.replace(",", "   "), "utf-8"),
        (CLEAN.replace("1004.5", '"1,004.5"'), "utf-8"),
        (CLEAN.replace("-", "\N{MINUS SIGN}"), "utf-8"),
        (CLEAN.replace("time,id,x,y", "Time [s],Track ID,X (cm),Y (cm)"), "utf-8"),
        ("Fische im Gefäß, x and y\n\n" + CLEAN, "cp1252"),
        ("# " + CLEAN, "utf-8"),
        ('"Tank 2\n\n' + CLEAN, "utf-8"),
        (CLEAN.replace("y\n", "y\ns,,cm,cm\n"), "utf-8"),
        (CLEAN.replace("y\n", "y\n[s],[-],[BL],[BL]\n"), "utf-8"),
        (CLEAN.replace(",1,", ',"1",').replace(",2,", ',"2",'), "utf-8"),
        (pd.read_csv(io.StringIO(CLEAN)).to_csv(), "utf-8"),
        (EUROPEAN, "utf-8"),
        (EUROPEAN.replace("1004", "1\N{NO-BREAK SPACE}004"), "utf-8"),
        (CLEAN.replace(",1,", ",1.0,").replace(",2,", ",2.0,"), "utf-8"),
        (EUROPEAN.replace("1004", "1.004"), "utf-8"),
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(read_text, text, encoding):
    assert_frame_equal(read_text(text, encoding).to_pandas(), read_text(CLEAN).to_pandas())


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "is empty"),
        ("time,id,x,y\n", "no row has a finite position"),
        ("time,id,east,y\n0,1,2,3\n", "no column 'x'.*'east'.*`columns="),
        ("time,id,x,z\n0,1,2,3\n", "no column 'y'"),
        ("time,id,x,y,vx\n0,1,2,3,4\n", "no column 'vy'"),
        ("time,id,x,x\n0,1,2,3\n", "could each be x"),
        ("title\n" + CLEAN.replace("1.75", "oops"), "line 5, column 'x': 'oops' is not a number"),
        (CLEAN.replace("0.5,1,", ",1,"), "line 4, column 'time'.*no time"),
        (CLEAN.replace("0.5,1,", "0.0,1,"), "line 2 and line 4: id '1'.*time 0.*`cut_duplicates`"),
        (CLEAN.replace("1.75", "1,75"), "line 4 has more cells"),
        (CLEAN + "9,1,1,1\n" * 300 + "9,2,1,1,5\n", "line 306 has more cells"),
        (CLEAN.replace("1.75", '"1,75"'), "another decimal mark"),
        (CLEAN.replace("1.75", '"1.75'), "quotation mark"),
        ('time,id,x\n0,1,"1,234"\n', "decimal comma or a thousands separator"),
        ("time,id,x\n10:00,1,1\n", "without guessing"),
        ("time,id,x (cm),y (m)\n0,1,2,3\n", "cm and m"),
        ("trial,x\na,1\n,2\n", "line 3.*names no trial"),
        ("trial,x\na,1\nb,2\nTotal,3\n", "line 4.*'Total' looks like a summary"),
        ("time,x\n0,True\n", "'True' is not a number"),
    ],
)
def test_a_bad_table_is_refused_with_the_place_and_the_cause(read_text, text, words):
    with pytest.raises(sf.InputError, match=f"a.csv.*{words}"):
        read_text(text)


@settings(max_examples=150)
@given(
    st.lists(st.sampled_from([*'019.,,;\n\n" -e\t', "nan", "a", "inf", "2024-01-01"])),
    st.booleans(),
)
def test_any_text_gives_tracks_or_an_input_error(tmp_path_factory, pieces, header):
    path = tmp_path_factory.getbasetemp() / "any.csv"
    path.write_text("time,id,x\n" * header + "".join(pieces))
    try:
        tracks = sf.read(path)
    except sf.InputError:
        return
    assert sf.inspect(tracks).observations == np.isfinite(tracks.positions).sum() > 0


def test_columns_can_be_listed_or_mapped(read_text):
    expected = read_text(CLEAN).to_pandas()
    body = CLEAN.split("\n", 1)[1].replace("\n", ",ignored\n")
    assert_frame_equal(read_text(body, columns="time,id,x,y").to_pandas(), expected)
    renamed = CLEAN.replace("id,x", "Fish,East")
    assert_frame_equal(read_text(renamed, columns="x=East,id=Fish").to_pandas(), expected)
    with pytest.raises(sf.InputError, match="'West'"):
        read_text(renamed, columns={"x": "West"})


def test_frames_need_a_rate_to_become_seconds(read_text, caplog, tmp_path):
    text = "frame,id,x\n0,1,0\n3,1,1\n"
    assert read_text(text).units.time == "frames"
    assert "time is in frames" in caplog.text
    sf.write(read_text(text), tmp_path / "b.csv")
    assert sf.read(tmp_path / "b.csv").units.time == "frames"
    assert_allclose(sf.read(tmp_path / "b.csv", fps=30).time, [0, 0.1])


def test_a_rounded_clock_is_rebuilt_from_its_frames():
    frame = np.arange(60)
    table = pd.DataFrame({"frame": frame, "time": (frame / 30).round(2), "id": 0, "x": frame})
    assert_allclose(sf.read(table).time, frame / 30, atol=1e-12)
    uneven = np.cumsum(np.random.default_rng(0).uniform(1, 2, 60)).round(2)
    assert_array_equal(sf.read(table.assign(time=uneven)).time, uneven)


def test_date_times_become_seconds(read_text):
    stamps = ["2024-02-01 23:59:59.75", "2024-02-02 00:00:01"]
    assert_allclose(read_text("time,x\n{},0\n{},1\n".format(*stamps)).time, [0, 1.25])
    slashed = "time,x\n{},0\n{},1\n".format(*stamps).replace("-", "/")
    assert_allclose(read_text(slashed).time, [0, 1.25])
    table = pd.DataFrame({"time": pd.to_datetime(stamps, format="ISO8601"), "x": [0, 1]})
    assert_allclose(sf.read(table).time, [0, 1.25])


@pytest.mark.parametrize(
    "days",
    ["31/01/2024 01/02/2024", "1/31/2024 2/1/2024", "1.2.2024 2.2.2024", "31-Jan-2024 1-Feb-2024"],
)
def test_dates_in_any_order_are_read_where_only_one_fits(read_text, days):
    text = "time,x\n{} 23:59:59,0\n{} 0:00:01,1\n".format(*days.split())
    assert_array_equal(read_text(text).time, [0, 2])


def test_labels_that_look_alike_are_joined_or_pointed_out(read_text, caplog):
    tracks = read_text("time,id,x,kind\n0,\u00e9,0,prey\n1,e\u0301,1,Prey\n")
    assert list(tracks.id) == ["\u00e9"] * 2
    assert "'prey' and 'Prey' are two labels" in caplog.text


def test_a_spreadsheets_dates_become_seconds(read_text, tmp_path, caplog):
    serials = "".join(f"{45323.5 + n / 172_800:.10f},0\n" for n in range(4))
    assert_array_equal(read_text("time,x\n" + serials).time, [0, 0.5, 1, 1.5])
    assert "spreadsheet's dates" in caplog.text
    assert read_text("time (s),x\n" + serials).time[0] == 45323.5
    assert read_text("time,x\n45323.5,0\n45323.6,0\n").time[0] == 45323.5
    book = Workbook()
    book.active.append(["time", "x"])
    for n in range(4):
        book.active.append([datetime(2024, 2, 1, 23, 59, 59) + timedelta(seconds=n / 2), n])
    book.save(tmp_path / "a.xlsx")
    assert_array_equal(sf.read(tmp_path / "a.xlsx").time, [0, 0.5, 1, 1.5])


@pytest.mark.parametrize("marker", ["", "nan", "NaN", "NA", "inf", "-inf", "#N/A"])
def test_missing_value_markers_are_missing_positions(read_text, marker):
    tracks = read_text(CLEAN.replace("1.75", marker))
    assert (len(tracks), tracks.missing) == (3, 1)


def test_repeats_are_dropped_and_clashes_cut_on_request(read_text, caplog):
    assert len(read_text(CLEAN + "0.5,1,1.75,2.5\n")) == 4
    assert "1 exactly repeated row" in caplog.text
    cut = read_text(CLEAN + "0.5,1,9,9\n", cut_duplicates=True)
    assert (len(cut), sf.inspect(cut).without_id) == (5, 2)


def test_y_down_flips_positions_and_velocities():
    table = pd.DataFrame({"x": [1.0], "y": [2.0], "vx": [3.0], "vy": [4.0]})
    assert_array_equal(sf.read(table, y_down=True).states(2), [[1, -2, 3, -4]])


@pytest.mark.parametrize("name", ["b.csv", "b.parquet"])
@pytest.mark.parametrize(
    "ids", [["007", "7", "NA", "=1+1", "'@a", '<b>é,"</b>'], ["007", "7"], [2**53 + 1, -1]]
)
def test_writing_and_reading_lose_nothing(tmp_path, name, ids):
    states = np.random.default_rng(0).normal(size=(len(ids), 8)) * 1e-7
    table = pd.DataFrame(states, columns=[f"{q}{n}" for q in "xv" for n in range(4)])
    tracks = sf.read(table.assign(trial="a", time=1 / 3, id=ids, kind="prey"))
    sf.write(tracks, tmp_path / name)
    again = sf.read(tmp_path / name)
    assert set(again.id) == set(ids)
    assert_frame_equal(again.to_pandas(), tracks.to_pandas(), check_exact=True)


def test_no_written_cell_is_a_live_formula(tmp_path):
    ids = ["=1+1", "@SUM(A1)", "+cmd", "-x"]
    sf.write(sf.read(pd.DataFrame({"id": ids, "x": 1.0})), tmp_path / "b.csv")
    assert set(pd.read_csv(tmp_path / "b.csv").id) == {f"'{each}" for each in ids}


def test_an_index_can_hold_the_labels():
    table = pd.DataFrame({"time": [0, 1], "id": [4, 4], "x": [0.0, 1.0]})
    assert_frame_equal(
        sf.read(table.set_index(["time", "id"])).to_pandas(), sf.read(table).to_pandas()
    )


def test_a_rival_column_of_track_ids_is_pointed_out(read_text, caplog):
    assert list(read_text("ID,TRACK_ID,x\n5,1,0\n").id) == [5]
    assert "`columns='id=TRACK_ID'`" in caplog.text


@pytest.mark.parametrize("label", ["X", "$x^$", "x0", "lon", "Position X"])
def test_a_label_that_looks_like_a_heading_is_a_label(read_text, label):
    tracks = read_text(f"time,id,x,y / 0,{label},1,2 / 0,7,2,3 / 1,{label},2,4 / 1,7,3,4")
    assert tracks.to_pandas().groupby("id").x.sum().to_dict() == {label: 3, "7": 5}


@pytest.mark.parametrize("title", ["X,640 / Y,480", "x and y / fps 30", "time,x / "])
def test_a_title_that_looks_like_a_header_is_a_title(read_text, title):
    assert_frame_equal(read_text(f"{title} / {CLEAN}").to_pandas(), read_text(CLEAN).to_pandas())


def test_an_encoding_other_than_unicode_is_named_and_can_be_overruled(read_text, caplog, tmp_path):
    assert list(read_text("id,x / mâle,1").id) == ["mâle"]
    assert not caplog.text
    assert list(read_text("id,x / mâle,1", "cp1252").id) == ["mâle"]
    assert "Windows-1252" in caplog.text
    assert "`encoding`" in caplog.text
    assert list(read_text("id,x / ψάρι,1", "cp1253", encoding="cp1253").id) == ["ψάρι"]
    assert list(read_text("id,x / ψάρι,1", "utf-16-le", encoding="utf-16-le").id) == ["ψάρι"]
    with pytest.raises(sf.InputError, match=r"line 2.*is not text in utf-8"):
        read_text("id,x / mâle,1", "cp1252", encoding="utf-8")
    with pytest.raises(sf.InputError, match="names no encoding"):
        read_text(CLEAN, encoding="rot13")
    (tmp_path / "b.csv").write_bytes("id,x,remark\nmâle,1,".encode() + b"\x81")
    with pytest.raises(sf.InputError, match="`encoding="):
        sf.read(tmp_path / "b.csv")


def test_a_label_far_down_a_file_settles_its_encoding(read_text):
    rows = "".join(f"{n},a,1\n" for n in range(300_000))
    assert set(read_text(f"time,id,x\n{rows}0,mâle,2", "cp1252").id) == {"a", "mâle"}


@pytest.mark.parametrize("heading", ["video", "Session", "well"])
def test_several_videos_are_several_trials(read_text, heading):
    text = f"{heading},frame,id,x,y / A,0,1,0,0 / A,1,1,1,0 / B,0,2,0,1 / B,1,2,1,1"
    assert list(read_text(text).trial) == ["A", "A", "B", "B"]
    assert read_text(text, columns="trial=").trial_count == 1
    assert read_text(text.replace("B,0", "B,2").replace("B,1", "B,3")).trial_count == 1
    nested = f"trial,{heading},frame,id,x / 1,A,0,1,0 / 1,B,0,1,1 / 2,A,0,1,2"
    assert list(read_text(nested).trial) == ["1/A", "1/B", "2/A"]


@pytest.mark.parametrize("heading", ["track_id", "TrackID", "Parent", "particle"])
def test_an_id_for_each_row_is_no_individual(read_text, heading):
    assert list(read_text(f"{heading},t,y,x,id / 1,0,5,5,1000001 / 1,1,5,6,2000001").id) == [1, 1]


def test_columns_that_were_not_used_are_named(read_text, caplog):
    tracks = read_text("Bild,Tier,x,y / 1,1,0,0 / 2,1,1,0")
    assert "no column was found for ids or times. If one of 'Bild', 'Tier'" in caplog.text
    assert sf.inspect(tracks).unused_columns == ["Bild", "Tier"]
    assert sf.inspect(read_text(CLEAN)).lines()["columns not used"] == "none"


def test_columns_that_pandas_saved_twice_are_read_once(read_text):
    table = pd.DataFrame({"y": [1, 2], "x": [3, 4], "mass": 9, "ecc": 0, "frame": [0, 1]})
    saved = table.assign(particle=5).set_index(["frame", "particle"], drop=False).to_csv()
    for text in (saved, saved.replace("ecc", "other")):
        assert read_text(text).to_pandas()[["time", "id", "x"]].values.tolist() == [
            [0, 5, 3],
            [1, 5, 4],
        ]


@pytest.mark.parametrize("calibrated", ["zum,yum,xum", "z (µm),y (µm),x (µm)"])
def test_calibrated_columns_are_preferred_to_slices(read_text, calibrated):
    tracks = read_text(f"z,y,x,{calibrated},frame,particle / 1,2,3,2,1,1.5,0,1")
    assert (tracks.positions.tolist(), tracks.units.length) == ([[1.5, 1, 2]], "um")


def test_a_row_of_units_and_dashes_for_missing(read_text):
    text = (
        '"Lines:";"3" / "Trial time";"X center";"Y center" / "s";"cm";"cm" / 0;1.0;2.0 / 0.04;-;-'
    )
    tracks = read_text(text)
    assert (tracks.positions.tolist(), tracks.missing, tracks.units.length) == ([[1, 2]], 1, "cm")


@pytest.mark.parametrize(
    ("headings", "words"),
    [
        ([f"x{n}" for n in range(100_000)], "100,000 dimensions, and the limit is 10,000"),
        (["x"] + ["a"] * 100_000, "100,001 columns, and the limit is 100,000"),
    ],
    ids=["dimensions", "columns"],
)
def test_too_many_columns_are_refused(read_text, headings, words):
    with pytest.raises(sf.InputError, match=words):
        read_text(",".join(headings) + "\n" + ",".join("1" * len(headings)))


@pytest.mark.parametrize("last", ['"b', "b"])
def test_a_stray_quotation_mark_in_a_remark_swallows_no_row(read_text, last):
    tracks = read_text(f'time,id,x,y,note / 0,1,0,0,"odd / 1,1,1,0,a / 2,1,2,0,{last} / 3,1,3,0,c')
    assert tracks.positions[:, 0].tolist() == [0, 1, 2, 3]


@pytest.mark.parametrize(("mark", "options"), [("\ufeff", {}), ("", {"encoding": "utf-8"})])
def test_a_stray_byte_in_a_remark_spoils_no_label(tmp_path, mark, options):
    table = f"{mark}id,time,x,y,note\nmâle,0,1,2,20".encode() + b"\xb0\n"
    (tmp_path / "a.csv").write_bytes(table)
    assert list(sf.read(tmp_path / "a.csv", **options).id) == ["mâle"]


@pytest.mark.parametrize(
    ("table", "trials"),
    [
        ("session_id,t,id,x / A,0,1,0 / A,1,1,1 / B,0,2,0 / B,1,2,1", 2),
        ("video,t,id,x / A,0,1,0 / ,1,1,1 / B,0,2,0 / ,1,2,1", 2),
        ("file,t,id,x / a.mp4,0,1,0 / a.mp4,1,1,1 / b.mp4,0,2,0 / b.mp4,1,2,1", 2),
        ("file,t,id,x / a,0,1,0 / a,1,1,1 / b,0,1,0 / b,1,1,1", 2),
        ("file,t,id,x / a,0,1,0 / a,1,1,1 / b,0,2,5 / b,1,2,6", 1),  # a file for each collar
        ("trial,tank,t,id,x / 1,A,0,1,0 / 1,A,1,1,1 / 1,B,0,2,5 / 1,B,1,2,6", 1),  # their homes
        ("sequence,t,id,x / 1,0,1,0 / 2,0,2,5 / 3,1,1,1 / 4,1,2,6", 1),
        ("video;t;id;x / A;0,5;1;0 / A;9,5;1;1 / B;10,5;1;2 / B;99,5;1;3", 1),
    ],
)
def test_a_column_parts_trials_only_where_it_names_recordings(read_text, table, trials):
    assert read_text(table).trial_count == trials


def test_a_snapshot_keeps_its_ids_beside_a_column_of_parents(read_text):
    assert list(read_text("t,id,x,y,parent / 0,1,0,0,0 / 0,2,1,1,0").id) == [1, 2]
