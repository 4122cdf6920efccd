"""An arena with any outline, and with holes for obstacles."""

import hashlib
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from swarmfield.arrays import Flags, Floats
from swarmfield.errors import InputError
from swarmfield.geometry.walls import MARGIN, Walled

MOST_CORNERS = 5000
_PAIRS_AT_ONCE = 2**18  # of a point and an edge
_SAME_WALL = 0.7  # the cosine between two normals above which they belong to one wall
_ONE_AT_A_TIME = threading.Lock()  # a prepared shape builds its index as it is asked


@dataclass(frozen=True)
class Polygon(Walled):
    """`rings` holds the outline and then each hole, as corners (x, y)."""

    rings: Sequence[Sequence[Sequence[float]]]

    def __post_init__(self) -> None:
        import shapely

        if (corners := sum(map(len, self.rings))) > MOST_CORNERS:
            raise InputError(
                f"The arena has {corners:,} corners. Simplify it to {MOST_CORNERS:,} or fewer."
            )
        if not self._shape.is_valid or not self._shape.area > 0:
            raise InputError(
                f"The arena is not a sound polygon ({shapely.is_valid_reason(self._shape)}). "
                "Give an outline that encloses an area and does not cross itself or a hole."
            )

    @cached_property
    def _shape(self) -> Any:
        import shapely

        shape = shapely.orient_polygons(shapely.Polygon(self.rings[0], self.rings[1:]))
        shapely.prepare(shape)
        return shape

    @cached_property
    def _edges(self) -> tuple[Floats, Floats, Floats]:
        """Their starts, their vectors and their inward normals, each (edges, 2)."""
        rings = self.outlines()
        starts = np.vstack([ring[:-1] for ring in rings])
        vectors = np.vstack([np.diff(ring, axis=0) for ring in rings])
        starts, vectors = starts[vectors.any(axis=1)], vectors[vectors.any(axis=1)]
        left = vectors[:, ::-1] * (-1, 1)
        return starts, vectors, left / np.linalg.norm(left, axis=1, keepdims=True)

    @property
    def bounds(self) -> tuple[Floats, Floats]:
        return self._edges[0].min(axis=0), self._edges[0].max(axis=0)

    def outlines(self) -> list[Floats]:
        return [np.array(ring.coords) for ring in (self._shape.exterior, *self._shape.interiors)]

    def outside(self, points: Floats) -> Flags:
        import shapely

        with _ONE_AT_A_TIME:
            return np.asarray(~shapely.intersects_xy(self._shape, points[:, 0], points[:, 1]))

    def _walls(self, points: Floats) -> tuple[Floats, Floats]:
        return self._in_parts(self._nearest_walls, points)

    def _exits(self, points: Floats, steps: Floats) -> tuple[Floats, Floats]:
        return self._in_parts(self._first_edges, points, steps)

    def _in_parts(
        self, find: Callable[..., tuple[Floats, Floats]], *arrays: Floats
    ) -> tuple[Floats, Floats]:
        count = len(arrays[0]) * len(self._edges[0]) // _PAIRS_AT_ONCE + 1
        with np.errstate(all="ignore"):
            parts = [
                find(*p) for p in zip(*(np.array_split(a, count) for a in arrays), strict=True)
            ]
        return np.concatenate([p[0] for p in parts]), np.concatenate([p[1] for p in parts])

    def _nearest_walls(self, points: Floats) -> tuple[Floats, Floats]:
        """The nearest point of the boundary, and the nearest that lies in another direction.

        So a corner or a corridor has two walls, however many edges it is drawn with.
        """
        starts, vectors, inward = self._edges
        offsets = points[:, None] - starts
        along = (offsets * vectors).sum(-1) / np.square(vectors).sum(-1)
        away = offsets - along.clip(0, 1)[..., None] * vectors
        distances = np.linalg.norm(away, axis=-1)
        sign = np.where(self.outside(points), -1.0, 1.0)[:, None]
        clear = distances[..., None] > MARGIN * self.size
        normals = np.where(clear, sign[..., None] * away / distances[..., None], inward)

        each, first = np.arange(len(points)), distances.argmin(axis=1)
        apart = (normals * normals[each, first, None]).sum(-1) < _SAME_WALL
        second = np.where(apart, distances, np.inf).argmin(axis=1)
        depths = [sign[:, 0] * distances[each, first], distances[each, second]]
        return np.stack(depths, 1), np.stack([normals[each, first], normals[each, second]], 1)

    def _first_edges(self, points: Floats, steps: Floats) -> tuple[Floats, Floats]:
        starts, vectors, inward = self._edges
        offsets, slack = points[:, None] - starts, MARGIN * self.size
        depths, approach = (offsets * inward).sum(-1), -steps @ inward.T
        fractions = depths.clip(0) / approach
        met = offsets + fractions[..., None] * steps[:, None]
        along = (met * vectors).sum(-1) / np.square(vectors).sum(-1)
        crosses = (approach > 0) & (depths > -slack) & (np.abs(along - 0.5) <= 0.5 + MARGIN)
        fractions = np.where(crosses, fractions, np.inf)
        return fractions.min(axis=1), inward[fractions.argmin(axis=1)]

    def _nearest_inside(self, points: Floats) -> Floats:
        import shapely

        if not len(points):
            return points
        inner = self._shape.buffer(-MARGIN * self.size, join_style="mitre")
        lines = shapely.shortest_line(inner, shapely.points(points))
        return np.asarray(shapely.get_coordinates(lines)[::2])

    def __str__(self) -> str:
        digest = hashlib.sha256(self._edges[0].tobytes()).hexdigest()[:6]
        return f"the polygon arena {digest}, of {len(self._edges[0])} corners"
