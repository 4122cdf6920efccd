import json
from dataclasses import replace

import numpy as np
import pytest
import sympy
import torch

import swarmfield as sf
from benchmarks import truths
from swarmfield.analysis.formulas.forms import SHAPES, Factor, Form, letters_of
from swarmfield.cli import main
from swarmfield.core import describe
from swarmfield.models import MODELS, ModelConfig, Scales, build
from swarmfield.models.record import Resampling
from tests.samples import flock_table

R = sympy.Symbol("r")


def scattered(d=2, order=2, size=1.0, clouds=60, particles=6):
    x, v = np.random.default_rng(0).normal(0, size, (2, clouds, 1, particles, d))
    return truths.table(x, v if order == 2 else None)


def as_field(law, order=2, **attributes):
    """For a law in NumPy, of positions and at order 2 velocities."""

    def evaluate(t, cloud, at):
        values = law(*np.split(cloud.states.numpy(), order, axis=-1))
        same = (at.states[:, :, None] == cloud.states[:, None]).all(-1).double()
        return same @ torch.tensor(values)

    field = sf.CallableField(evaluate, order=order, autonomous=True)
    for name, value in attributes.items():
        setattr(field, name, value)
    return field


def pair_law(pull):
    def law(x):
        r = np.sqrt(truths.squared_distances(x))
        return (pull(np.where(r > 0, r, 1.0)) * truths.differences(x)).mean(-2)

    return as_field(law, order=1)


def function(text):
    return sympy.lambdify(R, sympy.sympify(text))


def written(terms, **entries):
    config = {"order": 2, "dimension": 2, "scales": Scales.of_one(2, 2)} | entries
    return build(ModelConfig(model="formula", terms=tuple(terms.items()), **config))


@pytest.fixture(scope="module")
def flock():
    return sf.formula(sf.system("cucker-smale", noise=0.1), flock_table(runs=8), quiet=True)


def test_a_fitted_flock_gives_its_law(flock_model):
    found = sf.formula(flock_model, flock_table(), quiet=True)
    r = np.linspace(0, 1.5, 50)
    assert found.formula["attraction"] == "0"
    assert function(found.formula["alignment"])(r) == pytest.approx(1 / (1 + r**2), abs=0.005)
    assert sympy.count_ops(found.formula["alignment"]) <= 6
    assert found.fits
    assert 0 < found.relative_error < 0.02
    assert flock_model.scores.skill > 0.9
    assert found.model.scores.skill is None


@pytest.mark.parametrize(
    ("pull", "size", "d"),
    [
        (lambda r: 0.7 * np.exp(-(r**2) / 9e4) - 3 * np.exp(-(r**2) / 4e3), 200, 3),
        (lambda r: 2 - 3e-6 / r**2, 1e-3, 2),
        (lambda r: (1 + r**2 / 0.3) ** -0.35, 1, 1),
    ],
)
def test_other_laws_are_found_in_any_unit_and_dimension(pull, size, d):
    found = sf.formula(pair_law(pull), scattered(d, 1, size), quiet=True)
    r = size * np.linspace(0.2, 4, 30)
    assert function(found.formula["attraction"])(r) == pytest.approx(pull(r), rel=2e-3, abs=1e-3)
    assert found.formula["alignment"] == "0"
    assert sympy.count_ops(found.formula["attraction"]) <= 12
    numbers = {name: each.value for name, each in found.coefficients.items()}
    filled = sympy.sympify(found.forms["attraction"]).subs(numbers)
    assert function(filled)(r) == pytest.approx(function(found.formula["attraction"])(r))


def test_a_small_ripple_in_a_law_that_is_not_quite_pairwise_is_not_chased():
    smooth = pair_law(lambda r: np.exp(-r / 2) * (1 + 0.02 * np.sin(5 * r)))

    def law(t, cloud, at):
        return smooth(t, cloud, at) + 0.01 * (50 * at.states.flip(-1)).sin()

    found = sf.formula(sf.CallableField(law, order=1), scattered(order=1), quiet=True)
    assert found.formula == {"attraction": "exp(-r/2)", "alignment": "0"}
    assert 0.02 < found.relative_error < 0.1


def test_propulsion_and_a_force_of_position_are_found():
    def law(x, v):
        return truths.current(x, v) + (2 - np.square(v).sum(-1, keepdims=True)) * v

    found = sf.formula(as_field(law), scattered(), quiet=True)
    expected = {"attraction": "0", "alignment": "0", "propulsion": "1 - speed**2"}
    expected |= {"force along x": "-1.5*x - y", "force along y": "x - 1.5*y"}
    assert found.formula == expected
    assert describe(found.model).fitted_on.invariant == (False, False)


