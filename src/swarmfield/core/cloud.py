"""Cloud: a batch of weighted empirical measures, with named columns for each particle.

Every way of slicing, padding or joining a Cloud goes through `Cloud.map`, which treats the states,
the weights and all columns alike. So a new column needs no code here, and no caller can drop one.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from swarmfield.errors import InputError


@dataclass(frozen=True, init=False, eq=False, repr=False)
class Cloud:
    """The particles of one or more groups at one moment, as tensors.

    Each entry of the batch is the measure sum_j weights_j delta(states_j).

    Args:
        states: An array (batch, particles, order x d) with the positions first, or one group
            without the batch axis.
        weights: An array (batch, particles). By default all are 1. Under a mean only their ratios
            count. A weight of zero marks padding, which lets groups of several sizes share a batch.
        kinds: Whole numbers (batch, particles), which are places in a field's `kinds`. They are
            kept as the column "kind".
        columns: Further arrays (batch, particles, ...) by name, which a law can read.

    Examples:
        >>> import swarmfield as sf
        >>> cloud = sf.Cloud([[0.0], [1.0], [2.0]], columns={"mass": [5, 6, 7]})
        >>> cloud[:, 1:].columns["mass"]
        tensor([[6, 7]])
    """

    states: Tensor
    weights: Tensor
    columns: Mapping[str, Tensor]

    def __init__(
        self,
        states: Tensor | ArrayLike,
        weights: Tensor | ArrayLike | None = None,
        kinds: Tensor | ArrayLike | None = None,
        columns: Mapping[str, Tensor | ArrayLike] | None = None,
    ) -> None:
        points = _tensor(states)
        if not points.is_floating_point():
            points = points.double()
        if points.ndim not in (2, 3):
            raise InputError(
                f"A Cloud's states have shape {tuple(points.shape)}. "
                "Give (batch, particles, order x d) or (particles, order x d)."
            )
        points = points[None] if points.ndim == 2 else points
        masses = torch.ones_like(points[..., 0]) if weights is None else weights
        masses = _for_each_particle("weights", masses, points)
        if not bool(((masses >= 0) & masses.isfinite()).all()):
            raise InputError("A Cloud's weights must be finite and not negative. Use 0 to pad.")
        named = {**(columns or {}), **({} if kinds is None else {"kind": kinds})}
        checked = {name: _for_each_particle(name, each, points) for name, each in named.items()}
        vars(self).update(states=points, weights=masses.to(points.dtype), columns=checked)

    def __len__(self) -> int:
        return len(self.states)

    def __getitem__(self, index: slice | Tensor | tuple[slice | Tensor, ...]) -> "Cloud":
        """Index the batch axis, or the batch and particle axes."""
        return self.map(lambda values: values[index])

    def __repr__(self) -> str:
        return f"<Cloud: states {tuple(self.states.shape)}, columns {list(self.columns)}>"

    @property
    def size(self) -> int:
        """The number of particles in each group, padding included."""
        return self.states.shape[1]

    @property
    def present(self) -> Tensor:
        """True for each particle that is not padding."""
        return self.weights > 0

    @property
    def kinds(self) -> Tensor | None:
        """The column "kind", if there is one."""
        return self.columns.get("kind")

    @property
    def tensors(self) -> tuple[Tensor, ...]:
        """The states, the weights and the columns."""
        return self.states, self.weights, *self.columns.values()

    def map(self, change: Callable[..., Tensor], *others: "Cloud") -> "Cloud":
        """Apply `change` to each of the `tensors`, together with the same one of any `others`."""
        names = [name for name in self.columns if all(name in each.columns for each in others)]
        clouds = (self, *others)
        return _unchecked(
            change(*(each.states for each in clouds)),
            change(*(each.weights for each in clouds)),
            {name: change(*(each.columns[name] for each in clouds)) for name in names},
        )

    def with_states(self, states: Tensor) -> "Cloud":
        """The same particles in other states."""
        return _unchecked(states, self.weights.to(states.dtype), self.columns)

    def with_weights(self, weights: Tensor) -> "Cloud":
        """The same particles with other weights."""
        return Cloud(self.states, weights, columns=self.columns)

    def take(self, members: Tensor) -> "Cloud":
        """The particles with these indices, (batch, chosen)."""
        return self[torch.arange(len(self), device=members.device)[:, None], members]

    def alone(self, index: int) -> "Cloud":
        """One group of the batch, without its padding."""
        return self[index : index + 1, self.present[index]]


def _unchecked(states: Tensor, weights: Tensor, columns: Mapping[str, Tensor]) -> Cloud:
    """For parts of a sound Cloud, which every chunk of every step makes."""
    if states.shape[:-1] != weights.shape or states.ndim != 3:
        return Cloud(states, weights, columns=columns)
    cloud = object.__new__(Cloud)
    vars(cloud).update(states=states, weights=weights, columns=columns)
    return cloud


def with_columns(cloud: Cloud, columns: Mapping[str, Tensor | ArrayLike | None]) -> Cloud:
    """With these columns added or changed, and without those that are None. Nothing is checked."""
    changed = {**cloud.columns, **columns}
    kept = {k: _tensor(v).to(cloud.states.device) for k, v in changed.items() if v is not None}
    return _unchecked(cloud.states, cloud.weights, kept)


def first_members(cloud: Cloud, count: int) -> Tensor:
    """The indices (batch, chosen) of each group's first particles."""
    return torch.arange(min(count, cloud.size), device=cloud.states.device).expand(len(cloud), -1)


def with_finite_padding(cloud: Cloud) -> Cloud:
    """Padding becomes copies of a real particle. Zeros could lie far off and overflow a network."""
    present = cloud.present
    if bool(present.all()):
        return cloud

    def filled(values: Tensor, real: Tensor) -> Tensor:
        kept = present.reshape(*present.shape, *[1] * (values.ndim - 2))
        return values.where(kept, real.detach().nan_to_num(0.0, 0.0, 0.0))

    copies = cloud.map(filled, cloud.take(present.to(torch.uint8).argmax(dim=1, keepdim=True)))
    return _unchecked(copies.states, cloud.weights, copies.columns)


def normalised(weights: Tensor) -> Tensor:
    """Weights that sum to one along the last axis, or stay zero where there is no mass."""
    total = weights.sum(-1, keepdim=True)
    return weights / torch.where(total > 0, total, 1.0)


def _tensor(values: Tensor | ArrayLike) -> Tensor:
    try:
        return values if isinstance(values, Tensor) else torch.from_numpy(np.array(values))
    except (TypeError, ValueError):
        raise InputError(
            f"This {type(values).__name__} is not an array of numbers, as a Cloud needs. Give one."
        ) from None


def _for_each_particle(name: str, values: Tensor | ArrayLike, states: Tensor) -> Tensor:
    tensor, shape = _tensor(values).to(states.device), states.shape[:2]
    tensor = tensor if tensor.shape[:2] == shape else tensor[None]
    if tensor.shape[:2] != shape or (name in ("weights", "kind") and tensor.ndim > 2):
        raise InputError(
            f"A Cloud of shape {tuple(states.shape)} needs {name} of shape {tuple(shape)}, "
            f"not {tuple(_tensor(values).shape)}."
        )
    return tensor
