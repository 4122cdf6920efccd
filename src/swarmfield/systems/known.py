"""What the known systems share: named parameters, and a default start."""

import math
from collections.abc import Mapping
from numbers import Real
from typing import Any, ClassVar

import numpy as np

from swarmfield.arrays import Floats
from swarmfield.core.field import Field
from swarmfield.errors import InputError, require_choice, require_positive, require_whole
from swarmfield.geometry import Flat


class System(Field):
    """A subclass lists its parameters in `defaults`, and reads them from `constants`."""

    defaults: ClassVar[Mapping[str, float]]
    others: ClassVar[tuple[str, ...]] = ()  # parameters that are not single numbers
    positive: ClassVar[tuple[str, ...]] = ()
    usual_dimension = 2
    autonomous = True
    concurrent = True

    def __init__(self, given: Mapping[str, Any]) -> None:
        super().__init__()
        for name, value in given.items():
            require_choice(
                "The parameter", name, [*self.defaults, *self.others, "noise", "dimension"]
            )
            if name not in self.others and not (isinstance(value, Real) and math.isfinite(value)):
                raise InputError(f"The parameter {name} is {value!r}. Give a finite number.")
        self.constants = {name: float(given.get(name, v)) for name, v in self.defaults.items()}
        for name in self.positive:
            require_positive(f"The parameter {name}", self.constants[name])
        self.noise = given.get("noise") or None
        require_positive("The parameter noise", self.noise)
        if "dimension" in given:
            self.dimension = whole("dimension", given["dimension"])

    def sample(self, count: int, rng: np.random.Generator) -> Floats:
        """States to start from when the user gives none."""
        return uniform_states(self, self.dimension or self.usual_dimension, count, rng)

    def extra_repr(self) -> str:
        return ", ".join(f"{name}={value:g}" for name, value in self.constants.items())


def whole(name: str, value: float, least: int = 1) -> int:
    """The command line gives every parameter as a float."""
    require_whole(f"The parameter {name}", value if value % 1 else int(value), least)
    return int(value)


def uniform_states(field: Field, dimension: int, count: int, rng: np.random.Generator) -> Floats:
    """Positions scattered over the field's Space, and velocities uniform on [0, 1]."""
    space = field.space
    if space == Flat():
        return rng.random((count, field.order * dimension))
    points = space.scattered(count, dimension, rng)
    moving = [space.tangent(points, rng.random(points.shape))] if field.order == 2 else []
    return np.hstack([points, *moving])
