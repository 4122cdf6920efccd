import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import swarmfield as sf
from benchmarks import truths
from swarmfield.data.estimator import Estimator, choose_estimator, vet_velocities
from swarmfield.data.motion import estimate_motion
from swarmfield.data.segments import find_segments
from swarmfield.data.stencils import centred_derivative
from tests.samples import flock_table, noisy_states, noisy_table, walk


def estimator_of(table):
    tracks = sf.read(table)
    return choose_estimator(tracks, find_segments(tracks), order=2)


@given(seed=st.integers(0, 99), order=st.sampled_from([1, 2]))
def test_labels_are_exact_for_polynomials_at_uneven_times(seed, order):
    rng = np.random.default_rng(seed)
    time = np.cumsum(rng.uniform(0.05, 0.15, 15))
    curve = np.polynomial.Polynomial(rng.normal(size=7))
    tracks = sf.read(walk(time, time))
    found = centred_derivative(
        curve(time)[:, None], time, find_segments(tracks), np.arange(15), order
    )
    assert_allclose(found.value[:, 0], curve.deriv(order)(time), rtol=1e-6, atol=1e-6)


@pytest.mark.parametrize("estimator", [Estimator(True), Estimator(False, noise_ratio=1e-4)])
def test_states_never_hold_the_future(estimator):
    rng = np.random.default_rng(0)
    positions = np.cumsum(rng.normal(size=(40, 8, 2)), axis=0)
    positions[rng.random((40, 8)) < 0.1] = np.nan
    positions[20, 3] += 30
    changed = positions.copy()
    changed[21:] = 100 * rng.normal(size=(19, 8, 2))
    first, second = (estimate_motion(sf.read(p), 2, estimator) for p in (positions, changed))
    past = (first.tracks.time <= 20).sum()
    assert_array_equal(first.states[:past], second.states[:past])
    assert_array_equal(first.lag[:past], second.lag[:past])


@pytest.mark.parametrize("noise_ratio", [0.0, 1e-3, 1.0])
def test_the_filter_lags_a_steady_acceleration_by_what_it_reports(noise_ratio):
    time = np.cumsum(np.random.default_rng(0).uniform(0.05, 0.15, 30))
    tracks = sf.read(walk(time, 5 * time + 1.5 * time**2))
    motion = estimate_motion(tracks, 2, Estimator(False, noise_ratio=noise_ratio))
    assert (motion.lag[1:] > 0).all()
    assert_allclose(motion.states[1:, 1] + 3 * motion.lag[1:], 5 + 3 * time[1:])


def test_the_filter_finds_the_position_noise_and_beats_a_plain_difference():
    table = noisy_table(blur=0.01)
    estimator = estimator_of(table)
    assert estimator.position_noise == pytest.approx(0.01, rel=0.1)
    true = noisy_states()[1]
    filtered = estimate_motion(sf.read(table), 2, estimator).states[:, 2:].reshape(true.shape)
    plain = np.diff(table[["x", "y"]].to_numpy().reshape(true.shape), axis=1) / 0.04
    assert np.std(filtered[:, 1:] - true[:, 1:]) < 0.75 * np.std(plain - true[:, 1:])


def test_smooth_and_noisy_data_are_told_apart():
    smooth = flock_table(velocities=False)
    assert estimator_of(smooth).smooth
    assert estimator_of(smooth.round({"x": 6, "y": 6})).smooth
    assert not estimator_of(smooth.round({"x": 2, "y": 2})).smooth
    assert not estimator_of(noisy_table()).smooth
    assert not estimator_of(truths.table(*noisy_states(), every=0.04)).smooth


def test_a_particle_with_no_past_borrows_its_neighbours_velocity():
    positions = np.arange(5.0)[:, None, None] * 2 + np.arange(4.0)[:, None]
    positions[:4, 0] = np.nan
    motion = estimate_motion(sf.read(positions), 2, Estimator(True))
    assert_allclose(motion.states[-4:, 1], 2)
    assert_array_equal(motion.known[-4:], [False, True, True, True])


@pytest.mark.parametrize(
    ("make", "complaint"),
    [
        (lambda x, v: v, None),
        (lambda x, v: v * 0.04, "do not match"),
        (lambda x, v: -v, "do not match"),
        (lambda x, v: 0 * v, "all zero"),
        (lambda x, v: np.gradient(x, 0.04, axis=1), "leak the future"),
    ],
)
def test_velocity_columns_are_used_only_if_they_can_be_trusted(make, complaint, caplog):
    x, v = (each[:2] for each in noisy_states())
    tracks = sf.read(truths.table(x, make(x, v), every=0.04))
    vetted = vet_velocities(tracks, find_segments(tracks))
    assert (vetted.velocities is None) == bool(complaint)
    assert complaint in caplog.text if complaint else not caplog.text


def test_slow_motion_in_whole_pixels_is_noisy():
    time = np.arange(600.0)
    assert not estimator_of(walk(time, np.round(0.02 * time), np.round(0.03 * time))).smooth


@pytest.mark.parametrize("blur", [0.0, 0.7])
def test_position_noise_is_told_from_a_first_order_random_walk(blur):
    steps, errors = np.random.default_rng(0).normal(size=(2, 2000, 100, 2))
    tracks = sf.read(steps.cumsum(axis=0) + blur * errors)
    found = choose_estimator(tracks, find_segments(tracks), order=1).position_noise
    assert found**2 == pytest.approx(blur**2, abs=0.03)
