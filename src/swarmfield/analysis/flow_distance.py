"""`flow_distance`: the 1-Wasserstein distance along two flows."""

from dataclasses import replace
from typing import cast

import numpy as np
import pandas as pd

from swarmfield.core.transport import wasserstein
from swarmfield.data import Tracks
from swarmfield.data.units import converted
from swarmfield.errors import InputError, require_choice
from swarmfield.geometry import Flat
from swarmfield.io.reading import Recording, as_tracks
from swarmfield.notes import counted, note


def flow_distance(
    first: Recording, second: Recording, *, order: int = 1, sample: int | None = None, seed: int = 0
) -> pd.DataFrame:
    """Measure how far apart two recordings or simulations are, at each time.

    The distance is W1, as in `wasserstein`. It compares the groups as wholes, so ids play no part
    and the groups may differ in size.

    Args:
        first: A recording, in any form that `read` takes. The result is in its units.
        second: The recording to compare it with.
        order: With 1, only positions are compared. With 2, velocities are compared too.
        sample: Draw so many particles from any larger frame. The result is then an estimate, which
            tends to be too large.
        seed: The seed of that sample.

    Returns:
        A table with the distance `w1` for each `trial` and `time` that both recordings have.

    Examples:
        >>> import numpy as np
        >>> import swarmfield as sf
        >>> paths = np.random.default_rng(0).random((3, 5, 2))  # frames, particles, axes
        >>> sf.flow_distance(paths, paths + [3, 4]).w1.round(6).tolist()
        [5.0, 5.0, 5.0]
    """
    require_choice("order", order, (1, 2))
    one = as_tracks(first)
    other = converted(as_tracks(second), one.units)
    spaces = {replace(each.space, exits=()) for each in (one, other)} - {Flat()}
    if len(spaces) > 1:
        raise InputError(
            f"{one.source} is in {one.space}, and {other.source} in {other.space}. Read both alike."
        )
    if one.trial_count == other.trial_count == 1:
        other = replace(other, trial=one.trial[np.zeros(len(other), dtype=np.int64)])
    shared = _shared_frames(one, other)
    if unshared := one.frame_count + other.frame_count - 2 * len(shared):
        if shared.empty:
            raise InputError(
                f"{one.source} and {other.source} have no trial and time in common. Give them the "
                "same trials and output times."
            )
        note(f"Left out {counted(unshared, 'frame')} that only one of the two flows has.")
    space = next(iter(spaces), None)
    clouds = [each.by_frame(each.states(order)) for each in (one, other)]
    distances = [
        wasserstein(clouds[0][i], clouds[1][j], space=space, sample=sample, seed=seed)
        for i, j in zip(shared.frame_x, shared.frame_y, strict=True)
    ]
    trials = np.asarray(one.trial[one.frame_starts[shared.frame_x]])
    return pd.DataFrame({"trial": trials, "time": shared.time.to_numpy(), "w1": distances})


def _frames(tracks: Tracks) -> pd.DataFrame:
    trials = np.asarray(tracks.trial[tracks.frame_starts]).astype(str)
    table = pd.DataFrame({"trial": trials, "time": tracks.frame_times})
    return table.reset_index(names="frame").sort_values("time")


def _shared_frames(one: Tracks, other: Tracks) -> pd.DataFrame:
    first, second = _frames(one), _frames(other)
    spacing = min(one.frame_interval or np.inf, other.frame_interval or np.inf)
    rounding = 8 * float(np.spacing(np.abs(one.time).max()))
    slack = max(rounding, 1e-6 * spacing if spacing < np.inf else 0.0)
    both = pd.merge_asof(
        first, second, on="time", by="trial", tolerance=cast(int, slack), direction="nearest"
    )
    return both.dropna().astype({"frame_y": np.int64}).sort_values("frame_x")
