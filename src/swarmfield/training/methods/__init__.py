"""The ways to fit a field, one file each, under the names that a model's traits give."""

from swarmfield.training.methods.kernel import KernelStages
from swarmfield.training.methods.network import NetworkStages
from swarmfield.training.methods.sequence import BasisStages, SequenceStages
from swarmfield.training.methods.weak_form import WeakFormStages
from swarmfield.training.stages import Stages

METHODS: dict[str, type[Stages]] = {
    "network": NetworkStages,
    "sequence": SequenceStages,
    "basis": BasisStages,
    "kernel": KernelStages,
    "weak form": WeakFormStages,
}
