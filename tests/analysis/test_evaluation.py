import copy

import numpy as np
import pytest
import torch
from scipy.signal import lfilter

import swarmfield as sf
from benchmarks import truths
from swarmfield.dynamics.forecasts import resampling_blocks
from swarmfield.training.scoring import gain_interval
from tests.samples import flock_table, noisy_table, walk


def test_the_true_theory_scores_one_no_force_zero_and_a_wrong_one_below():
    table = flock_table(runs=12, seed=1)
    true, none, wrong = (sf.evaluate(sf.system("cucker-smale", H=H), table) for H in (1, 0, -1))
    assert true.skill == pytest.approx(1, abs=1e-6)
    assert none.skill == pytest.approx(0, abs=1e-9)
    assert wrong.skill_interval[1] < -1
    assert (true.social_gain, true.social_gain_interval, true.interaction) == (None, None, None)


def test_skill_has_its_closed_form_under_steady_acceleration():
    time = np.arange(40) * 0.1
    half = sf.CallableField(lambda t, c, at: torch.ones_like(at.states[..., :1]), order=2)
    scores = sf.evaluate(half, walk(time, time**2), horizon=0.5)
    # The model misses by T^2 / 2, and the last two frames' velocity by T^2 + T dt.
    assert scores.mse == pytest.approx(0.125**2)
    assert scores.baseline_mse == pytest.approx(0.3**2)
    assert scores.coasting_skill == pytest.approx(1 - (0.25 / 0.3) ** 2)


def test_at_first_order_the_baseline_stands_still_and_the_field_knows_the_time():
    time = np.cumsum(np.random.default_rng(0).uniform(0.05, 0.15, 40))
    field = sf.CallableField(lambda t, c, at: torch.full_like(at.states, t), order=1)
    scores = sf.evaluate(field, walk(time, time**2), horizon=0.4)
    assert (scores.skill, scores.coasting_skill) == pytest.approx((0.75, 0))


def test_uneven_frames_are_forecast_to_their_own_times():
    table = flock_table(runs=3, frames=60)
    kept = np.random.default_rng(0).random(60) < 0.45
    scores = sf.evaluate(
        "cucker-smale", table[kept[(table.time * 10).round().astype(int)]], horizon=1
    )
    assert scores.skill == pytest.approx(1, abs=1e-6)


def test_a_forecast_is_blind_to_the_future_and_equals_a_simulation(noisy_model):
    table = noisy_table().query("trial == 0 and time < 2")
    quiet = copy.deepcopy(noisy_model)
    quiet.noise = None
    scores = sf.evaluate(quiet, table, horizon=0.4)
    frames, errors = table[["x", "y"]].to_numpy().reshape(50, 10, 2), []
    assert scores.forecasts >= 200
    for now in range(40 - scores.forecasts // 10, 40):  # the first have too short a past
        past = table[: 10 * (now + 1)]
        run = sf.simulate(noisy_model, past, until=0.4, every=0.4, no_noise=True)
        errors.append(np.square(run.positions[10:] - frames[now + 10]).sum(axis=1))
    assert scores.mse == pytest.approx(np.mean(errors), rel=1e-6)
    # With noise the forecast is a mean of draws, which for so linear a law is nearly that run.
    assert sf.evaluate(noisy_model, table, horizon=0.4).mse == pytest.approx(scores.mse, rel=0.02)


@pytest.mark.parametrize("frames", [60, 600])
def test_intervals_cover_the_truth_though_errors_are_correlated_in_time(frames):
    rng, time = np.random.default_rng(0), np.arange(float(frames))
    blocks = resampling_blocks(sf.read(walk(time, time)), np.arange(frames), horizon=10)
    assert blocks[0].max() >= 9
    covered = 0
    for _ in range(200):
        own, other = 20 + lfilter(np.ones(10), 1, rng.normal(size=(2, frames + 10)))[:, 10:]
        low, high = gain_interval(0.8 * own, other, *blocks, seed=0)
        covered += low < 0.2 < high
    assert 176 <= covered < 200


def test_scores_that_do_not_apply_are_null(flock_model):
    assert sf.evaluate(flock_model, flock_table(runs=2).drop(columns="id")).skill is None
    time = np.arange(40.0)
    assert sf.evaluate("cucker-smale", walk(time, 0.1 * time, 0.1 * time + 1)).skill is None
    short = sf.evaluate(flock_model, flock_table(runs=1, frames=8), horizon=0.3)
    assert (short.social_gain_interval, short.interaction) == (None, "not detected")


def test_a_huge_group_is_scored_on_a_sample(caplog):
    x, v = np.random.default_rng(0).normal(size=(2, 1, 1, 5000, 2))
    decay, drift = np.exp(-0.1 * np.arange(16))[:, None, None], v.mean(axis=2, keepdims=True)
    x = x + drift * 0.1 * np.arange(16)[:, None, None] + (v - drift) * (1 - decay)
    table = truths.table(x, drift + (v - drift) * decay, every=0.1)
    scores = sf.evaluate(sf.system("cucker-smale", b=0), table, horizon=0.5)
    assert 0.99 < scores.skill < 1
    assert scores.forecasts == 10_000
    assert "a random 1,000" in caplog.text


def test_the_scores_say_what_they_could_not_reach(caplog):
    table = flock_table(runs=3).query("trial > 0 or time < 0.05")
    assert sf.evaluate("cucker-smale", table, horizon=0.14).horizon == pytest.approx(0.1)
    assert "1 trial cannot be scored" in caplog.text


def test_data_that_does_not_suit_the_model_is_refused(flock_model):
    with pytest.raises(sf.InputError, match="3 dimensions, but the field has 2"):
        sf.evaluate(flock_model, truths.table(np.zeros((1, 5, 2, 3))))
    with pytest.raises(sf.InputError, match="periodic box"):
        sf.evaluate(flock_model.without_neighbours(), sf.read(flock_table(runs=1), periodic="9,9"))
    with pytest.raises(sf.InputError, match=r"not frames.*`fps`"):
        sf.evaluate(flock_model, np.zeros((30, 2, 2)))
    for horizon in (0.01, 50):
        with pytest.raises(sf.InputError, match="Give a `horizon` between"):
            sf.evaluate(flock_model, flock_table(runs=1), horizon=horizon)
    with pytest.raises(sf.InputError, match="too little data"):
        sf.evaluate("cucker-smale", flock_table(runs=1, frames=2, velocities=False))
