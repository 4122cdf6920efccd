"""Forecasts and scores of a law with memory, against the closed form of an autoregression."""

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose
from scipy.signal import lfilter

import swarmfield as sf
from swarmfield.core import describe
from swarmfield.core.next_step import NextStep

KEPT, KICK, LOOKAHEAD = 0.7, 0.1, 3


class Turning(sf.Field):
    """Each change of velocity is a share of the last one, and a Gaussian kick."""

    def __init__(self):
        super().__init__()
        self.order, self.step, self.noise, self.autonomous = 2, 1.0, 1.0, True
        self._description = describe(self, memory=2, lookahead=LOOKAHEAD)

    def prepare(self, t, cloud):
        return lambda at, members: self.next_step(t, at).mean

    def next_step(self, t, cloud, at=None, members=None):
        last = cloud.columns["memory"][:, :, :1].nan_to_num().double()
        expected = last * KEPT ** torch.arange(1.0, LOOKAHEAD + 1)[:, None]
        ones = torch.ones_like(last)
        return NextStep(0 * ones[..., 0], KEPT * last, KICK * ones, ones, expected)


def tracks_of(trials, frames, particles):
    """(trials, frames, particles, 1), which follow that law."""
    kicks = np.random.default_rng(0).normal(0, KICK, (trials, frames, particles, 1))
    velocities = 5 + lfilter([1], [1, -KEPT], kicks, axis=1).cumsum(axis=1)
    return 100 * np.arange(particles)[:, None] + velocities.cumsum(axis=1)


def response(steps):
    """How far a change of velocity of 1 moves a particle in 1, 2, ... steps."""
    return (KEPT ** np.arange(steps)).cumsum().cumsum()


def expected_after(x, steps):
    velocity, change = np.diff(x, axis=1)[:, -1:], np.diff(x, 2, axis=1)[:, -1:]
    ahead = np.arange(1, steps + 1)[:, None, None]
    return x[:, -1:] + ahead * velocity + KEPT * change * response(steps)[:, None, None]


def future(x, **flags):
    return sf.forecast(Turning(), sf.read(x, fps=1), quiet=True, **flags).x.to_numpy()


@pytest.mark.parametrize("every", [1, 4])
def test_the_expected_path_is_exact_within_the_lookahead_and_beyond_it(every):
    x = tracks_of(2, 6, 3)
    true = expected_after(x, 8)[:, every - 1 :: every]
    assert_allclose(future(x, until=8, every=every), true.ravel(), atol=1e-5)


def test_between_two_steps_the_path_is_straight():
    x = tracks_of(1, 6, 1)
    true = np.interp(np.arange(1, 11) / 2, range(6), [x[0, -1, 0, 0], *expected_after(x, 5).flat])
    assert_allclose(future(x, until=5, every=0.5), true, atol=1e-5)


def test_draws_remember_their_own_kicks():
    x = tracks_of(1, 6, 1)
    draws = future(x, until=6, every=1, samples=4000).reshape(4000, 6)
    deviation = KICK * np.sqrt(np.square(response(6)).cumsum())
    assert_allclose(draws.std(axis=0), deviation, rtol=0.04)
    assert (np.abs(draws.mean(axis=0) - expected_after(x, 6).ravel()) < 0.05 * deviation).all()


def test_the_past_before_a_gap_is_not_remembered():
    x = tracks_of(1, 8, 2)
    true = expected_after(x, 1).ravel()
    true[1] = 2 * x[0, -1, 1, 0] - x[0, -2, 1, 0]
    x[0, -3, 1] = np.nan
    assert_allclose(future(x, until=1, every=1), true, atol=1e-5)


def test_the_true_law_is_calibrated_and_ties_with_the_regression():
    scores = sf.evaluate(Turning(), sf.read(tracks_of(20, 40, 10), fps=1), horizon=5)
    best = KICK**2 * np.square(response(5)).cumsum()
    assert_allclose([at.mse for at in scores.by_lead], best, rtol=0.08)
    assert scores.linear_skill == pytest.approx(0, abs=0.03)
    assert scores.coverage == pytest.approx(0.9, abs=0.02)


def test_a_saved_fit_is_scored_by_its_forecasts_from_the_past_alone(tmp_path):
    table = sf.read(tracks_of(8, 30, 4), fps=1).to_pandas()
    table["kind"] = np.where(table.id < 1, "dog", "sheep")
    flags = {"symmetry": "translation", "neighbours": "all", "horizon": 3, "quiet": True}
    model = sf.fit(table, out=tmp_path / "model", memory=2, steps=20, **flags)
    assert sf.load(tmp_path / "model").scores == model.scores

    table = table.query("trial < 2 and time < 10")
    pasts = (table[table.time <= now] for now in range(1, 7))
    futures = (sf.forecast(tmp_path / "model", past, until=3, every=3) for past in pasts)
    both = pd.concat(futures).merge(table, on=["trial", "time", "id", "kind"])
    true = (both.x_x - both.x_y).abs().groupby(both.kind).mean().to_dict()
    by_kind = sf.evaluate(model, table).by_kind
    assert {kind: own.fde for kind, own in by_kind.items()} == pytest.approx(true, rel=1e-4)
