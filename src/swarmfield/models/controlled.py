"""The controlled transformer: equations (5) and (6) of Adu and Gharesifard.

    F(t, x, mu) = P_x W relu(sum_h int A_h(x, y) V_h y dmu(y) + b),

where A_h is exp(Q_h x . M_h y) over its own integral, and P_x projects onto the tangent space. The
controls are constant on each piece of time, and shared by all measures. The shifts of their (15)
add one omega, a measure's own, to x and y inside the attention.
"""

import bisect
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from swarmfield.arrays import Floats
from swarmfield.core import Cloud, Response, normalised, replaced
from swarmfield.models.config import ModelConfig
from swarmfield.models.learned_field import LearnedField

NAME = "controlled"


class Controls(NamedTuple):
    """Those of one piece, or with a leading axis those of all. They act on column vectors."""

    W: Tensor  # (d, width)
    V: Tensor  # (heads, width, d)
    Q: Tensor  # (heads, p, d)
    M: Tensor
    b: Tensor  # (width,)
    omega: Tensor  # (measures, d); no measures without shifts


def attend(queries: Tensor, tokens: Tensor, log_weights: Tensor, products: Tensor) -> Tensor:
    """Each head's mean of the tokens, (batch, heads, queries, d), for `products` Q^T M."""
    tokens = tokens[:, None].expand(-1, len(products), -1, -1)
    mask = log_weights[:, None, None]
    projected = queries[:, None] @ products
    return scaled_dot_product_attention(projected, tokens, tokens, attn_mask=mask, scale=1.0)


class ControlledField(LearnedField, name=NAME):
    """Its config's `depth` counts the pieces, as each stands for a layer."""

    def __init__(self, config: ModelConfig) -> None:
        super().__init__(config)
        times = config.times
        if not 1 < len(times) == config.depth + 1 or not (np.diff(times) > 0).all():
            raise ValueError("the times of the controls do not rise through their pieces")
        self.span, self.switch_times = (times[0], times[-1]), times[1:-1]
        self.autonomous = False
        self._measures = config.trials  # `for_trial` keeps one of them in `trials`
        d, width, heads = config.dimension, config.width, config.heads
        shapes = [(d, width), (heads, width, d), (heads, d, d), (heads, d, d), (width,)]
        for name, shape in zip(Controls._fields, [*shapes, (len(self.trials), d)], strict=True):
            values = torch.zeros(config.depth, *shape, dtype=torch.float64)
            self.register_parameter(name, torch.nn.Parameter(values, requires_grad=False))

    @property
    def controls(self) -> Controls:
        return Controls(*(self.get_parameter(name) for name in Controls._fields))

    def arrays(self) -> dict[str, Floats]:
        """What `controls.npz` holds."""
        controls = {
            k: v.cpu().numpy().copy() for k, v in self.controls._asdict().items() if v.numel()
        }
        return {"times": np.array(self.config.times), **controls}

    def for_trial(self, label: str) -> "ControlledField":
        return replaced(self, trials=(self.trial_named(label),)) if len(self.trials) > 1 else self

    def keys_per_query(self, size: int) -> int:
        return max(1, size // 16)  # a pair costs far less here than in a network

    def prepare(self, t: float, cloud: Cloud) -> Response:
        self.require_within(t, t)
        piece = bisect.bisect_right(self.switch_times, t)
        W, V, Q, M, b, omega = (each[piece].to(cloud.states) for each in self.controls)
        shift = omega[self._measures.index(self.trials[0])] if self.trials else 0.0
        tokens, products = cloud.states + shift, Q.mT @ M
        log_weights = normalised(cloud.weights).log().clamp_min(-1e30)

        def respond(queries: Cloud, members: Tensor | None) -> Tensor:
            means = attend(queries.states + shift, tokens, log_weights, products)
            return ((means @ V.mT).sum(1) + b).relu() @ W.T

        return respond
