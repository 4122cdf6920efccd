"""Tables of inputs over time."""

import numpy as np
import pandas as pd
import pytest

import swarmfield as sf
from swarmfield.io.schedules import read_schedule

STILL = np.zeros((2, 1, 2))


@pytest.fixture
def schedule(tmp_path):
    def read(text, like=None):
        (tmp_path / "s.csv").write_text(text.replace(" / ", "\n"))
        table = read_schedule(tmp_path / "s.csv", like or sf.read(STILL, fps=10))
        return table.astype(object).where(table.notna(), None).to_dict("list")

    return read


@pytest.mark.parametrize(
    "text",
    [
        "time,light / 0,0.5 / 60,0.5 / 60,1",
        "Light over time, day 1 /  / Time (min);light (lux) / 0;0,5 / ; / 1;0,5 / 1;on",
        "time,light,Notes / 0,0.5,dusk / 60,0.5, / 60,1,lamp on",
        ",frame,light / 0,0,0.5 / 1,600,0.5 / 2,600,1",
        "t\tlight / ms\tlux / 0\t0.5 / 60000\t0.5 / 60000\t1",
        "time light / 0:00:00 0.5 / 0:01:00 0.5 / 0:01:00 TRUE",
    ],
)
def test_a_schedule_reads_as_people_save_it(schedule, text):
    assert schedule(text) == {"time": [0, 60, 60], "light": [0.5, 0.5, 1]}


@pytest.mark.parametrize("saved", ["to_excel", "to_parquet", None])
def test_labels_are_those_of_a_recording_and_an_empty_one_is_missing(tmp_path, saved):
    source = pd.DataFrame({"time": [2, 1], "trial": ["007", None], "id": [np.nan, 3], "lux": 1})
    if saved:
        path = tmp_path / ("s.xlsx" if saved == "to_excel" else "s.parquet")
        getattr(source, saved)(path)
    table = read_schedule(path if saved else source, sf.read(STILL))
    assert table.to_numpy().tolist() == [[2, "007", None, 1], [1, None, "3", 1]]
    assert table.time.dtype == table.lux.dtype == np.float64


def test_places_and_directions_are_put_in_the_coordinates_of_the_tracks(schedule):
    like = sf.read(STILL, fps=1, y_down=True, scale="2=1 cm").with_columns(heat=[0, 0])
    text = "time,Goal X,Goal Y,wind_vx,wind_vy,lamp_x (m),lamp_y (m),HEAT / 0,2,4,6,8,1,2,"
    assert {name: values[0] for name, values in schedule(text, like).items()} == {
        "time": 0,
        "Goal_x": 1,
        "Goal_y": -2,
        "wind_vx": 3,
        "wind_vy": -4,
        "lamp_x": 100,
        "lamp_y": -200,
        "heat": None,
    }
    herd = sf.read(pd.DataFrame({"lon": [10.0], "lat": [60.0]}))
    found = schedule("time,nest_lon,nest_lat / 0,10,60.001", herd)
    assert (found["nest_x"][0], found["nest_y"][0]) == pytest.approx((0, 111.41), abs=0.01)


def test_frames_stay_frames_without_a_rate(schedule):
    assert schedule("time (s),frame,light / 1,30,1", sf.read(STILL))["time"] == [30]
    with pytest.raises(sf.InputError, match="has time in s and array in frames"):
        schedule("time (s),light / 1,1", sf.read(STILL))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        ("when,light / 0,1", "has no time column; its columns are 'when', 'light'"),
        ("time / 0", "no column for an input"),
        ("time,id / 0,a", "no column for an input"),
        ("time,light / ,", "has no rows"),
        ("time,light / 0,1 / 1,dim", "line 3, column 'light': 'dim' is not a number"),
        ("time,light / 0,1 / inf,1", "line 3, column 'time': 'inf' gives no time"),
        ("time,light / 2024-03-14 10:00:00,1", "is a date"),
        ("time,goal_y / 0,1", "no column 'goal_x'"),
        ("time,x,y / 0,1,1", "cannot be called 'x'"),
        ("time,light,light (lux) / 0,1,1", "two columns for 'light'"),
    ],
)
def test_a_bad_schedule_is_refused_with_the_remedy(schedule, text, message):
    with pytest.raises(sf.InputError, match=message):
        schedule(text)
