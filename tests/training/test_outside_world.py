"""Fits with inputs, driven kinds and exits, against the laws that made the data."""

import json

import numpy as np
import pandas as pd
import pytest
import shapely
import torch
from scipy.spatial import KDTree

import swarmfield as sf
from benchmarks import outside, truths
from swarmfield.cli import main
from swarmfield.core import Monitor, bind
from swarmfield.data import Motion
from swarmfield.data.memory import with_memory
from swarmfield.models.memory_transformer import COMPONENTS
from swarmfield.training.budget import Allowance
from swarmfield.training.pacing import Pacing
from swarmfield.training.preparation import prepare_data

INPUTS = "gain,lamp,wind"
TURN = np.array([[0.6, 0.8], [-0.8, 0.6]])


def lit(rng, runs, frames=21):
    """A flock that is drawn to a lamp by a gain, and blown by a wind; and its law."""
    gain, (lamp, wind) = rng.uniform(0, 2, (runs, 1, 1)), rng.normal(0, 1, (2, runs, 1, 2))

    def law(x, v):
        return truths.flock(x, v) + gain * (lamp - x) + wind

    x, v = truths.solve(law, *rng.normal(0, 1, (2, runs, 6, 2)), 0.1, frames)
    table = truths.table(x, v, 0.1)
    columns = ["gain", "lamp_x", "lamp_y", "wind_vx", "wind_vy"]
    table[columns] = np.concatenate([gain, lamp, wind], axis=-1)[table.trial, 0]
    return table, law(x[:, 0], v[:, 0]).reshape(-1, 2)


def turned(table):
    table = table.copy()
    for pair in (["x", "y"], ["vx", "vy"], ["lamp_x", "lamp_y"], ["wind_vx", "wind_vy"]):
        table[pair] = table[pair].to_numpy() @ TURN + (3 if "v" not in pair[0] else 0)
    return table


def accelerations(model, states):
    return sf.predict(model, states)[["ax", "ay"]].to_numpy()


@pytest.fixture
def lit_model(fitted_once):
    table = lit(np.random.default_rng(0), 120)[0]
    flags = {"symmetry": "euclidean", "own_term": "propulsion", "neighbours": "all"}
    return fitted_once("lit", lambda: sf.fit(table, inputs=INPUTS, steps=400, **flags))


def test_numbers_places_and_directions_are_learned(lit_model):
    states, true = lit(np.random.default_rng(1), 50, frames=1)
    assert truths.relative_error(accelerations(lit_model, states), true) < 0.1
    assert lit_model.summary()["inputs"] == ["gain", "lamp", "wind"]


@pytest.mark.parametrize("memory", [0, 3])
def test_places_and_directions_turn_with_the_frame(memory):
    table = lit(np.random.default_rng(0), 12)[0]
    flags = {"symmetry": "euclidean", "own_term": "propulsion", "memory": memory}
    model, states = sf.fit(table, inputs=INPUTS, steps=20, **flags), table[table.time == 0]
    found = accelerations(model, states)
    np.testing.assert_allclose(accelerations(model, turned(states)), found @ TURN, atol=1e-3)
    unturned = turned(states).assign(wind_vx=states.wind_vx, wind_vy=states.wind_vy)
    assert np.abs(accelerations(model, unturned) - found @ TURN).max() > 0.02


def test_a_run_says_when_it_leaves_the_conditions_of_the_fit(lit_model, caplog):
    start = lit(np.random.default_rng(0), 120)[0].query("trial == 0 and time == 0")
    for verb in (sf.simulate, sf.forecast):
        for last, warned in ((1.5, False), (6.0, True)):
            caplog.clear()
            schedule = pd.DataFrame({"time": [0, 0.5, 0.5], "gain": [1, 1, last]})
            verb(lit_model, start, schedule=schedule, until=1, every=0.25)
            assert ("outside the conditions" in caplog.text) == warned
        assert "the input 'gain' reaches 6" in caplog.text
        assert "first at time 0.5" in caplog.text


def test_an_input_that_is_lacking_or_in_another_form_is_refused(lit_model):
    states = lit(np.random.default_rng(1), 1, frames=1)[0]
    with pytest.raises(sf.InputError, match="lacks the input 'gain'"):
        sf.predict(lit_model, states.drop(columns="gain"))
    with pytest.raises(sf.InputError, match="'wind' as a place, and the law takes it as a dir"):
        sf.predict(lit_model, states.rename(columns={"wind_vx": "wind_x", "wind_vy": "wind_y"}))
    with pytest.raises(sf.InputError, match="needs the input 'gain'"):
        lit_model(0.0, sf.Cloud(np.zeros((3, 4))))
    with pytest.raises(sf.InputError, match=r"no value of the input 'gain'|needs the input"):
        sf.simulate(lit_model, until=1, every=1)


