"""How tracks of any dimension are laid on a page."""

from dataclasses import dataclass

import numpy as np

from swarmfield.arrays import Floats, fixed_sample
from swarmfield.data.tracks import Tracks
from swarmfield.geometry import Space, Walled
from swarmfield.reporting.plots.axes import labelled

_AZIMUTH, _ELEVATION = np.radians(45), np.radians(35)


@dataclass(frozen=True)
class View:
    """One dimension is drawn against the id, three from an angle, and more by principal axes."""

    space: Space
    basis: Floats  # (d, 3): across, up, and towards the viewer
    labels: tuple[str, str]

    @classmethod
    def of(cls, tracks: Tracks) -> "View":
        d, basis, names = tracks.dimension, np.eye(tracks.dimension, 3), ("x", "y")
        if d == 3:
            basis, names = oblique().T, ("across", "up")
        elif d > 3:
            sample = tracks.positions[fixed_sample(np.arange(len(tracks)), 20_000)]
            centred = sample - sample.mean(axis=0)
            basis = np.linalg.eigh(centred.T @ centred)[1][:, :-4:-1] * (1, 1, 0)
            names = ("first principal axis", "second principal axis")
        across, up = (labelled(name, tracks.units, 1) for name in names)
        return cls(tracks.space, basis, (across, "particle" if d == 1 else up))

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
        d, angles = len(self.basis), np.linspace(0, 2 * np.pi, 97)
        if self.space.curved:
            return [np.column_stack([np.cos(angles), np.sin(angles)])]
        if d != 2:
            return []
        if isinstance(self.space, Walled):
            return self.space.outlines() if self.space.axes == 2 else []
        corners = np.array([(0, 0), (1, 0), (1, 1), (0, 1), (0, 0)]) * self.space.periods(2)
        return [corners] if self.space.periods(2).all() else []

    def limits(self, *points: Floats) -> Floats:
        """The lowest and the highest corner, (2, 2), with a margin."""
        every = np.vstack([*(each[:, :2] for each in points), *self.outlines()])
        low, high = every.min(axis=0), every.max(axis=0)
        sides = high - low
        margin = 0.03 * (np.full(2, sides.max()) if self.to_scale else sides)
        margin = np.where(margin > 0, margin, 0.5)
        return np.array([low - margin, high + margin])


def oblique() -> Floats:
    """Rows for across, up and towards the viewer, in three dimensions."""
    across = np.array([-np.sin(_AZIMUTH), np.cos(_AZIMUTH), 0])
    level = np.array([np.cos(_AZIMUTH), np.sin(_AZIMUTH), 0])
    towards = np.cos(_ELEVATION) * level + [0, 0, np.sin(_ELEVATION)]
    return np.stack([across, np.cross(towards, across), towards])
