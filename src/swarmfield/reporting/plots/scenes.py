"""The particles themselves, in any dimension: one frame, or a film of a trial."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection, PathCollection, PolyCollection
from matplotlib.colors import to_rgb, to_rgba_array

from swarmfield.arrays import Flags, Floats, Ints, fixed_sample
from swarmfield.data import Tracks, find_segments
from swarmfield.data.inputs import driven_rows, space_at
from swarmfield.errors import InputError
from swarmfield.geometry import Box, Circle, Space, Walled
from swarmfield.io.reading import Recording, as_tracks
from swarmfield.reporting.plots.axes import GREEN, GREY, SERIES, as_typed, begun, labelled

MOST_DOTS = 5000
_TAIL = 3  # frames
_AZIMUTH, _ELEVATION = np.radians(45), np.radians(35)


@dataclass(frozen=True)
class View:
    """One dimension is drawn against the id, three from an angle, and more by principal axes."""

    space: Space
    basis: Floats  # (d, 3): across, up, and towards the viewer
    labels: tuple[str, str]

    @classmethod
    def of(cls, tracks: Tracks, row: int = 0) -> "View":
        """With the walls and the exits of that row's trial."""
        d, basis, names = tracks.dimension, np.eye(tracks.dimension, 3), ("x", "y")
        if d == 3:
            basis, names = _oblique().T, ("across", "up")
        elif d > 3:
            sample = tracks.positions[fixed_sample(np.arange(len(tracks)), 20_000)]
            centred = sample - sample.mean(axis=0)
            basis = np.linalg.eigh(centred.T @ centred)[1][:, :-4:-1] * (1, 1, 0)
            names = ("first principal axis", "second principal axis")
        across, up = (labelled(name, tracks.units, 1) for name in names)
        space = space_at(tracks, slice(row, row + 1))
        return cls(space, basis, (across, "particle" if d == 1 else up))

    @property
    def to_scale(self) -> bool:
        return len(self.basis) > 1

    def points(self, tracks: Tracks) -> Floats:
        """(rows, 3). The last is 1 on the far side of a sphere, and else 0."""
        seen = self.space.wrapped(tracks.positions) @ self.basis
        if not self.to_scale:
            seen[:, 1] = tracks.id.codes
        seen[:, 2] = (seen[:, 2] < 0) & self.space.curved
        return np.asarray(seen)

    def outlines(self) -> list[Floats]:
        """Lines (points, 2) for the walls, the periodic box or the sphere."""
        if self.space.curved:
            return Circle((0.0, 0.0), 1.0).outlines()
        if len(self.basis) != 2:
            return []
        if isinstance(self.space, Walled):
            return self.space.outlines() if self.space.axes == 2 else []
        corners = np.array([(0, 0), (1, 0), (1, 1), (0, 1), (0, 0)]) * self.space.periods(2)
        return [corners] if self.space.periods(2).all() else []

    def exits(self) -> list[Floats]:
        """The corners (points, 2) of each."""
        flat = [each for each in self.space.exits if len(self.basis) == each.axes == 2]
        corners = [(0, 0), (1, 0), (1, 1), (0, 1)]
        return [
            np.array(each.bounds)[corners, (0, 1)] if isinstance(each, Box) else each.outlines()[0]
            for each in flat
        ]

    def draw_exits(self, ax: Axes) -> None:
        if exits := self.exits():
            shaded = PolyCollection(exits, facecolors=GREEN, alpha=0.2, linewidths=0, zorder=0)
            ax.add_collection(shaded, autolim=False)

    def limits(self, *points: Floats) -> Floats:
        """The lowest and the highest corner, (2, 2), with a margin."""
        every = np.vstack([*(each[:, :2] for each in points), *self.outlines()])
        # An exit may be far larger than the scene, so only its near edge is sure to be seen.
        edges = [every.mean(axis=0).clip(each.min(0), each.max(0)) for each in self.exits()]
        every = np.vstack([every, *edges])
        low, high = every.min(axis=0), every.max(axis=0)
        sides = high - low
        margin = 0.03 * (np.full(2, sides.max()) if self.to_scale else sides)
        margin = np.where(margin > 0, margin, 0.5)
        return np.array([low - margin, high + margin])


