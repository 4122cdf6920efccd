"""Properties that must hold for any weights."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.stats import ortho_group

import swarmfield as sf
from swarmfield.core import calling
from swarmfield.models.config import SYMMETRIES, SpeedLimit
from tests.models.fields import random_field
from tests.public import space


@st.composite
def cases(draw, **fixed):
    seed, order = draw(st.integers(0, 999)), draw(st.sampled_from([1, 2]))
    design = {
        "dimension": draw(st.sampled_from([1, 2, 3, 5])),
        "symmetry": draw(st.sampled_from(SYMMETRIES)),
        "neighbours": draw(st.sampled_from([None, 3, 50])),
        "own_term": draw(st.sampled_from(["none", "propulsion", "full"])),
        "pairwise": draw(st.booleans()),
        "order": order,
    } | fixed
    rng = np.random.default_rng(seed)
    states = rng.normal(size=(2, draw(st.integers(1, 9)), design["order"] * design["dimension"]))
    return random_field(seed, **design), states, rng


def value(field, *cloud):
    return field(0.0, sf.Cloud(*cloud)).detach().numpy()


def assert_same(found, expected):
    assert_allclose(found, expected, atol=1e-4, rtol=1e-4)


@given(cases())
def test_permuting_the_particles_permutes_the_answer(case):
    field, states, rng = case
    order = rng.permutation(states.shape[1])
    assert_same(value(field, states[:, order]), value(field, states)[:, order])


@given(cases(), st.sampled_from([0.0, 1e30, np.nan]))
def test_padding_changes_nothing(case, filler):
    field, states, rng = case
    slots = np.sort(rng.choice(14, states.shape[1], replace=False))
    padded, weights = np.full((2, 14, states.shape[2]), filler), np.zeros((2, 14))
    padded[:, slots], weights[:, slots] = states, 1
    found = value(field, padded, weights)
    assert_same(found[:, slots], value(field, states))
    assert not found[weights == 0].any()


@given(cases(neighbours=None))
def test_with_all_pairs_only_the_measure_matters(case):
    field, states, _ = case
    size, expected = states.shape[1], value(field, states)
    assert_same(value(field, np.tile(states, (1, 3, 1)))[:, :size], expected)
    assert_same(field(0.0, sf.Cloud(states), at=sf.Cloud(states)).detach(), expected)


@given(cases(own_term="none"))
def test_the_declared_symmetries_hold(case):
    field, states, rng = case
    d, symmetry = field.dimension, field.config.symmetry
    moved = states.reshape(2, -1, field.order, d).copy()
    turn = np.eye(d)
    if symmetry != "none":
        moved[:, :, 0] += 1e7 * rng.normal(size=d)
    if symmetry == "galilean":
        moved[:, :, 1:] += 100 * rng.normal(size=d)
    if symmetry in ("galilean", "euclidean"):
        turn = ortho_group.rvs(d, random_state=rng) if d > 1 else -turn
    assert_same(value(field, (moved @ turn).reshape(states.shape)), value(field, states) @ turn)


@pytest.mark.parametrize(
    ("symmetry", "change"),
    [
        ("none", lambda s: s + np.array([1, 0, 0, 0])),
        ("translation", lambda s: -s),
        ("euclidean", lambda s: s + np.array([0, 0, 1, 0])),
    ],
)
def test_there_is_no_more_symmetry_than_declared(symmetry, change):
    field, states = random_field(symmetry=symmetry), np.random.default_rng(0).normal(size=(6, 4))
    assert np.abs(np.abs(value(field, change(states))) - np.abs(value(field, states))).max() > 0.01


@pytest.mark.parametrize("neighbours", [None, 3])
def test_a_whole_period_changes_nothing(neighbours):
    field = random_field(space=space(periodic=(4, None)), own_term="full", neighbours=neighbours)
    states = np.random.default_rng(0).uniform(0, 4, (8, 4))
    moved = states.copy()
    moved[::2, 0] += 8
    assert_same(value(field, moved), value(field, states))


@pytest.mark.parametrize("neighbours", [None, 3])
def test_the_chunk_size_changes_nothing(neighbours, monkeypatch):
    field = random_field(neighbours=neighbours)
    states = np.random.default_rng(0).normal(size=(3, 9, 4))
    whole = value(field, states)
    monkeypatch.setattr(calling, "PAIRS_PER_CHUNK", 20)
    assert_same(value(field, states), whole)


@pytest.mark.parametrize("neighbours", [None, 3])
def test_empty_lone_and_coinciding_particles_give_finite_gradients(neighbours):
    field = random_field(neighbours=neighbours, own_term="full")
    states = torch.zeros(3, 5, 4, dtype=torch.float64)
    states[2, 2:] = torch.arange(12.0).view(3, 4)
    weights = [[0] * 5, [1, 0, 0, 0, 0], [1] * 5]
    field(0.0, sf.Cloud(states.requires_grad_(), weights)).square().sum().backward()
    assert all(tensor.grad.isfinite().all() for tensor in (states, *field.parameters()))


def test_a_particle_far_above_the_speed_limit_slows_down():
    field = random_field(own_term="full", speed_limit=SpeedLimit(speed=3.0, rate=200.0))
    states = np.random.default_rng(0).normal(size=(20, 4)) * [1, 1, 1000, 1000]
    assert ((value(field, states)[0] * states[:, 2:]).sum(1) < 0).all()


def test_the_force_limit_holds_far_from_the_data_and_is_idle_within_it():
    free, limited = (random_field(own_term="full", force_limit=limit) for limit in (None, 50.0))
    states = np.random.default_rng(0).normal(size=(20, 4))
    assert_same(value(limited, states), value(free, states))
    assert_same(np.linalg.norm(value(limited, 1e6 * states), axis=-1), 50)
