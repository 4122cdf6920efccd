import os
import signal

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose

import swarmfield as sf
from benchmarks import truths
from benchmarks.simulated import field_error
from swarmfield.core.progress import Monitor
from swarmfield.training.preparation import prepare_data
from tests.samples import flock_table, noisy_states, noisy_table, walk

FIXED = {"symmetry": "galilean", "neighbours": "all", "quiet": True}
FRESH = np.random.default_rng(9).random((2, 4, 200, 2))


def test_a_small_flock_teaches_the_law_of_a_large_one(flock_model):
    summary = flock_model.summary()
    chosen = [summary[name] for name in ("data", "symmetry", "neighbours", "own_term")]
    assert chosen == ["smooth", "galilean", "all", "none"]
    assert field_error(flock_model, truths.flock, *FRESH) < 0.01
    assert (flock_model.scores.interaction, flock_model.noise) == ("detected", None)


def test_drift_and_noise_are_recovered_from_blurred_positions(noisy_model):
    x, v = (each[:, ::50] for each in noisy_states(seed=1))
    assert field_error(noisy_model, truths.cohesive, x, v) < 0.15
    assert noisy_model.noise == pytest.approx(1, abs=0.1)
    assert noisy_model.scores.interaction == "detected"


@pytest.mark.parametrize("steps", [40, pytest.param(150, marks=pytest.mark.extended)])
def test_a_shared_current_is_no_interaction(steps):
    model = sf.fit(noisy_table(truths.current), steps=steps, **FIXED)
    assert model.scores.skill > 0.2
    assert (model.scores.interaction, model.summary()["own_term"]) == ("not detected", "full")


def test_exact_data_without_interaction_is_no_interaction_either():
    x, v = np.random.default_rng(0).normal(size=(2, 20, 6, 2))
    table = truths.table(*truths.solve(truths.current, x, v, 0.05, 40), every=0.05)
    model = sf.fit(table, steps=200, **FIXED)
    assert model.scores.skill > 0.99
    assert model.scores.interaction == "not detected"


@pytest.mark.parametrize("budget", [{"steps": 5}, {"seconds": 1}])
def test_a_small_budget_does_not_starve_the_non_interacting_baseline_into_a_false_detection(budget):
    model = sf.fit(noisy_table(truths.current), **budget, **FIXED)
    assert model.scores.skill > 0.2
    assert model.scores.interaction == "not detected"


def test_a_model_that_fails_its_test_part_is_not_lost(monkeypatch, tmp_path, caplog):
    def diverge(*_, **__):
        raise sf.DivergenceError(1.0, "it blew up")

    monkeypatch.setattr("swarmfield.training.fitting.score", diverge)
    sf.fit(flock_table(runs=5), steps=2, out=tmp_path / "a.model", **FIXED)
    assert sf.load(tmp_path / "a.model").scores.skill is None
    assert "has no scores" in caplog.text


def test_a_first_order_law_in_four_dimensions_is_learned_from_ragged_uneven_trials():
    law, rng = sf.system("aggregation", dimension=4), np.random.default_rng(0)
    runs = [
        sf.simulate(law, until=3, every=0.01, particles=size, runs=5, seed=size).to_pandas()
        for size in (6, 9, 14)
    ]
    times = np.cumsum(rng.integers(3, 12, 50)) / 100
    model = sf.fit([run[run.time.isin(times)] for run in runs], order=1, steps=400, quiet=True)
    cloud = sf.Cloud(rng.random((40, 4)))
    assert truths.relative_error(model(0.0, cloud).numpy(), law(0.0, cloud).numpy()) < 0.1
    assert model.summary()["symmetry"] == "euclidean"


def test_auto_gives_up_the_symmetry_and_the_range_that_the_law_lacks():
    def one_sided(x, v):
        nearest = np.argsort(truths.squared_distances(x)[..., 0])[..., 1:9, None]
        return np.take_along_axis(truths.differences(v), nearest, axis=-2).mean(-2) * [1, 0]

    x, v = np.random.default_rng(0).random((2, 12, 30, 2))
    table = truths.table(*truths.solve(one_sided, x, v, 0.01, 20), every=0.01)
    summary = sf.fit(table, steps=60, quiet=True).summary()
    assert (summary["neighbours"], summary["symmetry"]) == (8, "translation")


