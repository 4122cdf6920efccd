"""How like a recording a simulation is, for arrays (frames, individuals, 2) with NaN if unseen."""

import numpy as np
from scipy.spatial import KDTree
from scipy.stats import wasserstein_distance

from swarmfield.arrays import Floats


def distances(recorded: Floats, simulated: Floats) -> dict[str, float]:
    """For each quantity, W1 between the two distributions over the recorded one's deviation."""
    real, other = samples(recorded), samples(simulated)
    return {k: float(wasserstein_distance(real[k], other[k]) / real[k].std()) for k in real}


def samples(positions: Floats) -> dict[str, Floats]:
    """Steps of 0, and of over 5 median steps, are left out."""
    steps = np.diff(positions, axis=0) @ (1, 1j)
    steps[(steps == 0) | (np.abs(steps) > 5 * np.nanmedian(np.abs(steps)))] = np.nan
    spacings, misalignments = [], []
    for x, step in zip(positions[:-1], steps, strict=True):
        seen = np.isfinite(x[:, 0])
        apart, nearest = KDTree(x[seen]).query(x[seen], [2])
        spacings.append(apart[:, 0])
        misalignments.append(np.abs(np.angle(step[seen] * step[seen][nearest[:, 0]].conj())))
    found = {
        "speed": np.abs(steps),
        "turning angle": np.abs(np.angle(steps[1:] * steps[:-1].conj())),
        "change of speed": np.diff(np.abs(steps), axis=0),
        "spacing": np.hstack(spacings),
        "misalignment": np.hstack(misalignments),
    }
    return {name: values[np.isfinite(values)] for name, values in found.items()}
