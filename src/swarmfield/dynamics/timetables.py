"""Timetable: values at listed times, joined by straight lines, for many keys at once."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from swarmfield.arrays import Floats, Ints, run_starts


@dataclass(frozen=True)
class Timetable:
    """Rows sorted by key and time. The keys count from 0, and two rows at one time make a step."""

    keys: Ints
    times: Floats
    values: Tensor  # (rows, width)

    @classmethod
    def of(cls, keys: Ints, times: Floats, values: Floats) -> "Timetable":
        order = np.lexsort((times, keys))
        return cls(keys[order], times[order], torch.from_numpy(values[order].astype(np.float64)))

    @cached_property
    def _bounds(self) -> Ints:
        return np.append(np.flatnonzero(run_starts(self.keys)), len(self.keys))

    @cached_property
    def _ranked(self) -> tuple[Floats, Ints]:
        """The distinct times, and one rising whole number for each row's key and time."""
        instants, ranks = np.unique(self.times, return_inverse=True)
        return instants, self.keys * len(instants) + ranks

    def first(self, keys: Ints) -> Floats:
        return self.times[self._bounds[keys]]

    def last(self, keys: Ints) -> Floats:
        return self.times[self._bounds[keys + 1] - 1]

    def rows_of(self, keys: Ints) -> tuple[Ints, Ints]:
        """Every row of each key, and the place in `keys` that it belongs to."""
        counts = self._bounds[keys + 1] - self._bounds[keys]
        place = np.repeat(np.arange(len(keys)), counts)
        return np.arange(len(place)) + (self._bounds[keys + 1] - counts.cumsum())[place], place

    def at(self, keys: Ints, times: Floats, lean: float = 0.0) -> tuple[Tensor, Tensor]:
        """The values, which stay as they are beyond either end, and the slopes of the nearest line.

        At a row's own time, a `lean` just above or below 0 picks the line after it or before it.
        """
        instants, numbers = self._ranked
        wanted = keys * len(instants) + np.searchsorted(instants, times + lean, side="right")
        first, last = self._bounds[keys], self._bounds[keys + 1] - 1
        reached = np.searchsorted(numbers, wanted) - 1
        early = np.maximum(np.minimum(reached, last - 1), first)
        late = np.minimum(early + 1, last)
        gaps = self.times[late] - self.times[early]
        rates = np.divide(1, gaps, out=np.zeros_like(gaps), where=gaps > 0)
        shares = np.where(reached >= last, 1.0, ((times - self.times[early]) * rates).clip(0, 1))
        start, end = self.values[early], self.values[late]
        share, rate = (torch.from_numpy(each[:, None]).to(start) for each in (shares, rates))
        return start.lerp(end, share), (end - start) * rate
