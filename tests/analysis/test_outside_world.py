import numpy as np
import pandas as pd
import pytest
import torch

import swarmfield as sf
from swarmfield.analysis import challenges, encounters, replays
from swarmfield.analysis.challenges import long_runs_of, replay_of
from swarmfield.analysis.crowd_checks import crowd_checks
from swarmfield.dynamics.forecasts import Forecasts
from tests.outside import FLEEING, herd, stream, two_corridors, walking

CORRIDOR = {"arena": "box:0,0,10,2", "exit": "box:8,0,10,2"}
PLACES = {"line": "6,0,6,2", "start_line": "2,0,2,2", "area": "box:3,0,5,2"}


@pytest.fixture(autouse=True)
def few_encounters(monkeypatch):
    monkeypatch.setattr(encounters, "_MOST", 3000)


def paths(tracks):
    return tracks.to_pandas().astype({"id": str}).round({"time": 6}).set_index(["id", "time"]).x


def test_the_true_law_retraces_a_herd_and_the_dog_is_not_measured():
    checks = sf.challenge(FLEEING, herd(), horizon=0.5)
    recorded, simulated = long_runs_of(checks).shown()
    assert set(simulated.kind) == {"dog", "sheep"}
    np.testing.assert_allclose(simulated.positions, recorded.positions, atol=1e-3)
    assert {len(set(each.tracks.id)) for each in checks.long_run.values()} == {5}
    assert set(checks.departures.finding) == {"alike"} and "dog" not in set(checks.departures.kind)
    assert checks.horizons.query("forecast == 'model'").mse.max() < 1e-6
    fan = sf.plots.numbers(sf.plots.fan(checks)).set_index(["path", "id", "time"]).sort_index()
    assert 5 not in fan.index.get_level_values("id")
    np.testing.assert_allclose(fan.x["expected"], fan.x["recorded"], atol=1e-3)


def test_a_dog_is_probed_as_a_neighbour_with_its_whole_effect():
    probes = sf.probe(FLEEING, herd())
    curves = probes.curves.dropna(subset="value")
    assert set(curves.kind) == {"sheep"} and set(curves.neighbour_kind) == {"dog", "sheep"}
    slopes = np.where(curves.neighbour_kind == "dog", -0.5, 1.0)
    np.testing.assert_allclose(curves.value / curves.distance, slopes, rtol=1e-6)
    assert probes.non_pairwise[0] == pytest.approx(0, abs=1e-9)


def test_one_sheep_and_its_dog_can_be_probed():
    curves = sf.probe(FLEEING, herd(sheep=1)).curves.dropna(subset="value")
    np.testing.assert_allclose(curves.value / curves.distance, -0.5)


def test_the_constants_of_a_law_leave_out_the_dog():
    found = sf.regularity(FLEEING, herd(trials=1, until=0.2))
    assert (found.in_state, found.in_measure) == pytest.approx((0.5, 1.0))
    assert found.largest < 5

    def gentler(t, cloud, at):
        return FLEEING.law(t, cloud, at) * (at.kinds[..., None] == 1) + torch.tensor([0.25, 0])

    other = sf.CallableField(gentler, order=1, kinds=FLEEING.kinds)
    assert sf.sup_error(FLEEING, other, herd(trials=1, until=0.2)) == pytest.approx(0.25)


def test_each_of_two_laws_finds_its_inputs():
    still = sf.CallableField(lambda t, cloud, at: 0 * at.states, order=1)
    assert (
        sf.sup_error(walking(3), still, stream(2))
        == sf.sup_error(still, walking(3), stream(2))
        == 3
    )


def test_what_needs_a_closed_group_refuses_another():
    with pytest.raises(sf.InputError, match="about a closed group"):
        sf.bounds(FLEEING, FLEEING, herd(trials=1, until=0.2), lift=2)
    with pytest.raises(sf.InputError, match="leave by an `exit`"):
        sf.regularity(walking(), sf.read(stream(2), exit=CORRIDOR["exit"]))
    with pytest.raises(sf.InputError, match="Give every driven particle an id"):
        table = herd(trials=1).astype({"id": float})
        _ = sf.challenge(FLEEING, table.assign(id=table.id.where(table.kind != "dog"))).long_run


