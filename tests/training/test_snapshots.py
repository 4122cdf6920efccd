import os
import signal

import numpy as np
import pandas as pd
import pytest
import torch

import swarmfield as sf
from benchmarks import truths
from benchmarks.snapshots import local_mean, trap, velocities, without_ids
from swarmfield.core import Monitor
from swarmfield.models import Settings
from swarmfield.training.budget import Budget
from swarmfield.training.checkpoint import Checkpoint
from swarmfield.training.kernels.potentials import Potentials
from swarmfield.training.loop import Trainer
from swarmfield.training.methods.snapshots import SnapshotStages
from swarmfield.training.preparation import as_snapshots

QUICK = {"order": 1, "steps": 20, "symmetry": "euclidean", "quiet": True}


def clouds(runs, size, d=2):
    rng = np.random.default_rng(100)
    return rng.standard_normal((runs, size, d)) * rng.uniform(0.4, 1, (runs, 1, d))


def error(model, law, x):
    return truths.relative_error(velocities(model, x), law(x))


def trapped(x):
    return truths.aggregation(x) - x


@pytest.fixture(scope="module")
def gathering():
    return truths.solve_first_order(truths.aggregation, clouds(6, 40), 0.1, 12)


@pytest.mark.parametrize("d", [1, 3])
def test_the_potentials_have_the_gradients_and_laplacians_that_they_claim(d):
    x = torch.tensor(clouds(1, 5, d))
    potentials = Potentials(sf.read(clouds(4, 5, d)), 0.3, own=True)
    values, gradients, laplacians = potentials.terms(x)
    steps = 1e-5 * torch.eye(x.numel()).double().view(-1, 5, d)
    ahead, behind = (potentials.terms(x + sign * steps).values for sign in (1, -1))
    assert torch.allclose((ahead - behind) / 2e-5, gradients.flatten(0, 2), atol=1e-6)
    assert torch.allclose((ahead + behind - 2 * values).sum(0) / 1e-10, laplacians[0], atol=2e-3)


def test_a_pair_law_is_found_in_any_units_and_survives_saving(gathering, tmp_path):
    sf.fit(without_ids(1000 * gathering + 5e4, 6, 0), out=tmp_path / "a.model", **QUICK)
    model, fresh = sf.load(tmp_path / "a.model"), clouds(8, 40)[6:]
    found = velocities(model, 1000 * fresh + 5e4) * 60 / 1000
    assert truths.relative_error(found, truths.aggregation(fresh)) < 0.01
    assert (model.summary()["model"], model.noise) == ("transformer", None)
    assert model.scores.transport_skill > 0.98


def test_small_noisy_groups_show_their_trap_their_interaction_and_their_noise():
    def law(x):
        return 8 * truths.aggregation(x) - trap(x)

    rng = np.random.default_rng(100)
    x = truths.solve_brownian(law, clouds(500, 5), 0.7, 0.04, 25, rng)
    model, two = sf.fit(without_ids(x, 0.04, 0), **QUICK | {"steps": 200}), x[:, 10, :2]
    alone = velocities(model, two[:, :1])
    assert truths.relative_error(-alone, trap(two[:, :1])) < 0.1
    pulls = velocities(model, two)[:, :1] - alone
    assert truths.relative_error(pulls, 8 * truths.aggregation(two)[:, :1]) < 0.2
    assert model.noise == pytest.approx(0.7, rel=0.03)


def test_a_law_that_is_no_sum_over_pairs_beats_the_weak_form():
    x = truths.solve_first_order(local_mean, clouds(8, 30), 0.2, 12)
    table, fresh = without_ids(x, 0.2, 0), clouds(12, 30)[8:]
    model = sf.fit(table, own_term="none", **QUICK | {"steps": 400})
    rival = sf.fit(table, model="weak-form", order=1, own_term="none", quiet=True)
    assert error(model, local_mean, fresh) < min(0.05, error(rival, local_mean, fresh) / 4)


def test_kinds_get_laws_of_their_own():
    hunter = np.arange(20) % 2

    def law(x):
        return truths.chase(x, hunter)

    table = truths.table(truths.solve_first_order(law, clouds(8, 20), 0.1, 12), every=0.1)
    table["kind"] = np.where(table.pop("id") % 2, "wolf", "sheep")
    model, fresh = sf.fit(table, own_term="none", **QUICK | {"steps": 600}), clouds(9, 20)[8]
    found = model(0.0, sf.Cloud(fresh, kinds=hunter))[0].detach().numpy()
    assert truths.relative_error(found, law(fresh)) < 0.15


