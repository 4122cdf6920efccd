import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose

import swarmfield as sf

DISC = "circle:0,0,1"


def idle(order, **more):
    return sf.CallableField(
        lambda t, cloud, at: torch.zeros_like(at.states[..., :2]), order=order, **more
    )


def test_a_free_particle_is_a_billiard_ball_at_every_output():
    start = pd.DataFrame({"x": [0.5], "y": [0.5], "vx": [0.7], "vy": [-1.3]})
    run = sf.simulate(idle(2, step=0.4), sf.read(start, arena="box:0,0,1,1"), until=4, every=0.07)
    phase = (0.5 + run.time[:, None] * [0.7, -1.3]) % 2
    assert_allclose(run.positions, 1 - np.abs(phase - 1), atol=1e-12)
    assert_allclose(np.abs(run.velocities), np.tile([0.7, 1.3], (len(run), 1)))


def test_diffusion_fills_a_disc_evenly_and_never_leaves_it():
    field = idle(1, noise=1.0, step=0.02)
    run = sf.simulate(field, sf.read(np.zeros((1, 2000, 2)), arena=DISC), until=2, every=0.13)
    squared = np.square(run.positions).sum(axis=1)
    assert squared.max() <= 1
    assert_allclose(
        np.quantile(squared[run.time > 1.5], [0.25, 0.5, 0.75]), [0.25, 0.5, 0.75], atol=0.03
    )


def test_a_start_outside_the_walls_is_named_and_brought_in(caplog):
    start = pd.DataFrame({"x": [1.01, 0, 0], "y": [0, 0, 0.5], "vx": [1, 0, 0], "vy": 0})
    run = sf.simulate("cucker-smale", sf.read(start, arena=DISC), until=0.5, every=0.1)
    assert "1 particle outside the arena" in caplog.text
    assert np.hypot(*run.positions.T).max() <= 1


@pytest.mark.parametrize("initial", [None, np.array([[[0.9, 0], [0, 0.9], [-0.9, 0]]])])
def test_a_fresh_sample_lies_in_the_arena(initial):
    where = {"arena": DISC} if initial is None else {"initial": sf.read(initial, arena=DISC)}
    run = sf.simulate(idle(1, step=1), until=1, every=1, particles=300, **where)
    assert 0.8 < np.hypot(*run.positions.T).max() <= 1


def test_a_model_that_ignores_position_runs_in_another_box(flock_model):
    run = sf.simulate(flock_model, until=0.5, every=0.5, particles=30, periodic="50,none")
    assert 25 < run.positions[:, 0].max() < 50
    states = pd.DataFrame({"x": [49.9, 0.1], "y": 0, "vx": [1, 0], "vy": 0})
    found = sf.predict(flock_model, sf.read(states, periodic="50,none"))
    assert_allclose(found.ax, np.array([-0.5, 0.5]) / 1.04, rtol=0.05)


def test_a_ball_that_bounces_under_gravity_keeps_its_energy():
    down = torch.tensor([0, -1.0]).double()
    gravity = sf.CallableField(lambda t, c, at: 0 * at.states[..., :2] + down, order=2, step=0.05)
    start = pd.DataFrame({"x": 0.5, "y": [0.5, 0], "vx": 0, "vy": 0})
    run = sf.simulate(gravity, sf.read(start, arena="box:0,0,1,1"), until=15, every=0.33)
    energy = run.positions[:, 1] + run.velocities[:, 1] ** 2 / 2
    assert_allclose(energy.reshape(-1, 2), np.tile([0.5, 0], (run.frame_count, 1)), atol=3e-3)


def test_a_fresh_sample_takes_its_dimension_from_the_arena():
    field = sf.CallableField(lambda t, cloud, at: 0 * at.states, order=1, step=1)
    assert sf.simulate(field, until=1, every=1, arena="circle:0,0,0,1").dimension == 3
    assert field.dimension is None
