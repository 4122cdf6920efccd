"""Fits of a known system's parameters, and of a user's own Field or module."""

import json
import math

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose
from scipy.integrate import solve_ivp
from torch import nn

import swarmfield as sf
from swarmfield.cli import main


def recording(rate, runs=10, particles=6, order=1, until=2.0, every=0.1):
    """By SciPy, from `rate(t, x)` or `rate(t, x, v)` for arrays (particles, 2)."""
    rng, times, tables = np.random.default_rng(0), np.arange(0, until + 1e-9, every), []

    def derivative(t, flat):
        parts = flat.reshape(order, particles, 2)
        return np.ravel([*parts[1:], rate(t, *parts)])

    for run in range(runs):
        start = rng.random(order * particles * 2)
        solved = solve_ivp(derivative, (0, times[-1]), start, t_eval=times, rtol=1e-11, atol=1e-12)
        states = solved.y.T.reshape(len(times), order, particles, 2).transpose(0, 2, 1, 3)
        table = pd.DataFrame(
            states.reshape(-1, 2 * order), columns=["x", "y", "vx", "vy"][: 2 * order]
        )
        ids = np.tile(range(particles), len(times))
        tables.append(table.assign(trial=run, time=times.repeat(particles), id=ids))
    return pd.concat(tables)


def flocking(t, x, v):
    influence = 1.7 / (1 + np.square(x - x[:, None]).sum(-1, keepdims=True)) ** 0.4
    return (influence * (v - v[:, None])).mean(1)


FLOCK = recording(flocking, order=2)
GATHERING = recording(lambda t, x: 0.8 * (x.mean(0) - x))


def offsets(cloud, at):
    return (cloud.weights[..., None] * cloud.states).sum(1, keepdim=True) - at.states


class Spring(nn.Module):
    def __init__(self):
        super().__init__()
        self.k = nn.Parameter(torch.tensor(0.1))

    def forward(self, t, cloud, at):
        return self.k * offsets(cloud, at)


class Energy(Spring):
    def forward(self, t, cloud, at):
        energy = self.k * offsets(cloud, at).square().sum() / 2
        return -torch.autograd.grad(energy, at.states, create_graph=True)[0]


class Network(nn.Module):
    def __init__(self, *sizes):
        super().__init__()
        torch.manual_seed(0)
        hidden = [part for size in sizes for part in (nn.Linear(2, size), nn.Tanh())]
        self.layers = nn.Sequential(*hidden, nn.Linear(sizes[-1] if sizes else 2, 2))

    def forward(self, t, cloud, at):
        return self.layers(offsets(cloud, at))


class EnergyNetwork(Network):
    def forward(self, t, cloud, at):
        energy = super().forward(t, cloud, at).sum() + offsets(cloud, at).square().sum() / 4
        return -torch.autograd.grad(energy, at.states, create_graph=True)[0]


class Subclass(sf.Field):
    order = 1

    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(2, 2, bias=False)

    def prepare(self, t, cloud):
        mean = cloud.states.mean(1, keepdim=True)
        return lambda queries, members: self.layer(mean - queries.states)


def holds(model, **truth):
    found = model.summary()["parameters"]
    assert list(found) == list(truth)
    return all(e["interval"][0] <= truth[name] <= e["interval"][1] for name, e in found.items())


def test_the_command_estimates_a_system_and_saves_it(tmp_path, capsys):
    FLOCK.to_csv(tmp_path / "a.csv", index=False)
    words = f"fit {tmp_path}/a.csv --model cucker-smale --set s=1 --out {tmp_path}/m --json"
    with pytest.raises(SystemExit, match=r"^0$"):
        main(words.split())
    found = json.loads(capsys.readouterr().out)["parameters"]
    assert found["H"]["value"] == pytest.approx(1.7, abs=1e-3)
    assert found["b"]["value"] == pytest.approx(0.4, abs=1e-3)
    model = sf.load(tmp_path / "m")
    assert model.summary()["parameters"] == found
    assert holds(model, H=1.7, b=0.4)
    assert np.ptp(found["H"]["interval"]) < 0.01
    true = sf.predict(sf.system("cucker-smale", H=1.7, b=0.4), FLOCK)
    assert_allclose(sf.predict(model, FLOCK).ax, true.ax, atol=1e-3)
    assert len(sf.simulate(model, until=1, every=1, particles=50, periodic="3,3")) == 100


