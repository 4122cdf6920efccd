"""What a fit decides by itself, the flags that overrule it, and its last safeguard."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from scipy.ndimage import gaussian_filter1d

import swarmfield as sf
from benchmarks import truths
from benchmarks.simulated import field_error, seeds_recording
from swarmfield.core import ALONE, Monitor
from swarmfield.models.config import OWN_TERMS
from swarmfield.training import stages
from swarmfield.training.budget import Budget, Clock
from swarmfield.training.kernels.summing import summing_radius
from swarmfield.training.preparation import prepare_data
from swarmfield.training.roaming import lie_apart, roams
from swarmfield.training.safeguard import safeguarded
from swarmfield.training.selection import Options, choose
from tests.samples import flock_table, noisy_states, noisy_table

CPU = torch.device("cpu")
FIXED = {"symmetry": "galilean", "neighbours": "all", "quiet": True}
KERNEL = {"model": "pair-kernel", "steps": 1, "quiet": True}


@pytest.fixture(autouse=True)
def short_baseline(monkeypatch):
    monkeypatch.setattr(stages, "_FEWEST_BASELINE_STEPS", 20)


def smoothed_table():
    x = gaussian_filter1d(noisy_states()[0][:6, :300, :6], 3, axis=1)[:, 15:-15]
    return truths.table(x, every=0.04)


def boxed(law, side, sizes, every, seed=0):
    rng = np.random.default_rng(seed)
    starts = [(rng.uniform(0, side, (6, n, 2)), rng.normal(0, 1, (6, n, 2))) for n in sizes]
    runs = (truths.solve(law, *start, every=every, frames=21) for start in starts)
    tables = [truths.table(x % side, v, every=every) for x, v in runs]
    return sf.read(tables, periodic=f"{side},{side}")


@pytest.mark.parametrize("options", [FIXED | {"steps": 1}, KERNEL])
def test_tracks_that_were_smoothed_are_fitted_as_noisy_however_short_the_budget(options):
    table = smoothed_table()
    assert prepare_data(sf.read(table), 2, None, seed=0).estimator.smooth
    summary = sf.fit(table, **options).summary()
    assert summary["data"] == "noisy"
    assert summary["noise"] > 0.5


@pytest.mark.parametrize(("table", "data"), [(smoothed_table, "smooth"), (flock_table, "noisy")])
def test_the_data_flag_is_never_overruled(table, data):
    assert sf.fit(table(), data=data, steps=2, **FIXED).summary()["data"] == data


@pytest.mark.parametrize("model", ["transformer", "linear-attention", "pair-kernel"])
@pytest.mark.parametrize("own_term", ["none", "propulsion"])
def test_a_law_can_be_kept_from_depending_on_position(model, own_term, tmp_path):
    x, v = np.random.default_rng(0).normal(size=(2, 8, 4, 2))
    table = truths.table(*truths.solve(truths.current, x, v, 0.05, 20), every=0.05)
    sf.fit(table, model=model, own_term=own_term, steps=3, out=tmp_path / "a", quiet=True)
    fitted = sf.load(tmp_path / "a")
    assert fitted.summary()["own_term"] == own_term
    states = np.concatenate([x[0], v[0]], axis=1)
    for law in (fitted, fitted.without_neighbours()):
        here, there = (law(0.0, sf.Cloud(states + shift * np.eye(4)[0])) for shift in (0, 3))
        assert torch.allclose(here, there, atol=1e-4)


def test_an_own_term_that_is_asked_for_is_kept():
    assert (
        sf.fit(flock_table(runs=6), own_term="full", steps=2, **FIXED).summary()["own_term"]
        == "full"
    )


def test_the_weak_form_can_go_without_an_external_force():
    start = np.random.default_rng(0).normal(size=(5, 30, 2))
    x = truths.solve_first_order(lambda x: truths.aggregation(x) - 0.2 * x, start, 0.1, 12)
    options = {"model": "weak-form", "order": 1, "own_term": "none", "quiet": True}
    formula = sf.fit(truths.table(x, every=0.1), **options).formula()
    assert formula
    assert all(term.startswith("mean") for term in formula)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"data": "rough"}, "auto, smooth, noisy"),
        ({"data": "noisy", "model": "weak-form", "order": 1}, "Drop `data`"),
        ({"own_term": "some"}, "auto, none, propulsion"),
        ({"own_term": "walls"}, "no `arena`"),
        ({"own_term": "propulsion", "order": 1}, "Use none"),
        ({"own_term": "none", "model": "mlp"}, "cannot have `own_term="),
        ({"own_term": "full", "model": "cucker-smale"}, "cannot have `own_term="),
    ],
)
def test_flags_that_cannot_be_honoured_are_refused(options, words):
    with pytest.raises(sf.InputError, match=words):
        sf.fit(flock_table(runs=5), **options)


@pytest.mark.parametrize(("sizes", "doubt"), [((40,), True), ((20, 40), False)])
def test_forces_that_add_up_are_found_with_their_radius(sizes, doubt, caplog):
    model = sf.fit(boxed(truths.soft_discs, 6, sizes, 0.025), **KERNEL)
    assert model.pooling == "sum"
    assert 0.9 < model.radius < 1.4
    rng = np.random.default_rng(1)
    x, v = rng.uniform(0, 6, (2, 160, 2)), rng.normal(0, 1, (2, 160, 2))
    assert field_error(model, truths.soft_discs, x, v) < 0.03
    assert ("`pooling='mean'`" in caplog.text) == doubt


def test_a_mean_stays_a_mean(flock_model):
    settings = replace(flock_model.record.settings, pooling="auto")
    for tracks in (sf.read(flock_table()), boxed(truths.periodic, 4, (30,), 0.05)):
        assert summing_radius(prepare_data(tracks, 2, None, seed=0), settings, CPU) is None
    assert sf.fit(boxed(truths.periodic, 4, (10, 20), 0.05), **KERNEL).pooling == "mean"
    discs = boxed(truths.soft_discs, 6, (40,), 0.025)
    assert sf.fit(discs, pooling="mean", **KERNEL).pooling == "mean"


def test_a_fit_says_whether_it_was_still_improving(caplog, tmp_path):
    assert not sf.fit(flock_table(runs=8), **KERNEL).summary()["still_improving"]
    assert not sf.fit(flock_table(runs=5), steps=2, **FIXED).summary()["still_improving"]
    assert "still improving" not in caplog.text
    short = truths.table(noisy_states()[0][:6, :100, :5], every=0.04)
    sf.fit(short, steps=3, horizon=0.16, memory=0, out=tmp_path / "a", **FIXED)
    assert sf.load(tmp_path / "a").summary()["still_improving"]
    assert "Allow more `steps`" in caplog.text


def test_a_fit_that_has_settled_does_not_ask_for_more_time(flock_model, noisy_model):
    assert not flock_model.summary()["still_improving"]
    assert not noisy_model.summary()["still_improving"]


def test_only_a_group_that_travels_on_is_said_to_roam():
    def noisy(x):
        return prepare_data(sf.read(truths.table(x, every=0.04)), 2, 0.2, seed=0)

    x = noisy_states()[0][:6, :200, :5]
    assert roams(noisy(x))
    assert not roams(noisy(x - x.mean(axis=2, keepdims=True)))


def test_trials_lie_apart_only_if_most_cover_different_regions():
    x = np.random.default_rng(0).uniform(0, 10, (5, 40, 6, 2))
    shifts = np.arange(5)[:, None, None, None] * [0, 6]
    assert lie_apart(sf.read(x + shifts))
    assert not lie_apart(sf.read(x + shifts * (shifts > 20)))
    assert not lie_apart(sf.read(x[0]))


@pytest.mark.parametrize("seed", [0, 1])
def test_a_group_that_roams_still_gets_a_plain_force_of_its_surroundings(seed):
    def wind(x, v):
        return np.array([2.0, 0.0]) - 2 * v

    rng = np.random.default_rng(seed)
    x, v = truths.solve_noisy(wind, *rng.normal(size=(2, 6, 5, 2)), 0.3, 0.1, 150, rng)
    table = truths.table(x, every=0.1)
    assert roams(prepare_data(sf.read(table), 2, 0.4, seed=0))
    model = sf.fit(table, horizon=0.4, **KERNEL | {"steps": 5})
    assert model.summary()["own_term"] == "full"
    assert field_error(model, wind, x[:, 20::10], v[:, 20::10]) < 0.3


@pytest.mark.parametrize(("lead", "kept"), [(0.02, "euclidean"), (0.2, "none")])
def test_position_needs_a_wide_lead_in_a_group_that_roams(lead, kept):
    losses = {"euclidean": np.full(40, 0.6), "none": np.full(40, 0.6 - lead)}
    trainer = SimpleNamespace(
        monitor=Monitor(shown=False),
        train=lambda design, *_: losses[design.symmetry],
        validate=lambda design, _: losses[design.symmetry],
    )
    objective = SimpleNamespace(seed_variance=lambda _: 0.0)
    for roaming, winner in ((False, "none"), (True, kept)):
        choices = Options([None], list(losses), [False], roaming)
        budget = Budget(None, 1, Clock())
        found = choose(choices, 5, lambda design: design, lambda _: objective, trainer, budget)
        assert found.symmetry == winner


def test_a_field_that_loses_on_validation_is_not_returned(noisy_model, caplog):
    data = prepare_data(sf.read(noisy_table(blur=0.004)), 2, None, seed=0)
    field, baseline = noisy_model.field, noisy_model.twin
    assert safeguarded(field, baseline, OWN_TERMS, data, ALONE, CPU) is field
    assert "forecast worse" not in caplog.text

    wild = field.rebuilt()
    wild.mean_head.values.weight.data *= -1
    x, v = (each[:, ::50] for each in noisy_states(seed=1))
    assert field_error(wild.requires_grad_(False), truths.cohesive, x, v) > 1.5
    safe = safeguarded(wild, baseline, OWN_TERMS, data, ALONE, CPU)
    assert field_error(safe.requires_grad_(False), truths.cohesive, x, v) < 1.01
    assert "forecast worse" in caplog.text


@pytest.mark.extended
def test_a_flock_that_flies_off_is_not_tied_to_the_places_it_was_seen_in(monkeypatch):
    monkeypatch.undo()
    model = sf.fit(seeds_recording(0), steps=150, quiet=True)
    assert model.summary()["own_term"] != "full"
    assert model.scores.skill > 0.4


@pytest.mark.extended
def test_the_sheep_are_not_taken_for_smooth_data(recordings):
    tracks = sf.read(recordings / "sheep" / "drives.parquet")
    model = sf.fit(tracks, horizon=2, steps=20, memory=0, **FIXED | {"symmetry": "euclidean"})
    assert model.summary()["data"] == "noisy"
    assert model.scores.skill > 0.2
