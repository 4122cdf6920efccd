"""Learn how a group moves from its trajectories, score the result, and simulate it at any size.

Names load on first use, so that reading and inspecting recordings never imports torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from swarmfield import plots as plots
    from swarmfield.analysis.challenges import challenge as challenge
    from swarmfield.analysis.error_bounds import bounds as bounds
    from swarmfield.analysis.evaluation import evaluate as evaluate
    from swarmfield.analysis.flow_distance import flow_distance as flow_distance
    from swarmfield.analysis.probing import probe as probe
    from swarmfield.analysis.regularity import regularity as regularity
    from swarmfield.analysis.regularity import sup_error as sup_error
    from swarmfield.analysis.statistics import statistics as statistics
    from swarmfield.control.freezing import freeze as freeze
    from swarmfield.control.freezing import freezing_errors as freezing_errors
    from swarmfield.control.limits import control_bounds as control_bounds
    from swarmfield.control.steering import steer as steer
    from swarmfield.core.callable_field import CallableField as CallableField
    from swarmfield.core.cloud import Cloud as Cloud
    from swarmfield.core.expected import ExpectedTransformer as ExpectedTransformer
    from swarmfield.core.field import Field as Field
    from swarmfield.core.scores import Scores as Scores
    from swarmfield.core.transport import wasserstein as wasserstein
    from swarmfield.data.tracks import Tracks as Tracks
    from swarmfield.dynamics.prediction import predict as predict
    from swarmfield.dynamics.rollout import rollout as rollout
    from swarmfield.dynamics.simulation import simulate as simulate
    from swarmfield.errors import DivergenceError as DivergenceError
    from swarmfield.errors import InputError as InputError
    from swarmfield.geometry.space import Space as Space
    from swarmfield.io.reading import inspect as inspect
    from swarmfield.io.reading import read as read
    from swarmfield.io.writing import write as write
    from swarmfield.models.model import Model as Model
    from swarmfield.models.model import load as load
    from swarmfield.papers.demonstration import demo as demo
    from swarmfield.papers.reproduction import reproduce as reproduce
    from swarmfield.reporting.animation import animate as animate
    from swarmfield.reporting.page import report as report
    from swarmfield.systems import system as system
    from swarmfield.training.comparison import compare as compare
    from swarmfield.training.distillation import distil as distil
    from swarmfield.training.fitting import fit as fit

__version__ = "0.1.0"

_HOMES = {
    "CallableField": "core.callable_field",
    "Cloud": "core.cloud",
    "DivergenceError": "errors",
    "ExpectedTransformer": "core.expected",
    "Field": "core.field",
    "InputError": "errors",
    "Model": "models.model",
    "Scores": "core.scores",
    "Space": "geometry.space",
    "Tracks": "data.tracks",
    "animate": "reporting.animation",
    "bounds": "analysis.error_bounds",
    "challenge": "analysis.challenges",
    "compare": "training.comparison",
    "control_bounds": "control.limits",
    "demo": "papers.demonstration",
    "distil": "training.distillation",
    "evaluate": "analysis.evaluation",
    "fit": "training.fitting",
    "flow_distance": "analysis.flow_distance",
    "freeze": "control.freezing",
    "freezing_errors": "control.freezing",
    "inspect": "io.reading",
    "load": "models.model",
    "predict": "dynamics.prediction",
    "probe": "analysis.probing",
    "read": "io.reading",
    "regularity": "analysis.regularity",
    "report": "reporting.page",
    "reproduce": "papers.reproduction",
    "rollout": "dynamics.rollout",
    "simulate": "dynamics.simulation",
    "statistics": "analysis.statistics",
    "steer": "control.steering",
    "sup_error": "analysis.regularity",
    "system": "systems",
    "wasserstein": "core.transport",
    "write": "io.writing",
}

if not TYPE_CHECKING:
    __all__ = [*_HOMES, "plots"]

    def __getattr__(name: str) -> object:
        if name == "plots":
            return import_module("swarmfield.plots")
        if name not in _HOMES:
            raise AttributeError(f"module 'swarmfield' has no attribute {name!r}")
        return getattr(import_module(f"swarmfield.{_HOMES[name]}"), name)

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]
