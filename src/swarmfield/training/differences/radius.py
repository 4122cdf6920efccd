"""The radius of a mean over neighbours, for a law that ends sharply there.

On precise tracks, a radius that is a tenth off leaves errors as large as the difference between two
kinds, and so merges them. It is therefore measured without kinds: a few individuals each get a pair
law of their own, and the radius is the one at which those laws leave the least unexplained.
"""

from dataclasses import replace

import numpy as np
from scipy.optimize import minimize_scalar

from swarmfield.arrays import Floats, fixed_sample, run_starts
from swarmfield.core import Description
from swarmfield.data.tracks import INDIVIDUAL
from swarmfield.training.differences.kind_law import Sample
from swarmfield.training.differences.pairs import MOST_PAIRS, in_whole_frames
from swarmfield.training.examples import Examples

_INDIVIDUALS, _ROWS = 100, 8000  # of the search
_SAMPLED_FRAMES = 20  # to find the range of radii
_FEWEST_FELT, _MOST_FELT = 2, 256  # by the median particle
_RATIO, _PRECISION = 1.2, 0.002  # between the first radii that are tried, and of the last
_LEVEL, _CLOSER = 4, 9  # where the error is within so many times its least, so many more are tried
_NOTHING_LEFT = 1e-3**2  # of the labels' energy
_BETTER = 0.5  # of the energy that is left without a radius


def likely_radius(examples: Examples, count: int) -> float | None:
    """For precise tracks of so many individuals. None if no radius does clearly better."""
    few = _few_of(in_whole_frames(examples))
    energy, radii = np.square(few.labels[few.labelled]).sum(), _radii_to_try(few)

    def unexplained(radius: float | None) -> float:
        """Rows with no neighbour are not in a sample, and count as wholly unexplained."""
        sample = Sample.of(few, Description(radius=radius), True, MOST_PAIRS, count)
        table = np.concatenate([sample.pairs.regressors(0 * sample.sender, 1), sample.own], axis=-1)
        table /= np.sqrt(np.square(table).sum((0, 1))) + 1e-300
        edges, explained = np.flatnonzero(run_starts(sample.receiver))[1:], 0.0
        for rows, labels in zip(*(np.split(e, edges) for e in (table, sample.labels)), strict=True):
            columns = rows.reshape(labels.size, -1)
            law = np.linalg.lstsq(columns, labels.ravel(), rcond=1e-5)[0]
            explained += np.square(columns @ law).sum()
        return float(1 - explained / energy)

    if len(radii) < 3 or not energy or (without := unexplained(None)) < _NOTHING_LEFT:
        return None
    # The error falls steeply, has a narrow dip at the true radius, and then levels off.
    errors = np.array([unexplained(radius) for radius in radii])
    level = int(np.argmax(errors <= _LEVEL * abs(errors.min())))
    radii = np.geomspace(radii[max(level - 1, 0)], radii[min(level + 1, len(radii) - 1)], _CLOSER)
    best = int(np.argmin([unexplained(radius) for radius in radii]))
    bounds = radii[max(best - 1, 0)], radii[min(best + 1, _CLOSER - 1)]
    found = minimize_scalar(unexplained, bounds=bounds, options={"xatol": _PRECISION * radii[0]})
    return float(f"{found.x:.3g}") if found.fun < _BETTER * without else None


def _few_of(examples: Examples) -> Examples:
    """The first individuals, since they lie together in their frames and are quick to pair."""
    tracks = examples.motion.tracks
    number = tracks.columns[INDIVIDUAL]
    first = np.unique(number[examples.labelled & (number >= 0)])[:_INDIVIDUALS]
    theirs = replace(examples, labelled=examples.labelled & np.isin(number, first))
    frames = theirs.spread_frames(_ROWS // min(examples.group_size, _INDIVIDUALS), True)
    return replace(examples, labelled=theirs.labelled & np.isin(tracks.frame_of_row, frames))


def _radii_to_try(examples: Examples) -> Floats:
    tracks, parts = examples.motion.tracks, []
    for rows in tracks.frame_rows(fixed_sample(examples.frames, _SAMPLED_FRAMES)):
        positions = tracks.positions[rows[rows >= 0]]
        queries = tracks.positions[rows[(rows >= 0) & examples.labelled[rows]]]
        ranks = np.minimum([_FEWEST_FELT + 1, _MOST_FELT + 1], len(positions))
        parts.append(tracks.space.tree(positions).query(queries, ranks)[0])
    least, most = np.median(np.concatenate(parts), axis=0)
    periods = tracks.space.periods(tracks.dimension)
    most = min(most, 0.99 * periods[periods > 0].min(initial=np.inf) / 2)
    if not 0 < least < most:
        return np.empty(0)
    return np.geomspace(least, most, 2 + int(np.log(most / least) / np.log(_RATIO)))
