"""A user's own function as a Field."""

from collections.abc import Callable, Sequence

import torch
from numpy.typing import ArrayLike
from torch import Tensor

from swarmfield.core.calling import Response
from swarmfield.core.cloud import Cloud, normalised
from swarmfield.core.description import Description
from swarmfield.core.field import Field
from swarmfield.data.inputs import TIME, Input, names_in
from swarmfield.errors import InputError, require_choice, require_positive, require_whole


class CallableField(Field):
    """A law of your own, from a function or a `torch.nn.Module`.

    The law may call `torch.autograd.grad` on `at.states`, and may work in float32.

    Args:
        law: Is called as `law(t, cloud, at)`, and returns the field at the states `at`, as
            (batch, queries, d). `at` is a chunk of the cloud's members or of outside probes, and
            the cloud's weights sum to one. If it is a module, `fit` can train its parameters.
        order: 1 if the law gives a velocity, and 2 if it gives an acceleration.
        dimension: The number of axes of space, if the law suits only one.
        noise: The strength of the random forcing, if there is any.
        switch_times: The times at which the law jumps.
        autonomous: Whether the law ignores t. Saying so makes scoring much faster.
        step: A fixed time step, for a law that is too rough for adaptive ones.
        kinds: The names of the kinds that it tells apart, in the order of a Cloud's numbers.
        inputs: The names of the inputs that it reads from `at.columns`. A number has the column
            NAME, a place NAME_x, NAME_y, ... and a direction NAME_vx, NAME_vy, ...
        driven: Those of the `kinds` that it feels but does not move.

    Examples:
        >>> import swarmfield as sf
        >>> decay = sf.CallableField(lambda t, cloud, at: -at.states, order=1)
        >>> sf.simulate(decay, sf.Cloud([[1.0]]), until=1, every=1).positions.round(4).tolist()
        [[1.0], [0.3679]]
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
        inputs: str | Sequence[str] = (),
        driven: str | Sequence[str] = (),
    ) -> None:
        super().__init__()
        require_choice("order", order, (1, 2))
        require_whole("dimension", dimension)
        require_positive("noise", noise or None)
        require_positive("step", step)
        self.law, self.kinds = law, tuple(map(str, kinds))
        if isinstance(owner := getattr(law, "__self__", None), torch.nn.Module):
            self.owner = owner  # of a method, so that its parameters are the field's
        self.order, self.dimension, self.noise = order, dimension, noise or None
        self.switch_times, self.autonomous, self.step = tuple(switch_times), autonomous, step
        for kind in names_in(driven):
            require_choice("A kind in `driven`", kind, self.kinds)
        named = tuple(Input(name) for name in names_in(inputs) if name != TIME)
        self._description = Description(inputs=named, driven=names_in(driven))

    def prepare(self, t: float, cloud: Cloud) -> Response:
        measure = cloud.with_weights(normalised(cloud.weights))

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
