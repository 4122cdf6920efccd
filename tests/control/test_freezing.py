import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import swarmfield as sf
from benchmarks.steering import cap, states


def test_freezing_converges_at_first_order():
    clouds = cap(np.array([1, 0, 0.3]), 0.6, (2, 15), np.random.default_rng(0))
    start = pd.concat(states(cloud).assign(trial=n) for n, cloud in enumerate(clouds))
    table = sf.freezing_errors("swirl", start, until=1, levels=4)
    assert table.intervals.tolist() == [1, 2, 4, 8, 16]
    assert_allclose(table.order[-2:], 1, atol=0.1)


def test_a_frozen_field_keeps_the_time_and_the_cloud_of_each_intervals_start():
    def law(t, cloud, at):
        return (t + cloud.states.mean(1, keepdim=True)).expand_as(at.states)

    frozen = sf.freeze(sf.CallableField(law, order=1), pd.DataFrame({"x": [0.0]}), until=2, level=1)
    elsewhere = sf.Cloud([[50.0]])
    assert frozen(0.9, elsewhere).item() == 0
    assert frozen(1.5, elsewhere).item() == pytest.approx(np.e - 1)  # x(t) = e^t - t - 1
    with pytest.raises(sf.InputError, match="from t = 0 to 2"):
        frozen(3.0, elsewhere)
