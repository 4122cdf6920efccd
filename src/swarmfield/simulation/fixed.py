"""Fixed steps, for noise and for fields that jump as neighbours change."""

import math
from collections.abc import Iterator

import torch
from torch import Tensor

from swarmfield.core.field import Field
from swarmfield.errors import DivergenceError
from swarmfield.simulation.piece import NOT_FINITE, Piece, spread
from swarmfield.simulation.stepping import Phase, advance, draw_kick


def run_fixed(
    field: Field, phase: Phase, piece: Piece, noise: float, rng: torch.Generator
) -> Iterator[Phase]:
    """The phase at each of the piece's outputs, which have no effect on the steps or the noise."""
    bridges = torch.Generator().manual_seed(int(torch.randint(2**62, (), generator=rng)))
    slope = field(piece.time(0.0), phase.cloud(field))
    longest = field.step or _safe_step(field, phase, piece, slope, noise)
    count = max(1, math.ceil(piece.duration / longest - 1e-6))
    step = piece.duration / count
    usual = _usual_size(field, phase) + noise * math.sqrt(piece.duration)
    pending = iter(piece.outputs)
    output = next(pending)
    for index in range(count):
        began = index * step
        kick = draw_kick(slope, noise, step, rng) if noise else torch.zeros_like(slope)
        new_phase, new_slope = advance(field, piece.time(began + step), phase, slope, step, kick)
        if not bool(new_phase.driven.isfinite().all()):
            raise DivergenceError(piece.time(began), NOT_FINITE)
        correction = step * (new_slope - slope).abs().max()
        if correction > max(usual, phase.driven.abs().max(), step * slope.abs().max()):
            raise DivergenceError(
                piece.time(began), f"the field changes faster than steps of {step:.3g} can follow"
            )
        fraction, drawn = 0.0, torch.zeros_like(kick)
        while (reached := output / step - index) <= 1 + 1e-9:
            reached = min(reached, 1.0)
            # A Brownian bridge: the part of the kick that has arrived by this output.
            share = (reached - fraction) / max(1 - fraction, 1e-300)
            drawn = drawn + share * (kick - drawn)
            if noise:
                variance = max(0.0, (1 - reached) * share * step)
                drawn = drawn + draw_kick(kick, noise, variance, bridges)
            fraction = reached
            yield _between(phase, new_phase, step * (new_slope - slope), step, fraction).nudged(
                drawn - fraction * kick
            )
            output = next(pending, math.inf)
        phase, slope = new_phase, new_slope


def _between(first: Phase, last: Phase, bend: Tensor, step: float, fraction: float) -> Phase:
    """The parabolas through both ends of a step that have the right second derivatives."""
    sag = fraction * (fraction - 1) / 2
    travelled = torch.lerp(first.travelled, last.travelled, fraction)
    if first.velocity.shape[-1]:
        travelled = travelled + sag * step * (last.velocity - first.velocity)
    velocity = torch.lerp(first.velocity, last.velocity, fraction)
    return Phase(first.start, travelled, velocity).nudged(sag * bend)


def _usual_size(field: Field, phase: Phase) -> float:
    positions = phase.start.states[..., : phase.travelled.shape[-1]]
    return spread(positions, phase.start) if field.order == 1 else float(phase.velocity.abs().max())


def _safe_step(field: Field, phase: Phase, piece: Piece, slope: Tensor, noise: float) -> float:
    """A twentieth of the field's fastest time, found by shaking the cloud."""
    step = piece.duration / 200
    rng = torch.Generator().manual_seed(0)
    shake = draw_kick(slope, noise, step, rng) * phase.start.present[..., None]
    size = float(shake.norm(dim=-1).max())
    shaken = [(phase.nudged(shake), 1.0)]
    if field.order == 2:
        shaken.append((Phase(phase.start, phase.travelled + step * shake, phase.velocity), 0.5))
    for other, power in shaken:
        change = float((field(piece.time(0.0), other.cloud(field)) - slope).norm(dim=-1).max())
        rate = (change / size / (1.0 if power == 1 else piece.duration / 200)) ** power
        if 0 < rate < math.inf:
            step = min(step, 0.05 / rate)
    return step
