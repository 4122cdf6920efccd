import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial import KDTree

import swarmfield as sf
from benchmarks import truths
from tests.samples import flock_table, states_table


def test_a_recording_continues_from_each_trials_last_frame():
    whole = flock_table(runs=2, particles=5, frames=31)
    whole = whole.assign(trial=whole.trial.map({0: "a", 1: "b"}), id="fish " + whole.id.astype(str))
    past = whole[whole.time < np.where(whole.trial == "a", 1.05, 2.05)].drop(columns=["vx", "vy"])
    future = sf.simulate("cucker-smale", past, until=1, every=0.5).to_pandas()
    assert_allclose(future.time.unique(), [1, 1.5, 2, 2.5, 3])
    both = future.round({"time": 6}).merge(whole.round({"time": 6}), on=["trial", "time", "id"])
    assert len(both) == len(future) == 30
    assert_allclose(both[["x_x", "y_x", "vx_x"]], both[["x_y", "y_y", "vx_y"]], atol=1e-5)


def test_trials_of_different_sizes_do_not_feel_each_other():
    states = np.random.default_rng(0).random((7, 4))
    table = states_table(states).assign(trial=[0, 0, 0, 1, 1, 1, 1], kind=list("aabbaab"))
    both = sf.simulate("cucker-smale", table, until=1, every=1)
    alone = sf.simulate("cucker-smale", table[:3], until=1, every=1)
    assert_allclose(both.positions[:6], alone.positions, atol=1e-9)
    assert list(both.kind) == list("aabaabbaabbaab")


def test_outputs_are_the_start_and_every_multiple_up_to_the_end():
    run = sf.simulate("aggregation", until=0.35, every=0.1, particles=3, runs=2)
    assert run.frame_times.tolist() == [0, 0.1, 0.2, 0.3] * 2
    assert list(run.to_pandas()) == ["trial", "time", "id", "x", "y"]
    assert sf.simulate("aggregation", until=0.3, every=0.1).frame_times[-1] == 0.3


def test_a_models_fresh_sample_is_like_its_training_starts_at_any_size(flock_model):
    run = sf.simulate(flock_model, until=1e-3, every=1e-3, particles=600, seed=1)
    start = run.states(2)[:600]
    assert len(np.unique(start, axis=0)) == 600
    assert ((start >= 0) & (start <= 1)).all()
    assert_allclose(start.std(axis=0), 12**-0.5, rtol=0.1)


def test_resampling_a_ring_gives_a_ring():
    angle = np.linspace(0, 2 * np.pi, 100, endpoint=False)
    ring = states_table(np.column_stack([np.cos(angle), np.sin(angle)]), 1)
    run = sf.simulate("aggregation", ring, until=0.01, every=0.01, particles=300, runs=2)
    start = run.positions[run.time == 0]
    assert_allclose(np.linalg.norm(start, axis=1), 1, atol=0.04)
    assert KDTree(start).query(start, 2)[0][:, 1].min() > 0


def test_runs_repeat_a_start_with_their_own_noise():
    start = states_table(np.zeros((1, 2))).assign(trial="a", id=9)
    run = sf.simulate(
        sf.system("cucker-smale", noise=1), start, until=1, every=1, runs=3
    ).to_pandas()
    assert run.trial.unique().tolist() == ["a/0", "a/1", "a/2"]
    assert set(run.id) == {9}
    assert run.x.nunique() == 4


def test_a_periodic_run_stays_in_its_box():
    run = sf.simulate("cucker-smale", until=9, every=1, particles=10, periodic=(2, 3, None))
    assert (run.positions.min(axis=0) >= 0).all()
    assert_array_equal(run.positions.max(axis=0) < [2, 3, 3], [True, True, False])


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"until": 0}, "`until`"),
        ({"every": float("nan")}, "`every`"),
        ({"every": 2}, "longer than `until`"),
        ({"every": 1e-6}, "rows"),
        ({"initial": states_table(np.ones((1, 2))).assign(time=1e17)}, "too fine for a clock"),
        ({"particles": 0}, "`particles`"),
        ({"initial": pd.DataFrame({"x": [0, 1]})}, "needs starting velocities"),
    ],
)
def test_a_run_that_cannot_be_made_is_refused(options, words):
    with pytest.raises(sf.InputError, match=words):
        sf.simulate("cucker-smale", **{"until": 1, "every": 0.5} | options)


def test_predict_keeps_the_order_of_rows_and_each_frame_apart():
    table = flock_table(runs=2, particles=4, frames=2)
    x, v = (table[names].to_numpy().reshape(4, 4, 2) for names in (["x", "y"], ["vx", "vy"]))
    table[["ax", "ay"]] = truths.flock(x, v).reshape(-1, 2)
    shuffled = table.sample(frac=1, random_state=0).reset_index(drop=True)
    found = sf.predict("cucker-smale", shuffled.assign(ax=0))
    pd.testing.assert_frame_equal(found, shuffled)


def test_predict_takes_its_measure_from_a_context_and_replaces_first_order_velocities():
    probes = pd.DataFrame({"trial": [1, 2], "x": [-1.0, 1.0], "vx": 99.0})
    found = sf.predict("aggregation", probes, context=pd.DataFrame({"x": [0.0]}))
    assert_allclose(found.vx, np.array([1, -1]) * (np.exp(-0.5) - 2 * np.exp(-5)))
    with pytest.raises(sf.InputError, match="2 clouds"):
        sf.predict("aggregation", probes, context=probes)


def test_a_cluster_on_a_periodic_seam_is_resampled_on_the_seam():
    start = sf.read(pd.DataFrame({"x": [0.1, 0.2, 9.9, 9.8, 0.05, 9.95]}), periodic=[10])
    x = sf.simulate("aggregation", start, until=0.01, every=0.01, particles=200).positions
    assert np.abs(x - 5).min() > 4


def test_particles_that_are_left_out_are_mentioned(caplog):
    table = flock_table(runs=1, frames=9)
    table.loc[(table.time > 0.75) & (table.id > 2), "x"] = np.nan
    assert len(sf.simulate("cucker-smale", table, until=1, every=1)) == 6
    assert "7 particles fewer" in caplog.text
    assert len(sf.predict("cucker-smale", table)) == 83
    assert "left out 7 rows" in caplog.text


def test_states_far_from_the_training_data_are_mentioned_unless_a_symmetry_covers_them(
    flock_model, caplog
):
    states = np.random.default_rng(0).random((5, 4))
    sf.predict(flock_model, states_table(states + 1000))
    assert not caplog.text
    sf.predict(flock_model, states_table(states * 1000))
    assert "far outside" in caplog.text


def test_every_fresh_run_has_a_rare_kind_where_it_was():
    states = states_table(np.random.default_rng(0).random((16, 2)), 1).assign(kind="sheep")
    states.loc[0] = (8.0, 8.0, "wolf")
    still = sf.CallableField(lambda t, cloud, at: 0 * at.states, order=1, step=1)
    run = sf.simulate(still, states, until=1, every=1, particles=6, runs=5).to_pandas()
    wolves = run[(run.kind == "wolf") & (run.time == 0)]
    assert list(wolves.trial) == list(range(5))
    assert np.abs(wolves[["x", "y"]] - 8).max(axis=None) < 2
