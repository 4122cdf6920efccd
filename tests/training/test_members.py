import json

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose

import swarmfield as sf
from benchmarks import truths
from swarmfield.analysis import encounters
from swarmfield.cli import main
from swarmfield.models.record import Resampling
from swarmfield.training.methods.network import NetworkStages
from tests.samples import flock_table, noisy_states, noisy_table

FORM = {"symmetry": "galilean", "neighbours": "all", "own_term": "none", "quiet": True}


@pytest.fixture(scope="module")
def model():
    return sf.fit(noisy_table(), model="pair-kernel", members=8, steps=60, width=12, **FORM)


def fresh_states():
    x, v = (each[:4, ::20] for each in noisy_states(seed=1))
    return truths.table(x, v), truths.cohesive(x, v).reshape(-1, 2)


def bounds(model, states):
    table = sf.predict(model, states, interval=True)
    return (table[[f"ax{end}", f"ay{end}"]].to_numpy() for end in ("_low", "", "_high"))


def test_half_samples_of_a_mean_give_intervals_that_hold_it_19_times_in_20():
    rng = np.random.default_rng(0)
    samples = rng.normal(size=(10, 4000))
    halves = [rng.permuted(samples, axis=0)[:5].mean(0) for _ in range(8)]
    low, high = Resampling("trials", 10, ()).interval(samples.mean(0), np.array(halves))
    assert 0.935 < np.mean((low < 0) & (high > 0)) < 0.975


def test_intervals_hold_the_true_law_and_are_narrow(model):
    states, true = fresh_states()
    low, value, high = bounds(model, states)
    assert ((low < value) & (value < high)).all()
    assert np.mean((low < true) & (true < high)) > 0.85
    assert np.median(high - low) / 2 < 0.25 * true.std()
    assert model.summary()["resampled"] == "halves of 10 trials"


def test_one_trial_is_sampled_in_blocks_of_time_and_gives_wider_intervals(model):
    one = noisy_table().query("trial == 0")
    short = sf.fit(one, model="pair-kernel", members=8, steps=20, width=12, **FORM)
    assert "blocks of time" in short.summary()["resampled"]
    states, _ = fresh_states()
    widths = [np.median(high - low) for low, _, high in (bounds(m, states) for m in (model, short))]
    assert widths[1] > 1.5 * widths[0]


def test_members_are_saved_and_the_command_writes_their_intervals(model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model.save("a.model")
    states = fresh_states()[0][:40]
    states.to_csv("states.csv", index=False)
    with pytest.raises(SystemExit, match=r"^0$"):
        main(["predict", "a.model", "states.csv", "--out", "a.csv", "--interval"])
    written = pd.read_csv("a.csv")
    assert list(written)[-4:] == ["ax_low", "ax_high", "ay_low", "ay_high"]
    assert_allclose(written, sf.predict(model, states, interval=True), atol=1e-9)

    stored = json.loads((path := tmp_path / "a.model" / "model.json").read_text())
    del stored["members"][3]["own_term"]
    path.write_text(json.dumps(stored))
    with pytest.raises(sf.InputError, match=r"damaged.*members\.3\.own_term is missing"):
        sf.load("a.model")


def test_curves_and_maps_have_bands_that_hold_the_truth(model, monkeypatch):
    monkeypatch.setattr(encounters, "_MOST", 4000)
    probes = sf.probe(model, noisy_table())
    curve = probes.curves.query("quantity == 'alignment'").dropna()
    assert (2 / (1 + curve.distance**2)).between(curve.lower, curve.upper).mean() > 0.8
    cells = probes.maps.dropna()
    assert probes.has_intervals
    assert ((cells.lower < cells.value) & (cells.value < cells.upper)).all()


def test_a_formula_s_numbers_have_intervals_that_are_saved_with_it(model, tmp_path):
    found = sf.formula(model, noisy_table(), out=tmp_path / "f.model", quiet=True)
    estimates = found.to_dict()["coefficients"].values()
    assert all(e["interval"][0] < e["value"] < e["interval"][1] for e in estimates)
    low, _, high = bounds(sf.load(tmp_path / "f.model"), fresh_states()[0])
    assert (low < high).all()


@pytest.mark.parametrize("fault", [np.nan, 1e3])
def test_a_failed_member_is_left_out_and_named(fault, monkeypatch, caplog):
    refit, made = NetworkStages.refit, []

    def sometimes_failing(stages, field):
        made.append(member := refit(stages, field))
        if len(made) == 2:
            with torch.no_grad():
                member.mean_head.values.weight.add_(fault)
        return member

    monkeypatch.setattr(NetworkStages, "refit", sometimes_failing)
    table = flock_table(runs=10, particles=6, frames=15)
    model = sf.fit(table, members=4, steps=20, **FORM)
    assert (model.summary()["members"], model.summary()["failed_members"]) == (3, [2])
    assert "Left out 1 member" in caplog.text
    low, value, high = bounds(model, table)
    assert np.median(high - low) < 0.1 * value.std()


def test_members_leave_the_fit_itself_as_it_was():
    table = flock_table(runs=8, particles=5, frames=12)
    one, other = (sf.predict(sf.fit(table, members=n, steps=8, **FORM), table) for n in (None, 2))
    pd.testing.assert_frame_equal(one, other)


def test_a_model_with_memory_and_individuals_has_members_too():
    table = flock_table(runs=2, particles=5, frames=120, velocities=False)
    model = sf.fit(table, members=2, memory=2, individuals=True, steps=4, quiet=True)
    assert "blocks of time" in model.summary()["resampled"]
    low, value, high = bounds(model, flock_table(runs=1, particles=5, frames=2))
    assert ((low < value) & (value < high)).all()


def test_members_follow_the_model_into_a_periodic_box_and_not_into_its_baseline(model):
    states = sf.read(fresh_states()[0][:10], periodic="1000,1000")
    assert_allclose(list(bounds(model, states)), list(bounds(model, fresh_states()[0][:10])))
    with pytest.raises(sf.InputError, match="needs a model with members"):
        sf.predict(model.without_neighbours(), states.to_pandas(), interval=True)


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ({"members": 1}, "2 or more"),
        ({"members": 2.5}, "whole number"),
        ({"members": 1000}, "at most 100"),
        ({"members": 4, "model": "cucker-smale"}, "have intervals as they are"),
    ],
)
def test_members_that_cannot_be_had_are_refused(flags, words):
    with pytest.raises(sf.InputError, match=words):
        sf.fit(flock_table(runs=6), **flags)
