"""One position for an animal, from the points of its pose."""

from collections.abc import Sequence

import numpy as np

from swarmfield.arrays import Floats
from swarmfield.errors import InputError
from swarmfield.notes import note

LANDMARKS = "single"  # the individual under which DeepLabCut keeps points of no animal


def chosen_point(source: str, names: Sequence[str], wanted: str) -> int:
    if wanted not in names:
        known = ", ".join(repr(name[:40]) for name in names[:30])
        raise InputError(
            f"{source}: `point` is {wanted!r}, which is not there. Choose from: {known}."
        )
    return names.index(wanted)


def body_position(
    source: str, poses: Floats, names: Sequence[str], wanted: str | None
) -> tuple[Floats, str]:
    """From poses (..., points, d), the named point or the mean of those visible, and its name."""
    if wanted is not None or len(names) == 1:
        index = 0 if wanted is None else chosen_point(source, names, wanted)
        return poses[..., index, :], names[index]
    visible = np.isfinite(poses).all(axis=-1, keepdims=True)
    count = visible.sum(axis=-2)
    if partly := int(((count > 0) & (count < len(names))).sum()):
        note(
            f"{source}: some points are hidden in {partly:,} of {(count > 0).sum():,} poses, which "
            f"shifts their mean. To follow one, set `point` to one of: {', '.join(names[:30])}."
        )
    mean = np.where(visible, poses, 0.0).sum(axis=-2) / np.where(count > 0, count, np.nan)
    return mean, "mean of the visible points"


def animals(source: str, individuals: Sequence[str]) -> list[int]:
    """The indices of the individuals that are animals."""
    if LANDMARKS not in individuals or len(individuals) == 1:
        return list(range(len(individuals)))
    note(f"{source}: {LANDMARKS!r} holds landmarks, not an animal, and is left out.")
    return [n for n, name in enumerate(individuals) if name != LANDMARKS]
