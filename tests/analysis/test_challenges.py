import numpy as np
import pytest
from numpy.testing import assert_allclose

import swarmfield as sf
from tests.samples import flock_table


def test_the_true_law_beats_the_baseline_at_every_horizon_and_keeps_the_statistics():
    checks = sf.challenge("cucker-smale", flock_table(runs=2), horizon=0.8)
    errors = checks.horizons.pivot_table("mse", "horizon", "forecast")
    assert_allclose(errors.index, [0.1, 0.2, 0.4, 0.8, 1.6, 2.4])
    assert (errors.model < 1e-4 * errors["constant velocity"]).all()
    recorded, simulated = (each.frames.drop(columns="trial") for each in checks.long_run.values())
    assert_allclose(simulated, recorded, atol=1e-6)
    with pytest.raises(sf.InputError, match="non-interacting baseline"):
        _ = checks.social_gain


def test_the_social_gain_is_lost_with_shuffled_neighbours(flock_model):
    table = flock_table(runs=12, frames=12, seed=3)
    true, shuffled = sf.challenge(flock_model, table).social_gain.itertuples()
    assert true.lower > 0.99
    assert shuffled.social_gain < 0


def test_a_long_run_that_diverges_says_so(caplog):
    field = sf.CallableField(lambda t, cloud, at: 5 * at.states**2, order=1, step=0.01)
    checks = sf.challenge(field, 1 + np.zeros((9, 2, 1)))
    assert checks.diverged
    assert "only as far as it went" in caplog.text


@pytest.mark.parametrize(("particles", "said"), [(12, False), (40, True), (4, True)])
def test_a_group_of_an_unseen_size_names_the_assumption(flock_model, caplog, particles, said):
    sf.simulate(flock_model, until=0.1, every=0.1, particles=particles)
    assert ("groups of 10" in caplog.text and "mean over all" in caplog.text) == said
