import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

import swarmfield as sf


def space_of(periodic):
    return sf.read(np.zeros((1, 1, 2)), periodic=periodic).space


STRIP = space_of("10,none")


@pytest.mark.parametrize("array", [np.array, lambda x: torch.tensor(x, dtype=torch.float64)])
def test_only_the_periodic_axis_wraps(array):
    assert_allclose(STRIP.displacement(array([0.1, 0.1]), array([9.9, 9.9])), [-0.2, 9.8])
    assert_allclose(STRIP.shift(array([9.95, 9.95]), array([0.1, 0.1])), [0.05, 10.05])
    assert_allclose(STRIP.embed(array([0.0, 3.0])), STRIP.embed(array([10.0, 3.0])), atol=1e-12)


@pytest.mark.parametrize("space", [space_of(None), STRIP, space_of((3, 7))])
def test_the_tree_measures_the_length_of_the_displacement(space):
    points = np.random.default_rng(0).uniform(-20, 20, (40, 2))
    points[0] = -1e-18
    exact = np.linalg.norm(space.displacement(points[:, None], points), axis=-1)
    assert_allclose(space.tree(points).query(points, 5)[0], np.sort(exact)[:, :5], atol=1e-12)


@pytest.mark.parametrize("lengths", ["4,x", "0,4", "-1", "nan", (4, "a")])
def test_bad_lengths_are_refused(lengths):
    with pytest.raises(sf.InputError, match="`periodic`"):
        space_of(lengths)
