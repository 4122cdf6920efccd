"""Known laws, and the table of their names."""

from swarmfield.core import Field
from swarmfield.errors import require_choice
from swarmfield.systems.known import System
from swarmfield.systems.pair_laws import Aggregation, CuckerSmale, DOrsogna, MotschTadmor, Vicsek
from swarmfield.systems.sphere import SelfAttention, Swirl, UnnormalisedAttention
from swarmfield.systems.two_layer import TwoLayer

_ON_PAIRS = (CuckerSmale, MotschTadmor, DOrsogna, Vicsek, Aggregation)
_OTHERS = (TwoLayer, SelfAttention, UnnormalisedAttention, Swirl)
SYSTEMS: dict[str, type[System]] = {each.name: each for each in (*_ON_PAIRS, *_OTHERS)}


def system(name: str, /, **parameters: object) -> Field:
    """A known law of motion, by name.

    Args:
        name: One of "cucker-smale", "motsch-tadmor", "dorsogna", "vicsek", "aggregation",
            "two-layer", "self-attention", "unnormalised-attention" and "swirl".
        **parameters: Values in place of the law's defaults. Besides its own, each law takes `noise`
            and `dimension`. One of its own may be a tensor, which `rollout` gives a gradient.

    Returns:
        The law, as a Field.

    Examples:
        >>> import swarmfield as sf
        >>> sf.system("cucker-smale", b=0.5)
        CuckerSmale(H=1, s=1, b=0.5)
    """
    require_choice("The system", name, SYSTEMS)
    return SYSTEMS[name](parameters)
