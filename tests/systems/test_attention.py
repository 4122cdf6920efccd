"""Known answers from Geshkovski et al., "A Mathematical Perspective on Transformers"."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from scipy.integrate import solve_ivp
from scipy.special import softmax

import swarmfield as sf
from benchmarks import truths
from benchmarks.steering import cap, states

BOTH = ["self-attention", "unnormalised-attention"]
TOKENS = cap(np.zeros(4), 1.0, (12,), np.random.default_rng(0))


def frames(run):
    return run.positions.reshape(run.frame_count, -1, run.dimension)


@pytest.mark.parametrize(("n", "beta"), [(3, 0.5), (8, 2.0)])
@pytest.mark.parametrize("name", BOTH)
def test_orthonormal_tokens_keep_one_inner_product(name, n, beta):
    def rate(t, g):
        total = np.exp(beta) + (n - 1) * np.exp(beta * g) if name == BOTH[0] else n
        return 2 * np.exp(beta * g) * (1 - g) * ((n - 1) * g + 1) / total

    run = sf.simulate(sf.system(name, beta=beta), states(np.eye(n)), until=3, every=0.5)
    g = solve_ivp(rate, (0, 3), [0.0], t_eval=run.frame_times, rtol=1e-11, atol=1e-12).y[0]
    expected = g[:, None, None] + (1 - g[:, None, None]) * np.eye(n)
    assert_allclose(frames(run) @ frames(run).swapaxes(1, 2), expected, atol=1e-8)


@pytest.mark.parametrize("beta", [0.0, 2.0])
@pytest.mark.parametrize("name", BOTH)
def test_the_energy_never_falls(name, beta):
    law = sf.system(name, beta=beta)
    energies = law.energy(sf.Cloud(frames(sf.simulate(law, states(TOKENS), until=2, every=0.1))))
    assert energies.diff().min() > 0
    if beta:
        assert energies[0] == pytest.approx(
            np.exp(beta * TOKENS @ TOKENS.T).sum() / (2 * beta * 144)
        )


def test_the_unnormalised_law_is_the_gradient_of_the_energy():
    law, tokens = sf.system(BOTH[1], beta=1.5), torch.tensor(TOKENS, requires_grad=True)
    [gradient] = torch.autograd.grad(
        law.energy(sf.Cloud(tokens / tokens.norm(dim=1, keepdim=True))), tokens
    )
    assert_allclose(law(0.0, sf.Cloud(TOKENS))[0], 12 * gradient, atol=1e-12)


def test_tokens_in_a_hemisphere_collapse():
    run = sf.simulate(sf.system(BOTH[0], beta=2), states(np.abs(TOKENS)), until=20, every=20)
    assert np.ptp(frames(run)[-1], axis=0).max() < 1e-6


def test_on_the_circle_at_beta_zero_it_is_kuramotos_model():
    angles = np.random.default_rng(0).uniform(0, 6, 7)
    start = states(np.column_stack([np.cos(angles), np.sin(angles)]))
    end = frames(sf.simulate(sf.system(BOTH[0], beta=0), start, until=3, every=3))[-1]
    solved = solve_ivp(
        lambda t, a: np.sin(a - a[:, None]).mean(1), (0, 3), angles, rtol=1e-11, atol=1e-12
    )
    assert_allclose(end.T, [np.cos(solved.y[:, -1]), np.sin(solved.y[:, -1])], atol=1e-8)


def test_full_matrices_may_change_and_jump_in_time():
    rng = np.random.default_rng(1)
    (query, key), value = rng.normal(size=(2, 2, 4)), rng.normal(size=(4, 4))

    def rate(t, flat, sign):
        x = flat.reshape(TOKENS.shape)
        force = softmax((1 + t) * x @ query.T @ key @ x.T, axis=1) @ x @ value.T * sign
        return (force - (force * x).sum(1, keepdims=True) * x).ravel()

    expected = TOKENS.ravel()
    for span, sign in (((0, 0.3), 1), ((0.3, 0.7), -1)):
        expected = solve_ivp(rate, span, expected, args=(sign,), rtol=1e-11, atol=1e-12).y[:, -1]
    law = sf.system(
        BOTH[0],
        Q=lambda t: (1 + t) * query,
        M=key,
        V=lambda t: value * (1 if t < 0.3 else -1),
        switch_times=[0.1 * 3],
    )
    found = frames(sf.simulate(law, states(TOKENS), until=0.7, every=0.1))
    assert_allclose(found[-1].ravel(), expected, atol=1e-8)


def test_the_swirl_matches_its_formula():
    x = cap(np.ones(3), 1.0, (2, 9), np.random.default_rng(0))
    assert_allclose(sf.system("swirl")(0.0, sf.Cloud(x)), truths.swirl(x), atol=1e-14)


@pytest.mark.parametrize(
    ("parameters", "words"),
    [({"V": np.eye(3)[:2]}, "shapes"), ({"Q": [[1, np.nan]]}, "finite"), ({"M": "big"}, "finite")],
)
def test_bad_matrices_are_refused(parameters, words):
    with pytest.raises(sf.InputError, match=words):
        sf.system(BOTH[0], **parameters)
