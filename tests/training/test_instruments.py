"""The pair law that is solved for on noisy data, against known laws."""

from dataclasses import replace

import numpy as np
import pytest
import torch

import swarmfield as sf
from benchmarks import truths
from benchmarks.simulated import field_error
from swarmfield.core import Monitor
from swarmfield.models import Settings
from swarmfield.training.checkpoint import Checkpoint
from swarmfield.training.drafting import draft
from swarmfield.training.kernels.instruments import instrumented
from swarmfield.training.kernels.radial import as_transformer
from swarmfield.training.loop import Trainer
from swarmfield.training.objectives.rollouts import Schedule
from swarmfield.training.preparation import prepare_data
from swarmfield.training.selection import Design
from tests.samples import noisy_states


def solved(positions, every, order=2, symmetry="euclidean"):
    """The pair kernel, and a transformer made from it."""
    data = prepare_data(sf.read(truths.table(positions, every=every)), order, 5 * every, seed=0)
    settings = Settings("transformer", order, None, 1, None, symmetry, "all", 0)
    design, trainer = Design(None, symmetry), Trainer(Monitor(shown=False), Checkpoint(), 0, None)
    kernel = draft(data, replace(settings, model="pair-kernel", width=24), design, True)
    own_terms = ["none", "propulsion", "full"]
    whole = np.zeros(data.training.motion.tracks.frame_count, int), [[0]]
    [kernel] = instrumented(kernel, data.training, data.schedule, own_terms, 4e6, trainer, *whole)
    network = as_transformer(kernel, draft(data, settings, design, True))
    return kernel.requires_grad_(False), network.requires_grad_(False)


@pytest.mark.parametrize("blur", [0.0, 0.01])
def test_neither_kicks_nor_tracking_errors_are_taken_for_a_force(blur):
    x, _ = noisy_states()
    kernel, _ = solved(x + np.random.default_rng(1).normal(0, blur, x.shape), 0.04)
    assert kernel.config.own_term == "none"
    x, v = (each[:, ::50] for each in noisy_states(seed=1))
    assert field_error(kernel, truths.cohesive, x, v) < 0.07


def test_a_current_is_put_in_the_own_term_and_not_in_the_interaction():
    x, v = noisy_states(truths.current)
    kernel, _ = solved(x, 0.04)
    x, v = x[:, ::50], v[:, ::50]
    assert field_error(kernel, truths.current, x, v) < 0.06
    assert (
        field_error(kernel.rebuilt(model=None).requires_grad_(False), truths.current, x, v) < 0.06
    )


def test_at_order_1_tracking_errors_are_not_taken_for_attraction():
    def law(x):
        return (truths.differences(x) / (1 + truths.squared_distances(x))).mean(-2)

    rng = np.random.default_rng(0)
    x = truths.solve_brownian(law, rng.normal(size=(30, 8, 2)), 0.3, 0.1, 150, rng)
    kernel, _ = solved(x + rng.normal(0, 0.05, x.shape), 0.1, order=1)
    x = x[:, ::10].reshape(-1, 8, 2)
    assert truths.relative_error(kernel(0.0, sf.Cloud(x)).numpy(), law(x)) < 0.12


@pytest.mark.parametrize(("order", "symmetry"), [(2, "galilean"), (2, "none"), (1, "translation")])
def test_the_transformer_gives_what_its_kernel_gives(order, symmetry):
    x, v = (each[:6, :100] for each in noisy_states())
    kernel, network = solved(x if order == 2 else v, 0.04, order, symmetry)
    cloud = sf.Cloud(np.concatenate([x, v], axis=-1)[:, 50] if order == 2 else v[:, 50])
    assert kernel.coefficients.any()
    assert torch.dist(network(0.0, cloud), kernel(0.0, cloud)) < 2e-3 * kernel(0.0, cloud).norm()


def test_whitening_makes_the_errors_of_a_kicked_particle_independent():
    rng, schedule = np.random.default_rng(0), Schedule(count=4, stride=2, blur=0.5)
    kicks = rng.normal(0, 0.05**0.5, (20_000, 8 * 20))  # twenty to a frame
    velocities = kicks.cumsum(axis=1) - kicks / 2
    path = np.column_stack([np.zeros(len(kicks)), velocities.cumsum(axis=1)[:, 39::40] * 0.05])
    seen = path + rng.normal(0, 0.5**0.5, path.shape)
    whitened = schedule.whitening(order=2, lag=0.0) @ (seen[:, 1:] - seen[:, :1]).T
    assert np.cov(whitened) == pytest.approx(np.eye(4), abs=0.04)
