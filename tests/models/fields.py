"""Fields with random weights."""

import numpy as np
import torch

from swarmfield.models import MODELS, build
from swarmfield.models.config import ModelConfig, Scales
from tests import public


def random_field(seed=0, order=2, dimension=2, space=None, model="transformer", **design):
    space, traits = space or public.space(), MODELS[model].traits
    centre = (0.3,) * len(space.embed(np.zeros(dimension)))
    scales = Scales(centre, 1.2, (0.1,) * dimension * (order - 1), 0.9, 1.1, 1.3, 0.4, 0.8, 2.0)
    design = {
        "symmetry": "none",
        "neighbours": traits.neighbours[0],
        "own_term": "none",
        "width": min(traits.width, 32 if model == "transformer" else 12),
        "depth": min(traits.depth, 2),
        "heads": 2 * traits.heads,
    } | design
    where = {"order": order, "dimension": dimension, "space": space}
    field = build(ModelConfig(model=model, scales=scales, **where, **design))
    rng = torch.Generator().manual_seed(seed)
    for weight in field.parameters():
        weight.data = 0.2 * torch.randn(weight.shape, generator=rng).to(weight)
    return field
