"""Cloud: a batch of weighted empirical measures."""

from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from swarmfield.arrays import Floats, Ints
from swarmfield.errors import InputError


@dataclass(frozen=True, init=False, eq=False)
class Cloud:
    """One measure, sum_j weights_j delta(states_j), for each entry of a batch.

    Args:
        states: (batch, particles, order x d), positions first; or one cloud without the batch.
        weights: (batch, particles), equal by default. Only their ratios count. Zero is padding.
        kinds: (batch, particles) whole numbers, optional.
    """

    states: Tensor
    weights: Tensor
    kinds: Tensor | None

    def __init__(
        self,
        states: Tensor | ArrayLike,
        weights: Tensor | ArrayLike | None = None,
        kinds: Tensor | ArrayLike | None = None,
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
        masses = torch.ones_like(points[..., 0]) if weights is None else _each(weights, points)
        if not bool(((masses >= 0) & masses.isfinite()).all()):
            raise InputError("A Cloud's weights must be finite and not negative. Use 0 to pad.")
        object.__setattr__(self, "states", points)
        object.__setattr__(self, "weights", masses.to(points.dtype))
        object.__setattr__(self, "kinds", None if kinds is None else _each(kinds, points))

    def __len__(self) -> int:
        return len(self.states)

    def __getitem__(self, index: slice | Tensor | tuple[slice | Tensor, ...]) -> "Cloud":
        """Index the batch axis, or the batch and particle axes."""
        kinds = None if self.kinds is None else self.kinds[index]
        return _unchecked(self.states[index], self.weights[index], kinds)

    @property
    def size(self) -> int:
        """Particles in each cloud, padding included."""
        return self.states.shape[1]

    @property
    def present(self) -> Tensor:
        return self.weights > 0

    def with_states(self, states: Tensor) -> "Cloud":
        return _unchecked(states, self.weights.to(states.dtype), self.kinds)

    def take(self, members: Tensor) -> "Cloud":
        """The particles with these indices, (batch, chosen)."""
        return self[torch.arange(len(self), device=members.device)[:, None], members]

    def alone(self, index: int) -> "Cloud":
        """One cloud of the batch, without its padding."""
        return self[index : index + 1, self.present[index]]


def _unchecked(states: Tensor, weights: Tensor, kinds: Tensor | None) -> Cloud:
    """For parts of a sound Cloud, which every chunk of every step makes."""
    if states.shape[:-1] != weights.shape or states.ndim != 3:
        return Cloud(states, weights, kinds)
    cloud = object.__new__(Cloud)
    vars(cloud).update(states=states, weights=weights, kinds=kinds)
    return cloud


def gather_cloud(
    states: Floats, rows: Ints, device: torch.device, kinds: Ints | None = None
) -> Cloud:
    """The Cloud that holds `states[rows]`, for rows (batch, particles) padded with -1."""
    return Cloud(
        torch.as_tensor(states[rows], device=device),
        rows >= 0,
        None if kinds is None else kinds[rows],
    )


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


def _each(values: Tensor | ArrayLike, states: Tensor) -> Tensor:
    tensor = _tensor(values).to(states.device)
    tensor = tensor[None] if tensor.ndim == 1 else tensor
    if tensor.shape != states.shape[:2]:
        raise InputError(
            f"A Cloud of shape {tuple(states.shape)} needs weights and kinds of shape "
            f"{tuple(states.shape[:2])}, not {tuple(tensor.shape)}."
        )
    return tensor
