import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import swarmfield as sf
from swarmfield.analysis.bottleneck import default_places
from swarmfield.analysis.crowds import compare_crowds
from tests.walkers import PLACES, stream


def one(x, y=0.0, **reading):
    table = pd.DataFrame({"time": np.arange(len(x)), "id": "a", "x": x, "y": y})
    return sf.read(table, **reading)


@pytest.mark.parametrize("fps", [3, 16])
def test_a_steady_stream_has_its_closed_forms(fps):
    found = sf.statistics(stream(fps=fps), **PLACES)
    assert found.crossings.id.tolist() == list(range(21))
    assert found.crossings["count"].tolist() == list(range(1, 22))
    assert set(found.crossings.direction) == {-1}
    assert_allclose(found.crossings.time, 0.5 * np.arange(21) + 7.03 / 1.25)
    assert_allclose(found.travel_times.travel_time, 6 / 1.25)
    assert_allclose(found.crowd[["crossed", "flow", "travel_time", "speed"]], [[21, 2, 4.8, 1.25]])
    # The area is four headways long.
    assert_allclose(found.densities.query("5 < time < 11").density, 4 / (2.5 * 2))
    assert found.densities.query("people == 0").speed.isna().all()


def test_the_flow_ignores_the_first_and_last_tenth():
    table = stream()
    table["time"] += 30 * (table.id >= 19) - 30 * (table.id <= 1)
    assert_allclose(sf.statistics(table, **PLACES).crowd.flow, 2)


def test_each_trial_is_measured_alone(caplog):
    parts = {"slow": stream(headway=1, speed=1), "fast": stream(), "away": stream().assign(y=9.0)}
    found = sf.statistics(pd.concat(t.assign(trial=name) for name, t in parts.items()), **PLACES)
    crowd = found.crowd.set_index("trial")
    assert_allclose(crowd.loc[["slow", "fast"], ["flow", "travel_time"]], [[1, 6], [2, 4.8]])
    assert crowd.crossed["away"] == 0 and crowd.loc["away"].isna().sum() == 4
    assert found.crossings["count"].max() == 21
    assert "nobody crosses `line` in 1 of 3 trials" in caplog.text


def test_a_person_who_sways_counts_once_at_the_first_crossing(caplog):
    found = sf.statistics(one([-1.5, -0.5, 0.5, -0.5, 0.5, 1.5]), line="0,1,0,-1")
    assert found.crossings[["time", "count", "direction"]].values.tolist() == [[1.5, 1, 1]]
    assert found.crowd.flow.isna().all() and "at one moment" in caplog.text


def test_a_frame_on_the_line_counts_and_a_path_round_its_end_does_not():
    walker = one([-2, -1, 0, 1, 2])
    assert sf.statistics(walker, line="0,-1,0,1").crossings.time.tolist() == [2]
    assert sf.statistics(walker, line="0,0.1,0,1").crossings.empty
    assert_allclose(sf.statistics(walker, line="-1,-1,3,3.5").crossings.time, 2 - 1 / 9)


@pytest.mark.parametrize("fault", ["gap", "jump"])
def test_no_crossing_is_invented_where_a_track_is_broken(fault, caplog):
    table = stream()
    if fault == "gap":
        table = table[(table.id != 7) | ~table.x.between(6.8, 7.3)]
    else:
        table.loc[(table.id == 7) & (table.x > 6), "x"] += 3
    found = sf.statistics(table, **PLACES)
    assert set(range(21)) - set(found.crossings.id) == {7}
    assert len(found.travel_times) == 20
    assert "left out 1 track that passed `line` only in a gap or a jump" in caplog.text


def test_a_crossing_in_the_step_of_a_bounce_counts():
    x = np.r_[np.arange(20.0), 18.4 - np.arange(5)]
    walker = one(x, np.r_[np.zeros(20), 0.6 * np.ones(5)])
    assert_allclose(sf.statistics(walker, line="17,0.3,20,0.3").crossings.time, 19.5)


def test_travel_between_lines_is_one_way():
    table = stream()
    table["x"] = table.x.where(table.id % 2 == 0, 10 - table.x)
    found = sf.statistics(table, **PLACES)
    assert found.travel_times.id.tolist() == list(range(0, 21, 2))
    assert found.crossings.direction.value_counts().to_dict() == {-1: 11, 1: 10}


def test_the_time_through_an_area_of_any_shape(tmp_path):
    (tmp_path / "a.wkt").write_text("POLYGON ((2 -1, 6 -1, 2 1, 2 -1))")
    y = stream().groupby("id").y.first()
    shapes = [
        ("box:2,-1,5,1", 6, 3 + 0 * y),
        ("circle:5,0,2", 4 * np.pi, 2 * np.sqrt(4 - y**2)),
        (tmp_path / "a.wkt", 4, 2 - 2 * y),
    ]
    for area, size, chords in shapes:
        found = sf.statistics(stream(), area=area)
        assert_allclose(found.travel_times.sort_values("id").travel_time, chords / 1.25)
        assert_allclose(found.densities.density * size, found.densities.people)


