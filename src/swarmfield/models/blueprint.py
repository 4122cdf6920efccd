"""Everything that defines a learned field, but for its weights."""

from dataclasses import dataclass

from swarmfield.geometry import Space

# Each from the most restrictive to the least.
SYMMETRIES = ("galilean", "euclidean", "translation", "none")
OWN_TERMS = ("none", "propulsion", "full")


@dataclass(frozen=True)
class Scales:
    """Typical sizes in the user's units. Networks see only ratios to them."""

    centre: tuple[float, ...]  # of the positions, as the Space embeds them
    extent: float
    drift: tuple[float, ...]  # the mean velocity; empty at order 1
    velocity_spread: float
    speed: float
    pair_distance: float
    nearest_distance: float
    relative_speed: float
    output: float


@dataclass(frozen=True)
class SpeedLimit:
    """Above `speed`, the excess decays at `rate`."""

    speed: float
    rate: float


@dataclass(frozen=True)
class Blueprint:
    model: str | None  # None for the own term alone
    order: int
    dimension: int
    space: Space
    scales: Scales
    symmetry: str
    neighbours: int | None
    own_term: str
    pairwise: bool = False  # whether the interaction is held to a mean over pairs
    force_limit: float | None = None  # on the size of the field, before any braking
    speed_limit: SpeedLimit | None = None
    step: float | None = None
    width: int = 32
