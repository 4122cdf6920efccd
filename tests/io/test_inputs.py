"""Further columns as inputs."""

import copy
import pickle

import numpy as np
import pandas as pd
import pytest

import swarmfield as sf
from swarmfield.data.tracks import INTERNAL, with_z, without_z
from swarmfield.io.inputs import with_inputs

# Out of order, and with a row that has no position.
TABLE = pd.DataFrame(
    {
        "frame": [1, 0, 1, 0, 2],
        "id": ["a", "a", "b", "b", "b"],
        "x": [1.0, 0, 3, 2, np.nan],
        "y": 1.0,
        "Light (lux)": [2.5, 1.5, np.nan, 3.5, 9],
        "Goal X": [10.0, 20, 30, 40, 50],
        "Goal Y": 4.0,
        "wind_vx": 1.0,
        "wind_vy": 2.0,
        "remark": ["calm", "", "=1+1", "", ""],
    }
)
SAVERS = {
    "a.csv": lambda path: TABLE.to_csv(path),
    "b.csv": lambda path: TABLE.to_csv(path, sep=";", decimal=",", index=False),
    "a.xlsx": lambda path: TABLE.to_excel(path, index=False),
    "a.parquet": lambda path: TABLE.to_parquet(path),
}


def held(tracks, *names, **options):
    columns = with_inputs(tracks, names, **options).columns
    assert all(values.dtype == np.float64 for values in columns.values())
    return {key: [None if np.isnan(v) else v for v in values] for key, values in columns.items()}


@pytest.mark.parametrize("name", [*SAVERS, None])
def test_inputs_can_be_named_after_reading(tmp_path, name):
    if name:
        SAVERS[name](tmp_path / name)
    tracks = sf.read(tmp_path / name if name else TABLE, fps=2)
    assert not tracks.columns
    assert list(tracks.to_pandas()) == ["time", "id", "x", "y"]
    tracks = copy.deepcopy(pickle.loads(pickle.dumps(tracks)))
    assert held(tracks, "light", "time", "goal") == {
        "light": [1.5, 3.5, 2.5, None],
        "goal_x": [20, 40, 10, 30],
        "goal_y": [4] * 4,
    }
    assert held(tracks.select(tracks.id == "a"), "LIGHT") == {"LIGHT": [1.5, 2.5]}


def test_places_and_directions_follow_the_positions_there_and_back(tmp_path):
    tracks = sf.read(TABLE, y_down=True, scale="2=1 cm", inputs="light, goal,wind")
    first = {name: values[0] for name, values in tracks.columns.items()}
    assert first == {"light": 1.5, "goal_x": 10, "goal_y": -2, "wind_vx": 0.5, "wind_vy": -1}
    assert tracks.to_pandas(as_read=True).iloc[0, -5:].tolist() == [1.5, 20, 4, 1, 2]
    assert sf.inspect(tracks).unused_columns == ["remark"]
    sf.write(tracks, tmp_path / "out.csv")
    assert held(sf.read(tmp_path / "out.csv"), "light", "goal", "wind") == held(tracks)


def test_files_in_other_units_are_converted():
    def table(length, time, **more):
        clock = {f"time ({time})": [0, 1], f"x ({length})": [0.0, 1], "id": 1}
        return pd.DataFrame({**clock, "goal_x": 2, "wind_vx": 6, "lamp_x (mm)": 50, **more})

    tracks = sf.read([table("cm", "s", dose=1), table("m", "min")])
    assert held(tracks, "goal", "wind", "lamp") == {
        "goal_x": [2, 2, 200, 200],
        "wind_vx": [6, 6, 10, 10],
        "lamp_x": [5, 5, 5, 5],
    }
    assert held(tracks, "dose", "heat", required=False) == {"dose": [1, 1, None, None]}
    with pytest.raises(sf.InputError, match="DataFrame 2 lacks the input 'dose'"):
        held(tracks, "dose")
    assert held(tracks.select([0, 1]), "dose") == {"dose": [1, 1]}


