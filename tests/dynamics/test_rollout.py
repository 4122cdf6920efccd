"""`rollout` against closed forms, finite differences and `simulate`."""

import copy
import math

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

import swarmfield as sf
from swarmfield.core.windows import cut_window
from swarmfield.data.motion import Motion
from swarmfield.training.objectives.rollouts import Rollout


def leaf(values, dtype=torch.float64):
    return torch.tensor(values, dtype=dtype, requires_grad=True)


def within(arena, law, **options):
    field = sf.CallableField(law, **options)
    field.space = sf.read(np.zeros((1, 1, 2)), arena=arena, fps=1).space
    return field


@pytest.mark.parametrize("dtype", [torch.float64, torch.float32])
@pytest.mark.parametrize("step", [None, 0.002])
@pytest.mark.parametrize(("x0", "rate"), [(1.5, 0.7), (0.0, 3.0), (2.0, 0.0), (1e-6, 2.0)])
def test_the_gradients_of_decay_are_those_of_the_closed_form(x0, rate, step, dtype):
    start, k = leaf([[[x0]]], dtype), leaf(rate, dtype)
    field = sf.CallableField(lambda t, cloud, at: -k * at.states, order=1, step=step)
    path = sf.rollout(field, sf.Cloud(start), until=2, every=0.5)
    assert (path.shape, path.dtype) == ((5, 1, 1, 1), dtype)
    for frame, t in enumerate(np.arange(5) * 0.5):
        found = torch.autograd.grad(path[frame], (start, k), retain_graph=True)
        decay = math.exp(-rate * t)
        expected = [x0 * decay, decay, -t * x0 * decay]
        assert_allclose([each.item() for each in (path[frame], *found)], expected, rtol=1e-4)


@pytest.mark.parametrize("arena", ["box:-1,-1,1,1", "circle:0,0,1"])
def test_gradients_follow_a_particle_through_its_bounces(arena):
    def path(start, gravity):
        def fall(t, cloud, at):
            return (gravity * at.states.new_tensor([0.0, -1.0])).expand(1, at.size, 2)

        field = within(arena, fall, order=2, step=0.05)
        return sf.rollout(field, sf.Cloud(start), until=1.5, every=0.75)

    inputs = (leaf([[0.1, 0.2, 2.0, 0.7], [-0.3, 0.1, -0.4, -1.9]]), leaf(0.8))
    assert (path(*inputs)[:, 0, 0, 2] < 0).any()  # it has bounced
    assert torch.autograd.gradcheck(path, inputs, atol=1e-5, fast_mode=True)


@pytest.mark.parametrize("name", ["cucker-smale", "vicsek", "aggregation", "swirl"])
def test_a_system_gives_gradients_to_its_parameters_and_takes_the_steps_of_simulate(name):
    law = sf.system(name)
    parameter, value = next(iter(law.constants.items()))
    first = sf.simulate(law, until=0.1, every=0.1, particles=5, runs=2, quiet=True)
    cloud = sf.Cloud(first.select(first.time == 0).states(law.order).reshape(2, 5, -1))

    def path(value):
        return sf.rollout(
            sf.system(name, **{parameter: value}), cloud, until=0.4, every=0.2, seed=3
        )

    run = sf.simulate(law, cloud, until=0.4, every=0.2, seed=3, quiet=True).states(law.order)
    assert_allclose(path(value).transpose(0, 1).flatten(0, 2), run, atol=1e-12)
    [slope] = torch.autograd.grad(path(given := leaf(value))[-1].square().sum(0)[0, 0], given)
    above, below = (path(value + h)[-1].square().sum(0)[0, 0] for h in (1e-5, -1e-5))
    assert slope.item() == pytest.approx((above - below).item() / 2e-5, rel=1e-4)


def test_noise_follows_the_seed_and_has_the_variance_of_brownian_motion():
    field = sf.CallableField(lambda t, cloud, at: 0 * at.states, order=1, noise=0.5, step=0.25)
    start = torch.zeros(4000, 1, dtype=torch.float64)
    first, again, other, free, freer = (
        sf.rollout(field, start, until=2, every=1, seed=seed) for seed in (1, 1, 2, None, None)
    )
    assert torch.equal(first, again)
    assert not torch.equal(first, other)
    assert not torch.equal(free, freer)
    assert first[-1].var().item() == pytest.approx(0.5, rel=0.1)
    assert not sf.rollout(field, start, until=2, every=1, no_noise=True).any()


def test_padding_stays_as_it_is_and_spoils_no_gradient():
    states = leaf([[0.0, 1.0], [1.0, -1.0], [math.nan, math.inf]])
    path = sf.rollout("cucker-smale", sf.Cloud(states, [1, 1, 0]), until=1, every=1)
    assert_allclose(
        path[:, :, :2].detach(), sf.rollout("cucker-smale", states[:2], until=1, every=1).detach()
    )
    assert path[:, 0, 2, 0].isnan().all()
    path[:, :, :2].sum().backward()
    assert states.grad.isfinite().all()


