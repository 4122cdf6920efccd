"""Field: the law F(z, mu) by which a particle in state z moves within the measure mu."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable

import torch
from torch import Tensor

from swarmfield.core.chunks import fill_in_chunks, with_finite_padding
from swarmfield.core.cloud import Cloud
from swarmfield.errors import InputError
from swarmfield.geometry import Flat, Space

# Takes a chunk of queries and, where they belong to the cloud, their indices in it.
Response = Callable[[Cloud, Tensor | None], Tensor]


class Field(torch.nn.Module, ABC):
    """A law of motion. A subclass sets `order` and writes `prepare`.

    Attributes:
        order: 1 if the field is a velocity, 2 if it is an acceleration.
        dimension: Of space; None if the law suits any.
        space: The geometry.
        switch_times: Times at which the law jumps. No step of a simulation crosses one.
        noise: s in d(velocity or position) = F dt + s dW, on each axis; None for no noise.
        autonomous: Whether the law ignores t, so that clouds from several times can share a batch.
        concurrent: Whether several threads may work on its chunks at once.
        neighbours: How many nearest particles each one feels; None for all.
        radius: The distance beyond which it feels none; None for no limit.
        pooling: "mean", or "sum" if forces add up. A weight then counts as so many particles.
        kinds: The names of the kinds that it tells apart, in the order of a Cloud's numbers.
        step: A fixed time step, for a law too rough for adaptive ones; else None.
        tolerance: The relative error allowed in one adaptive step.
        span: The first and the last time at which the law is defined.
        trials: The labels of the measures that each have a law of their own, if any do.
    """

    order: int
    dimension: int | None = None
    space: Space = Flat()
    switch_times: tuple[float, ...] = ()
    noise: float | None = None
    autonomous: bool = False
    concurrent: bool = False
    neighbours: int | None = None
    radius: float | None = None
    pooling: str = "mean"
    kinds: tuple[str, ...] = ()
    step: float | None = None
    tolerance: float = 1e-11
    span: tuple[float, float] = (-math.inf, math.inf)
    trials: tuple[str, ...] = ()

    @abstractmethod
    def prepare(self, t: float, cloud: Cloud) -> Response:
        """Do the work that depends on the cloud alone, and return what answers queries with it.

        Padding has finite states here, and the answers for padded queries are discarded.
        """

    def forward(self, t: float, cloud: Cloud, at: Cloud | None = None) -> Tensor:
        """The highest derivative, (batch, particles, d), and zero for padding.

        It is for the cloud's own members, or for the probes `at`, which feel the cloud and do not
        act on it. One cloud can serve a whole batch of probes.
        """
        for given in (cloud, at) if self.space.curved else ():
            if given is not None:
                points = given.states[given.present][:, : self._dimension_of(given)]
                self.space.require_inside(points.detach().cpu().numpy(), "A Cloud")
        if at is None:
            everyone = torch.arange(cloud.size, device=cloud.states.device)
            return self._in_chunks(t, cloud, cloud, everyone.expand(len(cloud), -1))
        require_matching(cloud, at)
        if len(cloud) < len(at):
            slots = torch.arange(len(at) * at.size, device=at.states.device)[None]
            joined = at[slots // at.size, slots % at.size]
            return self._in_chunks(t, cloud, joined, None).view(len(at), at.size, -1)
        return self._in_chunks(t, cloud, at, None)

    def for_members(self, t: float, cloud: Cloud, members: Tensor) -> Tensor:
        """The field for some of the cloud's own particles, given by index (batch, chosen)."""
        return self._in_chunks(t, cloud, cloud.take(members), members)

    def keys_per_query(self, size: int) -> int:
        """The work of one query in a cloud of this size, which sets chunk and batch sizes."""
        return max(1, min(size, self.neighbours or size))

    def summed_by(self, total: Callable[[Tensor], Tensor]) -> "Field | None":
        """For a field that sees a cloud only through sums: the same field for one share of it.

        `total` adds each sum to those of the other shares.
        """
        return None

    def shaped_noise(self, cloud: Cloud, kicks: Tensor) -> Tensor:
        """The kicks s dW as the particles receive them, if that depends on their states."""
        return kicks

    @property
    def local(self) -> bool:
        """Whether each particle feels only those near it, so that the density matters."""
        return self.neighbours is not None or self.radius is not None

    def for_trial(self, label: str) -> "Field":
        """The law of one measure. A field with several `trials` overrides this."""
        return self

    def trial_named(self, label: str) -> str:
        """Which of `trials` a label means; `trial/run` is a run of that trial."""
        for name in (label, label.rpartition("/")[0], *self.trials[: len(self.trials) == 1]):
            if name in self.trials:
                return name
        raise InputError(
            f"The field has a law for each of the trials {', '.join(self.trials[:8])}, and none "
            f"for '{label}'. Give states whose trial column has those labels."
        )

    @property
    def earliest(self) -> float:
        """The time of states that have none."""
        return self.span[0] if math.isfinite(self.span[0]) else 0.0

    def require_within(self, first: float, last: float) -> None:
        start, end = self.span
        slack = 1e-9 * (end - start) + 4 * math.ulp(end)
        if first < start - slack or last > end + slack:
            raise InputError(
                f"The field is defined from t = {start:.12g} to {end:.12g}, where its last control "
                f"ends, and t = {first if first < start - slack else last:.12g} is outside that. "
                "Shorten `until`, or start within that time."
            )

    def _by_trial(self, t: float, cloud: Cloud, queries: Cloud, members: Tensor | None) -> Tensor:
        if len(cloud) != len(self.trials):
            raise InputError(
                f"The field has a law for each of {len(self.trials)} trials. Give a batch of as "
                "many clouds, or call `for_trial(label)` first."
            )
        answers = []
        for n, label in enumerate(self.trials):
            one, law = slice(n, n + 1), self.for_trial(label)
            answers.append(
                law._in_chunks(
                    t, cloud[one], queries[one], None if members is None else members[one]
                )
            )
        return torch.cat(answers)

    def _in_chunks(self, t: float, cloud: Cloud, queries: Cloud, members: Tensor | None) -> Tensor:
        if len(self.trials) > 1:
            return self._by_trial(t, cloud, queries, members)
        dimension = self._dimension_of(cloud)
        answer = queries.states.new_zeros(len(queries), queries.size, dimension)
        if not answer.numel():
            return answer
        if not cloud.size:
            cloud = Cloud(cloud.states.new_zeros(len(cloud), 1, dimension * self.order))
            cloud = Cloud(cloud.states, cloud.weights * 0, cloud.weights.long() * 0)
        self._require_kinds(cloud, queries)
        given, cloud = cloud, with_finite_padding(cloud)
        unpadded = cloud is given if queries is given else bool(queries.present.all())
        queries = cloud if queries is given else with_finite_padding(queries)
        fill_in_chunks(answer, self, t, cloud, queries, members)
        answer = self.space.constrained(queries.states, answer)
        return answer if unpadded else torch.where(queries.present[..., None], answer, 0.0)

    def _require_kinds(self, *clouds: Cloud) -> None:
        for kinds in (cloud.kinds for cloud in clouds) if self.kinds else ():
            whole = kinds is not None and not kinds.is_floating_point()
            if kinds is None or not whole or not 0 <= kinds.min() <= kinds.max() < len(self.kinds):
                numbered = ", ".join(f"{n} for {name!r}" for n, name in enumerate(self.kinds))
                raise InputError(f"The field needs each particle's kind. Give `kinds`: {numbered}.")

    def _dimension_of(self, cloud: Cloud) -> int:
        width = cloud.states.shape[-1]
        dimension = self.dimension or width // self.order
        if width != dimension * self.order or not width:
            parts = "a position and a velocity" if self.order == 2 else "a position"
            where = f" in {self.dimension} dimensions" if self.dimension else ""
            raise InputError(f"Each state has {width} numbers. This field needs {parts}{where}.")
        return dimension


def require_matching(cloud: Cloud, at: Cloud) -> None:
    if len(cloud) not in (1, len(at)) or at.states.shape[-1] != cloud.states.shape[-1]:
        raise InputError(
            f"Probes of shape {tuple(at.states.shape)} do not suit a cloud of shape "
            f"{tuple(cloud.states.shape)}. Give them the same batch and the same state."
        )