def _oblique() -> Floats:
    """Rows for across, up and towards the viewer, in three dimensions."""
    across = np.array([-np.sin(_AZIMUTH), np.cos(_AZIMUTH), 0])
    level = np.array([np.cos(_AZIMUTH), np.sin(_AZIMUTH), 0])
    towards = np.cos(_ELEVATION) * level + [0, 0, np.sin(_ELEVATION)]
    return np.stack([across, np.cross(towards, across), towards])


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
        shown = (chance < most / tracks.frame_sizes.max()) | driven_rows(tracks)
        rows = [row[(row >= 0) & shown[row]] for row in tracks.frame_rows(frames)]
        moved = [segments.path[r] - segments.path[segments.along(r, -tail)] for r in rows]
        return cls(
            tracks.frame_times[frames],
            [points[r] for r in rows],
            [points[r, :2] - m @ view.basis[:, :2] for r, m in zip(rows, moved, strict=True)],
            [np.zeros_like(r) if kinds is None else kinds[r].clip(0) % len(SERIES) for r in rows],
            rows,
        )

    def emptied(self, frames: Flags) -> "Film":
        """With nobody in these frames."""

        def kept(values: list[Any]) -> list[Any]:
            return [v[:0] if empty else v for v, empty in zip(values, frames, strict=True)]

        return Film(
            self.times, kept(self.heads), kept(self.tails), kept(self.kinds), kept(self.rows)
        )


class Stage:
    """Axes that show one frame of a film at a time."""

    def __init__(self, ax: Axes, tracks: Tracks, view: View, film: Film) -> None:
        self._film = film
        for line in view.outlines():
            ax.plot(*line.T, color=GREY, linewidth=0.8)
        view.draw_exits(ax)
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


def draw_on_sphere(axes: Axes, points: Floats, colour: str, title: str) -> None:
    """Seen from afar. Points on the far side are pale."""
    angles = np.linspace(0, 2 * np.pi, 121)
    circle = np.column_stack([np.cos(angles), np.sin(angles)])
    axes.plot(*circle.T, color=GREY, lw=0.8)
    for height in (-0.5, 0.0, 0.5, 0.87):
        ring = _oblique() @ np.vstack([circle.T * np.sqrt(1 - height**2), 0 * angles + height])
        axes.plot(*np.where(ring[2] > 0, ring[:2], np.nan), color=GREY, lw=0.4, alpha=0.6)
    across, up, depth = _oblique() @ points.T
    size = float(np.clip(1500 / len(points), 3, 25))
    pale = 0.7 + 0.3 * np.array([to_rgb(colour)])  # opaque, or a cluster would add up to solid
    axes.scatter(across[depth <= 0], up[depth <= 0], s=size, color=pale, lw=0)
    axes.scatter(across[depth > 0], up[depth > 0], s=size, color=colour, lw=0)
    axes.set(aspect="equal", xlim=(-1.05, 1.05), ylim=(-1.05, 1.05))
    axes.set_title(title, fontsize="medium")
    axes.set_axis_off()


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
    """Draw the particles in one frame, each with a tail that shows its last three steps.

    Args:
        tracks: A recording, in any form that `sf.read` takes.
        ax: The axes to draw on. By default, those of a new figure.
        time: The frame nearest to this time is drawn. By default it is the last frame.
        trial: The label of the trial to draw. By default it is the first trial.

    Returns:
        The axes. `numbers` gives the table that they show.

    Examples:
        >>> import swarmfield as sf
        >>> run = sf.simulate("cucker-smale", until=1, every=0.1, particles=8)
        >>> ax = sf.plots.snapshot(run, time=0.5)
        >>> len(sf.plots.numbers(ax))
        8
    """
    tracks = one_trial(as_tracks(tracks), trial)
    times, view = tracks.frame_times, View.of(tracks)
    frame = len(times) - 1 if time is None else int(np.abs(times - time).argmin())
    film = Film.of(tracks, view, np.array([frame]))
    ax = begun(ax, tracks.select(np.isin(np.arange(len(tracks)), film.rows[0])).to_pandas())
    Stage(ax, tracks, view, film).show(0)
    return ax
