"""`rollout`: a run as a tensor, through which gradients flow."""

import torch
from torch import Tensor

from swarmfield.core import Field, FieldLike, as_field
from swarmfield.core.cloud import Cloud, with_finite_padding
from swarmfield.dynamics.simulation import output_count, output_times, require_steppable
from swarmfield.dynamics.spool import MOST_ROWS
from swarmfield.dynamics.state import State
from swarmfield.dynamics.step import advance, solver_for
from swarmfield.errors import InputError, require_whole


def rollout(
    field: FieldLike,
    cloud: Cloud | Tensor,
    *,
    until: float,
    every: float,
    no_noise: bool = False,
    seed: int | None = None,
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

    Returns:
        The states (frames, batch, particles, order x d) in the cloud's precision. The first frame
        is the start.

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
    later = advance(law, start, law.earliest, times, solver_for(law, rng))
    states = torch.stack([start.states, *(state.cloud.states for state in later)])
    if states.requires_grad and _hides_its_states(law, start):
        states.register_hook(_refuse_gradient)
    return states.to(cloud.states.dtype).where(cloud.present[..., None], cloud.states)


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
