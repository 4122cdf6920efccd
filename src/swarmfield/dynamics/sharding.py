"""One simulation on several processes, each of which moves a share of every cloud's particles."""

from dataclasses import dataclass

import torch
from torch import Tensor

from swarmfield.core import ALONE, Cloud, Field, ProcessGroup, replaced
from swarmfield.core.next_step import NextStep


@dataclass(frozen=True)
class Shard:
    """This process's share of clouds of `particles`. All shares are padded to one size."""

    group: ProcessGroup = ALONE
    particles: int = 0

    def own(self, cloud: Cloud) -> Cloud:
        if self.group.size == 1:
            return cloud
        slots = self._slots(cloud.states.device)
        part = cloud[:, slots.clamp_max(self.particles - 1)]
        return part.with_weights(part.weights * (slots < self.particles))

    def whole(self, own: Tensor) -> Tensor:
        """(batch, particles, ...), from each process's share."""
        return own if self.group.size == 1 else self.group.joined(own, 1)[:, : self.particles]

    def kick(
        self, like: Tensor, strength: float, step: Tensor | float, rng: torch.Generator
    ) -> Tensor:
        """s dW. It is drawn whole and on the CPU, so that a seed means the same everywhere."""
        shape = (len(like), self.particles if self.group.size > 1 else like.shape[1], like.shape[2])
        draw = torch.randn(shape, generator=rng, dtype=like.dtype).to(like.device)
        if self.group.size > 1:
            draw = draw[:, self._slots(like.device).clamp_max(self.particles - 1)]
        return torch.as_tensor(draw * strength * step**0.5)

    def slope(self, field: Field, t: float, cloud: Cloud) -> Tensor:
        """The field of the whole cloud, at this process's share of it."""
        if self.group.size == 1:
            return torch.as_tensor(field(t, cloud))
        if (summarised := field.summed_by(self.group.total)) is not None:
            # Several clouds at once would exchange their sums in any order.
            return torch.as_tensor(replaced(summarised, concurrent=len(cloud) == 1)(t, cloud))
        members = self._slots(cloud.states.device).clamp_max(self.particles - 1)
        answers = field.for_members(t, cloud.map(self.whole), members.expand(len(cloud), -1))
        return answers * cloud.present[..., None]

    def next_step(self, field: Field, t: float, cloud: Cloud) -> NextStep:
        """As `slope`, for the distribution of the next step."""
        if self.group.size == 1:
            return field.next_step(t, cloud)
        members = self._slots(cloud.states.device).clamp_max(self.particles - 1)
        return field.next_step(t, cloud.map(self.whole), cloud, members.expand(len(cloud), -1))

    @torch.no_grad()
    def spread(self, vectors: Tensor, cloud: Cloud) -> float:
        """The largest distance, on any axis, of a particle's vector from its cloud's mean."""
        present = cloud.present[..., None]
        vectors = torch.where(present, vectors, 0.0)
        sums = self.group.total(torch.cat([vectors, present], dim=-1).sum(1, keepdim=True))
        mean = sums[..., :-1] / sums[..., -1:].clamp_min(1)
        return self.group.largest((vectors - mean) * present)[0]

    def _slots(self, device: torch.device) -> Tensor:
        each = -(-self.particles // self.group.size)
        return self.group.rank * each + torch.arange(each, device=device)


WHOLE = Shard()