@pytest.mark.parametrize("ids", [[0, 1, 2], ["01", "1.0", "a"]])
@pytest.mark.parametrize("personal", [False, True])
def test_a_long_run_feels_the_recorded_inputs_in_the_units_that_they_were_read_in(personal, ids):
    def blown(t, cloud, at):
        return torch.stack([at.columns["wind_vx"], at.columns["wind_vy"]], dim=-1)

    who, time = np.divmod(np.arange(3 * 21), 21)
    rate = 1.0 + who * personal
    table = pd.DataFrame({"time": time, "id": np.array(ids)[who], "x": who + rate * time**2 / 2})
    table = table.assign(y=-table.x, wind_vx=rate * time, wind_vy=-rate * time)
    table = table[personal | (who > 0) | (time < 5)]  # a lost track still feels the shared wind
    law = sf.CallableField(blown, order=1, inputs="wind", autonomous=True)
    run = sf.challenge(law, sf.read(table, scale="2=1 m", y_down=True)).long_run["simulation"]
    ends = (np.arange(3) + 200 * (1 + np.arange(3) * personal)) / 2
    np.testing.assert_allclose(run.tracks.positions[-3:], np.column_stack([ends, ends]), rtol=1e-9)


def test_shuffled_neighbours_bring_their_own_dog(monkeypatch):
    """Were the others the group itself, the forecasts would be the usual ones."""
    table = herd(trials=4)
    model = sf.fit(table, driven="dog", model="pair-kernel", order=1, steps=5, quiet=True)
    checks, cpu = sf.challenge(model, table), torch.device("cpu")
    plan = Forecasts.plan(checks.field, challenges.motion_of(checks), 0.5, 12)
    usual = plan.run(checks.field, cpu)
    assert np.abs(challenges._with_shuffled_neighbours(model, plan, cpu) - usual).max() > 0.01
    monkeypatch.setattr(challenges, "_other_moments", lambda plan: np.arange(len(plan.origins)))
    found = challenges._with_shuffled_neighbours(model, plan, cpu)
    np.testing.assert_allclose(found, usual, atol=1e-3)


def test_each_trial_is_replayed_in_its_own_arena(tmp_path):
    checks = sf.challenge(walking(), study := two_corridors(tmp_path), horizon=1)
    recorded, simulated = long_runs_of(checks).shown()
    assert recorded.positions[:, 0].max() < 8 and simulated.space == recorded.space
    pd.testing.assert_series_equal(paths(simulated), paths(recorded))
    assert set(checks.departures.finding) == {"alike"}
    found = crowd_checks(replay_of(checks), {})
    assert {each.trial: each.value("out", "simulation") for each in found} == {
        "low": 12,
        "high": 15,
    }
    assert [each.value("flow", "simulation") for each in found] == pytest.approx([1, 1])
    assert sf.statistics(study).distances.pair_correlation.max() > 1


def test_a_slower_law_departs_in_travel_time_and_not_in_flow():
    checks = sf.challenge(walking(0.5), sf.read(stream(), **CORRIDOR))
    [found] = crowd_checks(replay_of(checks), PLACES)
    both = found.table.loc[["people", "out", "flow", "travel_time", "speed"]]
    np.testing.assert_allclose(both.recording, [12, 12, 1, 4, 1])
    np.testing.assert_allclose(both.simulation, [12, 12, 1, 8, 0.5])
    assert found.departs("travel_time") and not found.departs("flow") and not found.lost


def test_noisy_runs_that_empty_at_different_times_are_compared():
    checks = sf.challenge(walking(noise=0.1), sf.read(stream(gap=8), **CORRIDOR), horizon=1)
    assert len({run.frame_count for run in long_runs_of(checks).runs}) > 1
    assert checks.departures.set_index("quantity").finding["turning_angle"] == "departs"


def test_a_replay_starts_within_the_walls_and_stops_with_an_unfinished_recording():
    table = stream().query("time <= 12")
    tracks = sf.read(table, arena="box:1,0,10,2", exit=CORRIDOR["exit"])
    replay = replay_of(sf.challenge(walking(), tracks))
    runs = replay.of_trial(0)[1]
    assert (runs.positions[:, 0].min(), runs.time[-1]) == pytest.approx((1.1, 12))
    [found] = crowd_checks(replay, PLACES)
    assert found.value("out", "recording") == 5 and found.value("out", "simulation") == 5


def test_a_long_trial_is_cut_to_the_same_people_in_both(monkeypatch, caplog):
    monkeypatch.setattr(replays, "MOST_STEPS", 80)
    checks = sf.challenge(walking(), sf.read(stream(40), **CORRIDOR))
    [found] = crowd_checks(replay_of(checks), PLACES)
    assert found.cut and "only the beginning of 1" in caplog.text
    assert found.value("crossed", "recording") == found.value("crossed", "simulation") == 11