@pytest.mark.parametrize(("length", "time"), [(1, 1), (300, 30), (1e-5, 60)])
def test_estimates_from_positions_alone_follow_the_units(length, time):
    table = FLOCK.drop(columns=["vx", "vy"])
    table = table.assign(x=table.x * length, y=table.y * length, time=table.time * time)
    model = sf.fit(table, model="cucker-smale", quiet=True)
    assert holds(model, H=1.7 * length**0.8 / time, s=length, b=0.4)
    assert model.summary()["parameters"]["b"]["value"] == pytest.approx(0.4, abs=0.005)


def test_noisy_data_gives_the_noise_and_an_interval_of_the_right_width():
    """x' = k (mean - x) + s dW, whose likelihood gives k a variance of 2 k / (axes x time)."""
    rng, x, frames = np.random.default_rng(0), np.zeros((12, 8, 2)), []
    for _ in range(1500):
        x = x + 0.01 * 0.8 * (x.mean(1, keepdims=True) - x) + 0.03 * rng.normal(size=x.shape)
        frames.append(x)
    tracks = sf.read(np.stack(frames[::5], axis=1), fps=20)
    model = sf.fit(tracks, model=sf.CallableField(Spring(), order=1), seconds=20, quiet=True)
    assert holds(model, k=0.8)
    least = 2 * 1.96 * math.sqrt(2 * 0.8 / (12 * 7 * 2 * 15))
    assert least < np.ptp(model.summary()["parameters"]["k"]["interval"]) < 5 * least
    assert model.noise == pytest.approx(0.3, rel=0.1)


@pytest.mark.parametrize(
    "make",
    [Spring, Energy, Network, lambda: Network(16), Subclass, lambda: Spring().forward],
    ids=["a number", "autograd", "a float32 layer", "a network", "a subclass", "a method"],
)
def test_a_law_of_ones_own_is_learned_in_place_to_a_percent(make):
    law = make()
    field = law if isinstance(law, sf.Field) else sf.CallableField(law, order=1)
    model = sf.fit(GATHERING, model=field, steps=800, quiet=True)
    cloud = sf.Cloud(np.random.default_rng(1).random((20, 6, 2)))
    true = 0.8 * (cloud.states.mean(1, keepdim=True) - cloud.states)
    for fitted in (model, field):
        assert (fitted(0.0, cloud) - true).norm() < 0.01 * true.norm()
    assert all(weight.requires_grad for weight in field.parameters())
    assert model.scores.skill > 0.999


def test_a_network_of_the_energy_is_trained_through_its_own_gradient():
    field = sf.CallableField(EnergyNetwork(16), order=1)
    assert sf.fit(GATHERING, model=field, steps=400, quiet=True).scores.skill > 0.999


def test_a_law_that_calls_autograd_runs_everywhere_and_passes_gradients_on():
    law = Energy()
    field, start = sf.CallableField(law, order=1), torch.tensor([[0.0], [2.0]]).double()
    gap = 2 * math.exp(-0.1)
    run = sf.simulate(field, sf.Cloud(start), until=1, every=1)
    assert np.ptp(run.positions[2:]) == pytest.approx(gap)
    assert_allclose(sf.predict(field, sf.Cloud(start)).vx, [0.1, -0.1], rtol=1e-6)
    sf.rollout(field, start.requires_grad_(), until=1, every=1)[-1].diff(dim=1).sum().backward()
    assert_allclose([law.k.grad, *start.grad.flatten()], [-gap, -gap / 2, gap / 2], rtol=1e-5)


