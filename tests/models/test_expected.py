"""On Cucker-Smale, the lifted exact field is n / (n + 1) of the true one."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

import swarmfield as sf
from benchmarks import truths
from tests.models.fields import random_field
from tests.samples import states_table

LAW = sf.system("cucker-smale")
STATES = np.random.default_rng(0).random((603, 4))


def rms_z(estimate, expected):
    return float(((estimate.mean - expected) / estimate.standard_error).square().mean().sqrt())


@pytest.mark.parametrize("estimator", ["literal", "grouped"])
def test_both_estimators_are_unbiased_and_know_their_error(estimator):
    cloud = sf.Cloud(STATES)
    estimate = sf.ExpectedTransformer(LAW, 4, samples=60, estimator=estimator).estimate(0.0, cloud)
    assert rms_z(estimate, LAW(0.0, cloud) * 4 / 5) == pytest.approx(1, abs=0.1)
    assert rms_z(estimate, LAW(0.0, cloud)) > 2


def test_probes_feel_a_weighted_cloud():
    cloud, probes = sf.Cloud(STATES[:5], [9, 0, 1, 1, 3]), sf.Cloud(STATES.reshape(3, -1, 4))
    estimate = sf.ExpectedTransformer(LAW, 3, samples=100).estimate(0.0, cloud, probes)
    assert rms_z(estimate, LAW(0.0, cloud, probes) * 3 / 4) == pytest.approx(1, abs=0.1)


def test_any_sequence_function_is_lifted_over_a_sampler():
    def variance(tokens):
        return tokens[:, 1:].var(1, keepdim=True, correction=0) * tokens

    lifted, probes = sf.ExpectedTransformer(variance, 5, samples=200, order=1), sf.Cloud(STATES)
    estimate = lifted.estimate(0.0, lambda count, rng: rng.normal(0, 2, (count, 4)), probes)
    assert rms_z(estimate, probes.states * 4 * 4 / 5) == pytest.approx(1, abs=0.1)


def test_a_torch_module_that_gives_the_whole_derivative_is_lifted():
    module, cloud = torch.nn.Linear(4, 4).requires_grad_(False), sf.Cloud(STATES[:9])
    found = sf.ExpectedTransformer(module, 2, order=2)(0.0, cloud)
    assert_allclose(found, module(cloud.states.float())[..., 2:], atol=1e-6)


def test_a_model_of_one_count_serves_any_once_lifted():
    run = sf.simulate(
        random_field(model="mlp", particles=4), until=0.1, every=0.1, particles=9, lift=3
    )
    assert np.isfinite(run.velocities).all()
    assert len(run) == 18


def test_the_draws_follow_the_seed_alone():
    cloud = sf.Cloud(STATES[:9])
    padded = sf.Cloud(np.vstack([[np.nan] * 4, STATES[:9]]), [0] + [1] * 9)
    lifted = sf.ExpectedTransformer(LAW, 3)
    assert torch.equal(lifted(0.0, cloud), lifted(5.0, padded)[:, 1:])
    assert not torch.equal(lifted(0.0, cloud), sf.ExpectedTransformer(LAW, 3, seed=1)(0.0, cloud))


def test_simulate_solves_the_lifted_equation():
    start = states_table(STATES[:300])
    run = sf.simulate(LAW, start, until=1, every=1, lift=4)
    slowed, true = (
        truths.solve(
            lambda x, v, k=k: k * truths.flock(x, v), *np.split(STATES[None, :300], 2, -1), 1, 2
        )
        for k in (0.8, 1.0)
    )
    spreads = [v.std(axis=0).mean() for v in (run.velocities[300:], slowed[1][0, 1], true[1][0, 1])]
    assert spreads[0] == pytest.approx(spreads[1], rel=0.02)
    assert spreads[0] > 1.1 * spreads[2]


def test_a_lifted_law_moves_into_a_periodic_box_and_a_lifted_model_keeps_its_units(flock_model):
    states = sf.read(states_table(np.array([[0.1, 0.0], [9.9, 1.0]])), periodic=[10])
    found = sf.predict(sf.ExpectedTransformer(LAW, 1, samples=4000), states)
    assert_allclose(found.ax, [0.25 / 1.04, -0.25 / 1.04], rtol=0.06)
    assert LAW.dimension is None
    assert len(sf.simulate(flock_model, until=0.1, every=0.1, lift=3)) == 20


@pytest.mark.parametrize(
    ("options", "arguments", "words"),
    [
        ({"estimator": "grouped"}, [sf.Cloud(STATES[:3])], "needs 5 particles"),
        ({"estimator": "grouped"}, [sf.Cloud(STATES[:6], range(1, 7))], "equal weights"),
        ({"estimator": "grouped"}, [sf.Cloud(STATES)] * 2, "not probes"),
        ({"samples": 1}, [], "2 or more"),
        ({}, [lambda count, rng: np.zeros((count, 4))], "Give the probes"),
        ({}, [lambda count, rng: np.zeros(count), sf.Cloud(STATES[:1])], "sampler returned"),
        ({"model": torch.sum}, [], "order"),
        ({"model": torch.sum, "order": 1}, [sf.Cloud(STATES[:3])], "one output for each token"),
    ],
)
def test_what_cannot_be_estimated_is_refused(options, arguments, words):
    with pytest.raises(sf.InputError, match=words):
        sf.ExpectedTransformer(**{"model": LAW, "context": 4} | options).estimate(0.0, *arguments)