def shaken(rng, strength, runs=24):
    """A flock whose speed is pumped at one rhythm in every run. The last particle is the clock."""

    def law(x, v):
        pumped = strength * np.sin(3 * x[:, -1:, :1]) * v[:, :-1]
        return np.pad(truths.flock(x[:, :-1], v[:, :-1]) + pumped, [(0, 0), (0, 1), (0, 0)])

    x, v = rng.normal(0, 1, (2, runs, 7, 2))
    x[:, -1], v[:, -1] = 0, 1
    x, v = truths.solve(law, x, v, 0.1, 41)
    return truths.table(x[:, :, :-1], v[:, :, :-1], 0.1)


def test_a_fit_says_when_its_residuals_depend_on_time_and_then_learns_that(caplog):
    rng = np.random.default_rng(0)
    flags = {"steps": 150, "symmetry": "euclidean", "data": "smooth", "own_term": "propulsion"}
    sf.fit(shaken(rng, 0.0), **flags)
    assert "depend on time" not in caplog.text
    blind = sf.fit(table := shaken(rng, 1.0), **flags)
    assert caplog.text.count("The residuals depend on time") == 1
    model = sf.fit(table, inputs="time", **flags)
    assert caplog.text.count("The residuals depend on time") == 1
    assert model.scores.mse < blind.scores.mse / 20

    fresh = shaken(rng, 1.0, runs=3)
    start, end = (fresh[np.isclose(fresh.time, t)] for t in (1.0, 2.5))
    found = sf.forecast(model, start, until=1.5, every=1.5)[["x", "y"]].to_numpy()
    moved = end[["x", "y"]].to_numpy() - start[["x", "y"]].to_numpy()
    assert truths.relative_error(found - start[["x", "y"]].to_numpy(), moved) < 0.05


@pytest.fixture
def herd_model(fitted_once):
    table = outside.herded(np.random.default_rng(0), 40, until=4, sheep=6)
    flags = {"symmetry": "galilean", "own_term": "propulsion", "neighbours": "all"}
    return fitted_once("herd", lambda: sf.fit(table, driven="dog", steps=300, **flags))


@pytest.mark.parametrize("sheep", [6, 24])
def test_a_herd_of_any_size_answers_dogs_on_new_routes(herd_model, sheep):
    true = outside.herded(np.random.default_rng(1), 4, until=3, sheep=sheep)
    flock = true[true.kind == "sheep"]
    start = flock[flock.time == 0].assign(vx=0.0, vy=0.0)
    found = sf.forecast(herd_model, start, given=true[true.kind == "dog"], until=3, every=3)
    began, ended, found = (
        each[["x", "y"]].to_numpy()
        for each in (start, flock[flock.time == 3], found[found.kind == "sheep"])
    )
    assert truths.relative_error(found - began, ended - began) < 0.05


def test_driven_particles_are_neither_scored_nor_predicted(herd_model):
    assert list(herd_model.scores.by_kind) == ["sheep"]
    states = outside.herded(np.random.default_rng(1), 1, until=0, sheep=6).assign(vx=0.0, vy=0.0)
    assert sf.predict(herd_model, states).ax.isna().tolist() == [False] * 6 + [True] * 2
    assert set(sf.simulate(herd_model, until=0.1, every=0.1).kind) == {"sheep"}


def test_a_dog_beyond_the_nearest_is_still_felt():
    table = outside.herded(np.random.default_rng(0), 12, until=2, sheep=8)
    model = sf.fit(table, driven="dog", steps=30, neighbours=3, symmetry="euclidean")
    states = table.query("trial == 0 and time == 0 and id < 9").assign(vx=0.0, vy=0.0)
    left, right = (
        states.assign(x=states.x.where(states.id < 8, x), y=states.y.where(states.id < 8, 0))
        for x in (-2.5, 2.5)
    )
    assert (accelerations(model, left) != accelerations(model, right))[:8].all()


