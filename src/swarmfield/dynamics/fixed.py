"""Fixed steps, for noise, for walls, and for fields that jump as neighbours change."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from swarmfield.core.field import Field
from swarmfield.dynamics.piece import NOT_FINITE, Piece
from swarmfield.dynamics.stepping import Phase, advance
from swarmfield.errors import DivergenceError
from swarmfield.geometry.walls import MARGIN, Walled

_MOST_HALVINGS = 10


@dataclass(frozen=True)
class _Step:
    began: float
    length: float
    first: Phase
    last: Phase  # not settled, so that outputs within the step bounce when they should
    slope: Tensor  # at its end
    bend: Tensor  # the length times the change of slope
    kick: Tensor
    shaped: Callable[[Tensor], Tensor]

    def at(self, fraction: float, kicked: Tensor) -> Phase:
        """On the parabolas through both ends, with `kicked` of the kick having arrived."""
        first, last, sag = self.first, self.last, fraction * (fraction - 1) / 2
        travelled = torch.lerp(first.travelled, last.travelled, fraction)
        if first.velocity.shape[-1]:
            travelled = travelled + sag * self.length * (last.velocity - first.velocity)
        between = first.moved(travelled, torch.lerp(first.velocity, last.velocity, fraction))
        return between.nudged(sag * self.bend + self.shaped(kicked - fraction * self.kick))


def run_fixed(
    field: Field, phase: Phase, piece: Piece, noise: float, rng: torch.Generator
) -> Iterator[Phase]:
    """The phase at each of the piece's outputs, which have no effect on the steps or the noise."""
    bridges = torch.Generator().manual_seed(int(torch.randint(2**62, (), generator=rng)))
    outputs = iter(piece.outputs)
    output = next(outputs)
    for step in _steps(field, phase, piece, noise, rng):
        fraction, kicked = 0.0, torch.zeros_like(step.kick)
        while output <= step.began + step.length + 1e-12 * piece.duration:
            reached = min((output - step.began) / step.length, 1.0)
            # A Brownian bridge: how much of the kick has arrived by this output.
            share = (reached - fraction) / (1 - fraction) if fraction < 1 else 0.0
            kicked = kicked + share * (step.kick - kicked)
            if noise:
                kicked += piece.shard.kick(
                    kicked, noise, (1 - reached) * share * step.length, bridges
                )
            fraction = reached
            yield _settled(field, step.at(fraction, kicked), step.slope)
            output = next(outputs, math.inf)


def _steps(
    field: Field, phase: Phase, piece: Piece, noise: float, rng: torch.Generator
) -> Iterator[_Step]:
    """Equal steps, each halved as often as it takes to keep it stable."""
    slope = piece.slope(field, 0.0, phase.cloud(field))
    longest = field.step or _safe_step(field, phase, piece, slope, noise)
    count = max(1, math.ceil(piece.duration / longest - 1e-6))
    whole = piece.duration / count
    usual = _usual_size(field, phase, piece) + noise * math.sqrt(piece.duration)

    def kick_over(length: float) -> Tensor:
        return piece.shard.kick(slope, noise, length, rng) if noise else torch.zeros_like(slope)

    for index in range(count):
        waiting = [(index * whole, whole, kick_over(whole))]
        while waiting:
            began, length, kick = waiting.pop()
            shaped = partial(field.shaped_noise, phase.cloud(field)) if noise else torch.clone
            at_end = partial(piece.slope, field, began + length)
            last, last_slope = advance(field, at_end, phase, slope, length, shaped(kick))
            bend = length * (last_slope - slope)
            bent, *sizes = piece.shard.team.largest(bend, phase.driven, length * slope)
            size, finite = max(usual, *sizes), bent < math.inf
            # A start at rest gives no size to compare with.
            if finite and (not size or bent <= size / 2):
                yield _Step(began, length, phase, last, last_slope, bend, kick, shaped)
                phase, slope = _settled(field, last, last_slope), last_slope
            elif length < whole / 2**_MOST_HALVINGS:
                fast = f"the field changes faster than steps of {length:.3g} can follow"
                raise DivergenceError(piece.time(began), fast if finite else NOT_FINITE)
            else:
                early = kick / 2 + kick_over(length / 4)
                waiting += [
                    (began + length / 2, length / 2, kick - early),
                    (began, length / 2, early),
                ]


def _settled(field: Field, phase: Phase, slope: Tensor) -> Phase:
    """A reflection moves a particle against the force for nothing, so its speed pays for that.

    Otherwise each bounce would add energy, and what rests on a floor would hop ever higher.
    """
    settled = phase.settled(field)
    if not isinstance(field.space, Walled) or field.order == 1:
        return settled
    moved = settled.travelled - phase.travelled
    length = moved.norm(dim=-1, keepdim=True)
    normal = torch.where(length > MARGIN * field.space.size, moved / length, 0.0)
    speed, work = ((each * normal).sum(-1, keepdim=True) for each in (settled.velocity, slope))
    paid = (speed.square() + 2 * work * length).clamp_min(0).sqrt().copysign(speed)
    return settled.nudged((paid - speed) * normal)


def _usual_size(field: Field, phase: Phase, piece: Piece) -> float:
    if field.order == 2:
        return piece.shard.team.largest(phase.velocity)[0]
    return piece.shard.spread(phase.start.states, phase.start)


def _safe_step(field: Field, phase: Phase, piece: Piece, slope: Tensor, noise: float) -> float:
    """A share of the field's fastest time, found by shaking the cloud; smaller without noise."""
    longest, share = piece.duration / 200, 0.05 if noise else 0.005
    largest = piece.shard.team.largest
    usual = _usual_size(field, phase, piece) or largest(slope)[0] * longest
    size = noise * longest**0.5 or 1e-3 * usual
    shake = piece.shard.kick(slope, size, 1.0, torch.Generator().manual_seed(0))
    cloud, d = phase.cloud(field), slope.shape[-1]
    positions, velocities = cloud.states[..., :d], cloud.states[..., d:]

    def response(positions: Tensor, velocities: Tensor) -> float:
        shaken = cloud.with_states(torch.cat([positions, velocities], dim=-1))
        change = piece.slope(field, 0.0, shaken) - slope
        changed, shook = largest(change.norm(dim=-1), shake.norm(dim=-1))
        return changed / shook if shook else 0.0

    if field.order == 1:
        rate = response(field.space.shift(positions, shake), velocities)
    else:
        moved = response(field.space.shift(positions, longest * shake), velocities)
        rate = max(response(positions, velocities + shake), math.sqrt(moved / longest))
    if isinstance(field.space, Walled):
        speed = largest(velocities if field.order == 2 else slope)[0]
        falling = math.sqrt(largest(slope)[0] / field.space.size) * (field.order - 1)
        rate = max(speed / field.space.size, falling, rate)
    return min(longest, share / rate) if 0 < rate < math.inf else longest
