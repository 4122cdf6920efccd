import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist
from scipy.stats import wasserstein_distance, wasserstein_distance_nd

import swarmfield as sf
from benchmarks import truths
from swarmfield.core import transport
from tests.public import space

A, B = np.random.default_rng(0).normal(size=(2, 40, 2))


@pytest.mark.parametrize(("origin", "unit"), [(0, 1), (5e6, 1), (0, 1e-12)])
def test_a_moved_cloud_is_as_far_as_it_moved(origin, unit):
    cloud = (A + origin) * unit
    moved = cloud + np.array([300, 400]) * unit
    assert sf.wasserstein(cloud, moved) == pytest.approx(500 * unit, rel=1e-9, abs=0)
    assert sf.wasserstein(cloud, cloud[::-1]) == pytest.approx(0, abs=1e-12 * unit)


def test_distances_match_scipys():
    costs, weights = cdist(A, B), np.arange(9)
    assert sf.wasserstein(A, B) == pytest.approx(costs[linear_sum_assignment(costs)].mean())
    expected = wasserstein_distance_nd(A[:9], B[:5], weights)
    assert sf.wasserstein(sf.Cloud(A[:9], weights), B[:5]) == pytest.approx(expected)
    x, y = np.random.default_rng(1).normal(size=(2, 30_000, 1))
    assert sf.wasserstein(x, y[:-7]) == pytest.approx(wasserstein_distance(x[:, 0], y[:-7, 0]))


def test_a_box_wraps():
    assert sf.wasserstein([[0.1]], [[9.9]], space=space(1, periodic=[10])) == pytest.approx(0.2)
    with pytest.raises(sf.InputError, match="no Space"):
        sf.wasserstein([[0.1]], [[9.9]], space=space(2, periodic=[10, 10]))


def test_a_large_problem_is_refused_at_once_or_sampled():
    large = np.random.default_rng(0).random((30_000, 2))
    with pytest.raises(sf.InputError, match="sample=2000"):
        sf.wasserstein(large, large)
    assert sf.wasserstein(large, large + 30, sample=200) == pytest.approx(30 * 2**0.5, abs=0.1)


def test_a_solver_that_stops_short_is_an_error(monkeypatch):
    monkeypatch.setattr(transport, "_MOST_PIVOTS", 3)
    with pytest.raises(sf.InputError, match="did not converge"):
        sf.wasserstein(A, B)


@pytest.mark.parametrize("other", [A[:0], "a.csv", A[:, :1], A * np.nan, np.stack([A, B])])
def test_a_cloud_that_cannot_be_compared_is_refused(other):
    with pytest.raises(sf.InputError):
        sf.wasserstein(A, other)


def test_flows_are_compared_at_the_trials_and_times_that_they_share(caplog):
    still = np.broadcast_to(np.stack([A, B])[:, None], (2, 7, 40, 2))
    drifting = still + np.arange(7)[:, None, None] * np.array([[3, 4], [0, 1]])[:, None, None]
    coarse = truths.table(drifting[:, ::3], every=0.3).drop(columns="id")[::-1]
    found = sf.flow_distance(truths.table(still, every=0.1), coarse)
    assert_allclose(
        found, [[t, 0.3 * n, 3 * n * (1 if t else 5)] for t in (0, 1) for n in range(3)]
    )
    assert "Left out 8 frames" in caplog.text
    with pytest.raises(sf.InputError, match="in common"):
        sf.flow_distance(coarse, coarse.assign(time=coarse.time + 0.1))