def test_a_fit_repeats_exactly_and_other_units_only_rescale_it():
    table = flock_table(runs=8, velocities=False)
    other = table.assign(x=table.x * 1024, y=table.y * 1024, time=table.time / 64)
    state = torch.get_rng_state()
    first, again, rescaled = (sf.fit(each, steps=5, **FIXED) for each in (table, table, other))
    assert torch.equal(torch.get_rng_state(), state)
    assert first.summary() == again.summary()
    states = np.concatenate(FRESH[:, 0], axis=1)
    expected = first(0.0, sf.Cloud(states))
    assert torch.equal(again(0.0, sf.Cloud(states)), expected)
    found = rescaled(0.0, sf.Cloud(states * 1024 * [1, 1, 64, 64]))
    assert_allclose(found / 1024 / 64**2, expected, rtol=1e-6)


def test_map_coordinates_and_epoch_seconds_cost_no_accuracy():
    table = flock_table(velocities=False)
    far = table.assign(x=table.x + 5e6, y=table.y - 3e6, time=table.time + 1.7e9)
    x, v = FRESH
    assert (
        field_error(sf.fit(far, steps=300, **FIXED), truths.flock, x + np.array([5e6, -3e6]), v)
        < 0.02
    )


def test_swaps_and_missing_positions_hardly_harm_a_fit():
    table = flock_table(frames=50, velocities=False)
    swapped = (table.time > 2 + table.trial / 20) & (table.id < 2)
    lost = np.random.default_rng(0).random(len(table)) < 0.03
    table = table.assign(id=table.id.mask(swapped, 1 - table.id), x=table.x.mask(lost))
    assert field_error(sf.fit(table, steps=300, **FIXED), truths.flock, *FRESH) < 0.02


def test_a_particle_with_no_target_is_still_a_neighbour():
    table = flock_table(runs=8)
    data = prepare_data(sf.read(table.assign(id=table.id.where(table.id > 0))), 2, None, seed=0)
    tracks = data.training.motion.tracks
    assert set(tracks.frame_sizes) == {10}
    assert (data.training.labelled == (tracks.id.codes >= 0)).all()


def test_velocities_given_for_some_rows_leave_the_rest_to_the_positions():
    table = flock_table(runs=8)
    table.loc[table.time > 0, ["vx", "vy"]] = np.nan
    examples = prepare_data(sf.read(table), 2, None, seed=0).training
    x, v = np.split(examples.motion.states.reshape(-1, 10, 4), 2, axis=-1)
    true = truths.flock(x, v).reshape(-1, 2)[examples.labelled]
    assert examples.labelled.mean() > 0.9
    assert_allclose(examples.labels[examples.labelled], true, atol=1e-3)


def test_the_test_part_has_no_say_in_the_weights():
    table = flock_table(runs=8)
    tested = table.trial.isin(list(prepare_data(sf.read(table), 2, 0.5, seed=0).test.tracks.trial))
    changed = table.assign(x=table.x + 3 * tested * table.id)
    first, second = (sf.fit(each, steps=10, horizon=0.5, **FIXED) for each in (table, changed))
    assert first.scores.mse != second.scores.mse
    assert all(map(torch.equal, first.parameters(), second.parameters()))


def test_a_lone_particle_gets_its_own_term_and_no_verdict(caplog):
    time = np.arange(400) * 0.1
    model = sf.fit(walk(time, np.sin(time)), steps=200, quiet=True)
    assert model.scores.skill > 0.99
    assert model.scores.interaction is None
    assert "no interaction can be determined" in caplog.text


