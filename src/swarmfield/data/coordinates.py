"""How a file's own coordinates became ours, and the way back."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from swarmfield.arrays import Floats
from swarmfield.geometry.arenas import Placement

DEGREES = "degrees of longitude and latitude"  # the unit of positions that are not yet projected
_EARTH_RADIUS = 6.371e6  # metres


@dataclass(frozen=True)
class Coordinates:
    """What `read` did to the positions in a file.

    Attributes:
        y_down: Whether y was negated.
        scale: The length that one of the file's units became, if `scale` was given.
        origin: The longitude and latitude about which degrees were projected to metres. x then
            points east, and y north.
        z: The value of a third coordinate that never varied, and so was left out.
    """

    y_down: bool = False
    scale: float | None = None
    origin: tuple[float, float] | None = None
    z: float | None = None

    @property
    def placement(self) -> Placement:
        """For shapes that are given in the file's coordinates."""
        return Placement(self.from_file, self.scale or 1.0, keeps_boxes=self.origin is None)

    def from_file(self, positions: Floats) -> Floats:
        return self._projected(positions, inverse=False) if self.origin else self.scaled(positions)

    def to_file(self, positions: Floats) -> Floats:
        if self.origin:
            return self._projected(positions, inverse=True)
        return self.unscaled(positions)

    def scaled(self, vectors: Floats) -> Floats:
        """For velocities, which beside degrees are in metres already."""
        return vectors * self._factors(vectors) + 0.0 if self.y_down or self.scale else vectors

    def unscaled(self, vectors: Floats) -> Floats:
        return vectors / self._factors(vectors) + 0.0

    def _factors(self, vectors: Floats) -> Floats:
        flipped = self.y_down & (np.arange(vectors.shape[-1]) == 1)
        return np.where(flipped, -1.0, 1.0) * (self.scale or 1.0)

    def _projected(self, points: Floats, inverse: bool) -> Floats:
        """Azimuthal equidistant: distances and directions from the origin are exact."""
        from pyproj import Proj

        longitude, latitude = self.origin or (0.0, 0.0)
        projection: Any = Proj(proj="aeqd", lon_0=longitude, lat_0=latitude, ellps="WGS84")
        plane = projection(points[:, 0], points[:, 1], inverse=inverse)
        return np.column_stack([*plane, points[:, 2:]])


def centre_of(degrees: Floats) -> tuple[float, float]:
    """The median direction of points (longitude, latitude), which the date line cannot split."""
    east, north = np.radians(degrees[:, :2]).T
    directions = [np.cos(north) * np.cos(east), np.cos(north) * np.sin(east), np.sin(north)]
    x, y, z = np.median(directions, axis=1)
    longitude, latitude = np.degrees([np.arctan2(y, x), np.arctan2(z, np.hypot(x, y))]).round(3)
    return float(longitude), float(latitude)


def distortion(metres: Floats) -> Floats:
    """By what share the projection lengthens a step round the origin, at each of these points."""
    angle = np.hypot(metres[:, 0], metres[:, 1]) / _EARTH_RADIUS
    return np.asarray(1 / np.abs(np.sinc(angle / np.pi)) - 1)