def test_a_fitted_model_gives_gradients_to_the_start_and_once_thawed_to_its_weights(flock_model):
    start = torch.rand(5, 4, generator=torch.Generator().manual_seed(0)).requires_grad_()
    learned, true = (
        torch.autograd.grad(sf.rollout(field, start, until=1, every=1)[-1, 0, 0].sum(), start)[0]
        for field in (flock_model, "cucker-smale")
    )
    assert_allclose(learned, true, atol=0.02)
    thawed = copy.deepcopy(flock_model).requires_grad_()
    sf.rollout(thawed, start, until=1, every=1).square().sum().backward()
    assert all(weight.grad.any() for weight in thawed.field.parameters())


@pytest.mark.parametrize(
    ("states", "options", "words"),
    [
        ([[0.0, 1.0, 2.0]], {}, "position and a velocity"),
        ([[math.nan, 1.0]], {}, "not finite"),
        ([[0.0, 1.0]], {"every": 2}, "`every`"),
        ([[0.0, 1.0]], {"until": -1}, "`until`"),
        ([[0.0, 1.0]], {"every": 1e-9}, "rows"),
        ([[0.0, 1.0]], {"seed": -1}, "`seed`"),
    ],
)
def test_bad_input_is_refused(states, options, words):
    with pytest.raises(sf.InputError, match=words):
        sf.rollout("cucker-smale", sf.Cloud(states), **{"until": 1, "every": 0.5} | options)


@pytest.mark.parametrize("arena", ["box:-1,-1,1,1", "circle:0,0,1"])
@pytest.mark.parametrize("order", [1, 2])
def test_the_rollout_of_training_bounces_as_simulate_does(arena, order):
    def fall(t, cloud, at):
        return at.states.new_tensor([0.3, -2.0]).expand(len(at), at.size, 2)

    field = within(arena, fall, order=order, step=0.1, autonomous=True)
    start = np.random.default_rng(0).uniform(-0.6, 0.6, (8, 2 * order))
    run = sf.simulate(field, sf.Cloud(start), until=3, every=0.1, quiet=True)
    motion = Motion.as_given(run, order)
    window = cut_window(motion, np.arange(8)[None], torch.device("cpu"), range(1, 31))
    forecast = Rollout(window, *window.future()).forecast(field)
    assert_allclose(start[:, :2] + forecast[:, 0].numpy(), run.positions[8:].reshape(30, 8, 2))


@pytest.mark.parametrize("begins", [0.0, 4.0])
def test_a_control_that_starts_at_zero_has_its_exact_gradient(begins):
    k = leaf(0.0)

    def push(t, cloud, at):
        return (k * math.sin(2 * (t - begins)) if t >= begins else 0) + 0 * at.states

    sf.rollout(sf.CallableField(push, order=1), [[1.0]], until=10, every=5)[-1].sum().backward()
    assert k.grad.item() == pytest.approx((1 - math.cos(2 * (10 - begins))) / 2, abs=5e-3)


@pytest.mark.parametrize(("detach", "create_graph"), [(True, True), (False, False), (False, True)])
def test_a_law_that_cuts_its_graph_gives_values_but_never_wrong_gradients(detach, create_graph):
    def descend(t, cloud, at):
        x = at.states.detach().requires_grad_() if detach else at.states
        return -torch.autograd.grad(x.square().sum() / 4, x, create_graph=create_graph)[0]

    field, start = sf.CallableField(descend, order=1), leaf([[1.0]])
    with torch.inference_mode():
        assert sf.rollout(field, [[1.0]], until=2, every=2)[-1] == pytest.approx(math.exp(-1))
    end = sf.rollout(field, start, until=2, every=2)[-1].sum()
    if create_graph and not detach:
        assert torch.autograd.grad(end, start)[0] == pytest.approx(math.exp(-1))
    else:
        with pytest.raises(sf.InputError, match="create_graph"):
            end.backward()


def test_a_start_outside_the_space_is_refused():
    walled = within("circle:0,0,1", lambda t, cloud, at: at.states, order=1)
    for field, start in ((walled, [[5.0, 0.0]]), ("swirl", [[2.0, 0.0, 0.0]])):
        with pytest.raises(sf.InputError, match=r"outside|off the unit sphere"):
            sf.rollout(field, start, until=1, every=1)


def test_a_field_follows_its_module_from_one_precision_to_another():
    layer, x = torch.nn.Linear(2, 2), torch.rand(3, 2, dtype=torch.float64)
    field = sf.CallableField(lambda t, cloud, at: layer(at.states), order=1)
    with pytest.raises(sf.InputError, match="too coarse"):
        field(0.0, sf.Cloud(x + 5e6))
    single = field(0.0, sf.Cloud(x))
    layer.double()
    assert torch.equal(field(0.0, sf.Cloud(x))[0], layer(x))
    assert torch.allclose(single, layer(x), atol=1e-6)
