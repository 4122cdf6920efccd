"""`flow_distance`: the 1-Wasserstein distance along two flows."""

from dataclasses import replace
from typing import cast

import numpy as np
import pandas as pd

from swarmfield.core.transport import wasserstein
from swarmfield.data.tracks import Tracks
from swarmfield.data.units import converted
from swarmfield.errors import InputError, require_choice
from swarmfield.geometry import Flat
from swarmfield.io.reading import Recording, as_tracks
from swarmfield.notes import counted, note


def flow_distance(
    first: Recording, second: Recording, *, order: int = 1, sample: int | None = None, seed: int = 0
) -> pd.DataFrame:
    """W1 between two recordings or runs, with a row for each `trial` and `time` that both have.

    It is in the units of the first. Ids play no part. At `order` 2 the states include the
    velocities. `sample` is as in `wasserstein`.
    """
    require_choice("order", order, (1, 2))
    one = as_tracks(first)
    other = converted(as_tracks(second), one.units)
    spaces = {one.space, other.space} - {Flat()}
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


def _shared_frames(one: Tracks, other: Tracks) -> pd.DataFrame:
    frames = [
        pd.DataFrame(
            {
                "trial": np.asarray(tracks.trial[tracks.frame_starts]).astype(str),
                "time": tracks.frame_times,
                "frame": np.arange(tracks.frame_count),
            }
        ).sort_values("time")
        for tracks in (one, other)
    ]
    spacing = min(one.frame_interval or np.inf, other.frame_interval or np.inf)
    rounding = 8 * float(np.spacing(np.abs(one.time).max()))
    slack = max(rounding, 1e-6 * spacing if spacing < np.inf else 0.0)
    both = pd.merge_asof(
        frames[0], frames[1], on="time", by="trial", tolerance=cast(int, slack), direction="nearest"
    )
    return both.dropna().astype({"frame_y": np.int64}).sort_values("frame_x")