def test_forces_that_add_up_within_a_radius_in_a_periodic_box():
    def law(x):
        overlap = (1 - np.sqrt(truths.squared_distances(x, 5))).clip(0) ** 2
        return -(overlap * truths.differences(x, 5)).sum(-2)

    starts = 5 * np.random.default_rng(100).random((7, 40, 2))
    table = without_ids(truths.solve_first_order(law, starts[:6], 0.1, 12) % 5, 0.1, 0)
    model = sf.fit(sf.read(table, periodic="5,5"), radius=1, own_term="none", **QUICK)
    assert model.pooling == "sum"
    assert error(model, law, starts[6:]) < 0.05


def test_fresh_samples_of_unequal_sizes_show_a_drift_and_no_false_noise():
    rng, frames = np.random.default_rng(100), []
    for trial, (centre, width) in enumerate(rng.uniform((-2, 0.5), (2, 2), (6, 2))):
        for time in np.arange(12) / 10:
            x = rng.normal(centre, width, rng.integers(150, 250)) * np.exp(-time)
            frames.append(pd.DataFrame({"trial": trial, "time": time, "x": x}))
    model = sf.fit(pd.concat(frames), **QUICK)
    assert error(model, np.negative, rng.normal(1, 1, (1, 200, 1))) < 0.15
    assert (model.noise or 0) < 0.3


def test_samples_of_a_settled_cloud_are_said_to_determine_nothing(caplog):
    x = np.random.default_rng(100).standard_normal((6, 12, 40, 2))
    sf.fit(without_ids(x, 0.1, 0), own_term="none", **QUICK)
    assert "cannot determine the law" in caplog.text


def test_a_step_count_repeats_exactly():
    x = truths.solve_first_order(local_mean, clouds(6, 12), 0.2, 8)
    first, second = (sf.fit(without_ids(x, 0.2, 0), own_term="none", **QUICK) for _ in range(2))
    assert np.array_equal(velocities(first, x[0]), velocities(second, x[0]))


def test_an_interrupted_fit_still_has_both_parts_of_its_law(monkeypatch):
    x = truths.solve_first_order(trapped, clouds(6, 30) + clouds(6, 1), 0.1, 12)
    sent = []

    def update(*_):
        if not sent:
            sent.append(os.kill(os.getpid(), signal.SIGINT))

    monkeypatch.setattr(Monitor, "update", update)
    model = sf.fit(without_ids(x, 0.1, 0), **QUICK)
    assert model.record.interrupted
    assert error(model, trapped, x[:, 3]) < 0.05


def test_a_member_has_the_form_of_the_fitted_field(gathering):
    tracks = sf.read(without_ids(gathering, 0.1, 0))
    settings = Settings("transformer", 1, None, 20, None, "euclidean", "auto", 0)

    def stages(seed):
        trainer = Trainer(Monitor(shown=False), Checkpoint(), seed, None)
        data, budget = as_snapshots(tracks, None, seed), Budget(None, 20, trainer.clock)
        return SnapshotStages(data, settings, budget, trainer, torch.device("cpu"))

    field = stages(0).run().field
    member = stages(1).refit(field)
    assert member.state_dict().keys() == field.state_dict().keys()
    assert error(member, truths.aggregation, gathering[:, 5]) < 0.01


@pytest.mark.parametrize(
    ("reading", "options", "words"),
    [
        ({"arena": "circle:0,0,9"}, {}, "walls. Drop `arena`, or add an id column"),
        ({}, {"inputs": "time"}, "`inputs`"),
        ({}, {"data": "noisy"}, "`data`"),
    ],
)
def test_what_needs_ids_is_refused(gathering, reading, options, words):
    with pytest.raises(sf.InputError, match=words):
        sf.fit(sf.read(without_ids(gathering, 0.1, 0), **reading), **QUICK | options)


def test_a_few_missed_detections_do_not_spoil_the_law(caplog):
    starts = np.random.default_rng(0).normal(size=(8, 12, 2))
    x = truths.solve_first_order(truths.aggregation, starts, 0.05, 15)
    table = truths.table(x, every=0.05).drop(columns="id").sample(frac=0.99, random_state=0)
    model = sf.fit(table, order=1, steps=3, symmetry="euclidean", neighbours="all", quiet=True)
    found = model(0.0, sf.Cloud(x[:, 5])).numpy()
    assert truths.relative_error(found, truths.aggregation(x[:, 5])) < 0.02
    assert "with more or fewer particles" in caplog.text
