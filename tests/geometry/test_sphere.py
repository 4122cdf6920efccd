import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import swarmfield as sf
from benchmarks import truths
from benchmarks.steering import cap, states
from tests.samples import states_table


def points(count, d, seed=0):
    return cap(np.zeros(d), 1.0, (count,), np.random.default_rng(seed))


@pytest.mark.parametrize("step", [None, 0.01])
def test_a_free_particle_follows_a_great_circle(step):
    free = sf.CallableField(lambda t, cloud, at: 0 * at.states[..., :3], order=2, step=step)
    start = sf.read(states_table(np.array([[1.0, 0, 0, 0, 2, 0]])), sphere=True)
    run = sf.simulate(free, start, until=4, every=0.33)
    expected = np.column_stack([np.cos(2 * run.time), np.sin(2 * run.time), 0 * run.time])
    assert_allclose(run.positions, expected, atol=3e-3 if step else 1e-8)
    assert_allclose(np.linalg.norm(run.positions, axis=1), 1, atol=1e-15)
    assert_allclose((run.positions * run.velocities).sum(1), 0, atol=1e-14)


@pytest.mark.parametrize("d", [2, 5])
def test_noise_is_brownian_motion_on_the_sphere(d):
    idle = sf.CallableField(lambda t, cloud, at: at.states, order=1, noise=0.7, step=0.01)
    start = sf.read(states(np.tile(np.eye(d)[0], (400, 1))).assign(trial=range(400)), sphere=True)
    run = sf.simulate(idle, start, until=1.5, every=1.5, runs=8)
    assert run.positions[run.time > 0, 0].mean() == pytest.approx(
        np.exp(-0.49 * (d - 1) * 0.75), abs=0.03
    )
    assert_allclose(np.linalg.norm(run.positions, axis=1), 1, atol=1e-15)


@pytest.mark.parametrize("options", [{}, {"initial": sf.read(states(points(9, 3)), sphere=True)}])
def test_fresh_samples_lie_on_the_sphere(options):
    run = sf.simulate(
        "aggregation", until=0.1, every=0.1, particles=50, sphere=not options, **options
    )
    assert_allclose(np.linalg.norm(run.positions, axis=1), 1, atol=1e-15)


def test_points_off_the_sphere_are_refused_or_normalised():
    table = pd.DataFrame({"x": [1.0, 0.0, 0.6], "y": [0.0, 1.25, 0.80001], "vx": 1.0, "vy": 1.0})
    with pytest.raises(sf.InputError, match=r"1 of 3 points.*by up to 0.25.*row 2.*`normalise`"):
        sf.read(table, sphere=True)
    with pytest.raises(sf.InputError, match="`normalise`"):
        sf.predict("self-attention", table)
    with pytest.raises(sf.InputError, match="off the unit sphere"):
        sf.system("self-attention")(0.0, sf.Cloud([[0.0, 2.0]]))
    with pytest.raises(sf.InputError, match="origin"):
        sf.read(table * 0, normalise=True)
    tracks = sf.read(table, normalise=True)
    assert_allclose(tracks.states(2)[:2], [[1, 0, 0, 1], [0, 1, 0.8, 0]])


def test_a_law_is_fitted_on_the_sphere():
    law, cloud = sf.system("unnormalised-attention"), sf.Cloud(points(50, 3))
    run = sf.simulate(law, until=1, every=0.1, particles=8, runs=10)
    model = sf.fit(run, model="pair-kernel", order=1, steps=1, quiet=True)
    assert truths.relative_error(model(0.0, cloud).numpy(), law(0.0, cloud).numpy()) < 1e-3
    with pytest.raises(sf.InputError, match="flat space"):
        sf.fit(run, model="weak-form", order=1)
