import numpy as np
import pytest
from numpy.testing import assert_allclose

import swarmfield as sf
from tests.models.fields import random_field
from tests.samples import states_table

POINTS = np.random.default_rng(0).normal(size=(60, 2))
STATES = states_table(POINTS, order=1)


def linear(own, mean, offset=0.0):
    def law(t, cloud, at):
        centre = (cloud.weights[..., None] * cloud.states).sum(1, keepdim=True)
        return at.states @ at.states.new_tensor(own).T + mean * centre + offset

    return sf.CallableField(law, order=1, autonomous=True)


def test_the_constants_of_a_linear_law_are_its_norms():
    matrix = [[1.0, 2.0], [0.0, -1.0]]
    found = sf.regularity(linear(matrix, 3.0), STATES)
    assert_allclose([found.in_state, found.in_measure], [np.linalg.norm(matrix, 2), 3])
    assert found.lipschitz == found.in_measure
    sizes, lengths = np.linalg.norm(
        [POINTS @ np.transpose(matrix) + 3 * POINTS.mean(0), POINTS], axis=2
    )
    assert found.growth == pytest.approx(max(sizes / (1 + lengths + lengths.mean())))
    assert "estimate" in str(found)


def test_at_order_2_the_velocity_counts():
    found = sf.regularity(sf.system("cucker-smale", H=0), states_table(POINTS))
    assert_allclose(
        [found.in_state, found.in_measure, found.largest], [1, 0, abs(POINTS[:, 1]).max()]
    )


def test_the_sup_error_is_the_largest_gap():
    found = sf.sup_error(linear(np.eye(2), 1.0), linear(3 * np.eye(2), 1.0), STATES)
    assert found == pytest.approx(2 * np.linalg.norm(POINTS, axis=1).max())


def test_the_bounds_follow_their_formulas_and_hold():
    truth, model = linear(-np.eye(2), 1.0), linear(-np.eye(2), 1.0, offset=0.1)
    found = sf.bounds(model, truth, STATES, lift=9, until=2, every=0.5, samples=2000)
    constants, rows = found.constants, dict(list(found.table.groupby("result")))
    diameter = np.linalg.norm(POINTS - POINTS[:, None], axis=-1).max()
    fit_error, t = 0.1 * 2**0.5, np.arange(5) / 2
    names = ("Lipschitz constant L", "diameter", "error on sequences E")
    assert_allclose([constants[name] for name in names], [1, diameter, fit_error])

    delta = diameter / 10 + constants["mean W1 of a sample"]
    assert rows["Theorem 4.7"].bound.item() == pytest.approx(fit_error + delta)
    # The query is one token in ten, so a tenth of the pull to the centre is lost.
    bias = np.linalg.norm(0.1 + (POINTS - POINTS.mean(0)) / 10, axis=1).max()
    assert rows["Theorem 4.7"].measured.item() == pytest.approx(bias, abs=0.03)
    assert_allclose(rows["Theorem 4.14"].bound, constants["error in the run"] * t * np.exp(2 * t))
    assert_allclose(rows["Corollary 4.16"].bound, 2 * (fit_error + delta) * t * np.exp(2 * t))
    growth, radius = constants["growth constant M"], np.linalg.norm(POINTS, axis=1).max()
    assert_allclose(
        rows["Proposition B.1"].bound, (radius + 2 * growth * t) * np.exp(3 * growth * t)
    )

    assert (found.table.measured <= found.table.bound + 1e-12).all()
    assert rows["Theorem 4.14"].vacuous.tolist() == (rows["Theorem 4.14"].bound > diameter).tolist()
    assert rows["Theorem 4.14"].vacuous.iloc[[1, -1]].tolist() == [False, True]
    assert "estimates" in str(found)


def test_fields_of_two_orders_are_refused():
    with pytest.raises(sf.InputError, match="order 1 and the other 2"):
        sf.bounds("aggregation", "cucker-smale", states_table(POINTS), lift=3)


def test_a_field_of_the_nearest_has_no_lipschitz_constant_and_changes_when_lifted(caplog):
    field = random_field(order=1, neighbours=3)
    with pytest.raises(sf.InputError, match="no Lipschitz constant"):
        sf.regularity(field, STATES)
    sf.ExpectedTransformer(field, 9)
    assert "another law" in caplog.text
