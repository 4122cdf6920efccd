"""The controls as the optimiser sees them: one row of numbers of order one for each piece.

The field sees x only through attention. So the first head is held at Q^T M = 1000 I, where each
particle attends to itself alone and the layer can follow any affine law. Training takes that head
to return x exactly, which halves its cost and frees it from the sampling noise of a small cloud;
every score comes from the exact field. A shift would turn that head to another particle, so with
shifts all heads are learned.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import normalize

from swarmfield.arrays import Floats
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
            sharpness = sharpness + math.log(_SHARP_AT_FIRST) * (torch.arange(self.heads) == 0).to(
                rows
            )
        products = 2 * general + sharpness.exp()[..., None, None] * identity
        if not self.measures:
            products = torch.cat([_SHARP * identity.expand(len(rows), 1, -1, -1), products], dim=1)
        return Controls(
            self.speed * W, V, products.mT, identity.expand_as(products), b, _SHIFT * omega
        )

    def roll_out(
        self,
        rows: Tensor,
        points: Tensor,
        weights: Tensor,
        measures: Tensor,
        step: float,
        stages: Floats,
    ) -> Tensor:
        """The points after each half of each step, (2 x steps, batch, particles, d).

        A step takes its second slope after the fraction `stages[n]` of it. Any fraction gives order
        two, and varying it stops the controls from learning the errors of one scheme.
        """
        log_weights = weights.log().clamp_min(-1e30)
        pieces = [Controls(*each) for each in zip(*self.controls(rows), strict=True)]

        def velocity(x: Tensor, piece: Controls) -> Tensor:
            tokens = x + piece.omega[measures, None] if self.measures else x
            inner = piece.b if self.measures else piece.b + x @ piece.V[0].T
            if learned := self.learned_heads:
                means = attend(tokens, tokens, log_weights, piece.Q[-learned:].mT)
                inner = inner + (means @ piece.V[-learned:].mT).sum(1)
            force = inner.relu() @ piece.W.T
            return force - (force * x).sum(-1, keepdim=True) * x

        path = []
        for index, stage in enumerate(stages.tolist()):
            piece = pieces[index * len(pieces) // len(stages)]
            first = velocity(points, piece)
            second = velocity(normalize(points.add(first, alpha=stage * step), dim=-1), piece)
            halfway = points.add(first.lerp(second, 0.25 / stage), alpha=step / 2)
            points = normalize(points.add(first.lerp(second, 0.5 / stage), alpha=step), dim=-1)
            path += [halfway, points]
        return normalize(torch.stack(path), dim=-1)