def test_a_known_law_is_estimated_beside_a_driven_leader():
    law = sf.system("cucker-smale", H=1.7, b=0.4)
    times = np.arange(0, 3.01, 0.01)
    leader = {"x": np.sin(times), "y": 0.0, "vx": np.cos(times), "vy": 0.0}
    given = pd.DataFrame({"time": times, "id": "leader", **leader})
    table = sf.simulate(law, given=given, particles=5, runs=10, until=3, every=0.1).to_pandas()
    table["kind"] = np.where(table.id == "leader", "robot", "fish")
    model = sf.fit(table, model="cucker-smale", set={"s": 1}, driven="robot")
    assert model.summary()["parameters"]["H"]["value"] == pytest.approx(1.7, rel=1e-3)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"driven": "wolf"}, "names the kind 'wolf'.*Its kinds are"),
        ({"driven": "dog,sheep"}, "Every kind is `driven`"),
        ({"inputs": "light"}, "lacks the input 'light'"),
        ({"inputs": "time", "model": "pair-kernel"}, "takes no `inputs`"),
    ],
)
def test_what_cannot_be_fitted_is_refused_and_nothing_is_written(flags, message, tmp_path):
    table = outside.herded(np.random.default_rng(0), 5, until=1, sheep=3)
    with pytest.raises(sf.InputError, match=message):
        sf.fit(table, out=tmp_path / "a.model", **flags)
    assert not list(tmp_path.iterdir())


def test_close_encounters_are_learned_though_no_frame_resolves_them():
    rng = np.random.default_rng(0)
    flags = {"symmetry": "galilean", "own_term": "none", "neighbours": "all", "horizon": 0.1}
    model = sf.fit(outside.charged_bodies(rng, 150), inputs="charge", steps=300, **flags)
    states = np.zeros((5, 6))
    states[1:, 0] = 0.25, 6, -6, 7
    for charge in (1.0, -1.0):
        pull = model(0.0, sf.Cloud(states, columns={"charge": [1, charge, 1, 1, 1]}))[0, 0, 0]
        assert float(pull) == pytest.approx(-charge / 0.25**2, rel=0.3)


def room(door):
    """Two rooms, and a door of this width between them at x = 6."""
    gap = shapely.box(6, 2 - door / 2, 6.2, 2 + door / 2)
    return shapely.box(0, 0, 6, 4) | gap | shapely.box(6.2, 0, 9, 4)


def walkers(door, rng, count=30):
    """People who steer for the door and then the far wall, and who keep apart."""
    x, v = (
        np.column_stack([np.full(count, 0.4), rng.uniform(0.5, 3.5, count)]),
        np.zeros((count, 2)),
    )
    entered, rows = 0.6 * np.arange(count), []
    for step in range(1400):
        there = (entered <= 0.02 * step) & (x[:, 0] < 8.6)
        p = x[there]
        aim = np.where(p[:, :1] < 6, [6.3, 2], p + np.array([1, 0])) - p
        dx = truths.differences(p)
        r = np.linalg.norm(dx, axis=-1, keepdims=True) + 1e-9
        force = 2 * (1.2 * aim / np.linalg.norm(aim, axis=1, keepdims=True) - v[there])
        force -= (4 * np.exp((0.4 - r) / 0.1) * dx / r).sum(1)
        v[there] += 0.02 * force + 0.02 * rng.normal(size=p.shape)
        x[there] += 0.02 * v[there]
        rows += [(0.02 * step, n, *x[n]) for n in np.flatnonzero(there & (step % 5 == 0))]
    return pd.DataFrame(rows, columns=["time", "id", "x", "y"])


@pytest.fixture
def crowd_model(fitted_once, tmp_path):
    def fit():
        rng, rows = np.random.default_rng(0), []
        for door in (1.0, 1.6):
            walkers(door, rng).to_csv(tmp_path / f"{door}.csv", index=False)
            (tmp_path / f"{door}.wkt").write_text(room(door).wkt)
            rows.append((f"{door}.csv", f"{door}.wkt", "box:8,0,9,4"))
        pd.DataFrame(rows, columns=["path", "arena", "exit"]).to_csv(tmp_path / "study.csv")
        return sf.fit(tmp_path / "study.csv", steps=300, memory=4, horizon=0.6)

    return fitted_once("crowd", fit)


def test_a_crowd_finds_its_way_out_of_a_floor_plan_that_it_never_saw(crowd_model, tmp_path, caplog):
    # The way out doubles back round a wall, and the people start at rest and close together.
    plan = shapely.box(0, 0, 5, 5) - shapely.box(0, 2.4, 3.8, 2.6)
    (tmp_path / "plan.wkt").write_text(plan.wkt)
    x, y = (0.5 + 0.5 * np.indices((5, 4))).reshape(2, -1)
    start = pd.DataFrame({"id": range(20), "x": x, "y": y, "vx": 0.0, "vy": 0.0})
    places = {"arena": tmp_path / "plan.wkt", "exit": "box:0,3,0.5,5"}
    run = sf.simulate(crowd_model, start, until=60, every=0.1, **places).to_pandas()

    assert run.time.max() < 40
    assert (run.groupby("id").last().eval("x < 0.8 and y > 2.6")).all()
    for _, track in run.groupby("id"):
        assert plan.buffer(0.05).covers(shapely.LineString(track[["x", "y"]]))
    # The fit never saw such a crush. Without the rule of contact, a third of them overlap.
    points = np.column_stack([run.x, run.y, 100 * run.time])
    assert np.mean(KDTree(points).query(points, 2)[0][:, 1] < 0.15) < 0.02


