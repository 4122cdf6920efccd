"""`steer`: a target on the sphere to a Model that holds the controls."""

from collections.abc import Iterator
from dataclasses import astuple, replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from swarmfield.control.parameters import Layout
from swarmfield.control.scoring import steering_errors
from swarmfield.control.search import Search
from swarmfield.control.targets import Target, TargetLike, make_target
from swarmfield.core.description import Seen
from swarmfield.core.devices import choose_device
from swarmfield.core.field import Field
from swarmfield.core.progress import Monitor
from swarmfield.errors import InputError, require_positive, require_whole
from swarmfield.files import PathLike
from swarmfield.geometry import Sphere
from swarmfield.io.reading import Recording
from swarmfield.models.config import LARGEST, ModelConfig, Scales
from swarmfield.models.controlled import NAME, ControlledField
from swarmfield.models.model import Model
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
    """Find piecewise-constant transformer weights under which measures follow a target.

    The Model's `summary()` holds the errors, and `controls` the weights.

    Args:
        target: Recorded flows, one measure a trial; or with `initial`, the states to end at; or
            with `initial` and `until`, a Field, its name, its folder or a `law(t, cloud, at)`.
        pieces: How many; 8 unless this or `tolerance` is given.
        tolerance: Double the pieces until the largest W1 is at most this, or the budget is spent.
        until: The duration. A recording is cut to it. States to end at have their own time, or 1.
        seconds: The bound on the search; 120 unless this or `steps` is given.
        steps: The steps of the whole search. With `seed`, the result repeats on one machine.
        width: Of the layer; by default the dimension, as in the paper.
        shifts: Give each measure a shift of its own, so that equal clouds can move apart.
        normalise: Scale every point to length 1, and do not refuse those off the sphere.
    """
    settings = SteeringSettings(pieces, width, heads, seconds, steps, seed)
    settings, where = _checked(settings, tolerance), choose_device(device)
    require_positive("`until`", until)
    if out is not None:
        require_model_path(Path(out))
    with once_each():
        aim = make_target(target, initial, until, normalise, np.random.default_rng(seed), where)
    idle = steering_errors(None, aim, where)
    d, measures = aim.tracks.dimension, len(aim.flows) if shifts else 0
    layout = Layout(d, settings.width or d, int(heads), measures, aim.speed(idle.w1))

    monitor, history = Monitor(shown=not quiet), []
    monitor.say(
        f"Steering {counted(len(aim.flows), 'measure')}; doing nothing leaves W1 {idle.w1:.3g}."
    )
    with monitor.watching():
        for field in _doublings(aim, layout, settings, tolerance, monitor, where):
            history.append(errors := steering_errors(field, aim, where))
            monitor.say(
                f"With {counted(errors.pieces, 'piece')}, the largest W1 is {errors.w1:.3g}."
            )
            if tolerance is not None and errors.worst_w1 <= tolerance:
                break
        steering = _verdict(aim, settings, tuple(history), idle, tolerance, monitor.interrupted)
        model = _as_model(field.cpu(), aim, steering, monitor.interrupted)
        if out is not None:
            model.save(out)
    return model


def _checked(given: SteeringSettings, tolerance: float | None) -> SteeringSettings:
    pieces, width, heads, *budget = astuple(given)
    require_positive("`tolerance`", tolerance)
    require_whole("`pieces`", pieces, most=LARGEST["depth"])
    require_whole("`width`", width, most=LARGEST["width"])
    require_whole("`heads`", heads or 0, most=LARGEST["heads"])
    if pieces and tolerance:
        raise InputError("`pieces` and `tolerance` are both given. Give one of them.")
    sizes = (pieces and int(pieces), width and int(width), int(heads))
    return SteeringSettings(*sizes, *checked_budget(*budget))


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


def _verdict(
    target: Target,
    settings: SteeringSettings,
    history: tuple[SteeringErrors, ...],
    idle: SteeringErrors,
    tolerance: float | None,
    interrupted: bool,
) -> Steering:
    last = history[-1]
    reached = None if tolerance is None else last.worst_w1 <= tolerance
    stop = "tolerance" if reached else "budget" if tolerance else "pieces"
    if reached is False or (reached is None and last.worst_w1 > max(_POOR * idle.w1, 1e-3)):
        reached = False
        asked = (
            f"above the tolerance of {tolerance:g}" if tolerance else "over half of doing nothing"
        )
        note(
            f"The target was not reached: W1 is {last.worst_w1:.3g} with "
            f"{counted(last.pieces, 'piece')}, {asked}. More `seconds`, `pieces` or `width` may "
            "help, and equal clouds need `shifts` to move apart."
        )
    stop = "interrupt" if interrupted and not reached else stop
    return Steering(
        settings, target.kind, tolerance and float(tolerance), reached, stop, idle, history
    )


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
