"""State: a Cloud on its way through a run."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from swarmfield.core import Cloud
from swarmfield.core.cloud import with_columns
from swarmfield.geometry import Space, Walled
from swarmfield.geometry.libraries import dot
from swarmfield.geometry.walls import MARGIN


@dataclass(frozen=True)
class State:
    """Positions are held as a straight step from an origin.

    So large coordinates cost no precision, a periodic box does not wrap the distance travelled,
    and a wall can reflect the step.
    """

    space: Space
    origin: Cloud
    offset: Tensor  # from the origin's positions
    velocity: Tensor  # with no coordinates at order 1
    behind: Tensor | float = 0.0  # the displacement from the start of the run to the origin
    slope: Tensor | None = None  # the field's latest value, for a solver that reuses it
    at_origin: bool = False  # whether the origin is known to be the present cloud

    @classmethod
    def at_start(cls, space: Space, cloud: Cloud, order: int) -> "State":
        d = cloud.states.shape[-1] // order
        return cls(space, cloud, torch.zeros_like(cloud.states[..., :d]), cloud.states[..., d:])

    @property
    def cloud(self) -> Cloud:
        return self.origin if self.at_origin else self._with(*self._arrived())

    @property
    def travelled(self) -> Tensor:
        """The displacement since the start, unwrapped."""
        return self.behind + self.offset

    @property
    def dimension(self) -> int:
        return self.offset.shape[-1]

    @property
    def moving(self) -> bool:
        """Whether the state has velocities, as it does at order 2."""
        return self.velocity.shape[-1] > 0

    def moved(self, offset: Tensor, velocity: Tensor) -> "State":
        return State(self.space, self.origin, offset, velocity, self.behind, self.slope)

    def nudged(self, change: Tensor) -> "State":
        """With `change` added to what the field is the derivative of."""
        if self.moving:
            return self.moved(self.offset, self.velocity + change)
        return self.moved(self.offset + change, self.velocity)

    def placed(self, chosen: Tensor, states: Tensor, before: "State") -> "State":
        """With the chosen particles in these states, to which they stepped from `before`."""
        chosen, d, earlier = chosen[..., None], self.dimension, before.cloud
        step = self.space.displacement(earlier.states[..., :d], states[..., :d])
        origin = self.origin.with_states(states.where(chosen, self.origin.states))
        if (memory := origin.columns.get("memory")) is not None:
            change = (states[..., d:] - before.velocity).to(memory)[:, :, None]
            stepped = torch.cat([change, memory[:, :, 1:]], dim=2)
            stepped = stepped.where(earlier.present[..., None, None], torch.nan)
            memory = stepped.where(chosen[..., None], memory)
            origin = with_columns(origin, {"memory": memory})
        return replace(
            self,
            origin=origin,
            offset=self.offset.where(~chosen, 0.0),
            velocity=states[..., d:].where(chosen, self.velocity),
            behind=torch.where(chosen, before.travelled + step, self.behind),
        )

    def with_slope(self, slope: Tensor) -> "State":
        return replace(self, slope=slope)

    def settled(self) -> "State":
        """Brought back into a curved or walled Space, which a step may have left."""
        if not (self.space.curved or self.space.walled):
            return self
        positions, velocity = self._arrived()
        step = self.space.displacement(self._positions, positions)
        if isinstance(self.space, Walled) and self.moving and self.slope is not None:
            velocity = _after_work(velocity, self.slope, step - self.offset, self.space.size)
        origin, behind = self._with(positions, velocity), self.behind + step
        return State(self.space, origin, torch.zeros_like(step), velocity, behind, self.slope, True)

    @property
    def _positions(self) -> Tensor:
        states = self.origin.states
        return states[..., : self.offset.shape[-1]] if self.moving else states

    def _arrived(self) -> tuple[Tensor, Tensor]:
        return self.space.travel(self._positions, self.offset, self.velocity)

    def _with(self, positions: Tensor, velocity: Tensor) -> Cloud:
        states = torch.cat([positions, velocity], dim=-1) if self.moving else positions
        return self.origin.with_states(states)


def _after_work(velocity: Tensor, force: Tensor, reflection: Tensor, size: float) -> Tensor:
    """A reflection moves a particle against the force for nothing, so its speed pays for that.

    Otherwise each bounce would add energy, and what rests on a floor would hop ever higher.
    """
    bounced = reflection.detach().norm(dim=-1, keepdim=True) > MARGIN * size
    if not bounced.any():
        return velocity
    # Each `where` keeps a root or a quotient of zero out of the gradient.
    length = reflection.where(bounced, 1.0).norm(dim=-1, keepdim=True)
    normal = reflection.where(bounced, 0.0) / length
    speed = dot(velocity, normal)
    energy = speed.square() + 2 * dot(force, normal) * length
    paid = energy.where(energy > 0, 1.0).sqrt().copysign(speed) * (energy > 0)
    return velocity.addcmul(paid - speed, normal)
