import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

import swarmfield as sf
from benchmarks import truths
from tests.public import offered
from tests.samples import states_table


@pytest.mark.parametrize("dimension", [1, 2, 5])
@pytest.mark.parametrize(
    ("name", "law"), [("cucker-smale", truths.flock), ("motsch-tadmor", truths.normalised)]
)
def test_flocking_laws_match_their_formulas(name, law, dimension):
    x, v = np.random.default_rng(0).random((2, 3, 9, dimension))
    assert_allclose(sf.system(name)(0.0, sf.Cloud(np.concatenate([x, v], -1))), law(x, v))


def test_cucker_smale_takes_its_parameters():
    found = sf.system("cucker-smale", H=3, s=2, b=0.5)(0.0, sf.Cloud([[0.0, 0.0], [1.5, 1.0]]))
    assert_allclose(found.flatten(), [0.6, -0.6])  # 3 / sqrt(4 + 2.25) / 2


def test_dorsogna_descends_the_morse_potential():
    x, v = torch.rand(2, 7, 2, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    r = torch.pdist(x.requires_grad_())
    energy = (100 * (-r / 0.5).exp() - 50 * (-r / 2).exp()).sum() / 7
    expected = (1.6 - 0.5 * v.square().sum(1, keepdim=True)) * v - torch.autograd.grad(energy, x)[0]
    found = sf.system("dorsogna")(0.0, sf.Cloud(torch.cat([x.detach(), v], 1)))
    assert_allclose(found[0], expected)


def test_two_aggregating_particles_settle_where_the_forces_cancel():
    start = states_table(np.array([[0.0], [1.0]]), order=1)
    end = sf.simulate("aggregation", start, until=60, every=60).positions[-2:, 0]
    assert end[1] - end[0] == pytest.approx(np.sqrt(np.log(2) / 4.5), abs=1e-7)


def test_a_far_probe_of_motsch_tadmor_follows_the_nearest_particle():
    cloud, probe = sf.Cloud([[0.0, 1.0], [1.0, 2.0]]), sf.Cloud([[1000.0, 0.0]])
    assert sf.system("motsch-tadmor")(0.0, cloud, probe).item() == pytest.approx(2)


@pytest.mark.parametrize(("width", "dimension"), [(100, 11), (7, 3)])
def test_two_layer_descends_the_loss_that_autograd_differentiates(width, dimension):
    law = sf.system("two-layer", width=width, dimension=dimension, xi=0.5)
    neurons = torch.tensor(law.default_states(width, np.random.default_rng(0)), requires_grad=True)
    inputs, labels = law.task(neurons)
    loss = (torch.sigmoid(inputs @ neurons[:, 1:].T) @ neurons[:, 0] - labels).square().mean()
    assert loss > 1e-3
    expected = -0.5 * torch.autograd.grad(loss, neurons)[0]
    assert_allclose(law(0.0, sf.Cloud(neurons.detach()))[0], expected, atol=1e-14)


@pytest.mark.parametrize("name", offered(sf.system))
def test_a_weight_of_two_is_two_particles_and_zero_is_none(name):
    law = sf.system(name)
    states = law.sample(4, np.random.default_rng(0))
    weighted = sf.Cloud(np.vstack([states, states[0] * np.nan]), [2, 1, 1, 1, 0])
    repeated = sf.Cloud(np.vstack([states, states[0]]))
    assert_allclose(law(0.0, weighted)[0, :4], law(0.0, repeated)[0, :4])


@pytest.mark.parametrize(
    ("name", "parameters", "words"),
    [
        ("boids", {}, "cucker-smale"),
        ("cucker-smale", {"beta": 1}, "H, s, b"),
        ("cucker-smale", {"s": 0}, "above 0"),
        ("cucker-smale", {"H": float("nan")}, "finite"),
        ("cucker-smale", {"noise": -1}, "above 0"),
        ("two-layer", {"width": 0}, "whole"),
        ("cucker-smale", {"dimension": 2.5}, "whole"),
    ],
)
def test_bad_names_and_parameters_are_refused(name, parameters, words):
    with pytest.raises(sf.InputError, match=words):
        sf.system(name, **parameters)


def test_a_system_draws_steps_and_still_draws_starting_states():
    law = sf.system("cucker-smale", noise=1)
    law.step = 0.1
    states = law.sample(6, np.random.default_rng(0))
    assert states.shape == (6, 4)
    assert law.sample(0.0, sf.Cloud(states), seed=0).shape == (1, 6, 2)