def test_normalised_weights_are_found():
    found = sf.formula(as_field(truths.normalised), scattered(size=0.3), quiet=True)
    assert found.formula["alignment"] == found.formula["alignment denominator"]
    assert found.formula["alignment"] == "exp(-r**2/0.18)"
    assert found.relative_error < 1e-6


def test_a_sum_within_a_radius_in_a_periodic_box_is_kept():
    x, v = 6 * np.random.default_rng(0).random((2, 20, 1, 40, 2))
    tracks = sf.read(truths.table(x, v), periodic=[6, 6])
    law = as_field(truths.soft_discs, space=tracks.space, radius=1.0, pooling="sum")
    found, r = sf.formula(law, tracks, quiet=True), np.linspace(0.1, 0.95, 9)
    assert function(found.formula["attraction"])(r) == pytest.approx(-8 * (1 - r) ** 2, abs=1e-3)
    assert function(found.formula["alignment"])(r) == pytest.approx((1 - r) ** 2, abs=1e-3)
    assert found.relative_error < 1e-4


def test_a_wall_is_found():
    def law(x):
        r = np.linalg.norm(x, axis=-1, keepdims=True)
        return -3 * np.exp((r - 1) / 0.2) * x / r

    tracks = sf.read(scattered(order=1, size=0.2), arena="circle:0,0,1")
    found = sf.formula(as_field(law, 1, space=tracks.space), tracks, quiet=True)
    assert found.formula == {"attraction": "0", "alignment": "0", "wall": "3*exp(-depth/0.2)"}


def test_each_pair_of_kinds_has_a_term_and_a_driven_neighbour_counts_whole(tmp_path):
    terms = {"attraction of 'a $b' to 'a $b'": "0.5", "attraction of 'a $b' to dog": "-2/r"}
    law = written(terms, order=1, kinds=("a $b", "dog"), driven=("dog",))
    cloud = sf.Cloud([[0.0, 0], [2, 0], [0, 5]], kinds=[0, 0, 1])
    assert law(0.0, cloud)[0, [0, 2]].tolist() == [[0.5, -2], [0, 0]]
    table = scattered(order=1)
    table["kind"] = np.where(table.id == 0, "dog", "a $b")
    found = sf.formula(law, table, out=tmp_path / "f", quiet=True)
    assert {name: text for name, text in found.formula.items() if text != "0"} == terms
    assert list(found.errors_by_kind) == ["a $b"]
    assert torch.equal(sf.load(tmp_path / "f")(0.0, cloud), law(0.0, cloud))


def test_a_law_that_no_formula_fits_is_said_to_be_one():
    def law(x):  # the pull, and as much again at right angles, which no term can give
        pull = truths.differences(x).mean(-2)
        return pull + pull[..., ::-1] * (-1, 1)

    field = as_field(law, order=1)
    table = scattered(order=1, clouds=400)
    table[["x", "y"]] += np.random.default_rng(1).normal(0, 30, (400, 2)).repeat(6, axis=0)
    found = sf.formula(field, table, quiet=True)
    assert found.formula == {"attraction": "1", "alignment": "0"}
    assert found.relative_error == pytest.approx(0.5**0.5)
    assert not found.to_dict()["fits"]
    assert "No short formula fits" in str(found)


def test_a_law_of_no_force_is_zero():
    found = sf.formula(as_field(lambda x, v: 0 * v), scattered(), quiet=True)
    assert (set(found.formula.values()), found.relative_error) == ({"0"}, 0)


def test_members_give_intervals_and_are_kept(flock):
    members = tuple(sf.system("cucker-smale", H=h) for h in (0.9, 1.1, 0.9, 1.1))
    resampling = Resampling("trials", 9, (1, 2, 3, 4))
    record = replace(flock.model.record, resampling=resampling)
    model = sf.Model(replace(flock.model.parts, members=members, record=record))
    found = sf.formula(model, flock_table(runs=8), quiet=True)
    assert found.forms["alignment"] == "c1/(1 + r**2/c2)"
    expected = resampling.interval(np.array(1.0), np.array([0.9, 1.1, 0.9, 1.1]))
    assert found.coefficients["c1"].interval == pytest.approx(expected, abs=1e-4)
    assert found.coefficients["c2"].interval == pytest.approx((1, 1), abs=1e-4)
    cloud = sf.Cloud(np.random.default_rng(0).random((5, 4)))
    for kept, member in zip(found.model.parts.members, members, strict=True):
        assert torch.allclose(kept(0.0, cloud), member(0.0, cloud), atol=1e-5)


