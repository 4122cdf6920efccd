import numpy as np
import pytest

import swarmfield as sf


def headings(run):
    velocities = run.velocities.reshape(run.frame_count, -1, 2)
    return velocities / np.linalg.norm(velocities, axis=-1, keepdims=True)


def test_a_lone_heading_diffuses_at_the_rate_of_its_noise():
    law = sf.system("vicsek", J=0, noise=0.8 / 2**0.5, speed=2, relax=10)
    law.step = 0.02
    run = sf.simulate(law, until=4, every=4, particles=1, runs=1000)
    first, last = np.moveaxis(headings(run).reshape(1000, 2, 2), 1, 0)
    assert (first * last).sum(1).mean() == pytest.approx(np.exp(-0.5 * 0.4**2 * 4), abs=0.03)
    assert np.linalg.norm(run.velocities, axis=1) == pytest.approx(2, rel=0.08)


@pytest.mark.parametrize(("noise", "low", "high"), [(0.3, 0.9, 1), (3, 0, 0.4)])
def test_noise_decides_between_order_and_disorder(noise, low, high):
    law = sf.system("vicsek", noise=noise, s=1)
    law.step = 0.04
    run = sf.simulate(law, until=8, every=1, particles=60, periodic="2,2")
    assert low < np.linalg.norm(headings(run)[-3:].mean(axis=1), axis=1).mean() < high
