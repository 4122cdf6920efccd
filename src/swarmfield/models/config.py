"""Everything that defines a learned field, but for its weights."""

from dataclasses import dataclass

from swarmfield.geometry import Space

# Each from the most restrictive to the least.
SYMMETRIES = ("galilean", "euclidean", "translation", "none")
OWN_TERMS = ("none", "propulsion", "walls", "full")
POOLINGS = ("mean", "sum")

LARGEST = {"width": 4096, "depth": 256, "heads": 64}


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

    @classmethod
    def of_one(cls, dimension: int, order: int) -> "Scales":
        """For a field that takes states as they are."""
        zero = (0.0,) * dimension
        return cls(zero, 1.0, zero * (order - 1), 1.0, 1.0, 1.0, 1.0, 1.0, 1.0)


@dataclass(frozen=True)
class SpeedLimit:
    """Above `speed`, the excess decays at `rate`."""

    speed: float
    rate: float


@dataclass(frozen=True)
class ModelConfig:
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
    width: int = 0  # this size and the next two are 0 for a model that has no such size
    depth: int = 0
    heads: int = 0
    particles: int | None = None  # the one count that the model serves, if it is tied to one
    gradient: bool = False  # whether the interaction is held to be a gradient flow
    polynomial: bool = False  # whether the own term is a polynomial rather than a network
    times: tuple[float, ...] = ()  # between which controls are constant
    trials: tuple[str, ...] = ()  # of the measures that have a shift of their own
    kinds: tuple[str, ...] = ()  # none if all particles have one law
    pooling: str = "mean"
    radius: float | None = None
    crowd: float = 1.0  # how many others the radius usually holds
    noise_shape: tuple[tuple[float, ...], ...] = ()  # see `noise_shape`; none for even noise


@dataclass(frozen=True)
class Traits:
    """What a model can honour, and its defaults. It has no size whose default is 0.

    Attributes:
        method: The name of the way that it is fitted; see `training.methods`.
        neighbours: What `auto` tries, with None for all. A model that lists no count takes none,
            and one that does not list None needs a count.
        confined_symmetries: Those it has in a periodic box or on the sphere, if they are fewer.
        cutoff: Whether it can take a radius, and sum within it.
        most_kinds: How many kinds it can tell apart.
        gradient_form: Whether it has a form that is a gradient flow, to try at order 1.
    """

    method: str
    symmetries: tuple[str, ...] = ("none",)
    confined_symmetries: tuple[str, ...] | None = None
    neighbours: tuple[int | None, ...] = (None,)
    orders: tuple[int, ...] = (1, 2)
    cutoff: bool = False
    most_kinds: int = 16
    gradient_form: bool = False
    one_count: bool = False
    needs_ids: bool = True
    width: int = 0
    depth: int = 0
    heads: int = 0
    learning_rate: float | None = None
