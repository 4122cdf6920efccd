"""Fits with memory, on walkers whose law is known: they keep turning, and now and then dart."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from scipy.signal import lfilter
from scipy.stats import kurtosis, ortho_group

import swarmfield as sf
from swarmfield.core import describe
from swarmfield.core.progress import Monitor
from swarmfield.data.memory import with_memory
from swarmfield.models.memory_transformer import COMPONENTS
from swarmfield.training import nudging
from swarmfield.training.budget import Allowance
from swarmfield.training.nudging import Nudging
from swarmfield.training.preparation import prepare_data
from tests.samples import flock_table, noisy_table

KEPT, DRAG, PULL = 0.7, 0.1, 0.02
CALM, DART, DARTING = 0.02, 0.12, 0.15  # the two sizes of kick, and the share of large ones
FLAGS = {"symmetry": "euclidean", "horizon": 3, "quiet": True}


def drift(x, v, last):
    return KEPT * last - DRAG * v + PULL * (x.mean(axis=-2, keepdims=True) - x)


def walks(trials=30, frames=60, particles=5, d=2, seed=0):
    """(trials, frames, particles, d)"""
    rng = np.random.default_rng(seed)
    x, v, change = rng.normal(0, [[[[1]]], [[[0.2]]], [[[0]]]], (3, trials, particles, d))
    path = []
    for _ in range(frames + 20):
        sizes = np.where(rng.random((trials, particles, 1)) < DARTING, DART, CALM)
        change = drift(x, v, change) + sizes * rng.normal(size=x.shape)
        v = v + change
        path.append(x := x + v)
    return np.stack(path[20:], axis=1)


def cloud_of(path):
    """At the last frame."""
    states = np.concatenate([path[:, -1], path[:, -1] - path[:, -2]], axis=-1)
    memory = np.diff(path, 2, axis=1)[:, ::-1].swapaxes(1, 2)
    return sf.Cloud(states, columns={"memory": torch.tensor(memory.copy())})


@pytest.fixture(scope="module")
def model():
    return sf.fit(sf.read(walks(), fps=1), steps=400, **FLAGS)


@pytest.fixture(scope="module")
def fresh():
    return walks(trials=200, frames=12, seed=1)


def test_memory_is_chosen_and_the_forecast_is_honest(model):
    assert describe(model).memory > 0
    assert model.scores.skill > 0.3 and model.scores.interaction == "detected"
    assert model.scores.coverage == pytest.approx(0.9, abs=0.05)


@pytest.mark.parametrize("table", [flock_table, noisy_table])
def test_a_closed_law_is_given_no_memory(table):
    flags = {"neighbours": "all", "symmetry": "euclidean", "quiet": True}
    assert describe(sf.fit(table(), steps=5, **flags)).memory == 0


def test_the_mean_step_is_the_true_drift(model, fresh):
    cloud = cloud_of(fresh)
    true = drift(*np.split(cloud.states.numpy(), 2, -1), cloud.columns["memory"][:, :, 0].numpy())
    assert np.linalg.norm(model(0.0, cloud).numpy() - true) < 0.2 * np.linalg.norm(true)


def test_the_steps_are_likelier_than_under_the_best_gaussian(model, fresh):
    change = torch.tensor(np.diff(fresh, 2, axis=1)[:, -1])
    variance = DARTING * DART**2 + (1 - DARTING) * CALM**2
    gaussian = -np.log(2 * np.pi * np.e * variance)
    assert model.log_prob(0.0, cloud_of(fresh[:, :-1]), change).mean() > gaussian + 0.5


def test_the_density_sums_to_one_and_draws_follow_it(model, fresh):
    axis = torch.linspace(-0.8, 0.8, 121, dtype=torch.float64)
    grid = torch.cartesian_prod(axis, axis)
    copies = cloud_of(fresh[:1].repeat(len(grid), axis=0))
    density = model.log_prob(0.0, copies, grid[:, None].expand(-1, 5, -1))[:, 0].exp()
    mass = (density * (axis[1] - axis[0]) ** 2).numpy()
    assert mass.sum() == pytest.approx(1, abs=0.01)

    draws, mean = model.sample(0.0, copies, seed=0)[:, 0].numpy(), mass @ grid.numpy()
    assert_allclose(draws.mean(axis=0), mean, atol=0.002)
    assert_allclose(draws.var(axis=0), mass @ (grid.numpy() - mean) ** 2, rtol=0.1)
    assert (kurtosis(draws) > 2).all()


@pytest.mark.parametrize("d", [1, 2, 3])
def test_the_law_turns_reflects_and_moves_with_the_group_in_any_order(d):
    model = sf.fit(sf.read(walks(8, 20, d=d), fps=1), memory=3, steps=15, **FLAGS)
    model.field.corrections.fill_(0.1)
    path, order = walks(4, 8, d=d, seed=1), [3, 0, 4, 1, 2]
    turn = ortho_group.rvs(d, random_state=0) if d > 1 else np.ones((1, 1))
    turn[0] *= -np.sign(np.linalg.det(turn))
    moved = model(0.0, cloud_of(path[:, :, order] @ turn + 7))
    assert_allclose(moved, model(0.0, cloud_of(path)).numpy()[:, order] @ turn, atol=1e-5)


def test_other_units_give_the_same_forecast():
    def forecast(length, time):
        tracks = sf.read(walks(8, 20) * length, fps=1 / time)
        model = sf.fit(tracks, memory=3, steps=15, **FLAGS | {"horizon": 3 * time})
        future = sf.forecast(model, tracks, until=2 * time, every=time, quiet=True)
        return future[["x", "y"]].to_numpy() / length

    assert_allclose(forecast(1000, 0.04), forecast(1, 1), atol=2e-3)


def test_a_bare_state_is_a_particle_whose_past_is_unknown(model, fresh):
    cloud = cloud_of(fresh[:3])
    unknown = sf.Cloud(cloud.states, columns={"memory": cloud.columns["memory"] * np.nan})
    bare = model(0.0, sf.Cloud(cloud.states))
    assert_allclose(bare, model(0.0, unknown), atol=1e-7)
    assert (bare - model(0.0, cloud)).abs().max() > 0.02


def test_a_long_run_keeps_the_speeds_and_the_size_of_the_group(model):
    def sizes(path):
        return np.diff(path, axis=1).std(), (path - path.mean(axis=2, keepdims=True)).std()

    start = sf.read(recorded := walks(seed=2), fps=1)
    run = sf.simulate(model, start, until=199, every=1, seed=0, quiet=True)
    simulated = run.positions.reshape(30, 200, 5, 2)[:, 100:]
    assert_allclose(sizes(simulated), sizes(recorded), rtol=0.25)


def test_a_run_of_fast_walkers_is_as_smooth_as_their_recording():
    rng = np.random.default_rng(0)
    changes = lfilter([1], [1, -KEPT], rng.normal(0, CALM, (30, 60, 5, 2)), axis=1)
    tracks = sf.read((rng.normal(size=(30, 1, 5, 2)) + changes.cumsum(1)).cumsum(1), fps=1)
    model = sf.fit(tracks, memory=4, steps=400, **FLAGS)
    run = sf.simulate(model, tracks, until=40, every=1, quiet=True).positions.reshape(30, -1, 5, 2)
    simulated = np.diff(run[:, 20:], 2, axis=1)
    assert np.abs(simulated).mean() == pytest.approx(np.abs(changes).mean(), rel=0.15)


def test_a_saved_model_draws_the_same_runs(model, tmp_path):
    model.save(tmp_path / "a.model")
    runs = [sf.simulate(m, until=5, every=1, seed=3) for m in (model, tmp_path / "a.model")]
    assert_allclose(runs[0].positions, runs[1].positions, rtol=0)


def test_it_can_be_fitted_further(model):
    further = sf.fit(sf.read(walks(seed=3), fps=1), model=model, steps=10, quiet=True)
    assert describe(further).memory == describe(model).memory
    assert further.scores.skill > 0.3


def test_a_rollout_has_gradients_through_the_memory(model, fresh):
    cloud = cloud_of(fresh[:2])
    memory = cloud.columns["memory"].requires_grad_()
    sf.rollout(model, cloud, until=3, every=3, seed=0).sum().backward()
    assert memory.grad[:, :, 0].abs().min() > 0


def test_a_lone_particle_is_fitted_without_neighbours():
    model = sf.fit(sf.read(walks(particles=1), fps=1), memory=2, steps=150, **FLAGS)
    assert model.scores.skill > 0.3 and model.scores.interaction != "detected"


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ({"memory": -1}, "Give auto, or 0 to 256"),
        ({"memory": 2.5}, "Give auto, or 0 to 256"),
        ({"memory": 4, "order": 1}, "does not go with `order=1`"),
        ({"memory": 4, "model": "pair-kernel"}, "does not go with the model pair-kernel"),
        ({"memory": 4, "data": "smooth"}, "does not go with `data='smooth'`"),
    ],
)
def test_memory_that_cannot_be_had_is_refused(flags, words):
    with pytest.raises(sf.InputError, match=words):
        sf.fit(sf.read(walks(8, 20), fps=1), **flags)


def test_its_step_cannot_be_changed(model):
    with pytest.raises(sf.InputError, match="takes steps of 1 and no others"):
        model.step = 0.5


def test_the_shortest_fit_is_already_the_regression_on_its_own_past():
    rng = np.random.default_rng(0)
    still = rng.normal(size=(10, 2)) + rng.normal(0, 0.01, (300, 10, 2))
    scores = sf.fit(sf.read(still, fps=1), memory=8, steps=1, **FLAGS).scores
    assert scores.mse < 1.6 * 2 * 0.01**2  # constant velocity has 26 times that variance


def test_the_expected_path_of_runs_and_tumbles_is_their_mean_and_not_the_likeliest():
    rng, leads = np.random.default_rng(0), np.arange(1, 7)
    turns = rng.uniform(0, 2 * np.pi, (60, 80, 3)) * (rng.random((60, 80, 3)) < 0.08)
    steps = np.stack([np.cos(turns.cumsum(axis=1)), np.sin(turns.cumsum(axis=1))], axis=-1)
    tracks = sf.read(x := steps.cumsum(axis=1) + rng.normal(0, 0.01, steps.shape), fps=1)
    model = sf.fit(tracks, memory=2, steps=250, **FLAGS | {"horizon": 6})
    future = sf.forecast(model, tracks, until=6, every=6, quiet=True)[["x", "y"]].to_numpy()
    ahead = ((future.reshape(60, 3, 2) - x[:, -1]) * steps[:, -1]).sum(axis=-1).mean()
    assert ahead == pytest.approx((0.92**leads).sum(), abs=0.3)  # most go straight on, for 6


def nudged(field, tracks):
    motion = with_memory(prepare_data(tracks, 2, 3, 0).training.motion, 1, 8)
    return Nudging(field, motion).mean_nudge(Allowance(), Monitor(shown=False), seed=0)


@pytest.mark.parametrize("steady", [False, True])
def test_nudging_undoes_a_bias_that_would_change_the_speed_of_a_long_run(
    model, steady, monkeypatch
):
    if steady:  # the statistics of five particles vary too much to pass for it
        monkeypatch.setattr(nudging, "_STEADY", np.inf)
    tracks, field = sf.read(recorded := walks(), fps=1), model.field.rebuilt()
    field.noise = model.noise
    with torch.no_grad():
        along_the_heading = slice(COMPONENTS, 3 * COMPONENTS, 2)
        field.outputs.weight[along_the_heading, -1] += 0.25

    def speed_over_the_recorded():
        run = sf.simulate(field, tracks, until=99, every=1, seed=0, quiet=True)
        both = (run.velocities[run.time > 30], np.diff(recorded, axis=1))
        return np.divide(*(np.linalg.norm(each, axis=-1).mean() for each in both))

    assert speed_over_the_recorded() > 1.2
    *_, drag = nudge = nudged(field, tracks)
    assert (drag > 0) == steady
    field.corrections.copy_(torch.from_numpy(nudge))
    assert speed_over_the_recorded() == pytest.approx(1, abs=0.05)


def test_a_law_that_nudging_cannot_hold_together_is_left_as_it_is(model):
    scattering = model.field.rebuilt(neighbours=4)  # it no longer feels where the group's centre is
    scattering.noise = model.noise
    assert not nudged(scattering, sf.read(walks(1, 150, 600), fps=1)).any()


def test_a_crowd_that_passes_through_is_not_nudged(model):
    table = sf.read(walks(1, 200, 20), fps=1).to_pandas()
    table["id"] += 100 * (table.time // 15).astype(int)
    assert not Nudging(model.field, prepare_data(sf.read(table), 2, 3, 0).training.motion).possible