def test_a_law_that_depends_on_time_meets_each_frame_at_its_own_time():
    class Tide(Spring):
        def __init__(self):
            super().__init__()
            self.tide = nn.Parameter(torch.zeros(2))

        def forward(self, t, cloud, at):
            return super().forward(t, cloud, at) + self.tide * math.sin(t)

    table = recording(lambda t, x: 0.8 * (x.mean(0) - x) + np.array([0.5, -1]) * np.sin(t))
    model = sf.fit(table, model=sf.CallableField(Tide(), order=1), quiet=True)
    assert holds(model, **{"k": 0.8, "tide[0]": 0.5, "tide[1]": -1})
    assert model.scores.skill > 0.9999


def test_parameters_that_the_data_cannot_tell_apart_get_no_interval(caplog):
    class Product(Spring):
        def __init__(self):
            super().__init__()
            self.again = nn.Parameter(torch.tensor(2.0))
            self.drift = nn.Parameter(torch.tensor(1.0))

        def forward(self, t, cloud, at):
            return self.again * super().forward(t, cloud, at) + self.drift

    found = sf.fit(GATHERING, model=sf.CallableField(Product(), order=1), quiet=True).summary()
    assert [bool(each["interval"]) for each in found["parameters"].values()] == [False, False, True]
    assert "does not determine k, again" in caplog.text


def test_a_model_is_trained_further_as_a_copy(flock_model):
    before = [weight.clone() for weight in flock_model.parameters()]
    tuned = sf.fit(FLOCK, model=flock_model, steps=200, quiet=True)
    assert tuned.scores.mse < sf.evaluate(flock_model, FLOCK).mse / 10
    assert all(map(torch.equal, before, flock_model.parameters()))


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"model": "cucker-smale", "set": {"q": 1}}, "Choose from: H, s, b"),
        ({"model": "cucker-smale", "set": {"H": 1, "s": 1, "b": 1}}, "no parameter left"),
        ({"model": "cucker-smale", "order": 1}, "of order 2"),
        ({"model": "cucker-smale", "width": 8}, "no `width`"),
        ({"model": "cucker-smale", "neighbours": 3}, "Drop `neighbours`"),
        ({"model": "swirl"}, "2 dimensions"),
        ({"set": {"H": 1}}, "known system"),
        ({"model": Spring()}, "CallableField"),
        ({"model": sf.CallableField(lambda t, cloud, at: at.states, order=1)}, "no parameter"),
        ({"model": sf.CallableField(Spring(), order=1)}, "holds no code"),
    ],
)
def test_bad_input_is_refused_and_leaves_nothing(options, words, tmp_path):
    out = None if words == "no parameter" else tmp_path / "a"
    with pytest.raises(sf.InputError, match=words):
        sf.fit(FLOCK, out=out, quiet=True, **options)
    assert not list(tmp_path.iterdir())


def test_a_term_in_time_is_found_although_it_vanishes_at_the_start():
    class Fading(Spring):
        def forward(self, t, cloud, at):
            x, v = at.states.chunk(2, dim=-1)
            return -x - self.k * math.exp(-t) * v

    truth = Fading()
    truth.k.data.fill_(0.5)
    at_rest = sf.Cloud(np.random.default_rng(0).random((10, 3, 2)) * [1, 0])
    runs = sf.simulate(sf.CallableField(truth, order=2), at_rest, until=2, every=0.1)
    assert holds(sf.fit(runs, model=sf.CallableField(Fading(), order=2), quiet=True), k=0.5)


def test_a_law_that_would_give_a_wrong_estimate_is_refused():
    uneven = GATHERING[(GATHERING.id > 0) | (GATHERING.trial % 2 == 0)]
    with pytest.raises(sf.InputError, match="counts the padding"):
        sf.fit(uneven, model=Subclass(), quiet=True)
    unused = Network(16)
    unused.spare = nn.Parameter(torch.ones(200))
    with pytest.raises(sf.InputError, match="No gradient reaches spare"):
        sf.fit(GATHERING, model=sf.CallableField(unused, order=1), quiet=True)


def test_fitting_a_system_again_keeps_fixed_what_was_fixed():
    first = sf.fit(FLOCK, model="cucker-smale", set={"s": 1, "b": 0.4}, quiet=True)
    assert holds(sf.fit(FLOCK, model=first, quiet=True), H=1.7)