def test_the_saved_formula_runs_like_any_model(flock, tmp_path):
    flock.model.save(tmp_path / "f")
    model, table = sf.load(tmp_path / "f"), flock_table(runs=2, seed=1)
    assert model.noise == 0.1
    assert "1/(1 + r**2)" in str(model)
    assert sf.evaluate(model, table).skill > 0.99
    start = table[table.time == 0]
    run = sf.simulate(model, start, until=3, every=0.1, no_noise=True, quiet=True)
    assert run.positions == pytest.approx(table[["x", "y"]].to_numpy(), abs=1e-6)
    assert "formula" not in MODELS
    assert (
        len(sf.simulate(model, until=0.2, every=0.1, particles=4, periodic=[3, 3], quiet=True))
        == 12
    )


def test_a_singular_formula_and_its_gradient_are_finite_where_particles_meet():
    law = written({"attraction": "r**(-8) - r**(-14)", "alignment": "exp(-r)"})
    met = sf.Cloud([[0.0, 0, 0, 0], [0, 0, 2, 0]])
    assert law(0.0, met).tolist() == [[[1, 0], [-1, 0]]]
    states = torch.tensor([[0.0, 0, 0, 1], [1.1, 0.3, 2, 0]], dtype=torch.float64)
    assert torch.autograd.gradcheck(lambda z: law(0.0, sf.Cloud(z)), states.requires_grad_())


@pytest.mark.parametrize("shape", SHAPES)
def test_the_text_of_a_form_means_what_the_search_computed(shape):
    values = {"L": 1 / 3, "A": 1.0, "M": -0.4, "P": -1.0, "Q": 0.7}
    factor = Factor(shape, tuple(values[letter] for letter in letters_of(shape)))
    form = Form(((factor,), (), (factor,)), (factor,), (-1.0, -2e-7, -1 / 3))
    r = np.array([0.1, 0.2, 1.5])
    assert [float(sympy.sympify(form.text()).subs(R, each)) for each in r] == pytest.approx(
        form.values(r), rel=1e-12
    )


@pytest.mark.parametrize(
    "term",
    [
        ["alignment", "print(r)"],
        ["alignment", "r.real"],
        ["alignment", "speed"],
        ["alignment", "exp(r, r)"],
        ["alignment", "9**9**9**9"],
        ["alignment", "-" * 3000 + "r"],
        ["alignment", "r +"],
        ["turning", "r"],
    ],
)
def test_stored_text_that_is_no_formula_is_damage(flock, term, tmp_path):
    flock.model.save(tmp_path / "f")
    stored = json.loads((path := tmp_path / "f" / "model.json").read_text())
    stored["field"]["terms"] = [term]
    path.write_text(json.dumps(stored))
    with pytest.raises(sf.InputError, match=r"damaged.*terms holds"):
        sf.load(tmp_path / "f")


def test_bad_input_is_refused_before_the_work(flock, tmp_path):
    flock.model.save(tmp_path / "f")
    with pytest.raises(sf.InputError, match="must not replace the model"):
        sf.formula(tmp_path / "f", "unread.csv", out=tmp_path / "f" / ".." / "f")
    with pytest.raises(sf.InputError, match="is a file"):
        sf.formula("cucker-smale", "unread.csv", out=tmp_path / "f" / "model.json")
    with pytest.raises(sf.InputError, match="Give a longer recording"):
        sf.formula("cucker-smale", scattered(clouds=2))
    with pytest.raises(sf.InputError, match="not finite"):
        sf.formula(as_field(lambda x, v: v * np.nan), scattered())


def test_the_command_prints_json_and_saves_a_model(tmp_path, capsys):
    scattered().to_csv(path := tmp_path / "a.csv", index=False)
    with pytest.raises(SystemExit, match=r"^0$"):
        main(["formula", "cucker-smale", str(path), "--out", str(tmp_path / "f"), "--json"])
    printed = json.loads(capsys.readouterr().out)
    assert printed["formula"] == {"attraction": "0", "alignment": "1/(1 + r**2)"}
    assert printed["latex"]["alignment"] == r"\frac{1}{r^{2} + 1}"
    assert printed["coefficients"]["c1"] == {"value": 1, "interval": None}
    assert printed["relative_error"] < 1e-9
    assert sf.load(tmp_path / "f").order == 2
