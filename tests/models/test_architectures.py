"""What each architecture must do for any weights."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from scipy.interpolate import BSpline

import swarmfield as sf
from swarmfield.core import calling
from swarmfield.models import MODELS, linear_attention
from swarmfield.models.pair_kernel import Splines
from tests.models.fields import random_field
from tests.public import space

ANY_COUNT = [name for name, model in MODELS.items() if not model.traits.one_count]
OF_MEASURES = [name for name in ANY_COUNT if None in MODELS[name].traits.neighbours]
STATES = np.random.default_rng(0).normal(size=(2, 7, 4))


@pytest.fixture(autouse=True)
def no_gradients():
    with torch.no_grad():
        yield


def field_of(model, **design):
    order = MODELS[model].traits.orders[-1]
    return random_field(model=model, order=order, dimension=4 // order, **design)


def assert_same(found, expected):
    assert np.abs(np.asarray(expected)).max() > 1e-3
    assert_allclose(found, expected, atol=2e-5, rtol=1e-4)


@pytest.mark.parametrize("model", ANY_COUNT)
def test_order_padding_and_chunks_change_nothing(model, monkeypatch):
    field, order = field_of(model), [3, 0, 6, 1, 5, 2, 4]
    expected = field(0.0, sf.Cloud(STATES))
    assert_same(field(0.0, sf.Cloud(STATES[:, order])), expected[:, order])
    padded = np.insert(STATES, 2, np.nan, axis=1)
    found = field(0.0, sf.Cloud(padded, np.isfinite(padded[..., 0])))
    assert_same(np.delete(found.numpy(), 2, axis=1), expected)
    monkeypatch.setattr(calling, "PAIRS_PER_CHUNK", 20)
    monkeypatch.setattr(linear_attention, "_CHUNK", 3)
    assert_same(field(0.0, sf.Cloud(STATES)), expected)


@pytest.mark.parametrize("model", OF_MEASURES)
def test_a_weight_of_two_is_two_particles_and_a_member_is_its_own_probe(model):
    field, cloud = field_of(model), sf.Cloud(STATES[0], [2, 1, 1, 1, 1, 1, 1])
    repeated = sf.Cloud(np.vstack([STATES[0], STATES[0, :1]]))
    assert_same(field(0.0, cloud), field(0.0, repeated)[:, :7])
    assert_same(field(0.0, cloud, cloud), field(0.0, cloud))


@pytest.mark.parametrize("model", ANY_COUNT)
def test_probes_feel_the_cloud_and_not_each_other(model):
    field, cloud, probes = field_of(model), sf.Cloud(STATES[0]), sf.Cloud(STATES[1])
    together = field(0.0, cloud, probes)
    assert_same(field(0.0, cloud, probes[:, :1]), together[:, :1])
    assert not torch.allclose(field(0.0, sf.Cloud(2 * STATES[0]), probes), together)


@pytest.mark.parametrize("model", ANY_COUNT)
def test_empty_lone_and_coinciding_particles_give_finite_gradients(model):
    states = torch.tensor(STATES[[0, 0, 1]][:, [0, 0, 1, 2, 3]], requires_grad=True)
    field, weights = field_of(model), [[0] * 5, [1, 0, 0, 0, 0], [1] * 5]
    with torch.enable_grad():
        found = field(0.0, sf.Cloud(states, weights))
        found.square().sum().backward()
    assert all(
        t.isfinite().all() for t in [found, states.grad, *(w.grad for w in field.parameters())]
    )


@pytest.mark.parametrize("model", sorted(set(ANY_COUNT) - {"weak-form"}))
def test_a_whole_period_changes_nothing(model):
    field = field_of(model, space=space(periodic=(3, None)))
    moved = STATES + np.outer(np.arange(7), [3, 0, 0, 0])
    assert_same(field(0.0, sf.Cloud(moved)), field(0.0, sf.Cloud(STATES)))


def test_the_paper_transformer_is_appendix_d():
    field = field_of("paper-transformer")
    x = field.embedding(field.tokens(sf.Cloud(STATES[0]))[0])
    for block in field.blocks:
        maps = (part.weight.chunk(2) for part in (block.query, block.key, block.value))
        heads = [
            torch.softmax((x @ q.T) @ (x @ k.T).T / 12**0.5, dim=1) @ (x @ v.T)
            for q, k, v in zip(*maps, strict=True)
        ]
        x = x + block.feed_forward(x + torch.cat(heads, dim=1) @ block.merge.weight.T)
    assert_same(field.whole_output(sf.Cloud(STATES[0]))[0], field.output(x))
    assert_same(field(0.0, sf.Cloud(STATES[0]))[0], 2.0 * field.output(x)[:, 2:])


def nearest_graph(tokens, count):
    distances = torch.cdist(tokens, tokens).fill_diagonal_(torch.inf)
    return distances.argsort(1).argsort(1) < min(count, len(tokens) - 1)


@pytest.mark.parametrize("neighbours", [3, 20])
@pytest.mark.parametrize("model", ["graph-conv", "transformer-conv"])
def test_graph_networks_match_their_dense_formulas(model, neighbours):
    field = field_of(model, neighbours=neighbours)
    x = field.tokens(sf.Cloud(STATES[0]))[0]
    linked = nearest_graph(x, neighbours)
    for layer in field.layers:
        if model == "graph-conv":
            others = layer.others(linked.float() @ x)
        else:
            logits = (layer.query(x) @ layer.key(x).T / 12**0.5).masked_fill(~linked, -torch.inf)
            others = logits.softmax(1) @ layer.value(x)
        x = (layer.own(x) + others).relu()
    assert_same(field.whole_output(sf.Cloud(STATES[0]))[0], field.output(x))


@pytest.mark.extended
@pytest.mark.parametrize("neighbours", [3, 20])
@pytest.mark.parametrize("model", ["graph-conv", "transformer-conv"])
def test_graph_networks_match_pytorch_geometric(model, neighbours):
    from torch_geometric.nn import GraphConv, TransformerConv

    kind, names = GraphConv, {"own": "lin_root", "others": "lin_rel"}
    if model == "transformer-conv":
        names = {"own": "lin_skip"} | {name: f"lin_{name}" for name in ("query", "key", "value")}
        kind = TransformerConv
    field = field_of(model, neighbours=neighbours)
    x = field.tokens(sf.Cloud(STATES[0]))[0]
    edges = nearest_graph(x, neighbours).nonzero().T.flip(0)
    for layer in field.layers:
        peer = kind(x.shape[1], 12)
        for ours, theirs in names.items():
            getattr(peer, theirs).load_state_dict(getattr(layer, ours).state_dict())
        x = peer(x, edges).relu()
    assert_same(field.whole_output(sf.Cloud(STATES[0]))[0], field.output(x))


@pytest.mark.parametrize("model", ["mlp", "basis"])
def test_a_model_of_one_count_takes_padding_and_refuses_all_else(model):
    field = field_of(model, particles=7)
    padded = np.insert(STATES, 2, np.nan, axis=1)
    found = field(0.0, sf.Cloud(padded, np.isfinite(padded[..., 0])))
    assert_same(np.delete(found.numpy(), 2, axis=1), field(0.0, sf.Cloud(STATES)))
    for arguments, words in (
        ([sf.Cloud(STATES[:, :5])], "a cloud of 5"),
        ([sf.Cloud(STATES[0], np.arange(7) + 1)], "unequal weights"),
        ([sf.Cloud(STATES), sf.Cloud(STATES)], "probes"),
    ):
        with pytest.raises(sf.InputError, match=f"tied to the 7 particles.*{words}"):
            field(0.0, *arguments)


@pytest.mark.parametrize("design", [{}, {"pairwise": True, "gradient": True, "order": 1}])
def test_linear_attention_under_translation_ignores_where_the_group_is(design):
    field = random_field(model="linear-attention", symmetry="translation", **design)
    states = STATES[..., : 2 * field.order]
    far = states + [5e6, -3e6, 0, 0][: 2 * field.order]
    assert_same(field(0.0, sf.Cloud(far)), field(0.0, sf.Cloud(states)))


def test_linear_attention_does_work_in_proportion_to_the_particles():
    field, counted = field_of("linear-attention"), []
    for module in field.modules():
        if type(module).__name__ == "Dense":
            module.register_forward_hook(lambda _, __, out: counted.append(out.numel()))
    work = []
    for size in (3000, 30_000):
        counted.clear()
        field(0.0, sf.Cloud(np.random.default_rng(0).normal(size=(size, 4))))
        work.append(sum(counted))
    assert work[1] == 10 * work[0]


def test_the_gradient_form_has_a_symmetric_jacobian():
    field = random_field(model="linear-attention", order=1, pairwise=True, gradient=True)
    start = torch.tensor(STATES[0, :, :2]).flatten()
    jacobian = torch.autograd.functional.jacobian(
        lambda flat: field(0.0, sf.Cloud(flat.view(7, 2))).flatten(), start
    )
    assert_same(jacobian, jacobian.T)


def test_the_splines_are_scipys_and_keep_their_last_value():
    splines, coefficients = Splines(9), torch.tensor(STATES.ravel()[None, :9])
    splines.span(nearest=1.0, farthest=6.0)
    distances = torch.linspace(0, 8, 50, dtype=torch.float64)
    place = 6 * np.log1p(distances.clamp_max(6).numpy() / 0.3) / np.log1p(20)
    expected = BSpline(np.arange(-3, 10), coefficients[0], 3)(place)
    assert_allclose(splines(coefficients, distances)[0], expected)
    assert_allclose(
        splines.sums(distances, distances) @ coefficients[0], expected @ distances.numpy()
    )