def test_pacing_undoes_a_bias_that_would_slow_a_crowd(crowd_model, tmp_path):
    (tmp_path / "room.wkt").write_text(room(1.6).wkt)
    recorded = walkers(1.6, np.random.default_rng(1))
    field = crowd_model.field.rebuilt()
    field.noise = crowd_model.noise
    field.corrections.zero_()
    with torch.no_grad():
        along_the_heading = slice(COMPONENTS, 3 * COMPONENTS, 2)
        field.outputs.weight[along_the_heading, -1] -= 0.6

    def time_over_the_recorded():
        given = recorded.groupby("id").head(6)
        run = sf.simulate(field, given=given, arena=tmp_path / "room.wkt", until=60, every=0.1)
        return len(run) / (recorded.x < 8).sum()

    assert time_over_the_recorded() > 1.15
    law, tracks = bind(field, sf.read(recorded, arena=tmp_path / "room.wkt", exit="box:8,0,9,4"))
    motion = with_memory(prepare_data(tracks, 2, 0.6, 0).training.motion, field.step, 4)
    push = Pacing(law, motion).mean_nudge(Allowance(), Monitor(shown=False), seed=0)
    field.corrections.copy_(torch.from_numpy(push))
    assert time_over_the_recorded() == pytest.approx(1, abs=0.05)


def test_the_least_speed_is_the_low_edge_of_the_fundamental_diagram(crowd_model):
    # Pairs walk in file. The leader's way is clear, and the follower is slower the closer it is.
    rng, scales = np.random.default_rng(0), crowd_model.field.config.scales
    gaps = rng.uniform(0.3, 3, (400, 1))
    ahead = np.hstack([0 * gaps, np.exp(-(gaps**2) / 2)])
    speeds = 1.5 * np.exp(-0.9 * ahead) * rng.uniform(0.75, 2, ahead.shape)  # a fifth are below 1
    x, v = np.zeros((2, 400, 3, 2, 2))
    v[..., 0] = scales.speed * speeds[:, None]
    x[..., 0] = scales.nearest_distance * np.hstack([gaps, 0 * gaps])[:, None]
    table = truths.table(x + 10 + 0.01 * np.arange(3)[:, None, None] * v, v, every=0.01)
    law, tracks = bind(crowd_model.field, table, arena="box:0,0,30,20", exit="box:29,0,30,20")
    found = Pacing(law, Motion.as_given(tracks, 2)).least_speed()
    np.testing.assert_allclose(found, [1.5, 0.9], rtol=0.1)


def test_a_model_of_several_arenas_must_be_told_which_to_run_in(crowd_model):
    given = walkers(1.0, np.random.default_rng(1), count=3).groupby("id").head(6)
    with pytest.raises(sf.InputError, match=r"fitted in 2 arenas.*Give `arena`"):
        sf.simulate(crowd_model, given=given, until=1, every=1)
    with pytest.raises(sf.InputError, match="cannot be reached"):
        sf.simulate(crowd_model, given=given, until=1, every=1, arena="box:0,0,6,4")


def test_the_command_line_takes_a_crowd_through_a_wider_door(
    crowd_model, tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    crowd_model.save("crowd.model")
    recorded = walkers(2.0, np.random.default_rng(1), count=8)
    recorded.to_csv("recorded.csv", index=False)
    recorded.groupby("id").head(6).to_csv("arrivals.csv", index=False)
    (tmp_path / "wide.wkt").write_text(room(2.0).wkt)
    for words in (
        "simulate crowd.model --given arrivals.csv --until 30 --every 0.1 --out run.csv",
        "evaluate crowd.model recorded.csv --json",
    ):
        with pytest.raises(SystemExit, match=r"^0$"):
            main([*words.split(), "--arena", "wide.wkt"])
    assert json.loads(capsys.readouterr().out)["social_gain"] is not None
    found, true = (t[t.x < 8].groupby("id").time.max() for t in (pd.read_csv("run.csv"), recorded))
    assert np.abs(found - true).median() < 0.5
