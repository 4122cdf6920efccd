"""Say when a model meets states that are unlike those it was fitted on."""

import numpy as np

from swarmfield.arrays import Floats, Ints
from swarmfield.core.expected import unlifted
from swarmfield.core.field import Field, describe
from swarmfield.data import Tracks
from swarmfield.notes import counted, note

_UNLIKE = 1.5  # the factor in the size of a group


class OutOfDistribution:
    """A count of the states far outside a model's data, beyond what its symmetry covers."""

    def __init__(self, field: Field) -> None:
        self._field, self._fitted_on = unlifted(field), describe(field).fitted_on
        self._far, self._states = 0, 0

    def add(self, tracks: Tracks, states: Floats | None = None) -> "OutOfDistribution":
        if self._fitted_on is None:
            return self
        model, seen, d = self._field, self._fitted_on.seen, tracks.dimension
        states = tracks.states(model.order) if states is None else states
        low, high = np.array(seen.lowest), np.array(seen.highest)
        free = np.repeat(self._fitted_on.invariant[: model.order], d)
        means = np.add.reduceat(states, tracks.frame_starts) / tracks.frame_sizes[:, None]
        offsets = np.abs(states - np.where(free, means[tracks.frame_of_row], (low + high) / 2))
        # The size of a group is nothing to a model that feels only those nearby.
        offsets[:, :d] *= (tracks.space.periods(d) == 0) & ~(free[:d] & model.local)
        span = (high - low).reshape(-1, d).max(axis=1).repeat(d)
        self._far += int((offsets > 1.5 * span).any(axis=1).sum())
        self._states += len(states)
        return self

    def note(self, source: str, advice: str = "Check the units.") -> None:
        if self._far:
            note(
                f"{source}: {self._far:,} of {counted(self._states, 'state')} lie far outside the "
                f"range that the model was fitted on, where it is a guess. {advice}"
            )


def note_group_size(field: Field, sizes: Ints) -> None:
    """For clouds much larger or smaller than any in the data, name what is then assumed."""
    if (model := describe(unlifted(field))).fitted_on is None:
        return
    fewest, most = model.fitted_on.seen.group_sizes
    unlike = sizes[(sizes > _UNLIKE * most) | (sizes < fewest / _UNLIKE)]
    if not len(unlike) or not model.interacting:
        return
    if model.pooling == "sum":
        assumed = f"the forces of all within {model.radius:g} add up, at any density"
    elif model.neighbours:
        assumed = f"each feels its {model.neighbours} nearest, however near or far they are"
    else:
        felt = f"all within {model.radius:g}" if model.radius else "all the others"
        assumed = f"each feels a mean over {felt}, so that their number has no effect"
    seen = f"{fewest:,}" + f" to {most:,}" * (most > fewest)
    note(
        f"The model was fitted on groups of {seen}. A run with {unlike.max():,} assumes that "
        f"{assumed}."
    )
