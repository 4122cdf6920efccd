"""The controls as the optimiser sees them: one row of numbers of order one for each piece.

The field sees x only through attention. So the first head is held at Q^T M = 1000 I, where each
particle attends to itself alone and the layer can follow any affine law. Training takes that head
to return x exactly, which halves its cost and frees it from the sampling noise of a small cloud;
every score comes from the exact field. A shift would turn that head to another particle, so with
shifts all heads are learned.
"""

import bisect
import math
from dataclasses import dataclass

import torch
from torch import Tensor

from swarmfield.core import Cloud, Field, Response
from swarmfield.geometry import Sphere
from swarmfield.models.controlled import Controls, attend

_SHARP, _SHARP_AT_FIRST = 1000.0, 20.0
_SHIFT = 0.1  # the size of a shift that counts as one


@dataclass(frozen=True)
class Layout:
    dimension: int
    width: int
    heads: int
    measures: int  # that have a shift
    speed: float  # typical of the target

    @property
    def learned_heads(self) -> int:
        return self.heads if self.measures else self.heads - 1

    @property
    def shapes(self) -> list[tuple[int, ...]]:
        """Of W, V, the learned heads' Q^T M apart from its multiple of I, that, b and omega."""
        d, w, learned = self.dimension, self.width, self.learned_heads
        return [(d, w), (self.heads, w, d), (learned, d, d), (learned,), (w,), (self.measures, d)]

    @property
    def scale(self) -> float:
        """Of a change in every number that changes the field about as much in any dimension."""
        return math.sqrt(3 / max(self.dimension, self.width, 3))

    def start(self, rng: torch.Generator) -> Tensor:
        """One piece that does next to nothing, with most of its units active."""
        sizes, means = (0.1, 0.5, 0.1, 0.0, 0.0, 0.0), (0.0, 0.0, 0.0, 0.0, 0.5, 0.0)
        parts = [
            mean
            + size * self.scale * torch.randn(math.prod(shape), generator=rng, dtype=torch.float32)
            for size, mean, shape in zip(sizes, means, self.shapes, strict=True)
        ]
        return torch.cat(parts)[None]

    def controls(self, rows: Tensor) -> Controls:
        """With the whole product in Q, and M = I."""
        sizes = [math.prod(shape) for shape in self.shapes]
        W, V, general, sharpness, b, omega = (
            part.reshape(len(rows), *shape)
            for part, shape in zip(rows.split(sizes, dim=1), self.shapes, strict=True)
        )
        identity = torch.eye(self.dimension).to(rows)
        if self.measures:
            first = (torch.arange(self.heads) == 0).to(rows)
            sharpness = sharpness + math.log(_SHARP_AT_FIRST) * first
        products = 2 * general + sharpness.exp()[..., None, None] * identity
        if not self.measures:
            products = torch.cat([_SHARP * identity.expand(len(rows), 1, -1, -1), products], dim=1)
        Q, M = products.mT, identity.expand_as(products)
        return Controls(self.speed * W, V, Q, M, b, _SHIFT * omega)


class TrainingField(Field):
    """The controlled field as training sees it, for one batch, from t = 0 to `duration`.

    Its clouds are so small that checks and chunks would take longer than the law, so it has none.
    """

    order = 1
    space = Sphere()

    def __init__(self, layout: Layout, rows: Tensor, duration: float, batch: Cloud) -> None:
        super().__init__()
        self.switch_times = tuple(duration * n / len(rows) for n in range(1, len(rows)))
        W, V, Q, _, b, omega = layout.controls(rows)
        learned = slice(layout.heads - layout.learned_heads, None)
        shifts = omega[:, batch.columns["measure"][:, :1]] if layout.measures else omega
        parts = (W.mT, V[:, 0].mT, V[:, learned].mT.flatten(1, 2), Q[:, learned].mT, b, shifts)
        self._pieces, self._shifted = list(zip(*parts, strict=True)), bool(layout.measures)
        self._log_weights = batch.weights.log().clamp_min(-1e30)

    def forward(self, t: float, cloud: Cloud, at: Cloud | None = None) -> Tensor:
        return self.prepare(t, cloud)(cloud, None)

    def prepare(self, t: float, cloud: Cloud) -> Response:
        piece = self._pieces[bisect.bisect_right(self.switch_times, t)]
        outer, own, values, products, bias, shifts = piece

        def respond(members: Cloud, _: Tensor | None) -> Tensor:
            x = members.states
            tokens, inner = (x + shifts, bias) if self._shifted else (x, bias + x @ own)
            if len(products):
                means = attend(tokens, tokens, self._log_weights, products)
                inner = inner + means.transpose(1, 2).flatten(2) @ values
            return self.space.tangent(x, inner.relu() @ outer)

        return respond
