"""What the known systems share: named parameters, and a default start."""

import math
from collections.abc import Mapping
from numbers import Real
from typing import Any, ClassVar, cast

import numpy as np
import torch
from torch import Tensor

from swarmfield.arrays import Floats, Ints
from swarmfield.core import Field, uniform_states
from swarmfield.errors import InputError, require_choice, require_positive, require_whole


class System(Field):
    """A subclass lists its parameters in `defaults`, and reads them from `constants`."""

    name: ClassVar[str]
    defaults: ClassVar[Mapping[str, float]]
    others: ClassVar[tuple[str, ...]] = ()  # parameters that are not single numbers
    positive: ClassVar[tuple[str, ...]] = ()
    exponents: ClassVar[tuple[str, ...]] = ()  # the law is linear in those of neither kind
    counts: ClassVar[tuple[str, ...]] = ()  # whole numbers, which `fit` cannot estimate
    usual_dimension = 2
    autonomous = True
    concurrent = True

    def __init__(self, given: Mapping[str, Any]) -> None:
        super().__init__()
        for name, value in given.items():
            require_choice(
                "The parameter", name, [*self.defaults, *self.others, "noise", "dimension"]
            )
            if name in self.defaults and isinstance(value, Tensor) and not value.ndim:
                value, self.concurrent = value.item(), False  # threads would lose its gradient
            if name not in self.others and not (isinstance(value, Real) and math.isfinite(value)):
                raise InputError(f"The parameter {name} is {value!r}. Give a finite number.")
            require_positive(f"The parameter {name}", value if name in self.positive else None)
        values = {name: given.get(name, usual) for name, usual in self.defaults.items()}
        self.constants: dict[str, float] = {  # a tensor of one number serves as a float
            name: cast(float, value) if isinstance(value, Tensor) else float(value)
            for name, value in values.items()
        }
        self.noise = given.get("noise") or None
        require_positive("The parameter noise", self.noise)
        if "dimension" in given:
            self.dimension = whole("dimension", given["dimension"])

    def sample_start(
        self, size: int, runs: int, rng: np.random.Generator
    ) -> tuple[Floats, Ints | None]:
        return self.default_states(runs * size, rng), None

    def default_states(self, count: int, rng: np.random.Generator) -> Floats:
        """States to start from when the user gives none."""
        return uniform_states(self, self.dimension or self.usual_dimension, count, rng)

    def sample(self, *args: Any, **keywords: Any) -> Any:
        """As `Field.sample`. Released programs may also call `sample(count, rng)` for states."""
        if any(isinstance(each, np.random.Generator) for each in (*args, *keywords.values())):
            return self.default_states(*args, **keywords)
        return super().sample(*args, **keywords)

    def extra_repr(self) -> str:
        with torch.no_grad():
            return ", ".join(f"{name}={float(value):g}" for name, value in self.constants.items())


def whole(name: str, value: float, least: int = 1) -> int:
    """The command line gives every parameter as a float."""
    require_whole(f"The parameter {name}", value if value % 1 else int(value), least)
    return int(value)
