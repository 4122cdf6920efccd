"""Learnable fields, one file each, and the table of their names."""

import torch

from swarmfield.models.blueprint import Blueprint
from swarmfield.models.learned_field import LearnedField
from swarmfield.models.transformer import Transformer

MODELS: dict[str, type[LearnedField]] = {"transformer": Transformer}


def build(blueprint: Blueprint, seed: int = 0) -> LearnedField:
    """The field that a blueprint describes, with fresh weights. The caller's seed is untouched."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        return (LearnedField if blueprint.model is None else MODELS[blueprint.model])(blueprint)
