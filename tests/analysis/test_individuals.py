import json
from functools import cache

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import swarmfield as sf
from benchmarks import truths
from swarmfield.analysis import encounters
from swarmfield.cli import main
from swarmfield.core import Description
from swarmfield.data.individuals import individuals_in, with_individuals
from swarmfield.training.differences.kind_law import Sample
from swarmfield.training.differences.kinds import with_found_kinds
from swarmfield.training.differences.pairs import RecordedPairs
from swarmfield.training.preparation import prepare_data

FORM = {"symmetry": "galilean", "neighbours": "all", "own_term": "none", "quiet": True}
LEADER = (3, 1, 1, 1, 1, 1, 1, 1)


@cache
def flocks(influence=1, susceptibility=1, seed=0, runs=6):
    def law(x, v):
        pair = 2 * truths.differences(v) / (1 + truths.squared_distances(x)) + truths.differences(x)
        return np.reshape(susceptibility, (-1, 1)) * (np.reshape(influence, (-1, 1)) * pair).mean(
            -2
        )

    starts = np.random.default_rng(seed).normal(0, 0.7, (2, runs, 8, 2))
    return truths.table(*truths.solve(law, *starts, 0.05, 60), every=0.05)


def differences(table, order=2):
    tracks = sf.read(table)
    known = individuals_in(tracks)
    data = prepare_data(with_individuals(tracks, known), order, None, 0, every_trial=True)
    pairs = RecordedPairs.of(data.training, Description(), data.estimator.smooth, 1e6)
    law = with_found_kinds(Sample(pairs, len(known), data.training.labels[pairs.rows]))
    return law.kinds[:-1], law.traits()[:-1]


@pytest.fixture(scope="module")
def model():
    return sf.fit(flocks(LEADER), individuals=True, steps=120, **FORM)


@pytest.mark.parametrize("unit", [1, 1000])
def test_hunters_are_told_from_prey_in_any_unit(unit):
    hunter, rng = (np.arange(12) < 3).astype(float), np.random.default_rng(0)
    starts = rng.normal(0, 1, (10, 12, 2))
    x = truths.solve_first_order(lambda x: truths.chase(x, hunter), starts, 0.05, 50)
    assert differences(truths.table(unit * x, every=0.05), 1)[0].tolist() == list(hunter) * 10


def test_three_kinds_in_a_line_are_counted_and_a_continuum_is_one_kind():
    kinds, _ = differences(flocks(susceptibility=(1, 1, 1, 1, 2, 2, 2, 3), runs=10))
    assert kinds.tolist() == [0, 0, 0, 0, 1, 1, 1, 2] * 10
    gains = np.linspace(0.6, 1.4, 8)
    kinds, traits = differences(flocks(susceptibility=tuple(gains), runs=2))
    assert not kinds.any()
    assert_allclose(traits[:, 1], np.tile(gains, 2), atol=0.05)


@pytest.mark.parametrize("unit", [1, 1000])
def test_kinds_that_feel_only_those_nearby_need_no_radius(unit):
    gain = np.tile([1.0, 1.5, -1.0], 8)[:, None]

    def law(x):
        near = truths.squared_distances(x) < 1.2**2
        return gain * (near * truths.differences(x)).sum(-2) / near.sum(-2)

    rng = np.random.default_rng(0)  # an adaptive solver would stall at the cut-off
    x = truths.solve_brownian(law, rng.normal(0, 1, (4, 24, 2)), 0.0, 0.02, 60, rng)
    table = truths.table(unit * x, every=0.02)
    model = sf.fit(table, order=1, individuals=True, steps=60, symmetry="euclidean", quiet=True)
    assert model.radius == pytest.approx(1.2 * unit, rel=0.01)
    kinds = sf.individuals(model, table, quiet=True).kind
    counts = pd.crosstab(kinds.index % 3, kinds).to_numpy()
    assert sorted(counts.argmax(0)) == [0, 1, 2]
    assert counts.max(0).sum() >= 94  # of 96, one of whom never has a neighbour


def test_soft_weights_are_given_no_radius():
    def law(x):
        weights = np.exp(-truths.squared_distances(x))
        return (weights * truths.differences(x)).sum(-2) / weights.sum(-2)

    starts = np.random.default_rng(0).normal(0, 1, (4, 24, 2))
    table = truths.table(truths.solve_first_order(law, starts, 0.02, 60), every=0.02)
    fitted = sf.fit(table, order=1, individuals=True, pooling="mean", steps=60, quiet=True)
    assert fitted.radius is None


def test_noise_makes_no_kinds():
    rng = np.random.default_rng(0)
    x, _ = truths.solve_noisy(truths.cohesive, *rng.normal(size=(2, 3, 8, 2)), 1, 0.04, 600, rng)
    assert not differences(truths.table(x, every=0.04))[0].any()


