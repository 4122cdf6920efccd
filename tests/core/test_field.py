import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

import swarmfield as sf
from swarmfield.core import calling
from swarmfield.core.pairs import PairFinder
from tests.public import space

STATES = np.random.default_rng(0).random((3, 12, 4))


class Counting(sf.Field):
    order = 2

    def __init__(self):
        super().__init__()
        self.prepared, self.pairs = 0, []

    def prepare(self, t, cloud):
        self.prepared += 1

        def respond(queries, members):
            self.pairs.append(len(queries) * queries.size * cloud.size)
            return queries.states[..., :2]

        return respond


def test_a_large_cloud_is_prepared_once_and_answered_in_bounded_chunks():
    field, states = Counting(), torch.rand(1, 3000, 4)
    assert torch.equal(field(0.0, sf.Cloud(states)), states[..., :2])
    assert field.prepared == 1
    assert max(field.pairs) <= calling.PAIRS_PER_CHUNK


def test_probes_feel_the_cloud_and_not_each_other():
    law, cloud = sf.system("cucker-smale"), sf.Cloud(STATES[0])
    together = law(0.0, cloud, at=sf.Cloud(STATES))
    assert_allclose(together[0], law(0.0, cloud)[0])
    assert_allclose(together[2, :1], law(0.0, cloud, at=sf.Cloud(STATES[2, :1]))[0])


@pytest.mark.parametrize("periodic", [None, (1, 1)])
def test_nearest_neighbours_agree_with_sorting(periodic):
    cloud, box = sf.Cloud(STATES), space(periodic=periodic)
    pairs = PairFinder(cloud, box, 2, 4)(cloud, torch.arange(12).expand(3, -1))
    x = STATES[..., :2]
    distances = np.linalg.norm(box.displacement(x[:, :, None], x[:, None]), axis=-1)
    assert_allclose(pairs.dx.norm(dim=0), np.sort(distances)[..., 1:5])


def test_a_particle_is_excluded_by_index_so_two_at_one_point_see_each_other():
    cloud = sf.Cloud([[0.0, 1.0], [0.0, 5.0], [9.0, 0.0]])
    pairs = PairFinder(cloud, space(1), 2, 1)(cloud, torch.arange(3)[None])
    assert_array_equal(pairs.dv.flatten()[:2], [4, -4])


def test_a_callable_becomes_a_field():
    def to_the_centre(t, cloud, at):
        return (cloud.weights[..., None] * cloud.states).sum(1, keepdim=True) - at.states

    field = sf.CallableField(to_the_centre, order=1)
    assert_allclose(field(0.0, sf.Cloud([[0.0], [4.0]], [3, 1])).flatten(), [1, -3])
    with pytest.raises(sf.InputError, match="returned shape"):
        sf.CallableField(to_the_centre, order=2)(0.0, sf.Cloud(STATES))


@pytest.mark.parametrize(
    "call",
    [
        lambda: sf.Cloud(np.zeros(3)),
        lambda: sf.Cloud(STATES, np.ones((3, 5))),
        lambda: sf.Cloud(STATES, -np.ones((3, 12))),
        lambda: sf.system("cucker-smale")(0.0, sf.Cloud(STATES[..., :3])),
        lambda: sf.system("cucker-smale")(0.0, sf.Cloud(STATES), sf.Cloud(STATES[:2])),
    ],
)
def test_malformed_clouds_are_refused(call):
    with pytest.raises(sf.InputError):
        call()
