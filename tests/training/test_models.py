"""Fitting the models other than the default."""

from functools import cache

import numpy as np
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal

import swarmfield as sf
from benchmarks import truths
from benchmarks.simulated import field_error
from swarmfield.training.methods import network
from swarmfield.training.selection import Options
from tests.samples import flock_table, noisy_states, noisy_table

SMALL = {"width": 24, "depth": 2, "learning_rate": 0.01, "steps": 80}
FLOCK = sf.read(flock_table(runs=60, particles=4, frames=12))


@pytest.mark.parametrize(
    ("model", "options"),
    [
        ("paper-transformer", SMALL | {"heads": 2}),
        ("cylindrical", SMALL),
        ("graph-conv", SMALL),
        ("transformer-conv", SMALL | {"neighbours": 3}),
        ("mlp", SMALL | {"width": 64}),
        ("basis", {"steps": 1}),
        ("linear-attention", {"width": 12, "steps": 60, "symmetry": "translation"}),
        ("pair-kernel", {"steps": 1}),
    ],
)
def test_each_model_learns_and_is_saved_loaded_and_simulated(model, options, tmp_path):
    fitted = sf.fit(FLOCK, model=model, out=tmp_path / "a.model", quiet=True, **options)
    again = sf.load(tmp_path / "a.model")
    assert (again.summary(), again.summary()["model"]) == (fitted.summary(), model)
    assert again.scores.skill > 0.7
    runs = [sf.simulate(each, until=0.2, every=0.1).to_pandas() for each in (fitted, again)]
    assert_frame_equal(*runs, check_exact=True)
    assert [path.name for path in tmp_path.iterdir()] == ["a.model"]


def test_the_pair_kernel_finds_both_kernels_and_the_propulsion_in_any_units():
    def law(x, v):
        return truths.cohesive(x, v) + (1 - np.square(v).sum(-1, keepdims=True)) * v

    rng = np.random.default_rng(0)
    x, v = truths.solve(law, *rng.random((2, 20, 8, 3)), every=0.05, frames=20)
    model = sf.fit(
        truths.table(x * 1e3 + 5e6, v * 1e5, every=5e-4), model="pair-kernel", steps=1, quiet=True
    )
    x, v = rng.random((2, 1, 100, 3))
    found = model(0.0, sf.Cloud(np.concatenate([x * 1e3, v * 1e5], axis=-1))).numpy()
    assert truths.relative_error(found / 1e7, law(x, v)) < 1e-3
    assert model.summary()["own_term"] == "propulsion"


def test_the_pair_kernel_finds_a_first_order_law_in_a_box():
    law, rng = sf.system("aggregation", la=0.4), np.random.default_rng(0)
    run = sf.simulate(law, until=1, every=0.1, particles=12, runs=10, periodic=[4, 4])
    model = sf.fit(run, model="pair-kernel", order=1, steps=1, quiet=True)
    fresh = sf.read(4 * rng.random((1, 80, 2)), periodic=[4, 4])
    assert truths.relative_error(*(sf.predict(each, fresh).vx for each in (model, law))) < 0.01


@pytest.mark.parametrize("steps", [5, pytest.param(60, marks=pytest.mark.extended)])
def test_the_pair_kernel_recovers_a_noisy_drift(steps):
    model = sf.fit(noisy_table(blur=0.004), model="pair-kernel", steps=steps, quiet=True)
    assert field_error(model, truths.cohesive, *(z[:, ::50] for z in noisy_states(seed=1))) < 0.2
    assert model.noise == pytest.approx(1, abs=0.1)
    assert model.scores.social_gain < model.scores.skill + 0.05


@pytest.mark.parametrize("model", ["pair-kernel", "weak-form"])
def test_a_well_that_no_polynomial_describes_is_no_interaction(model, caplog):
    x = np.random.default_rng(0).normal(size=(10, 12, 1))
    x = truths.solve_first_order(lambda x: -np.tanh(3 * x), x, every=0.1, frames=15)
    fitted = sf.fit(truths.table(x, every=0.1), model=model, order=1, steps=20, quiet=True)
    assert fitted.scores.interaction != "detected"
    assert ("may stand for a force" in caplog.text) == (model == "weak-form")


def test_a_model_of_one_count_does_not_learn_the_order_of_the_ids():
    x, v = np.sort(np.random.default_rng(0).random((2, 60, 4, 1)), axis=2)
    table = truths.table(*truths.solve(truths.flock, x, v, 0.1, 8), every=0.1)
    model, start = sf.fit(table, model="basis", steps=1, quiet=True), np.hstack([x[0], v[0]])
    forwards, backwards = (model(0.0, sf.Cloud(each))[0].numpy() for each in (start, start[::-1]))
    assert truths.relative_error(backwards[::-1], forwards) < 0.3


