"""`steer`: a target on the sphere to a Model that holds the controls."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from scipy.interpolate import CubicSpline
from torch import Tensor

from swarmfield.arrays import Floats, rms, spread_evenly
from swarmfield.control.parameters import Layout
from swarmfield.control.search import Search
from swarmfield.control.targets import Flow, Target, TargetLike, make_target, positions_at
from swarmfield.core import Cloud, Field, Monitor, Seen, choose_device, replaced
from swarmfield.core.transport import transport, wasserstein
from swarmfield.errors import InputError, require_positive, require_whole
from swarmfield.files import PathLike
from swarmfield.geometry import Sphere
from swarmfield.io.reading import Recording
from swarmfield.models import Model
from swarmfield.models.config import LARGEST, ModelConfig, Scales
from swarmfield.models.controlled import NAME, ControlledField
from swarmfield.models.record import FitRecord, Parts, Steering, SteeringErrors, SteeringSettings
from swarmfield.models.store.folder import require_model_path
from swarmfield.notes import counted, note, once_each
from swarmfield.training.budget import Budget, Clock
from swarmfield.training.settings import checked_budget

_PIECES = 8
_MOST_DOUBLED = 32  # pieces; a budget is spread over the doublings up to this
_GROWTH = 1.3  # the time spent up to a number of pieces goes as this power of it
_FEWEST_STEPS = 20
_POOR = 0.5  # of doing nothing

_FOLLOWED_FRAMES, _OTHER_FRAMES, _FIELD_FRAMES = 33, 17, 16
_FEWEST_FRAMES = 5  # to take velocities from
_PROBES = 1000
_STEPS, _STEPS_A_PIECE = 96, 6  # at least; adaptive steps would chase every kink of the ReLU


def steer(
    target: TargetLike,
    initial: Recording | None = None,
    *,
    out: PathLike | None = None,
    pieces: int | None = None,
    tolerance: float | None = None,
    until: float | None = None,
    seconds: float | None = None,
    steps: int | None = None,
    heads: int = 2,
    width: int | None = None,
    shifts: bool = False,
    normalise: bool = False,
    seed: int = 0,
    device: str = "auto",
    quiet: bool = False,
) -> Model:
    """Find transformer weights under which groups of points on a sphere follow a target.

    The weights are the controls. They stay constant within each of some equal pieces of time, and
    all the groups share them. The controls treat all particles alike, so a field that tells kinds
    apart cannot be a target.

    Args:
        target: What to follow. It is a recording, with one group in each trial. With `initial`, it
            is the states to end at. With `initial` and `until`, it can also be a Field of order 1,
            its name, its folder, or a function `law(t, cloud, at)`.
        initial: The states to start from, in any form that `read` takes.
        out: A folder to save the model in.
        pieces: The number of pieces. It is 8 unless this or `tolerance` is given.
        tolerance: Double the number of pieces until the largest W1 distance from the target is at
            most this, or until the budget is spent.
        until: The duration. A recording is cut to it. For states to end at, the default is their
            own time, or else 1.
        seconds: How long the search may take. It is 120 unless this or `steps` is given.
        steps: The number of steps of the whole search, in place of `seconds`. With the same `seed`,
            the result then repeats on one machine.
        heads: The number of attention heads.
        width: The width of the layer. By default it is the dimension, as in the paper.
        shifts: Give each group a shift of its own, so that groups that start alike can move apart.
        normalise: Scale every point to length 1. Otherwise points off the sphere are refused.
        seed: The seed of all random draws.
        device: Where to compute: "cpu", "cuda", or "auto" for a GPU if there is one.
        quiet: Show no progress.

    Returns:
        A Model that can be simulated. Its `summary()` holds the errors, and its `controls` hold the
        weights.

    Examples:
        >>> import numpy as np
        >>> import swarmfield as sf
        >>> start, end = np.eye(3)[None, :1], np.eye(3)[None, 1:2]  # two points on the sphere
        >>> errors = sf.steer(end, start, pieces=1, steps=20, quiet=True).summary()
        >>> round(errors["baseline_w1"], 3), errors["w1"] < 1.4  # doing nothing leaves sqrt(2)
        (1.414, True)
    """
    require_positive("`tolerance`", tolerance)
    require_whole("`pieces`", pieces, most=LARGEST["depth"])
    require_whole("`width`", width, most=LARGEST["width"])
    require_whole("`heads`", heads or 0, most=LARGEST["heads"])
    if pieces and tolerance:
        raise InputError("`pieces` and `tolerance` are both given. Give one of them.")
    sizes = (pieces and int(pieces), width and int(width), int(heads))
    settings = SteeringSettings(*sizes, *checked_budget(seconds, steps, seed))
    where, tolerance = choose_device(device), tolerance and float(tolerance)
    require_positive("`until`", until)
    if out is not None:
        require_model_path(Path(out))
    with once_each():
        aim = make_target(target, initial, until, normalise, np.random.default_rng(seed), where)
    idle = _errors(None, aim, where)
    d, measures = aim.tracks.dimension, len(aim.flows) if shifts else 0
    layout = Layout(d, settings.width or d, int(heads), measures, aim.speed(idle.w1))

    monitor, history = Monitor(shown=not quiet), []
    steered = counted(len(aim.flows), "measure")
    monitor.say(f"Steering {steered}; doing nothing leaves W1 {idle.w1:.3g}.")
    with monitor.watching():
        for field in _doublings(aim, layout, settings, tolerance, monitor, where):
            history.append(errors := _errors(field, aim, where))
            count = counted(errors.pieces, "piece")
            monitor.say(f"With {count}, the largest W1 is {errors.w1:.3g}.")
            if tolerance is not None and errors.worst_w1 <= tolerance:
                break
        reached = _reached(history[-1], idle, tolerance)
        stop = "tolerance" if reached else "budget" if tolerance else "pieces"
        stop = "interrupt" if monitor.interrupted and not reached else stop
        steering = Steering(settings, aim.kind, tolerance, reached, stop, idle, tuple(history))
        model = _as_model(field.cpu(), aim, steering, monitor.interrupted)
        if out is not None:
            model.save(out)
    return model


def _doublings(
    target: Target,
    layout: Layout,
    settings: SteeringSettings,
    tolerance: float | None,
    monitor: Monitor,
    device: torch.device,
) -> Iterator[ControlledField]:
    """The controls with 1, 2, 4, ... pieces. Each grows from the last, which avoids poor minima."""
    most = _MOST_DOUBLED if tolerance else settings.pieces or _PIECES
    search = Search(target, layout, monitor, settings.seed, device)
    budget, before = Budget(settings.seconds, settings.steps, Clock()), 0.0
    for pieces in sorted({min(2**n, most) for n in range(most.bit_length() + 1)}):
        share = (pieces / most) ** _GROWTH - before
        # Scoring takes time too, so each doubling gets its share of what is left.
        spent = min(budget.spent(), 1.0)
        allowance = budget.share(spent + (1 - spent) * share / (1 - before), 1, share)
        allowance = replace(allowance, fewest_steps=_FEWEST_STEPS)
        yield _as_field(search.refine(pieces, allowance), layout, target).to(device)
        if monitor.interrupted or (tolerance and settings.steps is None and budget.spent() >= 1):
            return
        before += share


def _as_field(rows: Tensor, layout: Layout, target: Target) -> ControlledField:
    d = layout.dimension
    config = ModelConfig(
        model=NAME,
        order=1,
        dimension=d,
        space=Sphere(),
        scales=Scales.of_one(d, order=1),
        width=layout.width,
        depth=len(rows),
        heads=layout.heads,
        times=tuple(np.linspace(*target.span, len(rows) + 1).tolist()),
        trials=tuple(flow.trial for flow in target.flows[: layout.measures]),
    )
    field = ControlledField(config)
    field.load_state_dict(layout.controls(rows.double())._asdict())
    return field


def _reached(last: SteeringErrors, idle: SteeringErrors, tolerance: float | None) -> bool | None:
    """Without a tolerance, only a clear failure is judged."""
    if last.worst_w1 <= (tolerance or max(_POOR * idle.w1, 1e-3)):
        return True if tolerance else None
    asked = f"above the tolerance of {tolerance:g}" if tolerance else "over half of doing nothing"
    note(
        f"The target was not reached: W1 is {last.worst_w1:.3g} with "
        f"{counted(last.pieces, 'piece')}, {asked}. More `seconds`, `pieces` or `width` may "
        "help, and equal clouds need `shifts` to move apart."
    )
    return False


def _as_model(field: Field, target: Target, steering: Steering, interrupted: bool) -> Model:
    starts = [flow.clouds[0] for flow in target.flows]
    sizes, d = [len(points) for points in starts], target.tracks.dimension
    seen = Seen((-1.0,) * d, (1.0,) * d, (min(sizes), max(sizes)), sizes[0], None, ())
    record = FitRecord(
        units=target.tracks.units,
        seen=seen,
        split="particles",
        interrupted=interrupted,
        steering=steering,
    )
    return Model(Parts(field, None, record, starts[0]))


@torch.no_grad()
def _errors(field: Field | None, target: Target, device: torch.device) -> SteeringErrors:
    """The two errors of Theorem 2, in W1 and in L2. With no `field`, those of doing nothing."""
    pairs = [(*xy, flow.held_out) for flow in target.flows for xy in _pairs(field, flow, device)]
    if all(flow.followed for flow in target.flows):
        whole = _largest_w1([(x, y) for x, y, _ in pairs])
        held_out = _largest_w1([(x[out], y[out]) for x, y, out in pairs if out.any()])
    else:
        costs = [(_costs(x, y), out) for x, y, out in pairs]
        whole = max(float(each.mean()) for each, _ in costs)
        held_out = max((float(each[out].mean()) for each, out in costs if out.any()), default=None)
    errors = [each for flow in target.flows for each in _field_errors(field, target, flow, device)]
    on_particles, on_sphere = (
        max((each[n] for each in errors if len(each) > n), default=None) for n in (0, 1)
    )
    pieces = 0 if field is None else len(field.switch_times) + 1
    return SteeringErrors(pieces, whole or 0.0, held_out, on_particles, on_sphere)


def _pairs(field: Field | None, flow: Flow, device: torch.device) -> list[tuple[Floats, Floats]]:
    """The steered cloud and the target cloud, at some of the flow's times."""
    most = _FOLLOWED_FRAMES if flow.followed else _OTHER_FRAMES
    frames = spread_evenly(np.arange(len(flow.times)), most)[1:]
    steered = [flow.clouds[0]] * len(frames)
    if field is not None:
        elapsed = np.minimum(flow.times[frames], field.span[1]) - field.span[0]
        step = float(elapsed[-1]) / max(_STEPS, _STEPS_A_PIECE * (len(field.switch_times) + 1))
        law = replaced(field.for_trial(flow.trial), step=step)
        steered = positions_at(elapsed, law, flow.clouds[0], field.span[0], device)
    return [(x, flow.clouds[n]) for x, n in zip(steered, frames, strict=True)]


def _largest_w1(pairs: list[tuple[Floats, Floats]]) -> float | None:
    """Between clouds of the same particles, to 1%. Their mean distance bounds it above."""
    ceilings = [np.linalg.norm(first - second, axis=1).mean() for first, second in pairs]
    largest = None
    for index in np.argsort(ceilings)[::-1]:
        if largest is not None and ceilings[index] <= 1.01 * largest:
            break
        largest = max(largest or 0.0, wasserstein(*pairs[index]))
    return largest


def _costs(steered: Floats, wanted: Floats) -> Floats:
    """How far each steered particle's mass has to go, under the best plan for the whole cloud."""
    plan, distances = transport(steered, wanted, Sphere())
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
            anywhere = Sphere().scattered(_PROBES, points.shape[1], np.random.default_rng(0))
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
