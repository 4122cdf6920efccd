import numpy as np
import pytest
import torch

import swarmfield as sf
from benchmarks import truths
from tests.models.fields import random_field


def towards_the_centre(t, cloud, at):
    return (cloud.weights[..., None] * cloud.states).sum(1, keepdim=True) - at.states


def test_a_function_is_copied_with_its_noise_and_the_error_is_the_one_reported(tmp_path):
    law = sf.CallableField(towards_the_centre, order=1, noise=0.1, step=0.1)
    start = 1e3 + np.random.default_rng(0).normal(size=(1, 30, 2))
    sf.distil(law, start, until=2, steps=120, width=16, out=tmp_path / "a", quiet=True)
    model = sf.load(tmp_path / "a")
    summary = model.summary()
    assert (summary["model"], model.noise) == ("linear-attention", 0.1)

    run = sf.simulate(law, start, until=2, every=0.05, particles=30, runs=3, seed=9)
    x = run.positions.reshape(-1, 30, 2)
    error = truths.relative_error(model(0.0, sf.Cloud(x)).numpy(), x.mean(1, keepdims=True) - x)
    assert error < 0.1
    assert summary["field_error"] == pytest.approx(error, rel=0.5)
    assert max(summary["large_field_error"], summary["rollout_error"]) < 0.15


@pytest.mark.parametrize(
    ("field", "words"),
    [
        (sf.CallableField(lambda t, cloud, at: t - at.states, order=1), "changes with time"),
        (sf.CallableField(lambda t, c, at: torch.zeros_like(at.states), order=1), "zero"),
        (random_field(neighbours=3), "only those nearby"),
    ],
)
def test_what_cannot_be_distilled_is_refused(field, words):
    with pytest.raises(sf.InputError, match=words):
        sf.distil(field, steps=1, quiet=True)
