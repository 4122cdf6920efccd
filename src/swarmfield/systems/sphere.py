"""Known laws on the sphere: a transformer's tokens, and a target for steering.

Attention follows equations (1) and (3) of Adu and Gharesifard, after Geshkovski, Letrouit,
Polyanskiy and Rigollet, "A Mathematical Perspective on Transformers".
"""

from collections.abc import Callable, Mapping
from types import MappingProxyType
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from swarmfield.core import Cloud, normalised
from swarmfield.core.calling import PAIRS_PER_CHUNK, Response
from swarmfield.errors import InputError
from swarmfield.geometry import Sphere
from swarmfield.systems.known import System

Matrix = Tensor | ArrayLike | Callable[[float], Tensor | ArrayLike]


class SelfAttention(System):
    """x' = P_x sum_j softmax_j(beta Q x . M x_j) V x_j, where P_x projects onto the tangent space.

    Q and M are (p, d) and V is (d, d). Each is the identity unless given, and may be a function of
    time; list its jumps in `switch_times`.
    """

    name = "self-attention"
    order = 1
    space = Sphere()
    defaults = MappingProxyType({"beta": 1.0})
    exponents = ("beta",)
    others = ("Q", "M", "V", "switch_times")
    usual_dimension = 3

    def __init__(self, given: Mapping[str, Any]) -> None:
        super().__init__(given)
        self.matrices: dict[str, Matrix] = {name: given[name] for name in "QMV" if name in given}
        self.autonomous = not any(map(callable, self.matrices.values()))
        self.concurrent &= not any(
            callable(m) or torch.is_tensor(m) for m in self.matrices.values()
        )
        switches = _numbers("switch_times", given.get("switch_times", ()))
        self.switch_times = tuple(switches.flatten().tolist())
        if self.matrices:
            first = self._given(next(iter(self.matrices)), 0.0)
            self.dimension = self.dimension or (first.shape[-1] if first.ndim else 1)
            self._at(0.0, torch.empty(self.dimension, dtype=torch.float64))

    def energy(self, cloud: Cloud) -> Tensor:
        """sum_ij exp(beta x_i . x_j) / (2 beta n^2), one for each cloud. It never falls.

        At beta = 0 it is the limit of that without its constant part, |mean x|^2 / 2.
        """
        if self.matrices:
            raise InputError("The energy is that of the law with beta alone. Drop Q, M and V.")
        beta, weights = self.constants["beta"], normalised(cloud.weights)
        tokens = torch.where(cloud.present[..., None], cloud.states, 0.0)
        chunk, total = max(1, PAIRS_PER_CHUNK // cloud.size), torch.zeros_like(weights[:, 0])
        for queries, share in zip(tokens.split(chunk, 1), weights.split(chunk, 1), strict=True):
            overlaps = queries @ tokens.mT
            kernel = (beta * overlaps).exp() / beta if beta else overlaps
            total += (share[:, None] @ kernel @ weights[..., None])[:, 0, 0]
        return total / 2

    def prepare(self, t: float, cloud: Cloud) -> Response:
        query, key, value = self._at(t, cloud.states)
        keys, values = self.constants["beta"] * cloud.states @ key.T @ query, cloud.states @ value.T
        log_weights = normalised(cloud.weights).log().clamp_min(-1e30)[:, None]
        return lambda queries, _: self._attention(queries.states @ keys.mT + log_weights) @ values

    def _attention(self, logits: Tensor) -> Tensor:
        return logits.softmax(-1)

    def _at(self, t: float, like: Tensor) -> list[Tensor]:
        d = like.shape[-1]
        identity = torch.eye(d).to(like)
        query, key, value = (
            self._given(name, t).to(like) if name in self.matrices else identity for name in "QMV"
        )
        if query.shape[1:] != (d,) or key.shape != query.shape or value.shape != (d, d):
            shapes = ", ".join(str(tuple(each.shape)) for each in (query, key, value))
            raise InputError(
                f"Q, M and V have the shapes {shapes}. In {d} dimensions, give Q and M the shape "
                f"(p, {d}) and V the shape ({d}, {d})."
            )
        return [query, key, value]

    def _given(self, name: str, t: float) -> Tensor:
        matrix = self.matrices[name]
        return _numbers(name, matrix(t) if callable(matrix) else matrix)


class UnnormalisedAttention(SelfAttention):
    """x' = P_x mean_j exp(beta Q x . M x_j) V x_j. With beta alone, it is a gradient flow."""

    name = "unnormalised-attention"

    def _attention(self, logits: Tensor) -> Tensor:
        return logits.exp()


def _numbers(name: str, values: Tensor | ArrayLike) -> Tensor:
    try:
        tensor = values if isinstance(values, Tensor) else torch.tensor(np.asarray(values, float))
    except (ValueError, TypeError):
        tensor = torch.tensor(torch.nan)
    if not bool(tensor.isfinite().all()):
        raise InputError(
            f"The parameter {name} is {values!r:.60}. Give an array of finite numbers."
        )
    return tensor


class Swirl(System):
    """x' = (spin + shear z)(-y, x, 0) + pull P_x mean_j (e^(2(c-1)) - 1.5 e^(8(c-1))) x_j.

    Here c = x . x_j, and P_x projects onto the tangent space. It is a shear with an interaction,
    which no transformer expresses exactly.
    """

    name = "swirl"
    order = 1
    space = Sphere()
    dimension = 3
    defaults = MappingProxyType({"spin": 0.5, "shear": 1.0, "pull": 2.0})

    def prepare(self, t: float, cloud: Cloud) -> Response:
        if cloud.states.shape[-1] != 3:
            raise InputError("The swirl turns about the z axis of 3 dimensions. Give 3-D states.")
        p = self.constants
        weighted = p["pull"] * normalised(cloud.weights)[..., None] * cloud.states

        def respond(queries: Cloud, members: Tensor | None) -> Tensor:
            near = (2 * (queries.states @ cloud.states.mT - 1)).exp()
            x, y, z = queries.states.unbind(-1)
            turn = (p["spin"] + p["shear"] * z)[..., None] * torch.stack([-y, x, 0 * z], dim=-1)
            return turn + (near - 1.5 * near.square().square()) @ weighted

        return respond
