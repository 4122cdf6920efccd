"""Learnable fields, one file each, and the table of their names."""

from swarmfield.models.blueprint import Blueprint
from swarmfield.models.learned_field import LearnedField
from swarmfield.models.transformer import Transformer

MODELS: dict[str, type[LearnedField]] = {"transformer": Transformer}


def build(blueprint: Blueprint) -> LearnedField:
    """The field that a blueprint describes, with fresh weights."""
    return (LearnedField if blueprint.model is None else MODELS[blueprint.model])(blueprint)
