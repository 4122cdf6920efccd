import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

import swarmfield as sf
from benchmarks import truths
from swarmfield.cli import main
from tests.samples import flock_table, walk


def decay(noise=None):
    """The Ornstein-Uhlenbeck process dx = -x dt + noise dW."""
    field = sf.CallableField(lambda t, cloud, at: -at.states, order=1, noise=noise)
    field.step = 0.02
    return field


def coasting(noise=None):
    field = sf.CallableField(
        lambda t, cloud, at: torch.zeros_like(at.states).chunk(2, -1)[0], order=2, noise=noise
    )
    field.step = 0.05
    return field


@pytest.fixture
def labelled():
    """Two trials of unlike size, which end at unlike times."""
    return pd.DataFrame(
        {
            "trial": ["dusk"] * 4 + ["dawn"] * 2,
            "time": [0.0, 0.0, 1.0, 1.0, 6.0, 7.0],
            "id": ["Bo", "007", "Bo", "007", "=Cy", "=Cy"],
            "kind": ["dog", "sheep", "dog", "sheep", "sheep", "sheep"],
            "x": [0.0, 0.0, 1.0, 2.0, 0.0, 3.0],
        }
    )


def test_the_expected_path_is_the_true_future_of_an_exact_law():
    table = flock_table(runs=2, particles=5, frames=16)
    future = sf.forecast("cucker-smale", table.query("time < 0.55"), until=1, every=0.1)
    pd.testing.assert_frame_equal(
        future, table.query("time > 0.55").reset_index(drop=True), check_dtype=False, atol=1e-7
    )


def test_labels_are_kept_and_each_trial_continues_its_own_clock(labelled):
    future = sf.forecast(decay(), labelled, until=1.2, every=0.5)
    assert list(future.columns) == ["trial", "time", "id", "x", "kind"]
    found = {(row.trial, row.id, row.kind, row.time): row.x for row in future.itertuples()}
    starts = [("dusk", "Bo", "dog", 1, 1), ("dusk", "007", "sheep", 1, 2)]
    starts += [("dawn", "=Cy", "sheep", 7, 3)]
    true = {(*who, now + t): x * np.exp(-t) for *who, now, x in starts for t in (0.5, 1)}
    assert found == pytest.approx(true, rel=1e-3)


def test_the_times_can_be_joined_with_those_of_a_recording():
    future = sf.forecast(decay(), walk([0.6, 0.7], [1.0, 1.0]), until=0.2, every=0.1)
    assert future.time.tolist() == [0.8, 0.9]


def test_a_newcomer_starts_as_its_neighbours_move_and_one_that_left_is_not_forecast(caplog):
    time = np.arange(6.0)
    past = walk(time, 2 * time, 2 * time + 1, 2 * time + 5)
    past = past.query("id == 0 or (id == 1 and time == 5) or (id == 2 and time < 5)")
    future = sf.forecast(coasting(), past, until=1, every=1)
    assert_allclose(future[["id", "x"]], [[0, 12], [1, 13]])
    assert "1 particle had no past" in caplog.text


@pytest.mark.parametrize(("last", "then"), [(40.0, 41.0), (7.0, 6.0)], ids=["jump", "bounce"])
def test_a_lone_track_that_is_cut_at_its_last_step_is_still_forecast(last, then, caplog):
    past = walk(np.arange(10.0), [0, 1.01, *range(2, 9), last])
    assert sf.forecast(coasting(), past, until=1, every=1).x[0] == pytest.approx(then, abs=0.02)
    assert "starting velocities are a guess" in caplog.text


def test_each_kind_moves_by_its_own_law(labelled):
    speeds = sf.CallableField(
        lambda t, cloud, at: 1 + 2.0 * at.kinds[..., None], order=1, kinds=["sheep", "dog"]
    )
    future = sf.forecast(speeds, labelled, until=1, every=1).set_index("id")
    assert future.x.to_dict() == pytest.approx({"Bo": 1 + 3, "007": 2 + 1, "=Cy": 3 + 1})


def test_draws_and_their_mean_follow_the_ornstein_uhlenbeck_process():
    past, times = walk([0.0], [2.0], [2.0]), np.array([0.5, 1.0])
    mean = sf.forecast(decay(0.6), past, until=1, every=0.5)
    assert_allclose(mean.x[::2], 2 * np.exp(-times), rtol=1e-3)

    draws = sf.forecast(decay(0.6), past, until=1, every=0.5, samples=4000)
    assert_array_equal(draws["sample"], np.repeat(np.arange(4000), 4))
    x = draws.x.to_numpy().reshape(4000, 2, 2)
    variance = 0.18 * (1 - np.exp(-2 * times))
    assert_allclose(x[..., 0].mean(axis=0), 2 * np.exp(-times), atol=0.02)
    assert_allclose(x[..., 0].var(axis=0), variance, rtol=0.07)
    # A draw is one path, and the two particles' are independent.
    assert np.cov(x[:, :, 0].T)[0, 1] == pytest.approx(variance[0] * np.exp(-0.5), rel=0.1)
    assert abs(np.corrcoef(x[:, 1].T)[0, 1]) < 0.05


def test_a_draw_moves_the_whole_group_together():
    """Under a strong pull to the centre, two particles end near each other, wherever that is."""
    pull = sf.CallableField(
        lambda t, cloud, at: 20 * (cloud.states.mean(1, keepdim=True) - at.states), order=1, noise=1
    )
    draws = sf.forecast(pull, walk([0.0], [0.0], [0.0]), until=1, every=1, samples=1000)
    centre, apart = 1 / 2, 1 / 80  # the variances of the mean, and of each about it
    correlation = np.corrcoef(draws.x.to_numpy().reshape(-1, 2).T)[0, 1]
    assert correlation == pytest.approx((centre - apart) / (centre + apart), abs=0.015)


