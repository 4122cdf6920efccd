import tracemalloc

import numpy as np
import pandas as pd
import pytest
import shapely
import torch
from scipy.integrate import solve_ivp

import swarmfield as sf

KINDS = ["dog", "sheep"]


def flee(t, cloud, at):
    """x' = x - the dog's place, summed over the dogs that are there."""
    dogs = (cloud.kinds == 0) & cloud.present
    return at.states * dogs.sum(1)[:, None, None] - dogs[:, None].double() @ cloud.states


FLEEING = sf.CallableField(flee, order=1, kinds=KINDS, driven="dog", autonomous=True)
COASTING = sf.CallableField(lambda t, cloud, at: 0 * at.states[..., :2], order=2, autonomous=True)
LIT = sf.CallableField(lambda t, c, at: at.columns["light"][..., None], order=1, inputs="light")
SHEEP = pd.DataFrame({"id": ["Dolly"], "x": [1.0], "kind": "sheep"})


def dog(times, places, **more):
    return pd.DataFrame({"time": times, "id": "Rex", "x": places, "kind": "dog", **more})


def path(table, who, column="x"):
    table = table if isinstance(table, pd.DataFrame) else table.to_pandas()
    return table[table.id == who].set_index("time")[column]


def test_a_driven_particle_is_felt_only_while_its_path_lasts():
    times, places = [0.25, 1.0, 1.6], [0.0, 1.5, -1.0]
    run = sf.simulate(FLEEING, SHEEP, given=dog(times, places), until=2, every=0.2)

    def rate(t, x):
        return x - np.interp(t, times, places)

    true = solve_ivp(rate, (0.25, 1.6), [1.0], rtol=1e-11, atol=1e-12, dense_output=True).sol
    sheep, rex = path(run, "Dolly"), path(run, "Rex")
    np.testing.assert_allclose(sheep, true(sheep.index.to_numpy().clip(0.25, 1.6))[0], rtol=1e-7)
    assert rex.index.tolist() == pytest.approx(np.arange(0.4, 1.7, 0.2))
    np.testing.assert_allclose(rex, np.interp(rex.index, times, places), atol=1e-12)


def test_forecast_and_rollout_agree_with_simulate():
    given, clock = dog([0.5, 1.5], [0.0, 2.0]), {"until": 2, "every": 0.5}
    run = sf.simulate(FLEEING, SHEEP, given=given, **clock)
    future = sf.forecast(FLEEING, SHEEP, given=given, **clock)
    states = sf.rollout(FLEEING, sf.Cloud([[1.0]], kinds=[1]), given=given, **clock)[:, 0, :, 0]
    np.testing.assert_allclose(path(future, "Dolly"), path(run, "Dolly")[1:], rtol=1e-9)
    np.testing.assert_allclose(path(future, "Rex"), [0, 1, 2])
    np.testing.assert_allclose(states[:, 0], path(run, "Dolly"), rtol=1e-8)
    np.testing.assert_allclose(states[:, 1], [np.nan, 0, 1, 2, np.nan])


def test_gradients_flow_through_a_scenario():
    start = torch.tensor([[1.0]], dtype=torch.float64, requires_grad=True)
    cloud = sf.Cloud(start, kinds=[1])
    states = sf.rollout(FLEEING, cloud, given=dog([0.5, 1.5], [0.0, 2.0]), until=2, every=1)
    states[-1, 0, 0, 0].backward()
    assert start.grad.item() == pytest.approx(np.e, rel=1e-6)


def test_a_driven_particle_with_no_path_stands_still(caplog):
    start = pd.concat([SHEEP, dog([0], [0.0]).drop(columns="time")])
    run = sf.simulate(FLEEING, start, until=1, every=1)
    assert path(run, "Rex").tolist() == [0, 0]
    assert path(run, "Dolly")[1.0] == pytest.approx(np.e)
    assert "stand still" in caplog.text


def test_a_path_that_begins_later_leads_on_from_the_start():
    start = pd.concat([SHEEP, dog([0], [4.0]).drop(columns="time")])
    given = dog([1.0], [6.0]).drop(columns="kind")
    assert path(sf.simulate(FLEEING, start, given=given, until=1, every=0.5), "Rex").tolist() == [
        4,
        5,
        6,
    ]


@pytest.mark.parametrize("epoch", [0.0, 1.7e9])
def test_arrivals_follow_their_rows_and_then_the_law(epoch):
    rows = [(0.1, 1, 0, 0), (0.3, 1, 0.4, 0), (0.7, 2, 5, 5), (0.9, 2, 5, 5.2)]
    given = pd.DataFrame(rows, columns=["time", "id", "x", "y"]).eval(f"time = time + {epoch}")
    run = sf.simulate(COASTING, given=given, until=1.2, every=0.2).to_pandas()
    np.testing.assert_allclose(path(run, 1), 0.4 * np.arange(7), atol=1e-5)
    np.testing.assert_allclose(path(run, 2, "y"), [5, 5.2, 5.4, 5.6], atol=1e-5)
    assert path(run, 2).index[0] == pytest.approx(epoch + 0.7, abs=1e-6, rel=0)


def test_each_trial_and_each_run_has_its_own_paths():
    start = pd.concat([SHEEP.assign(trial=name) for name in "ab"])
    given = pd.concat([dog([0, 1], x, trial=name) for name, x in (("a", 0.0), ("b", 1.0))])
    run = sf.simulate(FLEEING, start, given=given, until=1, every=1, runs=2).to_pandas()
    ends = run[(run.time == 1) & (run.id == "Dolly")].set_index("trial").x
    assert ends.to_dict() == pytest.approx({"a/0": np.e, "a/1": np.e, "b/0": 1, "b/1": 1})
    with pytest.raises(sf.InputError, match="has the trial 'c'"):
        sf.simulate(FLEEING, start, given=given.assign(trial="c")[:2], until=1, every=1)


