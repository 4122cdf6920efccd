"""The particles themselves: one frame, or a film of a trial."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection, PathCollection
from matplotlib.colors import to_rgba_array

from swarmfield.arrays import Floats, Ints
from swarmfield.data.segments import find_segments
from swarmfield.data.tracks import Tracks
from swarmfield.errors import InputError
from swarmfield.io.reading import Recording, as_tracks
from swarmfield.reporting.plots.axes import as_typed, begun
from swarmfield.reporting.plots.palette import GREY, SERIES
from swarmfield.reporting.plots.view import View

MOST_DOTS = 5000
_TAIL = 3  # frames


@dataclass(frozen=True)
class Film:
    """Some frames of one trial as they are drawn, each with a tail for every particle."""

    times: Floats
    heads: list[Floats]  # each (particles, 3), as `View.points` gives
    tails: list[Floats]  # each (particles, 2)
    kinds: list[Ints]
    rows: list[Ints]

    @classmethod
    def of(
        cls, tracks: Tracks, view: View, frames: Ints, most: int = MOST_DOTS, tail: int = _TAIL
    ) -> "Film":
        """Of a larger group, the same `most` ids throughout."""
        points, segments, kinds = view.points(tracks), find_segments(tracks), tracks.kind_codes
        chance = np.random.default_rng(0).random(len(tracks.id.categories) + 1)[tracks.id.codes]
        chance[tracks.id.codes < 0] = np.random.default_rng(0).random((tracks.id.codes < 0).sum())
        shown = chance < most / tracks.frame_sizes.max()
        rows = [row[(row >= 0) & shown[row]] for row in tracks.frame_rows(frames)]
        moved = [segments.path[r] - segments.path[segments.along(r, -tail)] for r in rows]
        return cls(
            tracks.frame_times[frames],
            [points[r] for r in rows],
            [points[r, :2] - m @ view.basis[:, :2] for r, m in zip(rows, moved, strict=True)],
            [np.zeros_like(r) if kinds is None else kinds[r].clip(0) % len(SERIES) for r in rows],
            rows,
        )


class Stage:
    """Axes that show one frame of a film at a time."""

    def __init__(self, ax: Axes, tracks: Tracks, view: View, film: Film) -> None:
        self._film = film
        for line in view.outlines():
            ax.plot(*line.T, color=GREY, linewidth=0.8)
        size = float(np.clip(3000 / max(*map(len, film.heads), 1), 1.5, 22))
        self._tails = LineCollection([], linewidths=size**0.5 / 3)
        self._heads: PathCollection = ax.scatter([], [], s=size, linewidths=0)
        ax.add_collection(self._tails)
        (left, bottom), (right, top) = view.limits(*film.heads)
        ax.set(xlim=(left, right), ylim=(bottom, top), xlabel=view.labels[0], ylabel=view.labels[1])
        ax.set_aspect("equal" if view.to_scale else "auto")
        kinds = [] if tracks.kind is None else list(tracks.kind.categories)
        if 1 < len(kinds) <= len(SERIES):
            for kind, colour in zip(kinds, SERIES, strict=False):
                ax.plot([], [], "o", color=colour, label=as_typed(kind))
            ax.legend(loc="upper right", fontsize="small")

    def show(self, frame: int) -> None:
        heads, colours = self._film.heads[frame], to_rgba_array(SERIES)[self._film.kinds[frame]]
        colours[:, 3] = 1 - 0.75 * heads[:, 2]
        self._heads.set(offsets=heads[:, :2], facecolor=colours)
        lines = np.stack([self._film.tails[frame], heads[:, :2]], axis=1)
        self._tails.set(segments=lines, color=colours * (1, 1, 1, 0.5))


def one_trial(tracks: Tracks, trial: object | None) -> Tracks:
    """The first, unless one is named."""
    names = [str(name) for name in tracks.trial.categories]
    if trial is not None and str(trial) not in np.array(names)[tracks.frame_trials]:
        raise InputError(
            f"{tracks.source} has no trial '{trial}'. Choose one such as {', '.join(names[:5])}."
        )
    code = tracks.trial.codes[0] if trial is None else names.index(str(trial))
    return tracks.select(tracks.trial.codes == code)


def snapshot(
    tracks: Recording, ax: Axes | None = None, *, time: float | None = None, trial: object = None
) -> Axes:
    """The frame nearest `time`, or the last, of one trial. Tails show the last three steps."""
    tracks = one_trial(as_tracks(tracks), trial)
    times, view = tracks.frame_times, View.of(tracks)
    frame = len(times) - 1 if time is None else int(np.abs(times - time).argmin())
    film = Film.of(tracks, view, np.array([frame]))
    table: pd.DataFrame = tracks.select(np.isin(np.arange(len(tracks)), film.rows[0])).to_pandas()
    ax = begun(ax, table)
    Stage(ax, tracks, view, film).show(0)
    return ax
