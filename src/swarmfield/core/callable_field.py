"""A user's own function as a Field."""

from collections.abc import Callable, Sequence

import torch
from numpy.typing import ArrayLike
from torch import Tensor

from swarmfield.core.cloud import Cloud, normalised
from swarmfield.core.field import Field, Response
from swarmfield.errors import InputError, require_choice, require_positive, require_whole


class CallableField(Field):
    """Wraps `law(t, cloud, at)`, which returns the field at the states `at`, (batch, queries, d).

    `at` is a chunk of the cloud's members or of outside probes, and the cloud's weights sum to
    one. The other arguments are the attributes of `Field`.
    """

    def __init__(
        self,
        law: Callable[[float, Cloud, Cloud], Tensor | ArrayLike],
        *,
        order: int,
        dimension: int | None = None,
        noise: float | None = None,
        switch_times: Sequence[float] = (),
        autonomous: bool = False,
        step: float | None = None,
        kinds: Sequence[str] = (),
    ) -> None:
        super().__init__()
        require_choice("order", order, (1, 2))
        require_whole("dimension", dimension)
        require_positive("noise", noise or None)
        require_positive("step", step)
        self.law, self.kinds = law, tuple(map(str, kinds))
        self.order, self.dimension, self.noise = order, dimension, noise or None
        self.switch_times, self.autonomous, self.step = tuple(switch_times), autonomous, step

    def prepare(self, t: float, cloud: Cloud) -> Response:
        measure = Cloud(cloud.states, normalised(cloud.weights), cloud.kinds)

        def respond(at: Cloud, members: Tensor | None) -> Tensor:
            value = torch.as_tensor(self.law(t, measure, at)).to(at.states)
            expected = (len(at), at.size, at.states.shape[-1] // self.order)
            if value.shape != expected:
                raise InputError(
                    f"The law returned shape {tuple(value.shape)}. Return one vector for each "
                    f"state in `at`, which here is {expected}."
                )
            return value

        return respond
