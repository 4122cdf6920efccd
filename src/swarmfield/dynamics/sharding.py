"""One simulation on several processes, each of which moves a share of every cloud's particles."""

from dataclasses import dataclass

import torch
from torch import Tensor

from swarmfield.core.cloud import Cloud
from swarmfield.core.field import Field
from swarmfield.core.processes import ALONE, ProcessGroup
from swarmfield.dynamics.stepping import draw_kick


@dataclass(frozen=True)
class Shard:
    """This process's share of clouds of `particles`. All shares are padded to one size."""

    team: ProcessGroup = ALONE
    particles: int = 0

    def own(self, cloud: Cloud) -> Cloud:
        if self.team.size == 1:
            return cloud
        slots = self._slots(cloud.states.device)
        part = cloud[:, slots.clamp_max(self.particles - 1)]
        return Cloud(part.states, part.weights * (slots < self.particles), part.kinds)

    def whole(self, own: Tensor) -> Tensor:
        """(batch, particles, ...), from each process's share."""
        return own if self.team.size == 1 else self.team.joined(own, 1)[:, : self.particles]

    def kick(self, like: Tensor, strength: float, step: float, rng: torch.Generator) -> Tensor:
        """The same draws, however many processes share them."""
        if self.team.size == 1:
            return draw_kick(like, strength, step, rng)
        whole = draw_kick(like[:, :1].expand(-1, self.particles, -1), strength, step, rng)
        return whole[:, self._slots(like.device).clamp_max(self.particles - 1)]

    def slope(self, field: Field, t: float, cloud: Cloud) -> Tensor:
        """The field of the whole cloud, at this process's share of it."""
        if self.team.size == 1:
            return torch.as_tensor(field(t, cloud))
        if (summarised := field.summed_by(self.team.total)) is not None:
            summarised.concurrent = (
                len(cloud) == 1
            )  # several would exchange their sums in any order
            return torch.as_tensor(summarised(t, cloud))
        kinds = None if cloud.kinds is None else self.whole(cloud.kinds)
        everyone = Cloud(self.whole(cloud.states), self.whole(cloud.weights), kinds)
        members = self._slots(cloud.states.device).clamp_max(self.particles - 1)
        answers = field.for_members(t, everyone, members.expand(len(cloud), -1))
        return answers * cloud.present[..., None]

    def spread(self, vectors: Tensor, cloud: Cloud) -> float:
        """The largest distance, on any axis, of a particle's vector from its cloud's mean."""
        present = cloud.present[..., None]
        vectors = torch.where(present, vectors, 0.0)
        sums = self.team.total(torch.cat([vectors, present], dim=-1).sum(1, keepdim=True))
        mean = sums[..., :-1] / sums[..., -1:].clamp_min(1)
        return self.team.largest((vectors - mean) * present)[0]

    def _slots(self, device: torch.device) -> Tensor:
        each = -(-self.particles // self.team.size)
        return self.team.rank * each + torch.arange(each, device=device)


WHOLE = Shard()
