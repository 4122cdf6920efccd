"""Where to measure a crowd when nobody says: across the narrowest part of its main stream."""

import numpy as np
import pandas as pd

from swarmfield.analysis.crowds import Steps
from swarmfield.analysis.kinematics import Kinematics
from swarmfield.arrays import Floats, Ints
from swarmfield.data import Tracks

_CANDIDATES = 40
_FEWEST = 5  # people, in all
_DIRECT = 0.5  # the least share of the distance walked that is progress along the stream
_BUSY = 0.9  # of the most people that any candidate counts
_AS_NARROW = 1.1  # of places that are about as narrow, the last gives the longest journey
_DIGITS = 4  # to which a place is written, on the scale of the stream
_ALIGNED = np.cos(np.radians(10))  # a stream this near an axis is taken to run along it
_MARGIN = 0.25  # of a line's length at each end, since a simulated stream may be wider


def default_places(tracks: Tracks) -> dict[str, str]:
    """Keywords for `statistics`, or none if these tracks are not a stream across a floor.

    `line` crosses the narrowest of the places that nearly everyone passes, and `start_line` the
    first of them. `area` lies just before the line, where a queue would form.
    """
    if tracks.dimension != 2 or tracks.space.curved or tracks.space.wraps:
        return {}
    steps = Steps(Kinematics(tracks))
    person, vectors = steps.person[steps.seen], steps.vectors[steps.seen]
    if (axes := _axes_of_stream(person, vectors)) is None:
        return {}
    starts = steps.starts[steps.seen] @ axes.T  # along the stream, and across it
    ends = starts + vectors @ axes.T
    low, high = np.quantile(starts[:, 0], [0.01, 0.99])
    levels = np.linspace(low, high, _CANDIDATES + 2)[1:-1]
    passes = []
    for level in levels:
        over = np.flatnonzero((starts[:, 0] < level) != (ends[:, 0] < level))
        passes.append(starts[over[np.unique(person[over], return_index=True)[1]], 1])
    counts = np.array([len(across) for across in passes])
    if counts.max() < _FEWEST:
        return {}
    busy = np.flatnonzero(counts >= _BUSY * counts.max())
    later = busy[len(busy) // 3 :]  # which leaves room for a journey, and for the area
    widths = np.array([passes[each].std() for each in later])
    narrowest = later[widths <= _AS_NARROW * widths.min() + 1e-9 * (high - low)][-1]
    spacing = levels[1] - levels[0]
    extent = np.ptp(tracks.coordinates.to_file(np.outer([low, high], axes[0])), axis=0).max()
    decimals = _DIGITS - int(np.log10(extent))

    def written(*points: tuple[float, float], box: bool = False) -> str:
        in_file = tracks.coordinates.to_file(np.array(points) @ axes).round(decimals) + 0.0
        return ",".join(f"{n:.12g}" for n in (np.sort(in_file, 0) if box else in_file).ravel())

    def line_at(index: int) -> str:
        margin = max(_MARGIN * np.ptp(passes[index]), spacing)
        ends = (passes[index].max() + margin, passes[index].min() - margin)
        return written(*((levels[index], across) for across in ends))

    places = {"line": line_at(narrowest)}
    if busy[0] < narrowest:
        places["start_line"] = line_at(busy[0])
    front, before = levels[narrowest], passes[max(narrowest - _CANDIDATES // 10, busy[0])]
    middle, width = (before.min() + before.max()) / 2, max(np.ptp(before), spacing)
    depth = min(width, max(front - levels[0], spacing))
    if (axes == axes.round()).all():
        corners = (front - depth, middle - width / 2), (front, middle + width / 2)
        return places | {"area": f"box:{written(*corners, box=True)}"}
    radius = depth / 2 / (tracks.coordinates.scale or 1)  # a box cannot be turned
    return places | {"area": f"circle:{written((front - depth / 2, middle))},{radius:.4g}"}


def _axes_of_stream(person: Ints, vectors: Floats) -> Floats | None:
    """Unit rows: the way that most people go, and its left. Two-way traffic does not cancel."""
    journeys = pd.DataFrame(vectors).groupby(person).sum().to_numpy()
    along = np.linalg.eigh(journeys.T @ journeys)[1][:, -1]
    if np.abs(journeys @ along).sum() <= _DIRECT * np.linalg.norm(vectors, axis=1).sum():
        return None
    along = along if (journeys @ along).sum() >= 0 else -along
    along = along.round() if np.abs(along).max() > _ALIGNED else along
    return np.array([along, [-along[1], along[0]]])
