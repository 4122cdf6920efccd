"""A Field as the source of a fit's data: the states that it visits, and its own values there."""

from dataclasses import dataclass, replace

import numpy as np
import torch

from swarmfield.arrays import Floats, rms, spread_evenly
from swarmfield.core.binding import States, bind
from swarmfield.core.expected import unlifted
from swarmfield.core.field import Field, describe, replaced
from swarmfield.data.estimator import Estimator
from swarmfield.data.motion import estimate_motion
from swarmfield.data.tracks import Tracks
from swarmfield.dynamics.prediction import field_values
from swarmfield.dynamics.simulation import simulate
from swarmfield.dynamics.starts import default_size, fresh_states, last_states
from swarmfield.errors import InputError
from swarmfield.notes import silenced
from swarmfield.training.examples import Examples

EXACT = Estimator(smooth=True, measured=True)
FRAMES = 40  # in each run
_SIZES = (20, 64)  # small clouds are cheap, and differ enough to show how the law depends on them
_MOST_STARTS, _MOST_IMITATED = 20, 4000
_FEWEST_OF_A_KIND = 50
_TOLERANCE = 1e-4  # the runs only find states; the labels there are exact
_TIME_SCALES = 5


@dataclass(frozen=True)
class Teacher:
    field: Field
    start: Tracks | None  # what its runs imitate; None for the field's own fresh samples
    size: int
    until: float
    device: torch.device

    @classmethod
    def of(
        cls, field: Field, initial: States | None, until: float | None, device: torch.device
    ) -> "Teacher":
        if unlifted(field).local:
            raise InputError(
                "The field feels only those nearby, which a summary of the whole cloud cannot "
                "express, and its cost is already close to linear. Simulate it as it is."
            )
        start = None
        if initial is not None:
            field, tracks = bind(field, initial)
            start = _thinned(last_states(field, tracks, device))
        usual = default_size(field) if start is None else int(np.median(start.frame_sizes))
        field = replaced(field, tolerance=max(field.tolerance, _TOLERANCE))
        size = describe(field).particles or int(np.clip(usual, *_SIZES))
        sample = start or fresh_states(field, size, 4, np.random.default_rng(0))
        until = until or _natural_duration(field, sample, device)
        teacher = cls(field, start, size, until, device)
        teacher._require_steady(sample)
        return teacher

    @silenced()
    def runs(
        self, count: int, seed: int, field: Field | None = None, size: int | None = None
    ) -> Tracks:
        """About so many, of the teacher or of another field from the same kind of start."""
        start = self.start or fresh_states(
            self.field, size or self.size, count, np.random.default_rng(seed)
        )
        return simulate(
            field or self.field,
            start,
            until=self.until,
            every=self.until / FRAMES,
            particles=None if self.start is None else size or self.size,
            runs=-(-count // start.frame_count),
            seed=seed,
            device=self.device.type,
            quiet=True,
        )

    def values(self, tracks: Tracks) -> Floats:
        return field_values(self.field, tracks, self.device)

    def examples(self, runs: Tracks) -> Examples:
        motion = estimate_motion(runs, self.field.order, EXACT)
        return Examples(motion, self.values(runs), np.ones(len(runs), dtype=bool))

    def _require_steady(self, sample: Tracks) -> None:
        """A function that was not declared autonomous may still be."""
        if self.field.autonomous:
            return
        began = max(self.field.earliest, float(sample.time.min()))
        ended = min(self.field.span[1], began + self.until)
        times = began + (ended - began) * np.array([0, 0.382, 0.999])
        first, *later = (self.values(replace(sample, time=np.full(len(sample), t))) for t in times)
        if self.field.switch_times or any(rms(v - first) > 1e-6 * rms(first) for v in later):
            raise InputError(
                "The field changes with time, and a linear-attention model does not. Give a field "
                "that ignores t."
            )


def _thinned(start: Tracks) -> Tracks:
    frames = spread_evenly(np.arange(start.frame_count), _MOST_STARTS)
    chances = _MOST_IMITATED / start.frame_sizes[start.frame_of_row]
    drawn = np.random.default_rng(0).random(len(start)) < chances
    if (kinds := start.kind_codes) is not None:  # a rare kind is kept whole
        drawn |= np.bincount(kinds + 1)[kinds + 1] * chances < _FEWEST_OF_A_KIND * len(frames)
    return start.select(drawn & np.isin(start.frame_of_row, frames))


def _natural_duration(field: Field, sample: Tracks, device: torch.device) -> float:
    """Some times that in which the field would move the states by their own spread."""
    force, states = rms(field_values(field, sample, device)), sample.states(field.order)
    if not 0 < force < np.inf:
        raise InputError("The field is zero or not finite at the start, so give `until`.")
    means = np.add.reduceat(states, sample.frame_starts) / sample.frame_sizes[:, None]
    spreads = [rms(part) for part in np.split(states - means[sample.frame_of_row], field.order, 1)]
    scale = spreads[-1] / force or (spreads[0] / force) ** 0.5 or 1.0
    return float(f"{_TIME_SCALES * scale:.2g}")
