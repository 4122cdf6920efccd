"""A two-layer network in training, with its neurons as the particles.

Equation (7) of Biswal, Elamvazhuthi and Sonthalia, after Mei, Misiakiewicz and Montanari.
"""

from collections.abc import Mapping
from functools import lru_cache
from types import MappingProxyType

import numpy as np
import torch
from scipy.special import expit
from torch import Tensor

from swarmfield.arrays import Floats
from swarmfield.core import Cloud, Response, normalised
from swarmfield.errors import InputError
from swarmfield.systems.known import System, whole

_ACTIVATIONS_AT_ONCE = 2**20


class TwoLayer(System):
    """A neuron (a, w) moves by -2 xi mean_x (f(x) - y) grad(a sigmoid(w.x)).

    Here f(x) = width int a sigmoid(w.x) dmu. With `width` particles that is the network itself,
    the law is minus xi times the gradient of its mean squared loss, and a time t is t / rate
    steps of gradient descent. The labels y come from a teacher network, drawn with the `examples`
    Gaussian inputs from the seed `teacher`.
    """

    name = "two-layer"
    order = 1
    defaults = MappingProxyType({"xi": 1.0, "width": 100.0, "examples": 1000.0, "teacher": 0.0})
    counts = ("width", "examples", "teacher")
    usual_dimension = 11

    def __init__(self, given: Mapping[str, float]) -> None:
        super().__init__(given)
        self.width = whole("width", self.constants["width"])
        self.examples = whole("examples", self.constants["examples"])
        self.teacher = whole("teacher", self.constants["teacher"], least=0)

    def default_states(self, count: int, rng: np.random.Generator) -> Floats:
        neurons = _neurons(count, self.dimension or self.usual_dimension, self.width, rng)
        return self.space.shift(neurons, np.zeros_like(neurons))

    def task(self, like: Tensor, held_out: bool = False) -> tuple[Tensor, Tensor]:
        """Inputs (examples, d - 1) and labels, for neurons like these."""
        arrays = _task(like.shape[-1], self.width, self.examples, self.teacher)
        inputs, labels = (torch.as_tensor(array[int(held_out)]).to(like) for array in arrays)
        return inputs, labels

    def errors(self, cloud: Cloud, held_out: bool = False) -> Tensor:
        """f(x) - y, (batch, examples), on the training inputs or on as many fresh ones."""
        inputs, labels = self.task(cloud.states, held_out)
        shares = self.width * normalised(cloud.weights) * cloud.states[..., 0]
        chunk = max(1, _ACTIVATIONS_AT_ONCE // (self.examples * len(cloud)))
        errors = -labels
        for share, neurons in zip(
            shares.split(chunk, 1), cloud.states.split(chunk, 1), strict=True
        ):
            errors = errors + (share[:, None] @ (neurons[..., 1:] @ inputs.T).sigmoid())[:, 0]
        return errors

    def keys_per_query(self, size: int) -> int:
        return max(1, self.examples // 8)

    def prepare(self, t: float, cloud: Cloud) -> Response:
        inputs, _ = self.task(cloud.states)
        pull = self.errors(cloud)[..., None] * (-2 * self.constants["xi"] / self.examples)

        def respond(queries: Cloud, members: Tensor | None) -> Tensor:
            activation = (queries.states[..., 1:] @ inputs.T).sigmoid()
            on_inputs = (activation * (1 - activation)) @ (pull * inputs)
            return torch.cat([activation @ pull, queries.states[..., :1] * on_inputs], dim=-1)

        return respond


def _neurons(count: int, dimension: int, width: int, rng: np.random.Generator) -> Floats:
    """Uniform within 1 / sqrt(fan-in)."""
    if dimension < 2:
        raise InputError(
            "A neuron of two-layer is an output weight followed by its input weights. "
            "Give it 2 dimensions or more."
        )
    fan_in = np.array([width] + [dimension - 1] * (dimension - 1))
    return np.asarray(rng.uniform(-1, 1, (count, dimension)) / np.sqrt(fan_in))


@lru_cache(maxsize=4)
def _task(dimension: int, width: int, examples: int, seed: int) -> tuple[Floats, Floats]:
    # A stream of its own, or the student drawn from the same seed would be the teacher.
    rng = np.random.default_rng(seed).spawn(1)[0]
    teacher = _neurons(width, dimension, width, rng)
    inputs = rng.standard_normal((2, examples, dimension - 1))
    return inputs, expit(inputs @ teacher[:, 1:].T) @ teacher[:, 0]
