"""What lets a Space serve NumPy arrays and torch tensors alike, without importing torch."""

from typing import TYPE_CHECKING, Any, TypeVar, cast

import numpy as np

from swarmfield.arrays import Floats

if TYPE_CHECKING:
    from torch import Tensor

Points = TypeVar("Points", Floats, "Tensor")


def library_of(points: object) -> Any:
    if isinstance(points, np.ndarray):
        return np
    import torch

    return torch


def as_numpy(points: Points) -> Floats:
    return points if isinstance(points, np.ndarray) else points.detach().double().cpu().numpy()


def like(values: Floats, points: Points) -> Points:
    """The values in the library, the precision and the device of `points`."""
    return cast(
        Points, library_of(points).asarray(values, dtype=points.dtype, device=points.device)
    )


def gradient_carrier(points: Points) -> Points:
    """Zeros with the gradient of `points`, to add to what NumPy has computed from them."""
    return np.zeros_like(points) if isinstance(points, np.ndarray) else points - points.detach()


def dot(first: Points, second: Points) -> Points:
    return cast(Points, library_of(first).sum(first * second, axis=-1, keepdims=True))
