import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

import swarmfield as sf
from benchmarks import truths
from swarmfield.analysis import encounters
from tests.models.fields import random_field
from tests.samples import flock_table

STATES = np.random.default_rng(0).random((2, 60, 1, 12, 3))
FLAT = truths.table(*STATES[..., :2])


@pytest.fixture(autouse=True)
def fewer_encounters(monkeypatch):
    monkeypatch.setattr(encounters, "_MOST", 4000)


def curve(probes, quantity):
    return probes.curves[probes.curves.quantity == quantity].dropna()


def test_a_fitted_flock_aligns_as_its_law_does_and_is_pairwise(flock_model):
    probes = sf.probe(flock_model, flock_table(seed=3))
    found = curve(probes, "alignment")
    assert len(found) > 15
    assert_allclose(found.value, 1 / (1 + found.distance**2), rtol=0.05)
    assert_allclose(curve(probes, "attraction").value, 0, atol=0.01)
    assert probes.non_pairwise[0] < 1e-4
    assert probes.curves.value[probes.curves.pairs < 20].isna().all()


def test_a_law_that_normalises_is_not_pairwise_and_a_lopsided_pair_law_is():
    assert sf.probe("motsch-tadmor", truths.table(*STATES)).non_pairwise[0] > 0.05
    for design in ({}, {"neighbours": 4}, {"pooling": "sum", "radius": 0.5}, {"radius": 0.5}):
        field = random_field(pairwise=True, own_term="full", **design)
        assert sf.probe(field, FLAT).non_pairwise[0] < 1e-6


def test_attraction_is_one_neighbours_pull_and_fits_give_a_band():
    probes = sf.probe([sf.system("aggregation", Ca=size) for size in (1, 2)], FLAT)
    found = curve(probes, "attraction")
    r = found.distance
    for edge, size in ((found.lower, 1), (found.upper, 2)):
        assert_allclose(
            edge, r * (size * np.exp(-(r**2) / 2) - 2 * np.exp(-(r**2) / 0.2)), atol=0.003
        )
    assert probes.maps.empty


def test_a_spring_turns_a_particle_to_the_side_of_its_neighbour(monkeypatch):
    monkeypatch.setattr(encounters, "_MOST", 10_000)  # to fill cells of half the spacing

    def spring(t, cloud, at):
        dx = cloud.states[:, None, :, :2] - at.states[:, :, None, :2]
        return (cloud.weights[:, None, :, None] * dx).sum(2)

    field = sf.CallableField(spring, order=2, autonomous=True)
    maps = sf.probe(field, truths.table(*(STATES[..., :2] - 0.5))).maps.dropna()
    for quantity, along in (("turning", "side"), ("speeding", "ahead")):
        cells = maps[maps.quantity == quantity]
        assert np.corrcoef(cells.value, cells[along])[0, 1] > 0.9


def test_each_pair_of_kinds_has_its_own_curve():
    def chase(t, cloud, at):
        strength = torch.tensor([[1.0, 3], [-3, 1]])[at.kinds[..., None], cloud.kinds[:, None]]
        dx = cloud.states[:, None] - at.states[:, :, None]
        return ((strength * cloud.weights[:, None])[..., None] * dx).sum(2)

    field = sf.CallableField(chase, order=1, autonomous=True, kinds=["wolf", "deer"])
    found = sf.probe(field, FLAT.assign(kind=np.where(FLAT.id < 5, "wolf", "deer"))).curves.dropna()
    slopes = (found.value / found.distance).groupby([found.kind, found.neighbour_kind]).mean()
    assert_allclose(slopes[[("wolf", "deer"), ("deer", "wolf"), ("deer", "deer")]], [3, -3, 1])


def test_what_cannot_be_probed_is_refused():
    with pytest.raises(sf.InputError, match="no interaction to probe"):
        sf.probe("cucker-smale", FLAT[FLAT.id == 0])
    with pytest.raises(sf.InputError, match="same `order`"):
        sf.probe(["cucker-smale", "aggregation"], FLAT)
