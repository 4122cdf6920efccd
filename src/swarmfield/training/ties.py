"""Whether validation can tell two fits apart, by their losses on the same frames, in order."""

from collections.abc import Callable, Mapping
from typing import TypeVar

import numpy as np

from swarmfield.arrays import Floats

T = TypeVar("T")

_WIDEST_TIE = 0.05  # however little validation data there is


def beaten(own: Floats, best: Floats, widest: float, luck: float = 0.0) -> bool:
    """By more than luck, and than sampling error up to the share `widest` of the loss."""
    blocks = [block.mean() for block in np.array_split(own - best, min(20, len(own)))]
    sampling = np.std(blocks) / np.sqrt(max(len(blocks) - 1, 1))
    return bool((own - best).mean() > max(min(1.5 * sampling, widest * own.mean()), luck))


def first_good_enough(losses: Mapping[T, Floats], luck: Callable[[float], float]) -> T:
    """The first option that the best does not beat."""
    best = min(losses.values(), key=np.mean)

    def good_enough(own: Floats) -> bool:
        if not np.isfinite(own).all():
            return own is best
        return not beaten(own, best, _WIDEST_TIE, luck(float(own.mean())))

    return next(option for option, own in losses.items() if good_enough(own))
