"""Exits: who has reached one, and which way the shortest route to one leads.

A shortest route round straight walls is a chain of straight legs that turns only at corners. So the
corners that can see each other form a graph, which is searched once. A point then heads for the
corner or the exit in sight from which the whole route is shortest.
"""

from functools import lru_cache
from typing import Any

import numpy as np

from swarmfield.arrays import Flags, Floats
from swarmfield.errors import InputError
from swarmfield.geometry.several import Arenas
from swarmfield.geometry.shapes import Polygon
from swarmfield.geometry.space import Space
from swarmfield.geometry.walls import MARGIN, Walled

MOST_TURNS = 500  # corners that a route could go round
_TOUCHING = 1e3 * MARGIN  # of the arena's size
_POINTS_AT_ONCE = 4096


def reaches_exit(space: Space, points: Floats, steps: Floats | None = None) -> Flags:
    """Whether each step (..., d) meets an exit before it meets a wall, or just as it does."""
    steps = 0 * points if steps is None else steps
    if isinstance(space, Arenas):
        [met] = space.by_part(lambda *given: (reaches_exit(*given).astype(float),), points, steps)
        return met > 0
    shape, d = points.shape[:-1], points.shape[-1]
    points, steps = points.reshape(-1, d), steps.reshape(-1, d)
    if isinstance(space, Walled) and steps.any():
        share = space.first_wall(points, steps).clip(max=1.0)[:, None]
        lengths = np.linalg.norm(steps, axis=1, keepdims=True)
        steps = steps * (share + (share < 1) * _TOUCHING * space.size / (lengths + 1e-300))
    hits = [
        region.met_by(points[:, : region.axes], steps[:, : region.axes]) for region in space.exits
    ]
    return np.asarray(np.any(hits, axis=0)).reshape(shape)


def headings(space: Space, points: Floats, clearance: float) -> Floats:
    """Unit vectors (count, d) along the route, which keeps clear of the walls where it can."""
    if isinstance(space, Arenas):
        return space.by_part(lambda part, some: (headings(part, some, clearance),), points)[0]
    steps = np.zeros_like(points)
    if isinstance(space, Walled) and _is_floor_plan(space):
        plan = _floor_plan(space, clearance)
        for first in range(0, len(points), _POINTS_AT_ONCE):
            some = points[first : first + _POINTS_AT_ONCE, :2]
            steps[first : first + len(some), :2] = plan.waypoints(some) - some
    else:
        ways = np.stack([space.displacement(points, e.brought_inside(points)) for e in space.exits])
        steps = ways[np.square(ways).sum(-1).argmin(axis=0), np.arange(len(points))]
    return np.asarray(steps / (np.linalg.norm(steps, axis=1, keepdims=True) + 1e-300))


def is_reachable(arena: Walled, region: Walled) -> bool:
    """Whether the region touches the arena, which is all of one piece."""
    if arena.axes == region.axes == 2 and not arena.wraps:
        return bool(arena.outline.distance(region.outline) <= _TOUCHING * arena.size / 2)
    # Projections onto two convex shapes in turn end at their nearest points.
    axes = max(arena.axes, region.axes)
    point = np.pad(np.mean(region.bounds, axis=0), (0, axes - region.axes))[None]
    for _ in range(100):
        point = region.brought_inside(within := arena.brought_inside(point))
    return bool(np.linalg.norm(point - within) <= _TOUCHING * arena.size / 2)


def _is_floor_plan(space: Walled) -> bool:
    """In any other space nothing stands in the way, or the exit is not drawn on the floor."""
    return not space.wraps and all(each.axes == 2 for each in (space, *space.exits))