def test_a_sway_at_the_edge_of_an_area_is_no_journey():
    x = [-0.5, 0.5, -0.5, 0.5, 1.5, 2.5, 3.5]
    journeys = sf.statistics(one(x), area="box:0,-1,3,1").travel_times
    assert_allclose(journeys[["start", "end"]], [[2.5, 5.5]])
    for cut_short in (x[:-1], x[3:]):
        assert sf.statistics(one(cut_short), area="box:0,-1,3,1").travel_times.empty


def test_places_are_in_the_files_own_coordinates():
    pixels = stream().eval("x = 100 * x").eval("y = 100 * y + 300")
    tracks = sf.read(pixels, y_down=True, scale="100=1 m")
    places = {"line": "703,200,703,400", "start_line": "103,200,103,400"}
    found = sf.statistics(tracks, **places, area="box:303,200,553,400")
    pd.testing.assert_frame_equal(found.crowd, sf.statistics(stream(), **PLACES).crowd)


def test_a_line_and_an_area_may_lie_on_the_seam_of_a_periodic_box():
    tracks = one((5.25 + np.arange(30)) % 10, 1.0, periodic="10,4")
    found = sf.statistics(tracks, line="0,0,0,4", area="box:-1,0,1,4")
    assert_allclose(found.crossings.time, [4.75])
    assert_allclose(found.crowd[["travel_time", "density", "speed"]], [[2, 1 / 8, 1]])
    assert_allclose(sf.statistics(tracks, line="5,0,5,4").crossings.time, [9.75])


def test_a_single_frame_has_a_density_and_nothing_else():
    found = sf.statistics(stream().query("time == 8"), **PLACES)
    assert_allclose(found.crowd.dropna(axis=1), [[0, 0, 0.8]])


@pytest.mark.parametrize(
    ("table", "places", "message"),
    [
        (stream().drop(columns="y"), PLACES, "flat floor.* 1-D"),
        (stream().eval("z = x"), {"area": "box:0,0,1,1"}, "`area` .* 3-D"),
        (stream().drop(columns="id"), PLACES, "has no ids"),
        (stream(), {"line": "1,2,1,2"}, "`line` .* no length"),
        (stream(), {"line": "1,2,3"}, "four finite"),
        (stream(), {"line": "0,0,1,1", "start_line": "1,2,3,nan"}, "`start_line` .* four finite"),
        (stream(), {"start_line": "0,0,1,1"}, "Give `line`"),
        (stream(), {"area": "box:0,0,1"}, "`area` .* not two corners"),
        (stream(), {"area": "box:0,1"}, "not 2-D"),
        (stream(), {"area": "box:0,0,0,1"}, "The area's corners"),
        (stream(), {"area": "no-arena.wkt"}, "`area` is 'no-arena.wkt'"),
    ],
)
def test_bad_input_is_refused_at_once(table, places, message):
    with pytest.raises(sf.InputError, match=message):
        sf.statistics(table, **places)


def test_the_crowds_tables_are_there_only_with_their_places():
    plain, full = sf.statistics(stream()), sf.statistics(stream(), **PLACES)
    for name in ("crossings", "densities", "travel_times", "crowd"):
        with pytest.raises(sf.InputError, match=r"Give .*`(line|area)`"):
            getattr(plain, name)
    assert plain.lines()["tables"] == "frames, distances, lags"
    assert full.lines()["crowd: flow"] == "2"
    assert str(full).startswith(str(plain)) and "flow" in str(full) and "flow" not in str(plain)


@pytest.mark.parametrize("degrees", [0, 35, 90, 180])
def test_the_default_line_crosses_the_neck_of_a_funnel(degrees):
    table = stream()
    table["y"] *= 0.5 + np.abs(table.x - 7)
    turn = np.exp(1j * np.radians(degrees))
    turned = (table.x + 1j * table.y).to_numpy() * turn
    tracks = sf.read(table.assign(x=turned.real, y=turned.imag), y_down=True, scale="1=2 m")
    places = default_places(tracks)
    ends = np.array(places["line"].split(","), dtype=float).view(complex) / turn
    assert_allclose(ends.real, 7, atol=0.25)
    found = sf.statistics(tracks, **places)
    assert len(found.travel_times) == 21
    assert_allclose(found.crowd[["crossed", "flow"]], [[21, 2]], rtol=0.01)
    assert found.crowd.density.item() > 0


def test_a_group_that_goes_nowhere_has_no_default_places():
    wandering = np.random.default_rng(0).normal(size=(200, 20, 2)).cumsum(axis=0)
    for tracks in (wandering, wandering[:1], 0 * wandering, stream().drop(columns="id")):
        assert default_places(sf.read(tracks)) == {}


def test_two_crowds_are_compared_at_one_distance():
    files = (stream(headway=headway).assign(y=0.0) for headway in (0.5, 0.125))
    table = compare_crowds(*(sf.statistics(each, **PLACES)._crowd for each in files))
    rows = table.set_index("quantity").loc[["flow", "speed", "close_share", "close_distance"]]
    assert_allclose(rows, [[2, 8], [1.25, 1.25], [0, 1], [0.3125, 0.3125]])
