"""Guard a group that travels against a law that depends on position.

Such a law is a guess in any place that was not recorded, and a group that keeps moving on is soon
in one. Validation cannot be relied on to show this, as its few trials may happen to follow the
training trials' routes. So on noisy data the position must then earn its place by a wide margin.
The same holds for trials that were recorded in different places.
"""

import numpy as np
import pandas as pd

from swarmfield.arrays import Floats
from swarmfield.data import Tracks
from swarmfield.training.preparation import Data

_STRAYED = 0.25  # of the late positions
_MOST_TRIALS = 200
_MARGIN = 0.1  # of what the law explains


def roams(data: Data) -> bool:
    """Whether noisy trials end in places beyond those in which any of them began."""
    if data.estimator.smooth:
        return False
    tracks = data.training.motion.tracks
    trials = tracks.frame_trials
    elapsed = np.arange(len(trials)) - np.searchsorted(trials, trials)  # frames
    progress = (elapsed / np.bincount(trials)[trials])[tracks.frame_of_row]
    early, late = tracks.positions[progress < 1 / 3], tracks.positions[progress >= 2 / 3]
    strayed = ((late < early.min(axis=0)) | (late > early.max(axis=0))).any(axis=1)
    return bool(strayed.sum() > _STRAYED * len(late))


def lie_apart(tracks: Tracks) -> bool:
    """Whether most pairs of trials cover different regions, as several streets or fields do."""
    places = pd.DataFrame(tracks.positions).groupby(tracks.trial.codes)
    low, high = (places.quantile(share).to_numpy()[:_MOST_TRIALS] for share in (0.05, 0.95))
    one, other = np.triu_indices(len(low), 1)
    shared = np.minimum(high[one], high[other]) - np.maximum(low[one], low[other])
    whole = np.maximum(high[one], high[other]) - np.minimum(low[one], low[other])
    return bool(2 * (shared < whole / 2).any(axis=1).sum() > len(one))


def handicapped(losses: Floats) -> Floats:
    """Validation losses, as they count for a law that depends on where such a group is."""
    return losses + _MARGIN * max(1 - float(losses.mean()), 0.0)
