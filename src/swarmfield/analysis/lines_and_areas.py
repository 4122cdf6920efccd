"""Where a crowd is measured: the values of `line` and `area`, placed among some Tracks.

Both are written in the file's own coordinates, as an arena is.
"""

import math
import os
from dataclasses import dataclass

import numpy as np

from swarmfield.arrays import Flags, Floats
from swarmfield.data import Tracks
from swarmfield.errors import InputError
from swarmfield.geometry import Circle, Flat, Polygon, Space, Walled, walled

_HALVINGS = 40
_SLACK = 1e-9  # of a line's length, so that rounding cannot carry a path round its end


@dataclass(frozen=True)
class Line:
    """A straight line between two ends. The space may wrap."""

    middle: Floats
    half: Floats  # from the middle to the second end
    space: Space

    def crossed(self, starts: Floats, steps: Floats) -> tuple[Floats, Floats]:
        """The share of each step at which it crosses, or NaN; and 1 leftward or -1 rightward.

        As in PedPy, a step that ends on the line has not crossed it, and one that starts there has.
        """
        offsets = self.space.displacement(self.middle, starts)
        left = self.half[::-1] * (-1, 1)
        before, after = offsets @ left, (offsets + steps) @ left
        over = (np.sign(before) != np.sign(after)) & (after != 0)
        shares = before / np.where(over, before - after, np.nan)
        met = self.space.displacement(self.middle, starts[over] + shares[over, None] * steps[over])
        over[over] = np.abs(met @ self.half) <= (1 + _SLACK) * (self.half @ self.half)
        return np.where(over, shares, np.nan), np.sign(after)


@dataclass(frozen=True)
class Area:
    """The inside of a shape, without its edge, as in PedPy. The space may wrap."""

    shape: Walled
    space: Space

    @property
    def size(self) -> float:
        if isinstance(self.shape, Circle):
            return math.pi * self.shape.radius**2
        return float(self.shape.outline.area)

    def contains(self, points: Floats) -> Flags:
        import shapely

        centre = np.mean(self.shape.bounds, axis=0)
        if self.space.wraps:
            points = centre + self.space.displacement(centre, points)
        if isinstance(self.shape, Circle):
            return np.asarray(np.linalg.norm(points - centre, axis=1) < self.shape.radius)
        with Polygon.ONE_AT_A_TIME:
            return np.asarray(shapely.contains_xy(self.shape.outline, points[:, 0], points[:, 1]))

    def edge_met(self, starts: Floats, steps: Floats) -> Floats:
        """The share of each step at which it enters or leaves. Bisection serves every shape."""
        began, shares = self.contains(starts), np.full(len(starts), 0.5)
        for halving in range(2, _HALVINGS):
            short = self.contains(starts + shares[:, None] * steps) == began
            shares += np.where(short, 1, -1) * 0.5**halving
        return shares


def placed_line(keyword: str, text: str, tracks: Tracks) -> Line:
    form = f"Give its two ends, as in `{keyword}='X0,Y0,X1,Y1'`."
    try:
        numbers = np.array(text.split(",") if isinstance(text, str) else text, dtype=float)
        ends = tracks.coordinates.from_file(numbers.reshape(2, 2))
    except (TypeError, ValueError):
        ends = np.full((2, 2), np.nan)
    if not np.isfinite(ends).all():
        raise InputError(f"`{keyword}` is {text!r}, which is not four finite coordinates. {form}")
    if (ends[0] == ends[1]).all():
        raise InputError(f"`{keyword}` is {text!r}, which has no length. {form}")
    return Line(ends.mean(axis=0), (ends[1] - ends[0]) / 2, tracks.space)


def placed_area(text: str | os.PathLike[str], tracks: Tracks) -> Area:
    try:
        shape = walled(Flat(), text, None, tracks.coordinates.placement)
    except InputError as error:
        # The user's own text may hold the word too, as in arena.wkt.
        parts = str(error).split(str(text)) if str(text) else [str(error)]
        raise InputError(str(text).join(p.replace("arena", "area") for p in parts)) from None
    if not isinstance(shape, Walled) or shape.axes != 2:
        raise InputError(f"`area` is {text!r}, which is not 2-D. Give 'box:X0,Y0,X1,Y1'.")
    return Area(shape, tracks.space)
