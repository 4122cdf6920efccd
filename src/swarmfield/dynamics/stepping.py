"""One fixed step, and forecasts made of such steps.

With u the velocity at order 2 and the position at order 1, and f the field at the start,

    u* = u + h f + s dW,    f' = F(u*),    u' = u* + h (f' - f) / 2,

and at order 2 the position moves by h (u + u*) / 2 before f' is taken. The next step reuses f',
so the scheme has order two for one evaluation a step. Training differentiates through it.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from swarmfield.core.cloud import Cloud
from swarmfield.core.field import Field


@dataclass(frozen=True)
class Phase:
    """A cloud on its way."""

    start: Cloud
    travelled: Tensor  # from the start, unwrapped, so large coordinates cost no precision
    velocity: Tensor  # with no coordinates at order 1

    # The positions and `travelled` when last settled. A bounce needs a straight step from there.
    foothold: tuple[Tensor, Tensor] | None = None

    @classmethod
    def at_start(cls, field: Field, cloud: Cloud) -> "Phase":
        d = cloud.states.shape[-1] // field.order
        return cls(cloud, torch.zeros_like(cloud.states[..., :d]), cloud.states[..., d:])

    def cloud(self, field: Field) -> Cloud:
        return self.start.with_states(torch.cat(self._arrived(field), dim=-1))

    def settled(self, field: Field) -> "Phase":
        """Brought back into a curved or walled Space, which a step may have left."""
        if not (field.space.curved or field.space.walled):
            return self
        (origin, earlier), (positions, velocity) = self._footing(), self._arrived(field)
        travelled = earlier + field.space.displacement(origin, positions)
        return Phase(self.start, travelled, velocity, (positions, travelled))

    @property
    def driven(self) -> Tensor:
        """What the field is the derivative of."""
        return self.velocity if self.velocity.shape[-1] else self.travelled

    def moved(self, travelled: Tensor, velocity: Tensor) -> "Phase":
        return Phase(self.start, travelled, velocity, self.foothold)

    def nudged(self, change: Tensor) -> "Phase":
        """With `change` added to `driven`."""
        if self.velocity.shape[-1]:
            return self.moved(self.travelled, self.velocity + change)
        return self.moved(self.travelled + change, self.velocity)

    def _footing(self) -> tuple[Tensor, Tensor | float]:
        return self.foothold or (self.start.states[..., : self.travelled.shape[-1]], 0.0)

    def _arrived(self, field: Field) -> tuple[Tensor, Tensor]:
        origin, earlier = self._footing()
        return field.space.travel(origin, self.travelled - earlier, self.velocity)


def predicted(phase: Phase, slope: Tensor, step: Tensor | float, kick: Tensor | float) -> Phase:
    """The first half of a step. At order 2 it settles the position."""
    guess = phase.nudged(step * slope + kick)
    if not phase.velocity.shape[-1]:
        return guess
    travelled = phase.travelled + step * (phase.velocity + guess.velocity) / 2
    return phase.moved(travelled, guess.velocity)


def advance(
    field: Field,
    slope_at_end: Callable[[Cloud], Tensor],
    phase: Phase,
    slope: Tensor,
    step: Tensor | float,
    kick: Tensor | float,
) -> tuple[Phase, Tensor]:
    """The phase, not yet settled, and the slope after one step."""
    guess = predicted(phase, slope, step, kick)
    new_slope = slope_at_end(guess.cloud(field))
    return guess.nudged(step * (new_slope - slope) / 2), new_slope


def draw_kick(like: Tensor, strength: float, step: Tensor | float, rng: torch.Generator) -> Tensor:
    # Drawn on the CPU, so that a seed means the same on every device.
    draw = torch.randn(like.shape, generator=rng, dtype=like.dtype).to(like.device)
    return draw * strength * step**0.5


def caught_up(field: Field, t: float, cloud: Cloud, lag: Tensor) -> Cloud:
    """The cloud with lagging velocities brought up to time t; see `tracks.kalman`."""
    if not bool(lag.any()):
        return cloud
    change = lag[..., None] * field(t, cloud)
    return cloud.with_states(cloud.states + torch.cat([torch.zeros_like(change), change], dim=-1))


def roll_out(
    field: Field,
    cloud: Cloud,
    lag: Tensor,
    steps: Tensor,
    noise: tuple[float, torch.Generator] | None = None,
) -> Iterator[Tensor]:
    """Displacements after each of `steps`, (count, batch), under an autonomous field."""
    phase = Phase.at_start(field, cloud)
    slope = field(0.0, cloud)
    if field.order == 2:  # as `caught_up`, without a second evaluation
        phase = phase.nudged(lag[..., None] * slope)
    for index, step in enumerate(steps[..., None, None]):
        kick: Tensor | float = 0.0
        if noise is not None:
            kick = field.shaped_noise(
                phase.cloud(field), draw_kick(slope, noise[0], step, noise[1])
            )
        if field.order == 2 and index == len(steps) - 1:
            phase = predicted(phase, slope, step, kick)
        else:
            phase, slope = advance(field, partial(field, 0.0), phase, slope, step, kick)
        phase = phase.settled(field)
        yield phase.travelled
