import numpy as np
import pytest
import torch

import swarmfield as sf
from swarmfield.core import calling
from swarmfield.models import linear_attention
from tests.models.fields import random_field


@pytest.fixture
def small_chunks(monkeypatch):
    monkeypatch.setattr(calling, "PAIRS_PER_CHUNK", 256)
    monkeypatch.setattr(linear_attention, "_CHUNK", 16)
    yield
    torch.set_num_threads(1)


@pytest.mark.parametrize("design", [{}, {"neighbours": 4}, {"model": "linear-attention"}])
@pytest.mark.parametrize("shape", [(1, 90, 4), (30, 5, 4)])
def test_threads_change_no_value_and_lose_no_gradient(design, shape, small_chunks):
    field = random_field(**design).requires_grad_(False)
    states = torch.tensor(np.random.default_rng(0).random(shape))
    alone = field(0.0, sf.Cloud(states))
    torch.set_num_threads(3)
    assert torch.allclose(field(0.0, sf.Cloud(states)), alone, atol=1e-6)
    with torch.inference_mode():
        assert torch.allclose(field(0.0, sf.Cloud(states)), alone, atol=1e-6)
    assert torch.get_num_threads() == 3
    assert field(0.0, sf.Cloud(states.requires_grad_())).requires_grad


def test_all_pairs_are_never_held_at_once():
    largest = []
    field = random_field()
    field.encoder.register_forward_hook(lambda _, __, out: largest.append(out[0].numel()))
    with torch.no_grad():
        field(0.0, sf.Cloud(torch.rand(500, 4)))
    assert sum(largest) == 500**2
    assert max(largest) <= calling.PAIRS_PER_CHUNK