def test_first_order_velocities_are_labels_even_without_ids():
    states = pd.DataFrame(
        {"trial": np.arange(400) // 10, "x": np.random.default_rng(0).random(400)}
    )
    table = sf.predict("aggregation", states)
    model = sf.fit(table, order=1, steps=200, symmetry="euclidean", quiet=True)
    assert truths.relative_error(sf.predict(model, states).vx, table.vx) < 0.05
    assert model.scores.skill is None


@pytest.mark.parametrize("stage", ["own term", "trying", "fitting"])
def test_ctrl_c_keeps_the_best_weights_so_far(stage, monkeypatch, tmp_path):
    updates = []

    def update(self, name, done, loss):
        if name.startswith(stage):
            updates.append(name)
            if len(updates) == 20:
                os.kill(os.getpid(), signal.SIGINT)

    monkeypatch.setattr(Monitor, "update", update)
    handler = signal.getsignal(signal.SIGINT)
    options = FIXED | {"symmetry": "auto" if stage == "trying" else "galilean"}
    sf.fit(flock_table(runs=12), steps=100, out=tmp_path / "a.model", **options)
    model = sf.load(tmp_path / "a.model")
    assert (len(updates), model.record.interrupted) == (20, True)
    assert model.scores.skill > 0.1
    assert signal.getsignal(signal.SIGINT) is handler


@pytest.mark.parametrize(
    ("table", "words"),
    [
        (flock_table(runs=1, frames=1), "single frame"),
        (flock_table(runs=1, frames=2), "too little data"),
        (flock_table(runs=1, frames=5, velocities=False), "too little data"),
        (flock_table(runs=5).drop(columns="id"), "no ids"),
        (flock_table(runs=5, frames=1).drop(columns="time"), "no time or frame column"),
        (flock_table(runs=5).assign(id=lambda t: t.index), "two successive frames"),
        (walk(np.arange(99) / 7, *(n + np.arange(99) / 3 for n in range(4))), "no law can be"),
        (walk(np.arange(99), np.zeros(99), np.ones(99)), "no law can be"),
    ],
)
def test_what_cannot_be_determined_is_said(table, words):
    with pytest.raises(sf.InputError, match=words):
        sf.fit(table)


@pytest.mark.parametrize(
    "options",
    [
        {"model": "oracle"},
        {"order": 3},
        {"seconds": 0},
        {"steps": 1.5},
        {"seconds": 1, "steps": 1},
        {"neighbours": "0"},
        {"symmetry": "galilean", "order": 1},
        {"horizon": 99},
        {"device": "abacus"},
    ],
)
def test_bad_settings_are_refused(options):
    with pytest.raises(sf.InputError, match=f"`{next(iter(options))}[`=]"):
        sf.fit(flock_table(runs=5), **options)


@pytest.mark.extended
def test_real_zebrafish_interact_and_can_be_simulated_for_long(recordings):
    tracks = sf.read(recordings / "zebrafish" / "hundred.npy")
    model = sf.fit(tracks, steps=150, symmetry="euclidean", neighbours=8, quiet=True)
    assert model.summary()["data"] == "noisy"
    assert model.scores.skill > 0.2
    assert model.scores.social_gain > 0
    future = sf.simulate(model, tracks, until=1000, every=50)
    config = model.field.config
    terminal_speed = config.speed_limit.speed + config.force_limit / config.speed_limit.rate
    assert np.linalg.norm(future.velocities, axis=1).max() < 1.3 * terminal_speed  # noise adds


def test_a_least_squares_finish_makes_a_few_steps_enough():
    assert field_error(sf.fit(flock_table(), steps=3, **FIXED), truths.flock, *FRESH) < 0.01


def test_trials_of_different_sizes_and_frame_rates_make_one_fit():
    slow, fast = flock_table(runs=8, particles=6), flock_table(runs=8, particles=12, seed=1)
    slow = slow[(slow.time * 10).round() % 2 == 0].drop(columns=["vx", "vy"])
    model = sf.fit([slow, fast], steps=3, **FIXED)
    assert field_error(model, truths.flock, *FRESH) < 0.01


def test_a_fit_with_swapped_identities_is_the_clean_one():
    table = flock_table(runs=12)
    swapped = table.id.mask((table.time > 1.5) & (table.id < 2), 1 - table.id)
    clean, cut = (sf.fit(each, steps=3, **FIXED) for each in (table, table.assign(id=swapped)))
    cloud = sf.Cloud(np.concatenate(FRESH, axis=-1))
    assert truths.relative_error(cut(0.0, cloud).numpy(), clean(0.0, cloud).numpy()) < 0.01
