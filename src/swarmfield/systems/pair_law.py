"""What the known systems share: named parameters, and a law written on all pairs."""

import math
from abc import abstractmethod
from collections.abc import Mapping
from numbers import Real
from typing import ClassVar

from torch import Tensor

from swarmfield.core.cloud import Cloud
from swarmfield.core.field import Field, Response
from swarmfield.core.pairs import PairFinder, Pairs
from swarmfield.errors import InputError, require_choice, require_positive, require_whole


class PairLaw(Field):
    """In subclasses' formulas, dx = x_j - x_i, dv = v_j - v_i, r = |dx|, and j runs over all."""

    defaults: ClassVar[Mapping[str, float]]
    lengths: ClassVar[tuple[str, ...]]  # the parameters that must be positive
    autonomous = True

    def __init__(self, given: Mapping[str, float]) -> None:
        super().__init__()
        for name, value in given.items():
            require_choice("The parameter", name, [*self.defaults, "noise", "dimension"])
            if not isinstance(value, Real) or not math.isfinite(value):
                raise InputError(f"The parameter {name} is {value!r}. Give a finite number.")
        self.constants = {name: float(given.get(name, v)) for name, v in self.defaults.items()}
        for name in self.lengths:
            require_positive(f"The parameter {name}", self.constants[name])
        self.noise = given.get("noise") or None
        require_positive("The parameter noise", self.noise)
        if (dimension := given.get("dimension")) is not None:
            # The command line gives every parameter as a float.
            require_whole("The parameter dimension", dimension if dimension % 1 else int(dimension))
            self.dimension = int(dimension)

    @abstractmethod
    def law(self, pairs: Pairs, states: Tensor) -> Tensor:
        """The field at the queries, whose `states` are (batch, queries, order x d)."""

    def prepare(self, t: float, cloud: Cloud) -> Response:
        find_pairs = PairFinder(cloud, self.space, self.order, None)
        return lambda queries, members: self.law(find_pairs(queries, members), queries.states)

    def extra_repr(self) -> str:
        return ", ".join(f"{name}={value:g}" for name, value in self.constants.items())
