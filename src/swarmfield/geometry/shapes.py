"""The shapes of arena: a box, a circle and a polygon."""

import hashlib
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from swarmfield.arrays import Flags, Floats
from swarmfield.errors import InputError, require_positive
from swarmfield.geometry.periodic import Periodic
from swarmfield.geometry.walls import MARGIN, Walled

MOST_CORNERS = 5000
_PAIRS_AT_ONCE = 2**18  # of a point and an edge
_SAME_WALL = 0.7  # the cosine between two normals above which they belong to one wall


@dataclass(frozen=True)
class Box(Walled, Periodic):
    """A rectangular arena. An axis that wraps round has no walls, which makes a corridor."""

    low: Sequence[float]
    high: Sequence[float]

    def __post_init__(self) -> None:
        super().__post_init__()
        if len(self.low) != len(self.high) or not np.less(self.low, self.high).all():
            raise InputError(
                f"The arena's corners are {tuple(self.low)} and {tuple(self.high)}. Give the "
                "lowest corner first and the highest second, as in `arena='box:0,0,10,5'`."
            )
        if not len(self._walled_axes):
            raise InputError("Every axis of the arena wraps, so it has no wall. Drop `arena`.")

    @property
    def bounds(self) -> tuple[Floats, Floats]:
        return np.array(self.low), np.array(self.high)

    @property
    def _walled_axes(self) -> list[int]:
        return [axis for axis in range(len(self.low)) if not self.lengths[axis]]

    @property
    def _normals(self) -> Floats:
        inward = np.eye(self.axes)[self._walled_axes]
        return np.vstack([inward, -inward])

    def outlines(self) -> list[Floats]:
        (left, bottom), (right, top) = self.bounds
        sides = [
            [[(x, bottom), (x, top)] for x in (left, right)],
            [[(left, y), (right, y)] for y in (bottom, top)],
        ]
        return [np.array(line) for axis in self._walled_axes for line in sides[axis]]

    def met_by(self, points: Floats, steps: Floats) -> Flags:
        (low, high), moving = self.bounds, steps != 0
        with np.errstate(all="ignore"):
            crossings = np.stack([(low - points) / steps, (high - points) / steps])
        enters = np.where(moving, crossings.min(axis=0), 0.0).max(axis=1, initial=0.0)
        leaves = np.where(moving, crossings.max(axis=0), 1.0).min(axis=1, initial=1.0)
        level = (moving | ((low <= points) & (points <= high))).all(axis=1)
        return np.asarray(level & (enters <= leaves))

    def _walls(self, points: Floats) -> tuple[Floats, Floats]:
        (low, high), axes, normals = self.bounds, self._walled_axes, self._normals
        depths = np.hstack([(points - low)[:, axes], (high - points)[:, axes]])
        return depths, np.broadcast_to(normals, (len(points), *normals.shape))

    def _exits(self, points: Floats, steps: Floats) -> tuple[Floats, Floats]:
        along = steps[:, self._walled_axes]
        approach = np.hstack([-along, along])
        fractions = np.full_like(approach, np.inf)
        with np.errstate(over="ignore", invalid="ignore"):
            np.divide(self._walls(points)[0].clip(0), approach, out=fractions, where=approach > 0)
        return fractions.min(axis=1), self._normals[fractions.argmin(axis=1)]

    def _nearest_inside(self, points: Floats) -> Floats:
        walled = np.isin(np.arange(self.axes), self._walled_axes)
        return np.where(walled, points.clip(*self.bounds), points)

    def __str__(self) -> str:
        corners = ",".join(f"{value:.12g}" for value in (*self.low, *self.high))
        return f"the arena box:{corners}" + f" in {Periodic.__str__(self)}" * self.wraps


