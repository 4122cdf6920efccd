"""Learnable fields, one file each, and the table of their names."""

import torch

from swarmfield.models import controlled
from swarmfield.models.basis import Basis
from swarmfield.models.config import ModelConfig
from swarmfield.models.cylindrical import Cylindrical
from swarmfield.models.graphs import GraphConv, TransformerConv
from swarmfield.models.learned_field import LearnedField
from swarmfield.models.linear_attention import LinearAttention
from swarmfield.models.mlp import Mlp
from swarmfield.models.pair_kernel import PairKernel
from swarmfield.models.paper_transformer import PaperTransformer
from swarmfield.models.transformer import Transformer
from swarmfield.models.weak_form import WeakForm

MODELS: dict[str, type[LearnedField]] = {
    "transformer": Transformer,
    "linear-attention": LinearAttention,
    "pair-kernel": PairKernel,
    "weak-form": WeakForm,
    "paper-transformer": PaperTransformer,
    "cylindrical": Cylindrical,
    "graph-conv": GraphConv,
    "transformer-conv": TransformerConv,
    "mlp": Mlp,
    "basis": Basis,
}

# With the fields that `fit` does not offer: the own term alone, and what `steer` makes.
ARCHITECTURES: dict[str | None, type[LearnedField]] = {
    None: LearnedField,
    controlled.NAME: controlled.ControlledField,
}
ARCHITECTURES.update(MODELS.items())


def build(config: ModelConfig, seed: int = 0) -> LearnedField:
    """The field that a config describes, with fresh weights. The caller's seed is untouched."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        return ARCHITECTURES[config.model](config)