def test_a_place_in_degrees_is_projected():
    table = pd.DataFrame({"time": [0, 1], "id": 1, "lon": 10.0, "lat": [60, 60.001]})
    table = table.assign(nest_lon=[10.0, np.nan], nest_latitude=[60.001, np.nan], den_x=1, den_y=1)
    tracks = sf.read(table, inputs="nest")
    assert [tracks.columns[f"nest_{axis}"][0] for axis in "xy"] == list(tracks.positions[1])
    back = tracks.to_pandas(as_read=True)
    assert list(back) == ["time", "id", "lon", "lat", "nest_lon", "nest_lat"]
    np.testing.assert_allclose(back.nest_lat, [60.001, np.nan])
    with pytest.raises(sf.InputError, match="Give it as 'den_lon', 'den_lat'"):
        held(tracks, "den")


def test_an_input_keeps_its_last_value_when_resampled(read_text):
    tracks = read_text("time,id,x,lamp / 0,a,0,No / 1,a,1,TRUE / 2,a,2, / 3,a,3,yes", resample=0.5)
    assert held(tracks, "lamp") == {"lamp": [0, 0, 1, 1, None, None, 1]}


def test_wide_tables_and_dicts_have_inputs(read_text):
    wide = read_text("frame,x1,y1,x2,y2,light / 0,0,0,1,1,5 / 1,1,0,2,1,7")
    assert held(wide, "light") == {"light": [5, 5, 7, 7]}
    arrays = {"positions": np.zeros((2, 3, 1)), "light": [5, 7], "size": [[1, 2, 3]], "by": "me"}
    assert held(sf.read(arrays), "light", "size") == {
        "light": [5, 5, 5, 7, 7, 7],
        "size": [1, 2, 3, 1, 2, 3],
    }


def test_a_constant_z_comes_and_goes_in_places_too():
    flat = sf.read(TABLE.assign(z=7.0), inputs=["goal", "wind"])
    assert list(flat.columns) == ["goal_x", "goal_y", "wind_vx", "wind_vy"]
    solid = with_z(flat)
    assert (solid.columns["goal_z"][0], solid.columns["wind_vz"][0]) == (7, 0)
    assert held(without_z(solid)) == held(flat)


def test_columns_that_are_there_stay_and_internal_ones_are_not_written():
    tracks = sf.read(TABLE).with_columns(light=np.ones(4), **dict.fromkeys(INTERNAL, np.zeros(4)))
    assert held(tracks, "light")["light"] == [1] * 4
    assert list(tracks.to_pandas()) == ["time", "frame", "id", "x", "y", "light"]


def test_tracks_do_not_depend_on_the_data_frame_that_they_came_from():
    table = TABLE.assign(thing=[lambda: 0] * 5)
    tracks = sf.read(table)
    table.loc[:, "Light (lux)"] = 0.0
    assert held(pickle.loads(pickle.dumps(tracks)), "light")["light"][0] == 1.5


def test_columns_past_the_limit_must_be_named_when_reading():
    table = pd.DataFrame({"x": [0.0], **{f"c{n}": float(n) for n in range(120)}})
    assert held(sf.read(table), "c99") == {"c99": [99]}
    assert held(sf.read(table, inputs="c110")) == {"c110": [110]}
    with pytest.raises(sf.InputError, match="only the first 100 further columns"):
        held(sf.read(table), "c110", required=False)


@pytest.mark.parametrize(
    ("names", "message"),
    [
        ("heat", r"a.csv lacks the input 'heat'.*'heat_x', 'heat_y'.*'heat_vx'.*are 'x', 'y', 'sp"),
        ("mood", r"a.csv, line 3, column 'mood': 'Calm' is not a number. Write a number"),
        ("lamp", r"is a place, and has 'lamp_x' but no column 'lamp_y'"),
        ("goal", r"could be a number \('goal'\) or a place"),
        ("goal_x,goal_y", "is part of a place. Name the input 'goal'"),
        ("species", "is read as a position, a time or a label"),
        ("X", "that of a standard column"),
        ("memory", "is reserved"),
    ],
)
def test_a_bad_input_is_refused_with_the_remedy(read_text, names, message):
    text = "x,y,species,mood,lamp_x,goal,goal_x,goal_y / 0,0,a,1,1,1,1,1 / 1,1,a,Calm,1,1,1,1"
    with pytest.raises(sf.InputError, match=message):
        read_text(text, inputs=names)
