import numpy as np
import pytest
from numpy.testing import assert_allclose

import swarmfield as sf
from benchmarks import truths
from swarmfield.analysis.long_runs import LongRuns
from swarmfield.analysis.realism import Realism


def wandering(noise=1.0, rate=1.0, runs=1, frames=200):
    """Ornstein-Uhlenbeck velocities, by their exact transition in steps of 0.02."""
    rng, kept = np.random.default_rng(0), np.exp(-0.02 * rate)
    spread = np.broadcast_to(noise / np.sqrt(2 * rate), 40)[:, None]
    kicks = spread * rng.normal(size=(5 * frames, runs, 40, 2))
    for step in range(1, len(kicks)):
        kicks[step] = kept * kicks[step - 1] + np.sqrt(1 - kept**2) * kicks[step]
    x = 30 * rng.random((runs, 40, 2)) + 0.02 * kicks.cumsum(axis=0)
    return truths.table(x[::5].swapaxes(0, 1), every=0.1)


def law(noise=1.0, rate=1.0):
    def drag(t, cloud, at):
        return -rate * at.states[..., 2:]

    return sf.CallableField(drag, order=2, noise=noise, step=0.05, autonomous=True)


def departing(table):
    return set(table.quantity[table.finding == "departs"])


def test_the_true_law_departs_in_nothing():
    table = sf.challenge(law(), wandering(), horizon=0.8).departures.set_index("quantity")
    assert len(table) == 9 and not departing(table.reset_index())
    assert (table.finding[["speed", "turning_angle", "velocity_autocorrelation"]] == "alike").all()
    assert table.simulation["speed"] == pytest.approx(np.sqrt(np.pi) / 2, rel=0.06)


def test_a_departure_is_w1_over_the_recorded_deviation():
    table = sf.challenge(law(noise=1.5), wandering(), horizon=0.8).departures
    assert {"speed", "speed_change"} <= departing(table)
    assert not {"turning_angle", "velocity_autocorrelation"} & departing(table)
    # Speeds follow Rayleigh's distribution, and are all half as large again.
    exact = 0.5 * np.sqrt(np.pi / (4 - np.pi))
    assert table.departure[table.quantity == "speed"].item() == pytest.approx(exact, rel=0.15)


def test_a_law_with_the_right_speeds_that_forgets_too_fast_departs_in_its_turns():
    table = sf.challenge(law(noise=3**0.5, rate=3), wandering(), horizon=0.4).departures
    assert {"turning_angle", "velocity_autocorrelation"} <= departing(table)
    assert "speed" not in departing(table)
    gap = table.departure[table.quantity == "velocity_autocorrelation"].item()
    assert gap == pytest.approx(3**-0.5 - 3**-1.5, abs=0.06)  # the most of exp(-t) - exp(-3t)


def test_a_rare_kind_that_departs_is_not_lost_in_the_crowd():
    table = wandering(noise=np.where(np.arange(40) < 2, 2.0, 1.0))
    table["kind"] = np.where(table.id < 2, "dog", "sheep")
    found = sf.challenge(law(), table, horizon=0.8).departures.query("quantity == 'speed'")
    assert dict(found[["kind", "finding"]].values[1:]) == {"dog": "departs", "sheep": "alike"}


@pytest.mark.parametrize(("recorded", "finding"), [(0.0, "departs"), (0.3, "may be chance")])
def test_three_runs_that_swell_at_different_rates_depart_from_a_steady_group(recorded, finding):
    start = np.random.default_rng(0).normal(size=(20, 2))

    def swelling(rate):
        return sf.read(start * (1 + rate * np.linspace(0, 1, 40))[:, None, None], fps=1)

    runs = [swelling(rate) for rate in (0.3, 0.5, 0.7)]
    table = Realism.of(
        LongRuns(swelling(recorded), runs, 0, 1, runs[0].frame_interval, np.zeros((3, 1))), 1
    ).departures
    assert table.finding[table.quantity == "radius"].item() == finding


def test_each_trial_is_run_from_its_own_start_on_its_own_clock():
    x, v = np.random.default_rng(0).random((2, 3, 1, 5, 2))
    table = truths.table(x + v * np.arange(20)[:, None, None], every=1.0)
    table["time"] += 100 * table.trial
    coasting = sf.CallableField(
        lambda t, cloud, at: 0 * at.states[..., 2:], order=2, autonomous=True
    )
    found = sf.challenge(coasting, table, horizon=2).departures
    assert_allclose(found.departure, 0, atol=1e-6)


def test_a_glitch_that_moves_the_whole_group_is_not_taken_for_motion():
    table = wandering()
    table.loc[table.time > 12.05, "x"] += 200
    found = sf.challenge(law(), table, horizon=0.8).departures.set_index("quantity")
    assert found.recording["speed"] == pytest.approx(np.sqrt(np.pi) / 2, rel=0.08)