def test_the_leader_is_found_with_its_influence_and_its_followers(model):
    table = sf.individuals(model, flocks(LEADER), quiet=True)
    assert list(table)[:5] == ["trial", "id", "kind", "influence", "susceptibility"]
    assert_allclose(table[["influence", "susceptibility"]].T, [LEADER * 6, [1] * 48], atol=0.1)
    assert table.leader.tolist() == (table.id == 0).tolist()
    assert (table.follows[table.id > 0] == 0).mean() > 0.8
    assert (
        (table.influence_low < table.influence) & (table.influence < table.influence_high)
    ).all()


def test_another_recording_is_measured_afresh_and_the_alike_have_one_kind_and_no_leader(model):
    moved = sf.individuals(model, flocks(LEADER[::-1], seed=1), quiet=True)
    assert moved.leader.tolist() == (moved.id == 7).tolist()
    alike = sf.individuals(model, flocks(seed=1), quiet=True)
    assert (alike.kind.unique().tolist(), alike.leader.any()) == ([1], False)
    assert_allclose(alike.influence, 1, atol=0.1)


@pytest.mark.parametrize("seed", [0, 1])  # the second misses two leaders in their first frames
def test_missed_detections_and_a_blank_id_leave_the_leader_in_place(model, seed):
    table = flocks(LEADER).sample(frac=0.98, random_state=seed).reset_index(drop=True)
    found = sf.individuals(model, table.assign(id=table.id.where(table.index > 0)), quiet=True)
    assert set(found.id[found.leader]) == {0}
    assert_allclose(found.influence, LEADER * 6, atol=0.05)


def test_the_codes_make_the_law_right_for_those_it_knows(model, tmp_path, caplog):
    table = flocks(LEADER).query("time < 0.5")
    x, v = (table[names].to_numpy().reshape(-1, 8, 2) for names in (["x", "y"], ["vx", "vy"]))
    pair = 2 * truths.differences(v) / (1 + truths.squared_distances(x)) + truths.differences(x)
    true = (np.reshape(LEADER, (-1, 1)) * pair).mean(-2).reshape(-1, 2)
    model.save(tmp_path / "m")

    def error(states):
        return truths.relative_error(sf.predict(tmp_path / "m", states)[["ax", "ay"]], true)

    assert error(table) < 0.03 < 0.15 < error(table.assign(trial=table.trial + 100))
    assert "0 of 48 individuals" in caplog.text
    for start in ({"initial": table}, {"particles": 30}):
        run = sf.simulate(model, until=0.1, every=0.1, quiet=True, **start).to_pandas()
        assert list(run) == ["trial", "time", "id", "x", "y", "vx", "vy"]


def test_given_kinds_and_labels_are_kept_and_a_glimpsed_one_is_not_guessed(model, caplog):
    table = flocks(LEADER).query("trial < 2")
    table = table.assign(kind=np.where(table.id, "fish", "robot"), id="=" + table.id.astype(str))
    glimpsed = table[:1].assign(id="late", x=50.0, kind="fish")
    found = sf.individuals(model, pd.concat([table, glimpsed]), quiet=True).set_index("id")
    assert (found.kind["=0"].tolist(), found.follows.mode()[0]) == (["robot"] * 2, "=0")
    assert np.isnan(found.influence["late"])
    assert "1 individual had too short a track" in caplog.text


def test_the_command_writes_the_table_and_the_picture_and_the_report_has_both(
    model, tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(encounters, "_MOST", 1500)
    model.save("m")
    flocks(LEADER).query("trial == 0").drop(columns="trial").to_csv("a.csv", index=False)
    with pytest.raises(SystemExit, match=r"^0$"):
        main(["individuals", "m", "a.csv", "--out", "b.csv", "--figure", "b.png", "--json"])
    assert json.loads(capsys.readouterr().out)["leaders"] == 1
    assert pd.read_csv("b.csv").influence.idxmax() == 0
    assert (tmp_path / "b.png").read_bytes().startswith(b"\x89PNG")
    sf.report("m", "a.csv", "r.html", quiet=True)
    page = (tmp_path / "r.html").read_text()
    assert "id 0 in trial 0" in page
    assert "following-1.svg" in page


def test_what_has_no_individuals_is_refused(model):
    table = flocks()
    with pytest.raises(sf.InputError, match="`individuals=True`"):
        sf.individuals("cucker-smale", table)
    with pytest.raises(sf.InputError, match="has no ids"):
        sf.individuals(model, table.drop(columns="id"))
    with pytest.raises(sf.InputError, match="have ids"):
        sf.fit(table.drop(columns="id"), individuals=True, order=1)
    with pytest.raises(sf.InputError, match="has no `individuals`"):
        sf.fit(table, individuals=True, model="pair-kernel")
