"""Every analysis of a model with memory, on walkers whose gait only their past reveals."""

import numpy as np
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose

import swarmfield as sf

PERIOD, PULL = 6, 0.05  # in frames


def swaying(pull=0.0, alignment=0.0, noise=0.02):
    """They sway from side to side, and are drawn to their group's middle or to its velocity."""
    rng = np.random.default_rng(0)
    x, v = rng.normal(0, [[[[3]]], [[[0.7]]]], (2, 12, 5, 2))
    path = []
    for _ in range(30):
        v += alignment * (v.mean(axis=1, keepdims=True) - v)
        v += pull * (x.mean(axis=1, keepdims=True) - x) + rng.normal(0, noise, v.shape)
        path.append(x := x + v)
    path = np.stack(path, axis=1)
    path[..., 1] += np.sin(2 * np.pi * (np.arange(30)[:, None] / PERIOD + rng.random((12, 1, 5))))
    return sf.read(path, fps=1)


def fitted(tracks):
    options = {"symmetry": "translation", "neighbours": "all", "horizon": 3, "quiet": True}
    return sf.fit(tracks, memory=4, steps=250, **options)


@pytest.fixture(scope="module")
def walkers():
    return swaying(pull=PULL)


@pytest.fixture(scope="module")
def model(walkers):
    return fitted(walkers)


@pytest.fixture(scope="module")
def checks(model, walkers):
    return sf.challenge(model, walkers)


def test_a_fan_continues_the_recorded_past_as_forecast_does(model, walkers, checks):
    table = sf.plots.numbers(sf.plots.fan(checks, Figure().add_subplot(), time=12, trial=2))
    drawn = table[(table.path == "expected") & (table.time > 12)].set_index(["id", "time"])

    def forecast(since):
        rows = (walkers.trial == 2) & (since <= walkers.time) & (walkers.time <= 12)
        paths = sf.forecast(model, walkers.select(rows), until=3, every=1, quiet=True)
        return paths.set_index(["id", "time"]).y[drawn.index]

    assert_allclose(drawn.y, forecast(since=0), atol=1e-4)
    assert (drawn.y - forecast(since=11)).abs().max() > 0.3


def test_a_long_run_starts_in_the_phase_of_the_recorded_gait(checks):
    both = (each.tracks.positions[:20, 1].reshape(4, 5) for each in checks.long_run.values())
    recorded, run = (np.diff(each, 2, axis=0).ravel() for each in both)
    assert np.corrcoef(recorded, run)[0, 1] > 0.9


def test_the_gain_from_alignment_is_lost_with_shuffled_neighbours():
    aligning = swaying(alignment=0.8, noise=2)
    true, shuffled = sf.challenge(fitted(aligning), aligning).social_gain.itertuples()
    assert true.lower > 0.1 and shuffled.social_gain < 0


def test_a_pull_to_the_middle_outlasts_shuffled_neighbours_that_share_that_middle(checks):
    true, shuffled = checks.social_gain.itertuples()
    assert true.lower > 0.1 and 0.5 < shuffled.social_gain / true.social_gain < 1


def test_a_probe_finds_the_pull_beneath_the_gait(model, walkers):
    curve = sf.probe(model, walkers).curves.query("quantity == 'attraction' and pairs > 200")
    assert (curve.value / curve.distance).median() == pytest.approx(PULL, rel=0.5)


def test_the_report_leaves_nothing_out_and_says_what_is_remembered(model, walkers, tmp_path):
    few = walkers.select(walkers.trial.codes < 2)
    verdict = sf.report(model, few, tmp_path / "a.html", quiet=True)
    assert "remembers the last 4 s of its path, in 4 steps" in verdict
    page = (tmp_path / "a.html").read_text(encoding="utf-8")
    assert "left out" not in page
    assert all(words in page for words in ("coverage of 90%", "next step alone", "fan-1.svg"))


def test_constants_and_bounds_say_that_they_leave_the_past_out(model, caplog):
    cloud = sf.Cloud(np.random.default_rng(0).random((4, 4)))
    rates = np.hstack([cloud.states[0, :, 2:], model(0.0, cloud)[0].detach()])
    assert sf.regularity(model, cloud).largest == pytest.approx(np.linalg.norm(rates, axis=1).max())
    assert "past is unknown" in caplog.text
    row = sf.bounds(model, "cucker-smale", cloud, lift=2, samples=8).table.iloc[0]
    assert row.measured < row.bound and "Lifted, the model has no memory" in caplog.text
    with pytest.raises(sf.InputError, match="`truth` has memory"):
        sf.bounds("cucker-smale", model, cloud, lift=2)