def test_linear_attention_as_a_gradient_flow_learns_one(monkeypatch):
    monkeypatch.setattr(network, "options", lambda *_: Options([None], ["translation"], [True]))
    law = sf.system("aggregation", Cr=0)
    run = sf.simulate(law, until=1, every=0.1, particles=10, runs=12)
    model = sf.fit(run, model="linear-attention", order=1, width=16, steps=400, quiet=True)
    cloud = sf.Cloud(np.random.default_rng(1).random((100, 2)))
    assert truths.relative_error(model(0.0, cloud).numpy(), law(0.0, cloud).numpy()) < 0.05
    assert model.summary()["gradient_flow"]


@cache
def snapshots():
    rng = np.random.default_rng(0)
    x = rng.standard_normal((5, 60, 2)) * rng.uniform(0.4, 1, (5, 1, 2))
    x = truths.solve_first_order(truths.aggregation, x, every=0.2, frames=12)
    return truths.table(x, every=0.2).drop(columns="id").sample(frac=1, random_state=0)


def test_the_weak_form_learns_from_snapshots_in_any_units_and_prints_the_law_in_use(tmp_path):
    table = snapshots().assign(
        x=lambda t: 50 * t.x + 1e4, y=lambda t: 50 * t.y, time=lambda t: t.time / 9
    )
    sf.fit(table, model="weak-form", order=1, out=tmp_path / "a.model", quiet=True)
    model, x = sf.load(tmp_path / "a.model"), np.random.default_rng(1).normal(0, 0.6, (1, 90, 2))
    found = model(0.0, sf.Cloud(50 * x + [1e4, 0])).numpy()
    assert truths.relative_error(found / 450, truths.aggregation(x)) < 0.03
    assert (model.scores.skill, model.scores.interaction) == (None, None)
    assert sf.evaluate(model, table).transport_skill > 0.95

    names = {"r": 50 * truths.squared_distances(x) ** 0.5, "exp": np.exp}
    kernel = sum(
        size * eval(name.removeprefix("mean").removesuffix("dx").replace("^", "**") or "1", names)
        for name, size in model.summary()["formula"].items()
        if name.startswith("mean") and name != "mean dx"
    ) + model.summary()["formula"].get("mean dx", 0)
    assert truths.relative_error((kernel * 50 * truths.differences(x)).mean(-2), found) < 0.01


def test_the_weak_form_finds_a_double_well_and_its_diffusion():
    rng = np.random.default_rng(0)
    x = [rng.standard_normal((6, 400, 1)) * rng.uniform(0.2, 1.2, (6, 1, 1))]
    for _ in range(200):
        x.append(x[-1] + 0.01 * (x[-1] - x[-1] ** 3) + 0.05 * rng.standard_normal(x[0].shape))
    table = truths.table(np.stack(x[::10], axis=1), every=0.1).drop(columns="id")
    model = sf.fit(table, model="weak-form", order=1, seconds=1, quiet=True)
    fresh = np.linspace(-1.5, 1.5, 50)[None, :, None]
    assert truths.relative_error(model(0.0, sf.Cloud(fresh)).numpy(), fresh - fresh**3) < 0.12
    assert model.noise == pytest.approx(0.5, rel=0.08)
    cubic = [size for name, size in model.summary()["formula"].items() if "^3" in name]
    assert_allclose(cubic, [-1], atol=0.15)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (
            {"model": "paper-transformer", "symmetry": "euclidean"},
            "cannot have `symmetry=",
        ),
        ({"model": "linear-attention", "neighbours": 5}, "Drop `neighbours`"),
        ({"model": "graph-conv", "neighbours": "all"}, "a count"),
        ({"model": "pair-kernel", "depth": 3}, "no `depth`"),
        ({"model": "weak-form"}, "`order=1`"),
        ({"model": "mlp"}, "changes from 3 to 4"),
        ({"model": "basis"}, "changes from 3 to 4"),
        ({"width": 10**6}, "at most"),
        ({"resume": True}, "needs `out`"),
    ],
)
def test_a_model_refuses_what_it_cannot_honour(options, words):
    with pytest.raises(sf.InputError, match=words):
        sf.fit(FLOCK.select(np.arange(len(FLOCK)) > 0), **options)