def test_a_fresh_sample_does_not_multiply_the_dog():
    start = pd.DataFrame({"id": range(6), "x": np.arange(6.0), "kind": ["dog", *["sheep"] * 5]})
    run = sf.simulate(FLEEING, start, particles=40, until=0.1, every=0.1).to_pandas()
    assert run[run.time == 0].kind.value_counts().to_dict() == {"sheep": 40, "dog": 1}
    assert path(run, 0).tolist() == [0, 0]


def test_a_path_takes_the_short_way_across_a_periodic_edge():
    given = pd.DataFrame({"time": [0, 1], "id": 1, "x": [9.0, 1.0], "y": 0.0})
    run = sf.simulate(COASTING, given=sf.read(given, periodic="10,none"), until=2, every=0.25)
    np.testing.assert_allclose(path(run, 1), (9 + 0.5 * np.arange(9)) % 10, atol=1e-9)


def test_a_schedule_ramps_steps_and_holds():
    schedule = pd.DataFrame({"time": [1, 2, 3, 3], "Light": [0, 2, 2, -1]})
    start = pd.DataFrame({"id": [1], "x": 0.0, "light": 0.5})
    run = sf.simulate(LIT, start, schedule=schedule, until=4, every=1)
    np.testing.assert_allclose(path(run, 1), [0, 0.5, 1.5, 3.5, 2.5], atol=1e-9)
    assert path(run, 1, "light").tolist() == [0.5, 0, 2, -1, -1]


def test_a_schedule_for_one_particle_comes_before_that_for_all():
    schedule = pd.DataFrame({"time": 0, "id": ["b", None], "light": [5, 1]})
    run = sf.simulate(
        LIT, pd.DataFrame({"id": [*"abc"], "x": 0.0}), schedule=schedule, until=1, every=1
    )
    np.testing.assert_allclose(run.positions[3:, 0], [1, 5, 1])


@pytest.mark.parametrize(
    ("schedule", "message"),
    [
        (None, "lacks the input 'light'"),
        ({"time": [0], "lamp": 1}, "'lamp', which is not an input"),
        ({"time": [0], "id": "z", "light": 1}, "has the id 'z'"),
        ({"time": [0], "id": "a", "light": 1}, "id 'b' has no value of the input 'light'"),
    ],
)
def test_an_input_that_nothing_gives_is_refused(schedule, message, tmp_path):
    start, out = pd.DataFrame({"id": [*"ab"], "x": 0.0}), tmp_path / "run.csv"
    with pytest.raises(sf.InputError, match=message):
        sf.simulate(
            LIT, start, schedule=schedule and pd.DataFrame(schedule), until=1, every=1, out=out
        )
    assert not list(tmp_path.iterdir())


def stream(count):
    """One walker a second, at speed 1 from x = 0.5."""
    walkers = np.arange(count)
    return pd.DataFrame({"time": walkers, "id": walkers, "x": 0.5, "y": 1.0, "vx": 1.0, "vy": 0.0})


@pytest.mark.parametrize("exit", ["box:3,0,4,2", "box:3,0,3.001,2", "circle:3.5,1,0.5"])
def test_whoever_enters_an_exit_leaves(exit, tmp_path):
    flags = {"given": stream(5), "until": 10, "every": 1, "arena": "box:0,0,4,2", "exit": exit}
    law = sf.CallableField(COASTING.law, order=2, step=0.1)
    run = sf.simulate(law, **flags).to_pandas()
    assert run.groupby("id").x.agg(list).tolist() == [pytest.approx([0.5, 1.5, 2.5])] * 5
    assert sf.simulate(law, out=tmp_path / "run.csv", **flags) == 15
    pd.testing.assert_frame_equal(pd.read_csv(tmp_path / "run.csv"), run, check_dtype=False)


def test_a_door_in_the_wall_lets_out_only_those_who_reach_it():
    start = pd.DataFrame({"id": [1, 2], "x": 3.0, "y": [0.5, 1.5], "vx": 1.0, "vy": 0.0})
    run = sf.simulate(COASTING, start, until=2, every=2, arena="box:0,0,4,2", exit="box:4,0,5,1")
    assert run.to_pandas().query("time == 2")[["id", "x"]].values.tolist() == [
        [2, pytest.approx(3)]
    ]


def test_work_and_memory_follow_the_number_present():
    sizes = []

    def law(t, cloud, at):
        sizes.append(cloud.size)
        return 0 * at.states[..., :2]

    field = sf.CallableField(law, order=2, step=1.0, autonomous=True)
    tracemalloc.start()
    run = sf.simulate(field, given=stream(600), until=610, every=1, exit="box:3,0,4,2")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(run) == 3 * 600
    assert max(sizes) <= 4
    assert peak < 600 * 610 * 4 * 8 / 2  # half of a table of everyone at every time


def test_a_path_that_starts_inside_a_wall_is_refused(tmp_path):
    (tmp_path / "room.wkt").write_text(
        (shapely.box(0, 0, 4, 2) - shapely.box(0.4, 0.5, 1, 1.5)).wkt
    )
    with pytest.raises(sf.InputError, match="id '0' starts inside a wall"):
        sf.simulate(COASTING, given=stream(2), until=3, every=1, arena=tmp_path / "room.wkt")


def test_paths_on_another_clock_are_refused():
    with pytest.raises(sf.InputError, match="on the clock of the start"):
        sf.simulate(FLEEING, SHEEP.assign(time=50), given=dog([0, 1], 0.0), until=1, every=1)
