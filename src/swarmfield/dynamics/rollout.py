"""`rollout`: a run as a tensor, through which gradients flow."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from swarmfield.arrays import place_in_run, run_starts
from swarmfield.core import Field, FieldLike, as_field, bind, cut_window, describe
from swarmfield.core.binding import require_one_arena
from swarmfield.core.cloud import Cloud, with_finite_padding
from swarmfield.data import Motion
from swarmfield.dynamics.scenario import in_their_places, with_rows
from swarmfield.dynamics.simulation import output_count, output_times, require_steppable
from swarmfield.dynamics.spool import MOST_ROWS
from swarmfield.dynamics.staging import as_given, staged, trial_names
from swarmfield.dynamics.state import State
from swarmfield.dynamics.step import advance, solver_for
from swarmfield.errors import InputError, require_whole
from swarmfield.io.reading import Recording
from swarmfield.io.schedules import Schedule


def rollout(
    field: FieldLike,
    cloud: Cloud | Tensor,
    *,
    until: float,
    every: float,
    no_noise: bool = False,
    seed: int | None = None,
    given: Recording | None = None,
    schedule: Schedule | None = None,
) -> Tensor:
    """Run a field from a Cloud, with gradients to the start and to the field's parameters.

    It uses the same solvers as `simulate`, in float64 and on the cloud's device. A fitted Model has
    its weights frozen, so call its `requires_grad_()` first if you want their gradients.

    Args:
        field: A Field, a known system's name, or a model folder.
        cloud: The start, as a Cloud or as its states. Padding stays as it is.
        until: How long to run.
        every: The time between outputs. With gradients, no adaptive step is longer than this.
        no_noise: Leave out the field's noise.
        seed: For the noise. By default it is drawn from PyTorch's global generator.
        given: Paths to impose, as in `simulate`. A particle's id is the cloud's column "id", or
            else its place in the cloud, and a trial is a place in the batch.
        schedule: The inputs over time, as in `simulate`.

    Returns:
        The states (frames, batch, particles, order x d) in the cloud's precision. The first frame
        is the start. Particles that `given` adds come after the cloud's own, in the order of their
        ids. A particle's state is NaN before it arrives and after it leaves.

    Raises:
        DivergenceError: The run blew up.

    Examples:
        >>> import torch, swarmfield as sf
        >>> k = torch.tensor(0.5, requires_grad=True)
        >>> decay = sf.CallableField(lambda t, cloud, at: -k * at.states, order=1)
        >>> path = sf.rollout(decay, sf.Cloud([[1.0]]), until=2, every=1)
        >>> path[-1].sum().backward()
        >>> tuple(path.shape), round(k.grad.item(), 4)  # -2 exp(-1)
        ((3, 1, 1, 1), -0.7358)
    """
    outputs = output_count(until, every)
    require_whole("`seed`", seed, least=0)
    cloud = cloud if isinstance(cloud, Cloud) else Cloud(cloud)
    law = as_field(field, cloud.states.device)
    if law is not field and any(weight.requires_grad for weight in law.parameters()):
        raise InputError(
            f"The cloud is on {cloud.states.device} and the field is not, so no gradient would "
            "reach its parameters. Move one of them with `.to(device)`."
        )
    dimension = law.require_suited(cloud)
    require_one_arena(law)
    require_steppable(law, abs(law.earliest), until, every)
    if (outputs + 1) * cloud.weights.numel() > MOST_ROWS:
        raise InputError(
            f"{cloud.weights.numel():,} particles at {outputs + 1:,} times make more than "
            f"{MOST_ROWS:,} rows, which is the most held in memory. Raise `every` or lower `until`."
        )
    if not cloud.weights.numel():
        return cloud.states.repeat(outputs + 1, 1, 1, 1)
    rng = None
    if law.noise and not no_noise:
        rng = torch.Generator().manual_seed(int(torch.randint(2**62, ()) if seed is None else seed))
    start = with_finite_padding(cloud.with_states(cloud.states.double()))
    positions = start.states[..., :dimension].detach().flatten(0, 1).cpu().numpy()
    law.space.require_inside(positions, "The Cloud")
    if law.space.outside(positions).any():
        raise InputError(
            f"The Cloud has a particle outside {law.space}. Start it within the walls."
        )
    times = output_times(every, outputs)[1:].tolist()
    if given is not None or schedule is not None or describe(law).driven or law.space.exits:
        states = _in_scenario(law, cloud, start, times, rng, given, schedule)
    else:
        later = advance(law, start, law.earliest, times, solver_for(law, rng))
        states = torch.stack([start.states, *(state.cloud.states for state in later)])
    if states.requires_grad and _hides_its_states(law, start):
        states.register_hook(_refuse_gradient)
    own, added = states.to(cloud.states.dtype).tensor_split([cloud.size], dim=2)
    return torch.cat([own.where(cloud.present[..., None], cloud.states), added], dim=2)


def _in_scenario(
    law: Field,
    cloud: Cloud,
    start: Cloud,
    times: list[float],
    rng: torch.Generator | None,
    given: Recording | None,
    schedule: Schedule | None,
) -> Tensor:
    """The scenario is staged on tracks, and the start's own tensor is then put back."""
    tracks = bind(law, cloud, whole=False)[1]
    tracks = replace(tracks, time=tracks.time + law.earliest, has_times=True)
    paths = None if given is None else as_given(law, given, tracks)
    stage = staged(law, tracks, trial_names(tracks), paths, schedule, times[-1])
    everyone, scenario = stage.everyone, stage.scenario
    assert scenario is not None
    new, groups = stage.start_rows < 0, everyone.frame_of_row
    places = np.nonzero(cloud.present.cpu().numpy())[1][tracks.input_row[stage.start_rows]]
    places[new] = cloud.size + place_in_run(run_starts(groups[new]))
    rows = np.full((len(cloud), max(cloud.size, places.max() + 1)), -1)
    rows[groups, places] = np.arange(len(everyone))

    device, motion = cloud.states.device, Motion.as_given(everyone, law.order)
    begun = with_rows(cut_window(motion, rows, device).cloud, rows)
    own = torch.nn.functional.pad(start.states, (0, 0, 0, begun.size - start.size))
    led = torch.from_numpy(scenario.lifetimes(rows)[0] > -np.inf).to(device)
    begun = begun.with_states(own.where((begun.present & ~led)[..., None], begun.states))
    there = torch.from_numpy(scenario.at_start(rows) & (rows >= 0)).to(device)
    solver = solver_for(law, rng, stepwise=True)
    run = advance(law, begun, law.earliest, times, solver, scenario=scenario)
    later = (in_their_places(state, state.cloud.states, begun.size) for state in run)
    return torch.stack([begun.states.where(there[..., None], torch.nan), *later])


def _hides_its_states(law: Field, cloud: Cloud) -> bool:
    """Whether a law that calls autograd has cut its states out of the graph, by one difference."""
    state = State.at_start(law.space, cloud.map(Tensor.detach), law.order)
    rng, t = torch.Generator().manual_seed(0), law.earliest
    size = 1e-3 * (float(state.origin.states.std(1, correction=0).max()) or 1.0)
    direction = size * torch.randn(state.offset.shape, generator=rng).to(state.offset)

    def value(share: Tensor | float) -> Tensor:
        return law.forward(t, state.moved(share * direction, state.velocity).cloud)

    with torch.no_grad():
        change = (value(1.0) - value(-1.0)) / 2
    if not law.calls_autograd or not change.any():
        return False
    share = direction.new_zeros((), requires_grad=True)
    along = (value(share) * change).sum() / change.square().sum() + 0 * share
    return abs(float(torch.autograd.grad(along, share)[0]) - 1) > 0.1


def _refuse_gradient(_: Tensor) -> None:
    raise InputError(
        "The law's gradient would be wrong. Call torch.autograd.grad on at.states itself, without "
        "detach(), and pass create_graph=True."
    )
