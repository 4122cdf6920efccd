import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from scipy.integrate import solve_ivp

import swarmfield as sf
from benchmarks import truths
from tests.samples import states_table

START = np.random.default_rng(0).random((8, 4))


def scipy_solution(rate, start, times):
    found = solve_ivp(
        lambda t, y: rate(y.reshape(start.shape)).ravel(),
        (0, times[-1]),
        start.ravel(),
        "DOP853",
        times,
        rtol=1e-13,
        atol=1e-13,
    )
    return found.y.T.reshape(-1, start.shape[1])


def second_order(law):
    return lambda y: np.hstack([y[:, 2:], law(y[:, :2], y[:, 2:])])


@pytest.mark.parametrize(
    ("name", "law"), [("cucker-smale", truths.flock), ("motsch-tadmor", truths.normalised)]
)
@pytest.mark.parametrize("every", [0.05, 10.0])
def test_known_systems_agree_with_solve_ivp(name, law, every):
    run = sf.simulate(name, states_table(START), until=10, every=every)
    expected = scipy_solution(second_order(law), START, run.frame_times)
    assert_allclose(run.states(2), expected, atol=1e-8, rtol=0)


@pytest.mark.parametrize(("length", "time"), [(1e-6, 1e-9), (1e5, 1e7)])
def test_the_accuracy_is_the_same_in_any_units(length, time):
    units = np.array([length, length, length / time, length / time])
    law = sf.system("cucker-smale", H=length**2 / time, s=length)
    run = sf.simulate(law, states_table(START * units), until=4 * time, every=time)
    expected = scipy_solution(second_order(truths.flock), START, np.arange(5.0))
    assert_allclose(run.states(2) / units, expected, atol=1e-8, rtol=0)


def test_outputs_between_adaptive_steps_are_as_accurate_and_change_no_step():
    run, coarse = (
        sf.simulate("cucker-smale", states_table(START), until=1, every=every)
        for every in (0.004, 1)
    )
    assert_array_equal(run.states(2)[-8:], coarse.states(2)[-8:])
    expected = scipy_solution(second_order(truths.flock), START, run.frame_times)
    assert_allclose(run.states(2), expected, atol=1e-8, rtol=0)


@pytest.mark.parametrize("name", ["cucker-smale", "aggregation"])
def test_fixed_steps_converge_at_second_order_between_steps_too(name):
    law = sf.system(name)
    start = states_table(START[:, : 2 * law.order], law.order)
    exact = sf.simulate(law, start, until=2, every=2 / 7).states(law.order)
    errors = []
    for law.step in (0.1, 0.05, 0.025):
        errors.append(
            abs(sf.simulate(law, start, until=2, every=2 / 7).states(law.order) - exact).max()
        )
    assert_allclose(-np.diff(np.log2(errors)), 2, atol=0.15)


@pytest.mark.parametrize("step", [None, 0.3])
def test_no_step_crosses_a_switch(step):
    def law(t, cloud, at):
        assert 0 <= t <= 2
        return torch.full_like(at.states, 1.0 if t < 0.7 else -2.0)

    field = sf.CallableField(law, order=1, switch_times=[0.7], step=step)
    run = sf.simulate(field, states_table(np.zeros((1, 1)), 1), until=2, every=0.5)
    assert_allclose(run.positions[:, 0], [0, 0.5, 0.1, -0.9, -1.9], atol=1e-12)


@pytest.mark.parametrize("order", [1, 2])
def test_noise_has_the_variance_of_an_ornstein_uhlenbeck_process(order):
    field = sf.CallableField(lambda t, c, at: -2 * at.states[..., -1:], order=order, noise=0.5)
    field.neighbours = 1
    run = sf.simulate(field, states_table(np.zeros((6000, order)), order), until=2, every=0.25)
    variance = run.states(order)[:, -1].reshape(9, -1).var(axis=1)
    assert_allclose(variance, 0.25 / 4 * (1 - np.exp(-4 * run.frame_times)), rtol=0.06)


def test_outputs_within_a_step_are_still_brownian():
    field = sf.CallableField(lambda t, c, at: 0 * at.states, order=1, noise=2.0, step=1.0)
    run = sf.simulate(field, states_table(np.zeros((4000, 1)), 1), until=2, every=0.4)
    assert_allclose(
        np.cov(np.diff(run.positions.reshape(6, -1), axis=0)), 1.6 * np.eye(5), atol=0.12
    )


