"""A further column reaches a law, whichever way the particles get there."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

import swarmfield as sf

START = np.random.default_rng(0).random((2, 5, 1))
SPEEDS = np.arange(1.0, 11).reshape(2, 5)


def own_speed(t, cloud, at):
    return at.columns["speed"][..., None].to(at.states)


FIELD = sf.CallableField(own_speed, order=1, autonomous=True)
CLOUD = sf.Cloud(START, columns={"speed": SPEEDS})


def test_slicing_treats_every_column_alike():
    cloud = sf.Cloud(START, SPEEDS, SPEEDS.astype(int), {"memory": np.dstack([SPEEDS, -SPEEDS])})
    for part in (cloud[1:], cloud[:, 1:3], cloud.take(torch.tensor([[4], [0]])), cloud.alone(1)):
        assert_array_equal(part.kinds, part.weights)
        assert_array_equal(part.columns["memory"][..., 1], -part.weights)
    with pytest.raises(sf.InputError, match="needs speed of shape"):
        sf.Cloud(START, columns={"speed": SPEEDS[:, 1:]})


@pytest.mark.parametrize(
    "wrap",
    [
        lambda field: field,
        lambda field: sf.ExpectedTransformer(field, 2, samples=2),
        lambda field: sf.ExpectedTransformer(field, 2, samples=2, estimator="grouped"),
        lambda field: sf.freeze(field, CLOUD, until=1, level=1),
    ],
    ids=["plain", "literal", "grouped", "frozen"],
)
def test_a_column_reaches_the_law_through_every_wrapper_and_verb(wrap):
    field, end = wrap(FIELD), (START[..., 0] + SPEEDS).ravel()
    assert_allclose(sf.rollout(field, CLOUD, until=1, every=1)[-1].ravel(), end)
    assert_allclose(sf.predict(field, CLOUD).vx, SPEEDS.ravel())
    run = sf.simulate(field, CLOUD, until=1, every=0.1)
    assert_allclose(run.positions[run.time == 1, 0], end)
    assert_array_equal(run.to_pandas().speed[run.time == 1], SPEEDS.ravel())
    assert sf.evaluate(field, run, horizon=0.3).skill == pytest.approx(1)


def test_a_column_of_tracks_reaches_training():
    class Scaled(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.factor = torch.nn.Parameter(torch.tensor(1.0))

        def forward(self, t, cloud, at):
            return self.factor * own_speed(t, cloud, at)

    run = sf.simulate(FIELD, CLOUD, until=3, every=0.1, runs=5)
    law = Scaled()
    halved = run.with_columns(speed=run.columns["speed"] / 2)
    sf.fit(halved, model=sf.CallableField(law, order=1), quiet=True)
    assert law.factor.item() == pytest.approx(2)


def test_simulate_keeps_the_weights_kinds_and_ids_of_a_cloud_and_drops_its_padding():
    def to_the_centre(t, cloud, at):
        centre = (cloud.weights[..., None] * cloud.states).sum(1, keepdim=True)
        return (centre - at.states) * at.kinds[..., None]

    field = sf.CallableField(to_the_centre, order=1, kinds=["still", "moving"])
    cloud = sf.Cloud([[0.0], [np.nan], [4.0]], [3, 0, 1], [0, 9, 1], {"id": [7, 8, 5]})
    end = sf.simulate(field, cloud, until=1, every=1).to_pandas().tail(2)
    assert (list(end.id), list(end.kind)) == ([5, 7], ["moving", "still"])
    assert_allclose(end.x, [4 * np.exp(-0.75), 0])