def test_the_seed_fixes_the_draws(labelled):
    one, same, other = (
        sf.forecast(decay(1), labelled, until=0.1, every=0.1, samples=2, seed=n) for n in (0, 0, 1)
    )
    assert one.equals(same)
    assert (one.x != other.x).all()


def test_the_mean_of_draws_that_cross_a_periodic_edge_is_not_the_middle_of_the_box():
    past = sf.read(pd.DataFrame({"x": [9.0], "vx": [1.05]}), periodic="10")
    future = sf.forecast(coasting(0.5), past, until=2, every=1)
    assert_allclose(future[["time", "x", "vx"]], [[1, 0.05, 1.05], [2, 1.1, 1.05]])


def test_a_forecast_bounces_and_stays_within_the_walls():
    state = pd.DataFrame({"x": [0.5], "y": 0.5, "vx": 1.0, "vy": 0.0})
    past = sf.read(state, arena="box:0,0,1,1")
    future = sf.forecast(coasting(), past, until=0.8, every=0.8)
    assert_allclose(future[["x", "vx"]], [[0.7, -1]], atol=1e-4)
    for samples in (None, 20):
        future = sf.forecast(coasting(1), past, until=1, every=0.25, samples=samples)
        assert future[["x", "y"]].stack().between(0, 1).all()


def test_the_mean_of_draws_lies_on_the_sphere():
    past = sf.read(np.eye(3)[None], sphere=True)
    future = sf.forecast(sf.system("swirl", noise=0.5), past, until=0.2, every=0.1)
    assert_allclose(np.linalg.norm(future[["x", "y", "z"]], axis=1), 1)


@pytest.mark.parametrize("name", ["draws.csv", "draws.parquet"])
def test_written_draws_read_back_as_trials(labelled, tmp_path, name):
    draws = sf.forecast(decay(1), labelled, until=0.2, every=0.1, samples=2, out=tmp_path / name)
    back = sf.read(tmp_path / name).to_pandas()
    assert back.trial.tolist() == [f"{row.trial}/{row.sample}" for row in draws.itertuples()]
    pd.testing.assert_frame_equal(back.drop(columns="trial"), draws.iloc[:, 2:])


def test_draws_with_a_blank_row_and_no_trials_read_back_too():
    draws = sf.forecast(decay(1), walk([0.0], [1.0]), until=0.2, every=0.1, samples=11)
    back = sf.read(draws.reindex(range(-1, len(draws)))).to_pandas()
    assert_array_equal(back[["trial", "x"]], draws[["sample", "x"]])


def test_draws_read_back_after_some_rows_are_removed(labelled):
    draws = sf.forecast(decay(1), labelled, until=0.2, every=0.1, samples=2)
    assert sf.read(draws[1:]).trial_count == 4


def test_a_column_named_sample_that_numbers_no_draws_is_ignored(labelled):
    counted = labelled.assign(sample=range(6))
    assert sf.read(counted).trial_count == 2
    assert len(sf.read(pd.concat([labelled] * 2).assign(sample=range(12)))) == 6
    with pytest.raises(sf.InputError, match="two states"):
        sf.read(counted.replace("007", "Bo"))


def run(*words):
    with pytest.raises(SystemExit) as stop:
        main(["forecast", "cucker-smale", *map(str, words)])
    return stop.value.code


def test_the_command_writes_what_the_function_returns(tmp_path):
    x, _ = truths.solve(truths.flock, *np.random.default_rng(0).random((2, 1, 4, 2)), 0.1, 8)
    past, out = tmp_path / "past.npy", tmp_path / "future.csv"
    np.save(past, x[0])
    flags = ("--until", 2, "--every", 1, "--samples", 3, "--set", "noise=0.1", "--seed", 4)
    assert run(past, "--out", out, *flags) == 0
    law = sf.system("cucker-smale", noise=0.1)
    future = sf.forecast(law, past, until=2, every=1, samples=3, seed=4)
    pd.testing.assert_frame_equal(pd.read_csv(out), future, check_dtype=False)
    assert future.frame.unique().tolist() == [8, 9]


@pytest.mark.parametrize(
    ("flags", "complaint"),
    [
        ("--until 0 --every 1", "--until"),
        ("--until nan --every 1", "--until"),
        ("--until 1 --every 2", "--every"),
        ("--until 1 --every 1 --samples 0", "--samples"),
        ("--until 1 --every 1 --samples 1000000000", "50,000,000 rows"),
        ("--until 1e300 --every 1e-9", "50,000,000 rows"),
        ("--until 1 --every 1 --out future.xlsx", ".parquet"),
        ("--until 1 --every 1 --out past.csv", "also an input"),
    ],
)
def test_bad_input_exits_with_2_and_touches_nothing(
    flags, complaint, tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    flock_table(runs=1, particles=2, frames=3).to_csv("past.csv", index=False)
    (tmp_path / "future.csv").write_text("earlier")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    assert run("past.csv", "--out", "future.csv", *flags.split()) == 2
    assert complaint in capsys.readouterr().err
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_a_forecast_that_diverges_writes_nothing(tmp_path):
    blowing_up = sf.CallableField(lambda t, cloud, at: at.states**2, order=1)
    blowing_up.step = 0.01
    with pytest.raises(sf.DivergenceError) as error:
        sf.forecast(blowing_up, walk([5.0], [1.0]), until=2, every=0.5, out=tmp_path / "f.csv")
    assert error.value.time == pytest.approx(6, abs=0.1)
    assert not list(tmp_path.iterdir())