def test_noise_follows_the_seed_and_not_the_output_times():
    def end(**options):
        law = sf.system("cucker-smale", noise=0.3)
        return sf.simulate(law, states_table(START), until=1, **{"every": 1} | options).positions[
            -8:
        ]

    assert_allclose(end(every=0.125), end(), atol=1e-12)
    assert np.abs(end(seed=1) - end()).max() > 0.01
    quiet = sf.simulate("cucker-smale", states_table(START), until=1, every=1)
    assert_array_equal(end(no_noise=True), quiet.positions[-8:])


@pytest.mark.parametrize(("step", "slack"), [(None, 1e-6), (0.001, 0.01)])
def test_a_blow_up_stops_says_when_and_keeps_the_finite_part(step, slack):
    field = sf.CallableField(lambda t, c, at: at.states**2, order=1, step=step)
    with pytest.raises(sf.DivergenceError, match="diverged at t = ") as caught:
        sf.simulate(field, states_table(np.ones((1, 1)), 1), until=2, every=0.15)
    assert caught.value.time == pytest.approx(1, abs=slack)
    kept = caught.value.tracks
    assert_allclose(kept.positions[:, 0], 1 / (1 - 0.15 * np.arange(7)), rtol=slack)


@pytest.mark.parametrize(
    ("law", "when"),
    [
        (lambda t, c, at: at.states * np.nan, 0.0),
        (lambda t, c, at: at.states * (0 if t < 0.5 else np.nan), 0.5),
        (lambda t, c, at: -at.states.sign(), 1.0),
    ],
)
def test_a_field_that_fails_or_chatters_does_not_hang(law, when):
    with pytest.raises(sf.DivergenceError) as caught:
        sf.simulate(
            sf.CallableField(law, order=1), states_table(np.ones((1, 1)), 1), until=2, every=1
        )
    assert caught.value.time == pytest.approx(when, abs=1e-3)


def test_a_run_of_too_many_steps_is_refused_and_not_called_diverged():
    with pytest.raises(sf.InputError, match=r"too long.*limit is 100,000,000 steps"):
        sf.simulate("cucker-smale", particles=5, until=1e12, every=1e11)


def test_one_diverging_trial_does_not_cost_the_others():
    field = sf.CallableField(lambda t, c, at: at.states**2, order=1, autonomous=True)
    field.tolerance = 1e-6
    start = states_table(np.array([[-1.0], [1.0]]), 1).assign(trial=["calm", "wild"])
    with pytest.raises(sf.DivergenceError, match="'wild'") as caught:
        sf.simulate(field, start, until=3, every=0.75)
    assert caught.value.tracks.to_pandas().groupby("trial").time.max().tolist() == [3, 0.75]


@pytest.mark.parametrize("noise", [0.0, 0.1])
def test_a_step_too_long_to_be_stable_is_halved(noise):
    field = sf.CallableField(
        lambda t, c, at: -40 * at.states[..., 1:], order=2, step=0.1, noise=noise
    )
    run = sf.simulate(field, states_table(np.array([[0.0, 1.0]])), until=20, every=1)
    assert np.abs(run.velocities[1:]).max() < 1
    assert np.abs(run.positions).max() < 0.2


def test_a_jump_in_the_field_is_crossed_and_not_taken_for_a_blow_up():
    field = sf.CallableField(lambda t, c, at: -100 * at.states[..., :1].sign(), order=2)
    run = sf.simulate(field, states_table(np.array([[0.5, 0.0]])), until=2, every=0.2)
    assert_allclose(run.positions[:, 0], 0.5 * (-1) ** np.arange(11), atol=1e-7)


def test_a_start_all_but_at_rest_is_no_instability():
    spring = sf.CallableField(lambda t, c, at: -at.states.sum(-1, keepdim=True), order=2, step=0.01)
    nearly, exactly = (
        sf.simulate(spring, states_table(np.array([[1.0, speed]])), until=1, every=1).positions
        for speed in (1e-16, 0.0)
    )
    assert_allclose(nearly, exactly)