@dataclass(frozen=True)
class Circle(Walled):
    """A round arena: a disc, or with a centre of three coordinates a ball."""

    centre: Sequence[float]
    radius: float

    def __post_init__(self) -> None:
        require_positive("The arena's radius", self.radius)

    @property
    def bounds(self) -> tuple[Floats, Floats]:
        return np.array(self.centre) - self.radius, np.array(self.centre) + self.radius

    @property
    def curvature(self) -> float:
        return 1 / self.radius

    def outlines(self) -> list[Floats]:
        angles = np.linspace(0, 2 * np.pi, 97)
        return [self.radius * np.column_stack([np.cos(angles), np.sin(angles)]) + self.centre]

    def met_by(self, points: Floats, steps: Floats) -> Flags:
        along = ((self.centre - points) * steps).sum(1) / (np.square(steps).sum(1) + 1e-300)
        return ~self.outside(points + along.clip(0, 1)[:, None] * steps)

    def _walls(self, points: Floats) -> tuple[Floats, Floats]:
        inward = np.array(self.centre) - points
        with np.errstate(over="ignore", invalid="ignore"):
            distances = np.linalg.norm(inward, axis=1, keepdims=True)
            normals = inward / np.where(distances > 0, distances, 1.0)
        return self.radius - distances, normals[:, None]

    def _exits(self, points: Floats, steps: Floats) -> tuple[Floats, Floats]:
        """The larger root of |p + t s| = 1, for p and s in units of the radius."""
        p, s = (points - np.array(self.centre)) / self.radius, steps / self.radius
        with np.errstate(all="ignore"):
            a, b, room = (s * s).sum(1), (p * s).sum(1), (1 - (p * p).sum(1)).clip(0)
            fractions = np.nan_to_num((np.sqrt(b * b + a * room) - b) / a, nan=np.inf)
            return fractions, self._walls(points + fractions.clip(0, 1)[:, None] * steps)[1][:, 0]

    def _nearest_inside(self, points: Floats) -> Floats:
        inward = self._walls(points)[1][:, 0]
        return np.asarray(np.array(self.centre) - (self.radius - MARGIN * self.size) * inward)

    def __str__(self) -> str:
        return "the arena circle:" + ",".join(f"{n:.12g}" for n in (*self.centre, self.radius))


@dataclass(frozen=True)
class Polygon(Walled):
    """An arena with any outline, and with holes for obstacles.

    `rings` holds the outline and then each hole, as corners (x, y).
    """

    rings: Sequence[Sequence[Sequence[float]]]

    ONE_AT_A_TIME: ClassVar = threading.Lock()  # a prepared shape builds its index as it is asked

    @classmethod
    def of(cls, shape: Any) -> "Polygon":
        return cls(tuple(tuple(ring.coords) for ring in (shape.exterior, *shape.interiors)))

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

    @cached_property
    def size(self) -> float:
        return super().size

    @property
    def bounds(self) -> tuple[Floats, Floats]:
        return self._edges[0].min(axis=0), self._edges[0].max(axis=0)

    def outlines(self) -> list[Floats]:
        return [np.array(ring.coords) for ring in (self._shape.exterior, *self._shape.interiors)]

    @property
    def outline(self) -> Any:
        return self._shape

    def met_by(self, points: Floats, steps: Floats) -> Flags:
        import shapely

        lines = shapely.linestrings(np.nan_to_num(np.stack([points, points + steps], axis=1)))
        with self.ONE_AT_A_TIME:
            return np.asarray(shapely.intersects(self._shape, lines))

    def outside(self, points: Floats) -> Flags:
        import shapely

        with self.ONE_AT_A_TIME:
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
            if count == 1:
                return find(*arrays)
            parts = list(map(find, *(np.array_split(each, count) for each in arrays)))
        return np.concatenate([p[0] for p in parts]), np.concatenate([p[1] for p in parts])

    def _nearest_walls(self, points: Floats) -> tuple[Floats, Floats]:
        """The nearest point of the boundary, and the nearest that lies in another direction.

        So a corner or a corridor has two walls, however many edges it is drawn with.
        """
        starts, vectors, inward = map(_complex, self._edges)
        offsets = _complex(points)[:, None] - starts
        away = offsets - (offsets * (1 / vectors)).real.clip(0, 1) * vectors
        distances = np.sqrt(away.real**2 + away.imag**2)
        sign = np.where(self.outside(points), -1.0, 1.0)[:, None]
        normals = np.where(distances > MARGIN * self.size, away * (sign / distances), inward)

        each, first = np.arange(len(points)), distances.argmin(axis=1)
        apart = (normals * normals[each, first, None].conj()).real < _SAME_WALL
        second = np.where(apart, distances, np.inf).argmin(axis=1)
        depths = [sign[:, 0] * distances[each, first], distances[each, second]]
        found = np.stack([normals[each, first], normals[each, second]], 1)
        return np.stack(depths, 1), np.stack([found.real, found.imag], -1)

    def _first_edges(self, points: Floats, steps: Floats) -> tuple[Floats, Floats]:
        starts, vectors, inward = self._edges
        # In each edge's own frame, it runs from 0 to 1 and the arena is above it.
        turns = 1 / _complex(vectors)
        offsets = (_complex(points)[:, None] - _complex(starts)) * turns
        moves = _complex(steps)[:, None] * turns
        fractions = offsets.imag.clip(0) / -moves.imag
        along, slack = offsets.real + fractions * moves.real, MARGIN * self.size * np.abs(turns)
        crosses = (moves.imag < 0) & (offsets.imag > -slack) & (np.abs(along - 0.5) <= 0.5 + MARGIN)
        fractions = np.where(crosses, fractions, np.inf)
        first = fractions.argmin(axis=1)
        return fractions[np.arange(len(first)), first], inward[first]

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


def _complex(points: Floats) -> Any:
    """NumPy is several times slower along a last axis of two."""
    return points[:, 0] + 1j * points[:, 1]
