"""The fields that users fit. A model is one file here, whose class gives its name."""

from importlib import import_module
from pkgutil import walk_packages

from swarmfield.models.config import ModelConfig, Scales, Traits
from swarmfield.models.learned_field import MODELS, LearnedField, build
from swarmfield.models.model import Model, model_in
from swarmfield.models.record import Settings

for _module in walk_packages(__path__, f"{__name__}."):
    import_module(_module.name)
