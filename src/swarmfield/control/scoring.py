"""The two errors of Theorem 2, of the exact field: W1 over time, and the field's L2 error."""

from dataclasses import dataclass

import numpy as np
import torch
from scipy.interpolate import CubicSpline

from swarmfield.arrays import Floats, rms, spread_evenly
from swarmfield.control.targets import Flow, Target
from swarmfield.core.cloud import Cloud
from swarmfield.core.field import Field, replaced, uniform_states
from swarmfield.core.transport import transport, wasserstein
from swarmfield.dynamics.step import advance, solver_for
from swarmfield.geometry import Sphere
from swarmfield.models.record import SteeringErrors

_FOLLOWED_FRAMES, _OTHER_FRAMES, _FIELD_FRAMES = 33, 17, 16
_FEWEST_FRAMES = 5  # to take velocities from
_PROBES = 1000
_STEPS, _STEPS_A_PIECE = 96, 6  # at least; adaptive steps would chase every kink of the ReLU


@dataclass(frozen=True)
class _Moment:
    flow: Flow
    steered: Floats
    wanted: Floats


@torch.no_grad()
def steering_errors(field: Field | None, target: Target, device: torch.device) -> SteeringErrors:
    """With no `field`, those of doing nothing."""
    moments = [each for flow in target.flows for each in _moments(field, flow, device)]
    if all(flow.followed for flow in target.flows):
        whole = _largest_w1([(each.steered, each.wanted) for each in moments])
        kept = [(m.steered[m.flow.held_out], m.wanted[m.flow.held_out]) for m in moments]
        held_out = _largest_w1([pair for pair in kept if len(pair[0])])
    else:
        costs = [(_costs(each), each.flow.held_out) for each in moments]
        whole = max(float(each.mean()) for each, _ in costs)
        held_out = max((float(each[out].mean()) for each, out in costs if out.any()), default=None)
    errors = [each for flow in target.flows for each in _field_errors(field, target, flow, device)]
    on_particles, on_sphere = (
        max((each[n] for each in errors if len(each) > n), default=None) for n in (0, 1)
    )
    pieces = 0 if field is None else len(field.switch_times) + 1
    return SteeringErrors(pieces, whole or 0.0, held_out, on_particles, on_sphere)


def _moments(field: Field | None, flow: Flow, device: torch.device) -> list[_Moment]:
    most = _FOLLOWED_FRAMES if flow.followed else _OTHER_FRAMES
    frames = spread_evenly(np.arange(len(flow.times)), most)[1:]
    steered = [flow.clouds[0]] * len(frames)
    if field is not None:
        start = Cloud(torch.as_tensor(flow.clouds[0], device=device))
        elapsed = (np.minimum(flow.times[frames], field.span[1]) - field.span[0]).tolist()
        step = elapsed[-1] / max(_STEPS, _STEPS_A_PIECE * (len(field.switch_times) + 1))
        law = replaced(field.for_trial(flow.trial), step=step)
        run = advance(law, start, field.span[0], elapsed, solver_for(law))
        steered = [state.cloud.states[0].cpu().numpy() for state in run]
    return [_Moment(flow, x, flow.clouds[n]) for x, n in zip(steered, frames, strict=True)]


def _largest_w1(pairs: list[tuple[Floats, Floats]]) -> float | None:
    """Between clouds of the same particles, to 1%. Their mean distance spares most solves."""
    ceilings = [np.linalg.norm(first - second, axis=1).mean() for first, second in pairs]
    largest = None
    for index in np.argsort(ceilings)[::-1]:
        if largest is not None and ceilings[index] <= 1.01 * largest:
            break
        largest = max(largest or 0.0, wasserstein(*pairs[index]))
    return largest


def _costs(moment: _Moment) -> Floats:
    """How far each steered particle's mass has to go, under the best plan for the whole cloud."""
    plan, distances = transport(moment.steered, moment.wanted, Sphere())
    return np.asarray((plan * distances).sum(axis=1) * len(plan))


def _field_errors(
    field: Field | None, target: Target, flow: Flow, device: torch.device
) -> list[tuple[float, ...]]:
    """At some times, within the target's cloud: on its held-out particles, then on the sphere."""
    if not flow.followed or len(flow.times) < _FEWEST_FRAMES:
        return []
    held_out = flow.held_out if flow.held_out.any() else ~flow.held_out
    paths = CubicSpline(flow.times, np.stack(flow.clouds)[:, held_out])
    errors = []
    for frame in spread_evenly(np.arange(len(flow.times)), _FIELD_FRAMES):
        t, points = float(np.clip(flow.times[frame], *target.span)), flow.clouds[frame]
        probes = points[held_out]
        if target.field is not None:
            anywhere = uniform_states(
                target.field, points.shape[1], _PROBES, np.random.default_rng(0)
            )
            probes = np.vstack([probes, anywhere])
        cloud, at = (Cloud(torch.as_tensor(each, device=device)) for each in (points, probes))
        if target.field is None:
            gaps = paths(t, 1)
        else:
            gaps = target.field.for_trial(flow.trial)(t, cloud, at)[0].cpu().numpy()
        if field is not None:
            gaps = gaps - field.for_trial(flow.trial)(t, cloud, at)[0].cpu().numpy()
        errors.append(tuple(rms(part) for part in np.split(gaps, [held_out.sum()]) if len(part)))
    return errors
