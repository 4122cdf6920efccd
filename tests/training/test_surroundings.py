"""Fits with kinds, with forces that add up, and in an arena."""

import numpy as np
import pytest
from pandas.testing import assert_frame_equal

import swarmfield as sf
from benchmarks import truths
from benchmarks.simulated import field_error
from swarmfield.training import stages
from tests.samples import flock_table

HUNTER = (np.arange(10) < 3).astype(float)
KINDS = np.where(HUNTER, "wolf", "deer")
QUICK = {"model": "pair-kernel", "steps": 1, "quiet": True}


def with_kinds(x, every=1.0):
    table = truths.table(x, every=every)
    return table.assign(kind=KINDS[table.id])


@pytest.fixture(scope="module")
def chase(fitted_once):
    x = np.random.default_rng(0).normal(0, 1, (16, 10, 2))
    x = truths.solve_first_order(lambda x: truths.chase(x, HUNTER), x, 0.05, 21)
    return fitted_once("chase", lambda: sf.fit(with_kinds(x, 0.05), order=1, **QUICK))


def test_each_kind_gets_its_own_response_to_each_other(chase):
    x = np.random.default_rng(1).normal(0, 1, (20, 1, 10, 2))
    found = sf.predict(chase, with_kinds(x))
    assert truths.relative_error(found[["vx", "vy"]], truths.chase(x, HUNTER).reshape(-1, 2)) < 0.01
    assert list(found.kind[:10]) == list(KINDS)


def test_kinds_go_by_name_whichever_of_them_a_file_holds(chase):
    x = np.random.default_rng(1).normal(0, 1, (1, 1, 10, 2))
    wolves, deer = with_kinds(x)[:3], with_kinds(x)[3:]
    alone = sf.predict(chase, wolves)[["vx", "vy"]]
    assert truths.relative_error(alone, truths.chase(x[0, 0, :3], HUNTER[:3])) < 0.02
    dx = x[0, 0, 3:] - x[0, 0, :3, None]
    pull = (3 * np.exp(-np.square(dx).sum(-1, keepdims=True)) * dx).mean(1)
    assert truths.relative_error(sf.predict(chase, wolves, context=deer)[["vx", "vy"]], pull) < 0.02


def test_a_missing_or_unknown_kind_is_refused(chase):
    states = with_kinds(np.random.default_rng(1).normal(0, 1, (1, 1, 10, 2)))
    for table, words in [
        (states.drop(columns="kind"), "no kind column.*'deer', 'wolf'"),
        (states.replace("wolf", "bear"), "id '0' has the kind 'bear'"),
        (states.assign(kind=states.kind.where(states.id != 4)), "id '4' has no kind"),
    ]:
        with pytest.raises(sf.InputError, match=words):
            sf.predict(chase, table)


def test_a_fresh_sample_keeps_the_shares_of_the_kinds_through_a_save(chase, tmp_path):
    chase.save(tmp_path / "chase")
    runs = [
        sf.simulate(model, until=0.1, every=0.1, particles=20, runs=2).to_pandas()
        for model in (chase, tmp_path / "chase")
    ]
    assert_frame_equal(*runs)
    assert set((runs[0].kind == "wolf").groupby([runs[0].trial, runs[0].time]).sum()) == {6}


def test_forces_that_add_up_hold_at_four_times_the_density():
    rng = np.random.default_rng(0)

    def start(runs, size):
        return rng.uniform(0, 6, (runs, size, 2)), rng.normal(0, 1, (runs, size, 2))

    x, v = truths.solve(truths.soft_discs, *start(8, 30), every=0.025, frames=21)
    tracks = sf.read(truths.table(x % 6, v, every=0.025), periodic="6,6")
    model = sf.fit(tracks, pooling="sum", radius=1, **QUICK)
    assert field_error(model, truths.soft_discs, *start(2, 120)) < 0.02
    with pytest.raises(sf.InputError, match="Drop `lift`"):
        sf.predict(model, tracks, lift=5)
    with pytest.raises(sf.InputError, match="half the shortest period"):
        sf.simulate(model, until=1, every=1, periodic="1,1")


def test_following_a_wall_is_not_attraction_and_a_stray_point_does_no_harm(monkeypatch):
    monkeypatch.setattr(stages, "_FEWEST_BASELINE_STEPS", 1)  # so that the field outlearns it
    rng = np.random.default_rng(0)
    x, v = rng.uniform(-0.5, 0.5, (2, 12, 8, 2))
    x, v = truths.solve_noisy(truths.along_the_wall, x, v, 0.25, every=0.05, frames=150, rng=rng)
    x[0, 70, 0] = (1.01, 0)
    tracks = sf.read(truths.table(x, every=0.05), arena="circle:0,0,1")
    model = sf.fit(tracks, steps=50, symmetry="euclidean", neighbours="all", quiet=True)
    assert model.scores.interaction == "not detected"
    assert model.scores.skill > 0.3
    assert np.hypot(*sf.simulate(model, until=5, every=0.1).positions.T).max() <= 1


def test_bounces_are_not_taken_for_noise():
    law = sf.CallableField(lambda t, c, at: 0 * at.states[..., :2], order=2, noise=0.3, step=0.025)
    run = sf.simulate(law, until=5, every=0.05, particles=1, runs=60, arena="box:0,0,3,3")
    assert sf.fit(run, steps=10, quiet=True).noise == pytest.approx(0.3, rel=0.12)
    law.noise = None  # near a wall, the mean of noisy paths is not the path without noise
    scores = sf.evaluate(law, run, horizon=1)
    assert scores.skill == pytest.approx(scores.coasting_skill)


@pytest.mark.parametrize(
    ("reading", "keywords", "words"),
    [
        ({}, {"pooling": "sum"}, "needs a `radius`"),
        ({}, {"pooling": "max"}, "mean, sum"),
        ({}, {"radius": 1, "neighbours": 3}, "Give one of them"),
        ({}, {"radius": 1, "model": "linear-attention"}, "has no `radius`"),
        ({}, {"radius": 1e-6}, "hardly any two"),
        ({"periodic": "9,9"}, {"radius": 5}, "half the shortest period"),
        ({"arena": "box:-9,-9,9,9"}, {"model": "weak-form", "order": 1}, "Drop `arena`"),
        ({"columns": "kind=time,time=t"}, {}, "31 kinds"),
    ],
)
def test_what_a_fit_cannot_honour_is_refused(reading, keywords, words):
    table = flock_table(runs=6).assign(t=lambda table: table.time)
    with pytest.raises(sf.InputError, match=words):
        sf.fit(sf.read(table, **reading), steps=1, quiet=True, **keywords)