class _FloorPlan:
    def __init__(self, arena: Walled, clearance: float) -> None:
        import shapely
        from scipy.sparse.csgraph import dijkstra

        # A door that is too narrow for the clearance is still a way through.
        while not _is_one_piece(free := _eroded(arena.outline, clearance)):
            clearance /= 2
        self._free, self._clearance = shapely.orient_polygons(free), clearance
        sight = _eroded(arena.outline, 0.98 * clearance)  # so that a leg may graze a corner
        self._sight = Polygon.of(max(shapely.get_parts(sight), key=shapely.area))
        aims = [_well_within(region.outline, arena.outline, clearance) for region in arena.exits]
        self._aim = shapely.union_all(aims)
        self._goal = shapely.union_all([_nearest_part(free, aim, clearance) for aim in aims])
        rings = [np.array(ring.coords) for ring in shapely.get_rings(shapely.get_parts(self._goal))]
        self._starts = np.vstack([ring[:-1] for ring in rings])
        self._edges = np.vstack([np.diff(ring, axis=0) for ring in rings])

        self._corners = corners = _inner_corners(self._free)
        if len(corners) > MOST_TURNS:
            raise InputError(
                f"The arena has {len(corners):,} corners that a route could go round. Simplify it "
                f"to {MOST_TURNS} or fewer."
            )
        legs = np.full((len(corners) + 1,) * 2, np.inf)  # the last node is the exit
        for n, (corner, ends) in enumerate(zip(corners, self._ends(corners), strict=True)):
            steps = ends - corner
            seen = self._sight.first_wall(np.broadcast_to(corner, steps.shape), steps) >= 1
            # Each turn costs a little, so that a point at a corner heads for the next.
            lengths = np.where(seen, np.linalg.norm(steps, axis=1) + 1e-3 * clearance, np.inf)
            legs[n] = [*lengths[: len(corners)], lengths[len(corners) :].min()]
        remaining = clearance * dijkstra(legs.T / clearance, indices=[len(corners)])[0, :-1]
        self._remaining = np.append(remaining, np.zeros(len(self._edges)))

    def waypoints(self, points: Floats) -> Floats:
        """Where the first leg of each point's route ends."""
        points = np.nan_to_num(points)  # a run that has blown up is reported by its solver
        starts = _nearest_in(self._free, points)
        ends, each = self._ends(starts), np.arange(len(points))
        steps = ends - starts[:, None]
        ranked = np.argsort(np.linalg.norm(steps, axis=-1) + self._remaining, axis=1)
        chosen, waiting = ranked[:, 0].copy(), each
        for rank in ranked.T:
            seen = self._sight.first_wall(starts[waiting], steps[waiting, rank[waiting]]) >= 1
            chosen[waiting[seen]] = rank[waiting[seen]]
            if not len(waiting := waiting[~seen]):
                break
        found: Floats = ends[each, chosen]
        near = np.linalg.norm(found - starts, axis=1) < self._clearance
        arrived = (near & (chosen >= len(self._corners))) | ~_beyond(self._goal, starts)
        found[arrived] = _nearest_in(self._aim, points[arrived])
        return found

    def _ends(self, points: Floats) -> Floats:
        """Every corner, and the nearest point on each edge of the goal: (points, ends, 2)."""
        offsets, squares = points[:, None] - self._starts, np.square(self._edges).sum(-1)
        along = ((offsets * self._edges).sum(-1) / (squares + 1e-300)).clip(0, 1)
        corners = np.broadcast_to(self._corners, (len(points), *self._corners.shape))
        return np.hstack([corners, self._starts + along[..., None] * self._edges])


_floor_plan = lru_cache(maxsize=64)(_FloorPlan)


def _eroded(shape: Any, depth: float) -> Any:
    return shape.buffer(-depth, join_style="mitre", mitre_limit=1.5)


def _is_one_piece(shape: Any) -> bool:
    return bool(shape.geom_type == "Polygon" and not shape.is_empty)


def _well_within(region: Any, arena: Any, depth: float) -> Any:
    """The part of an exit to aim for. One who aims at a door's very edge hits its post."""
    near = region.intersection(arena.buffer(3 * depth))
    while (core := _eroded(near, depth)).is_empty:
        depth /= 2
    return core


def _nearest_part(free: Any, aim: Any, clearance: float) -> Any:
    """Of the free space: what lies in the aim or, for a door in a wall, in front of it."""
    import shapely

    if not (shared := free.intersection(aim)).area:
        shared = free.intersection(aim.buffer(free.distance(aim) + clearance / 20, quad_segs=8))
    return shapely.union_all([part for part in shapely.get_parts(shared) if part.area])


def _inner_corners(shape: Any) -> Floats:
    """Those that jut into a polygon whose inside is on the left of its rings."""
    found = []
    for ring in (shape.exterior, *shape.interiors):
        points = np.array(ring.coords)
        leaving = np.diff(points, axis=0)
        coming = np.roll(leaving, 1, axis=0)
        found.append(points[:-1][coming[:, 0] * leaving[:, 1] < coming[:, 1] * leaving[:, 0]])
    return np.vstack(found)


def _beyond(shape: Any, points: Floats) -> Flags:
    import shapely

    with Polygon.ONE_AT_A_TIME:
        return np.asarray(~shapely.intersects_xy(shape, *points.T))


def _nearest_in(shape: Any, points: Floats) -> Floats:
    import shapely

    nearest, strays = points.copy(), _beyond(shape, points)
    with Polygon.ONE_AT_A_TIME:
        lines = shapely.shortest_line(shape, shapely.points(points[strays]))
    nearest[strays] = shapely.get_coordinates(lines)[::2]
    return nearest
