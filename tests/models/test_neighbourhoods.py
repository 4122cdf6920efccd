"""Sums within a radius, kinds and walls, on fields with random weights."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

import swarmfield as sf
from swarmfield.core import pairs
from swarmfield.models import MODELS
from tests.models.fields import random_field
from tests.public import space

STATES = np.random.default_rng(0).random((2, 9, 4)) * (2, 2, 1, 1)
KINDS = np.tile([0, 1, 1], (2, 3))
SUMMED = {"pooling": "sum", "radius": 0.8, "crowd": 3.0, "pairwise": True}
CLOSE = {"rtol": 1e-4, "atol": 1e-5}


def value(field, states, kinds=None, **cloud):
    return field(0.0, sf.Cloud(states, kinds=kinds, **cloud)).detach().numpy()


@pytest.mark.parametrize("model", ["transformer", "pair-kernel"])
@pytest.mark.parametrize("periodic", [None, (2, 2)])
def test_a_sum_is_that_of_each_pair_alone(model, periodic):
    box = space(periodic=periodic)
    field, states = random_field(model=model, space=box, **SUMMED), STATES[0]
    others = [value(field, states[[0, j]])[0, 0] for j in range(1, 9)]
    distances = np.linalg.norm(box.displacement(states[:1, :2], states[1:, :2]), axis=1)
    assert_allclose(value(field, states)[0, 0], np.sum(others, axis=0), **CLOSE)
    assert (np.any(others, axis=1) == (distances < 0.8)).all()
    assert_allclose(
        value(field, STATES, weights=np.full((2, 9), 3)), 3 * value(field, STATES), **CLOSE
    )


def test_a_mean_over_a_radius_that_holds_everyone_is_the_mean_over_all():
    assert_allclose(value(random_field(radius=9.0), STATES), value(random_field(), STATES), **CLOSE)


def test_a_crowded_radius_is_answered_in_parts(monkeypatch):
    field = random_field(**SUMMED)
    whole = value(field, STATES)
    monkeypatch.setattr(pairs, "PAIRS_PER_CHUNK", 5)
    assert_allclose(value(field, STATES), whole, **CLOSE)


@pytest.mark.parametrize("model", [m for m in MODELS if MODELS[m].traits.most_kinds > 1])
def test_a_particle_answers_to_its_own_kind_and_to_the_others(model):
    tied = MODELS[model].traits.one_count
    field = random_field(
        model=model,
        kinds=("a", "b"),
        particles=9 if tied else None,
        own_term="full",
        polynomial=model == "pair-kernel",
    )
    before, own, others = value(field, STATES, KINDS), KINDS.copy(), 1 - KINDS
    own[:, 0], others[:, 0] = 1, 0
    for changed in (own, others):
        assert np.abs(value(field, STATES, changed) - before)[:, 0].min() > 1e-6
    if not tied:
        assert_allclose(value(field, STATES[:, ::-1], KINDS[:, ::-1])[:, ::-1], before, **CLOSE)
    for bad in (None, KINDS + 1, KINDS / 2):
        with pytest.raises(sf.InputError, match="0 for 'a', 1 for 'b'"):
            value(field, STATES, bad)


@pytest.mark.parametrize("polynomial", [False, True])
def test_the_wall_term_turns_with_a_round_tank(polynomial):
    tank = space(arena="circle:0,0,3")
    field = random_field(space=tank, own_term="walls", symmetry="euclidean", polynomial=polynomial)
    turn = np.array([[0.6, 0.8], [-0.8, 0.6]])
    turned = (STATES.reshape(2, 9, 2, 2) @ turn).reshape(STATES.shape)
    assert_allclose(value(field, turned), value(field, STATES) @ turn, **CLOSE)
    moved = STATES + np.array([0.1, 0, 0, 0])
    assert np.abs(value(field, moved) - value(field, STATES)).max() > 1e-3


def test_shaped_noise_has_one_strength_along_the_heading_and_one_across():
    rows = ((np.log(2), 0, 0, 0, 0), (np.log(0.5), 0, 0, 0, 0))
    field, cloud = random_field(noise_shape=rows), sf.Cloud([[0.0, 0, 0, 3]])
    assert_allclose(field.shaped_noise(cloud, torch.ones(1, 1, 2).double()), [[[0.5, 2]]])
