"""A law that is given to `fit`: a known system, a Model, or a Field of the user's own."""

import copy
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import cast

import numpy as np
import torch
from torch import Tensor

from swarmfield.arrays import fixed_sample, reordered
from swarmfield.core import Cloud, Field, Response, cut_window, describe, replaced
from swarmfield.core.binding import placed_in
from swarmfield.data import Motion, Tracks
from swarmfield.data.inputs import TIME, Input
from swarmfield.errors import InputError
from swarmfield.models import LearnedField, Model
from swarmfield.models.controlled import ControlledField
from swarmfield.systems import SYSTEMS, system
from swarmfield.systems.known import System

_CLOCK = "clock"  # the column that holds each row's time
_PROBED_FRAMES, _PROBED_PARTICLES, _PROBED_TIMES = 16, 24, 50


@dataclass(frozen=True)
class Law:
    """A copy of the given law to work on, and the names of what is held fixed in it."""

    field: Field
    name: str
    fixed: tuple[str, ...] = ()

    @classmethod
    def of(cls, model: str | Field, fixed: Mapping[str, object] | None) -> "Law | None":
        """None for an architecture's name."""
        given, fixed = model.field if isinstance(model, Model) else model, dict(fixed or {})
        if isinstance(given, System):
            law = type(given)({**given.constants, **getattr(given, "matrices", {}), **fixed})
            law.space, law.step, law.tolerance = given.space, given.step, given.tolerance
            law._description = replace(law._description, driven=describe(given).driven)
            free = model.record.parameters if isinstance(model, Model) else None
            return cls(law, law.name, (*fixed, *law.constants.keys() - (free or law.constants)))
        if isinstance(given, str) and given in SYSTEMS:
            return cls(system(given, **fixed), given, tuple(fixed))
        if fixed:
            raise InputError(
                "`set` holds the parameters of a known system. Drop it, or give a `model` such as "
                "cucker-smale. In a module of your own, use requires_grad_(False)."
            )
        if isinstance(given, str):
            return None
        if not isinstance(given, Field) or given.trials or isinstance(given, ControlledField):
            raise InputError(
                f"`model` is a {type(given).__name__}. Give a name, or a Field with one law for "
                "all trials. Wrap a module as CallableField(module, order=...)."
            )
        # A law is one function of the states, so it has no dropout and no batch statistics.
        field = copy.deepcopy(given).eval()
        if isinstance(model, Model) and isinstance(field, LearnedField):
            return cls(
                field.requires_grad_(), str(model.record.arguments().get("model", "formula"))
            )
        return cls(field, "of your own", ("noise",) * bool(field.noise))

    def __post_init__(self) -> None:
        if not self.unknowns():
            raise InputError(
                "The law has no parameter left to fit. Leave one out of `set`, or give a module "
                "that holds its parameters. To score a law as it is, use `evaluate`."
            )

    def under(self, inputs: tuple[str, ...], driven: tuple[str, ...]) -> "Law":
        """With these inputs and driven kinds, in place of any that it has."""
        own = describe(self.field)
        if isinstance(self.field, LearnedField) and (
            inputs not in ((), tuple(each.name for each in own.inputs))
            or driven not in ((), own.driven)
        ):
            raise InputError(
                "A model keeps the `inputs` and `driven` kinds that it has. Drop them."
            )
        if isinstance(self.field, LearnedField) or not (inputs or driven):
            return self
        named = tuple(Input(name) for name in inputs if name != TIME) or own.inputs
        self.field._description = describe(self.field, inputs=named, driven=driven or own.driven)
        return self

    def placed(self, tracks: Tracks) -> tuple["Law", Tracks]:
        """In the Space of the tracks, which are given a column of their times."""
        field = placed_in(self.field, tracks.space, tracks.source)
        field = field if field.dimension else replaced(field, dimension=tracks.dimension)
        timed = replace(tracks, columns={**tracks.columns, _CLOCK: tracks.time})
        return replace(self, field=field), timed

    @torch.no_grad()
    def for_batches(self, motion: Motion, device: torch.device) -> Field:
        """The field for padded batches of frames from any times, if the law can serve those.

        It is probed with its parameters shaken, since a term may start at zero.
        """
        law, tracks, rng = self.field, motion.tracks, np.random.default_rng(0)
        if isinstance(law, System | LearnedField) and law.autonomous:
            return law
        rows = tracks.frame_rows(fixed_sample(np.arange(tracks.frame_count), _PROBED_FRAMES))
        rows = reordered(rows, rng.random(rows.shape))[:, :_PROBED_PARTICLES]
        cloud, shaken = cut_window(motion, rows, device).cloud, copy.deepcopy(law)
        for weight in shaken.parameters():
            weight.add_(torch.as_tensor(0.1 * rng.random(weight.shape)).to(weight))
        times = np.quantile(tracks.frame_times, np.linspace(0, 1, _PROBED_TIMES)).tolist()
        values = [shaken(t, cloud) for t in (times[:1] if law.autonomous else times)]
        if tracks.frame_sizes.min() < tracks.frame_sizes.max():
            padded = cut_window(motion, np.pad(rows, [(0, 0), (0, 9)], constant_values=-1), device)
            change = shaken(times[0], padded.cloud)[:, : cloud.size] - values[0]
            if change.norm() > 1e-3 * values[0].norm():
                raise InputError(
                    "The groups differ in size, and the law counts the padding that evens them "
                    "out. Weight its sums and means by cloud.weights."
                )
        steady = not law.switch_times and all(torch.equal(values[0], each) for each in values)
        return law if steady else _OnOwnClocks(law)

    def unknowns(self) -> dict[str, Tensor]:
        """What is to be estimated. The field follows a change that is made in place."""
        if isinstance(law := self.field, System):
            names = [name for name in law.constants if name not in (*self.fixed, *law.counts)]
            found = {n: torch.tensor(float(law.constants[n]), dtype=torch.float64) for n in names}
            law.constants |= cast(dict[str, float], found)
            return found
        named = law.named_parameters()
        return {name.removeprefix("law."): each for name, each in named if each.requires_grad}


class _OnOwnClocks(Field):
    """A law that depends on time, for a batch whose clouds each start at a time of their own."""

    def __init__(self, law: Field) -> None:
        super().__init__()
        self.law, self._description = law, describe(law, span=Field.span, switch_times=())

    def prepare(self, t: float, cloud: Cloud) -> Response:
        clocks = cloud.columns[_CLOCK][:, 0].tolist()
        laws = [self.law.prepare(t + clock, cloud[n : n + 1]) for n, clock in enumerate(clocks)]

        def respond(queries: Cloud, members: Tensor | None) -> Tensor:
            own = [None] * len(laws) if members is None else members.split(1)
            return torch.cat([law(queries[n : n + 1], own[n]) for n, law in enumerate(laws)])

        return respond

    def shaped_noise(self, cloud: Cloud, kicks: Tensor) -> Tensor:
        return self.law.shaped_noise(cloud, kicks)
