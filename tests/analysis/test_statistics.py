import numpy as np
import pytest
from numpy.testing import assert_allclose

import swarmfield as sf
from benchmarks import truths

RNG = np.random.default_rng(0)


def ring(turn, frames=5):
    angles = 2 * np.pi * np.arange(12) / 12 + turn * 1e-3 * np.arange(frames)[:, None]
    return 3 * np.stack([np.cos(angles), np.sin(angles)], axis=-1) + (1e6, -5)


@pytest.mark.parametrize("turn", [1, -2])
def test_a_turning_ring(turn):
    found = sf.statistics(sf.read(ring(turn), fps=1000)).frames
    assert_allclose(found.rotation, np.sign(turn), atol=1e-5)
    assert_allclose(found.polarisation, 0, atol=1e-6)
    assert_allclose(found.speed, 3 * abs(turn), rtol=1e-5)
    assert_allclose(found.radius, 3)
    assert_allclose(found.nearest_distance, 6 * np.sin(np.pi / 12))


def test_a_ring_stored_with_y_down_turns_the_same_way():
    found = sf.statistics(sf.read(ring(1) * (1, -1), y_down=True)).frames
    assert_allclose(found.rotation, 1, atol=1e-5)


def test_a_pair_that_marches_across_a_periodic_seam():
    x = (np.array([9.7, 9.9]) + 0.1 * np.arange(6)[:, None]) % 10
    found = sf.statistics(sf.read(np.stack([x, 0 * x], axis=-1), periodic="10,none"))
    columns = ["polarisation", "speed", "nearest_distance", "radius"]
    assert_allclose(found.frames[columns], np.tile([1, 0.1, 0.2, 0.1], (6, 1)))
    assert_allclose(found.lags.squared_displacement, (0.1 * found.lags.lag) ** 2)


def test_what_cannot_be_measured_is_missing_and_not_zero():
    found = sf.statistics(np.ones((1, 1, 1)))
    assert (
        found.frames[["polarisation", "rotation", "speed", "nearest_distance"]]
        .isna()
        .all(axis=None)
    )
    assert found.lags.empty
    assert found.distances.pair_correlation.isna().all()


def test_brownian_motion_spreads_as_2_d_D_t():
    lags = sf.statistics(RNG.normal(0, 0.5, (40, 1000, 3)).cumsum(axis=0)).lags
    assert_allclose(lags.squared_displacement, 3 * 0.25 * lags.lag, rtol=0.05)
    assert_allclose(lags.velocity_autocorrelation[1:], 0, atol=0.07)


def test_velocities_that_turn_steadily_are_correlated_as_a_cosine():
    angles = 0.2 * np.arange(30)[:, None] + RNG.uniform(0, 7, 5)
    v = np.stack([np.cos(angles), np.sin(angles)], axis=-1)
    lags = sf.statistics(truths.table(5 * v[None, ..., ::-1] * (1, -1), v[None])).lags
    assert_allclose(lags.velocity_autocorrelation, np.cos(0.2 * lags.lag), atol=1e-12)


@pytest.mark.parametrize(
    "space", [{"periodic": "2,2"}, {"arena": "circle:0,0,1"}, {}, {"normalise": True}]
)
def test_evenly_scattered_points_have_a_pair_correlation_of_one(space):
    points = RNG.normal(size=(10, 400, 4))
    points /= np.linalg.norm(points, axis=-1, keepdims=True)
    points = points[..., :3] if "normalise" in space else points[..., :2]  # even in the disc
    points = RNG.uniform(0, 2, points.shape) if "periodic" in space else points
    found = sf.statistics(sf.read(points, **space), reach=1).distances
    assert_allclose(found.pair_correlation[3:], 1, atol=0.08)


def test_a_lattice_has_four_nearest_and_a_wave_is_correlated_as_a_cosine():
    grid = np.indices((12, 12)).reshape(2, -1).T.astype(float)
    found = sf.statistics(sf.read(grid[None], periodic="12,12"), reach=1.3).distances
    assert found.pairs.sum() == found.pairs[23] == 4 * 144

    x = RNG.uniform(0, 1, (20, 1, 200, 1))
    wave = sf.read(truths.table(x, 5 + np.sin(2 * np.pi * x)), periodic="1")
    found = sf.statistics(wave, reach=0.5).distances
    assert_allclose(found.velocity_correlation, np.cos(2 * np.pi * found.distance), atol=0.05)
