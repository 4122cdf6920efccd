"""Description: all that the step, the scores and the checks need to know about a law."""

import math
from dataclasses import dataclass, field, fields
from typing import Annotated, Any

import pydantic
from pydantic import NonNegativeInt, PositiveFloat, PositiveInt

from swarmfield.data import Estimator, Units
from swarmfield.data.conditions import Condition
from swarmfield.data.coordinates import Coordinates
from swarmfield.data.inputs import Input
from swarmfield.geometry import SPACES, Flat, Space

_NESTED = ("exits", "parts")  # the entries of a Space that are Spaces


def _space_from(stored: Any) -> Space:
    if not isinstance(stored, dict) or stored.get("name") not in list(SPACES):
        raise ValueError("no Space has this name")
    entries = {
        key: tuple(map(_space_from, value)) if key in _NESTED else _as_tuples(value)
        for key, value in stored.items()
    }
    return pydantic.TypeAdapter(SPACES[stored["name"]]).validate_python(entries)


def _as_tuples(value: Any) -> Any:
    return tuple(map(_as_tuples, value)) if isinstance(value, list) else value


def _stored_space(space: Space) -> dict[str, Any]:
    stored = {
        key: list(map(_stored_space, value)) if key in _NESTED else value
        for key, value in ((each.name, getattr(space, each.name)) for each in fields(space))
        if key not in _NESTED or value  # so a space without exits is stored as it always was
    }
    return stored | {"name": next(k for k, kind in SPACES.items() if type(space) is kind)}


_Space = Annotated[
    Space, pydantic.PlainValidator(_space_from), pydantic.PlainSerializer(_stored_space)
]
_Time = Annotated[float, pydantic.AllowInfNan()]
_STORED_APART = pydantic.Field(exclude=True)


@dataclass(frozen=True)
class Seen:
    """The range of the training data."""

    lowest: tuple[float, ...]  # of each coordinate of the state
    highest: tuple[float, ...]
    group_sizes: tuple[int, int]
    starting_size: int
    frame_interval: float | None
    kinds: tuple[str, ...]
    conditions: tuple[Condition, ...] = ()


@dataclass(frozen=True)
class TrainingSet:
    """What a fitted law knows of its data, against which new data is checked."""

    units: Units
    estimator: Estimator
    seen: Seen
    # Whether the law stays the same when all positions, or all velocities, are shifted.
    invariant: tuple[bool, bool]
    coordinates: Coordinates | None = None


@dataclass(frozen=True, kw_only=True)
class Description:
    """It is frozen, so fields share one by reference, and a wrapper replaces only what differs.

    `Field` explains the entries that are its attributes. A model folder stores every entry, and
    the annotations say what is sound there.
    """

    order: Annotated[int, pydantic.Field(ge=1, le=2)] = 0  # until a subclass of Field sets it
    dimension: PositiveInt | None = None
    space: _Space = field(default_factory=Flat)
    kinds: tuple[str, ...] = ()
    noise: Annotated[float | None, _STORED_APART] = None
    neighbours: PositiveInt | None = None
    radius: PositiveFloat | None = None
    pooling: Annotated[str, pydantic.Field(pattern="^(mean|sum)$")] = "mean"
    step: PositiveFloat | None = None
    tolerance: float = 1e-11
    autonomous: bool = False
    concurrent: bool = False
    switch_times: tuple[float, ...] = ()
    span: tuple[_Time, _Time] = (-math.inf, math.inf)
    trials: tuple[str, ...] = ()
    particles: PositiveInt | None = None  # the one count that the law serves, if it is tied to one
    memory: NonNegativeInt = 0  # how many earlier steps each particle remembers
    # For how many steps a run without noise is the expected path, if the law was trained for that.
    lookahead: NonNegativeInt = 0
    inputs: tuple[Input, ...] = ()
    driven: tuple[str, ...] = ()  # the kinds that are felt but not modelled
    individuals: tuple[tuple[str, str], ...] = ()  # the trial and id of each who has a code
    fitted_on: Annotated[TrainingSet | None, _STORED_APART] = None

    @property
    def interacting(self) -> bool:
        """False for a law that is known to ignore the other particles."""
        return True

    @property
    def ordinary(self) -> tuple[float, float]:
        """A speed and an acceleration that its particles are known to reach without any fault."""
        return 0.0, 0.0
