"""Known laws, one file each, and the table of their names."""

from swarmfield.core.field import Field
from swarmfield.errors import require_choice
from swarmfield.systems.aggregation import Aggregation
from swarmfield.systems.cucker_smale import CuckerSmale
from swarmfield.systems.dorsogna import DOrsogna
from swarmfield.systems.known import System
from swarmfield.systems.motsch_tadmor import MotschTadmor
from swarmfield.systems.self_attention import SelfAttention, UnnormalisedAttention
from swarmfield.systems.swirl import Swirl
from swarmfield.systems.two_layer import TwoLayer
from swarmfield.systems.vicsek import Vicsek

SYSTEMS: dict[str, type[System]] = {
    "cucker-smale": CuckerSmale,
    "motsch-tadmor": MotschTadmor,
    "dorsogna": DOrsogna,
    "vicsek": Vicsek,
    "aggregation": Aggregation,
    "two-layer": TwoLayer,
    "self-attention": SelfAttention,
    "unnormalised-attention": UnnormalisedAttention,
    "swirl": Swirl,
}


def system(name: str, /, **parameters: object) -> Field:
    """A known system by name, as in `system("cucker-smale", b=0.5)`.

    Besides its own parameters, each takes `noise` and `dimension`.
    """
    require_choice("The system", name, SYSTEMS)
    return SYSTEMS[name](parameters)
