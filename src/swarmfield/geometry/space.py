"""A Space is a displacement between two points and a shift that moves one.

Points are NumPy arrays or torch tensors with the coordinates on the last axis.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from swarmfield.arrays import Flags, Floats, Ints
from swarmfield.geometry.libraries import Points

if TYPE_CHECKING:
    from scipy.spatial import KDTree


@dataclass(frozen=True)
class Space(ABC):
    """The geometry that particles move in: open space, a periodic box, an arena or the sphere.

    `read` makes one from its keywords `periodic`, `arena`, `exit` and `sphere`. Tracks and fields
    hold it as `space`, and a law should measure the steps between particles with `displacement`.
    Points have their coordinates on the last axis. Unless a method asks for a NumPy array, they
    may also be torch tensors.

    Attributes:
        curved: Whether a straight step leaves the space, and has to be brought back onto it.
        walled: Whether the space has walls.
        exits: The regions in which a particle leaves a run. Each is a Space like an arena.

    Examples:
        >>> import numpy as np
        >>> import swarmfield as sf
        >>> space = sf.read(np.zeros((1, 1, 2)), periodic=[10, None]).space
        >>> print(space)
        the periodic box 10,none
    """

    curved = False
    walled = False
    exits: tuple[Any, ...] = field(default=(), kw_only=True, repr=False)

    def at(self, numbers: Any) -> "Space":
        """Return the space that some points are in, for a study that has several arenas.

        Args:
            numbers: The column "arena number" of the Tracks or the Cloud, or None if it has none.

        Returns:
            A space that takes those points, in that order. Any ordinary space returns itself.

        Examples:
            >>> import numpy as np
            >>> import swarmfield as sf
            >>> tracks = sf.read(np.ones((1, 1, 2)), arena="box:0,0,4,4")
            >>> print(tracks.space.at(tracks.columns.get("arena number")))
            the arena box:0,0,4,4
        """
        return self

    @property
    def wraps(self) -> bool:
        """Whether some axis is periodic."""
        return False

    @property
    def dimension(self) -> int | None:
        """The number of coordinates in a point, or None for a space that suits any number."""
        return None

    def displacement(self, start: Points, end: Points) -> Points:
        """Return the shortest step from one point to another.

        Args:
            start: The points that the steps begin at.
            end: The points that they lead to. The two are broadcast against each other.

        Returns:
            The steps, which may cross the edge of a periodic box.

        Examples:
            >>> import numpy as np
            >>> import swarmfield as sf
            >>> space = sf.read(np.zeros((1, 1, 2)), periodic=[10, None]).space
            >>> space.displacement(np.array([9.0, 0.0]), np.array([1.0, 3.0]))
            array([2., 3.])
        """
        return end - start

    @abstractmethod
    def shift(self, points: Points, step: Points) -> Points:
        """Move points by a step, wrapping round periodic axes and bouncing off walls.

        Args:
            points: Where the particles are.
            step: The step of each.

        Returns:
            Where the particles arrive.

        Examples:
            >>> import numpy as np
            >>> import swarmfield as sf
            >>> space = sf.read(np.zeros((1, 1, 2)), periodic=[10, None]).space
            >>> space.shift(np.array([9.0, 0.0]), np.array([2.0, 3.0]))
            array([1., 3.])
        """

    def travel(self, points: Points, step: Points, velocities: Points) -> tuple[Points, Points]:
        """Move points as `shift` does, and turn their velocities along with them.

        Args:
            points: Where the particles are.
            step: The step of each.
            velocities: Their velocities. At order 1 there are none, and the last axis is empty.

        Returns:
            Where the particles arrive, and their velocities there.

        Examples:
            >>> import numpy as np
            >>> import swarmfield as sf
            >>> space = sf.read(np.ones((1, 1, 2)), arena="box:0,0,4,4").space
            >>> step = np.array([[2.0, 1.0]])
            >>> space.travel(np.array([[3.0, 1.0]]), step, step)
            (array([[3., 2.]]), array([[-2.,  1.]]))
        """
        arrived = self.shift(points, step)
        return arrived, self.tangent(arrived, velocities) if velocities.shape[-1] else velocities

    def wrapped(self, points: Floats) -> Floats:
        """Bring each periodic coordinate between zero and its period.

        Args:
            points: A NumPy array of points.

        Returns:
            The same places, with each periodic coordinate in [0, period).

        Examples:
            >>> import numpy as np
            >>> import swarmfield as sf
            >>> space = sf.read(np.zeros((1, 1, 2)), periodic=[10, None]).space
            >>> space.wrapped(np.array([-1.0, -1.0]))
            array([ 9., -1.])
        """
        periods = self.periods(points.shape[-1])
        if not periods.any():
            return points
        wrapped = np.mod(points, periods, out=points.copy(), where=periods > 0)
        wrapped[wrapped == periods] = 0  # a tiny negative coordinate rounds up to the period
        return wrapped

    def tangent(self, points: Points, vectors: Points) -> Points:
        """Return the part of each vector that lies along the space.

        Args:
            points: Where the vectors stand.
            vectors: One vector for each point.

        Returns:
            The vectors, without the part that points off a curved space.

        Examples:
            >>> import numpy as np
            >>> import swarmfield as sf
            >>> space = sf.read(np.ones((1, 1, 2)), normalise=True).space
            >>> space.tangent(np.array([1.0, 0.0]), np.array([2.0, 3.0]))
            array([0., 3.])
        """
        return vectors

    def constrained(self, states: Points, field: Points) -> Points:
        """Change an acceleration so that it keeps moving particles in the space.

        Args:
            states: The position of each particle, followed by its velocity. At order 1 there is
                only the position.
            field: The acceleration of each particle, or at order 1 its velocity.

        Returns:
            The values of `field`, which only a curved space changes.

        Examples:
            >>> import numpy as np
            >>> import swarmfield as sf
            >>> space = sf.read(np.ones((1, 1, 2)), normalise=True).space
            >>> space.constrained(np.array([1.0, 0.0, 0.0, 2.0]), np.zeros(2))
            array([-4.,  0.])
        """
        return field

    def require_inside(self, points: Floats, source: str, rows: Ints | None = None) -> None:
        """Refuse points that are off a curved space. Points beyond a wall are let through.

        Args:
            points: A NumPy array (particles, d).
            source: What the message calls the points.
            rows: The row of the input that each point came from, for the message.

        Returns:
            Nothing, if all the points are in the space.

        Raises:
            InputError: If a point is off the space by more than rounding.

        Examples:
            >>> import numpy as np
            >>> import swarmfield as sf
            >>> space = sf.read(np.ones((1, 1, 2)), normalise=True).space
            >>> space.require_inside(np.array([[0.6, 0.8]]), "The start")
        """
        return

    def outside(self, points: Floats) -> Flags:
        """Find the points that lie beyond a wall.

        Args:
            points: A NumPy array (particles, d).

        Returns:
            True or false for each point.

        Examples:
            >>> import numpy as np
            >>> import swarmfield as sf
            >>> space = sf.read(np.ones((1, 1, 2)), arena="box:0,0,4,4").space
            >>> space.outside(np.array([[1.0, 1.0], [5.0, 1.0]])).tolist()
            [False, True]
        """
        return np.zeros(len(points), dtype=bool)

    def brought_inside(self, points: Floats) -> Floats:
        """Move the points that lie beyond a wall to the nearest place within.

        Args:
            points: A NumPy array (particles, d).

        Returns:
            All the points, none of which is now outside.

        Examples:
            >>> import numpy as np
            >>> import swarmfield as sf
            >>> space = sf.read(np.ones((1, 1, 2)), arena="box:0,0,4,4").space
            >>> space.brought_inside(np.array([[5.0, 1.0]]))
            array([[4., 1.]])
        """
        return points

    def scattered(self, count: int, dimension: int, rng: np.random.Generator) -> Floats:
        """Draw points evenly over the space. On an axis with no bounds they lie between 0 and 1.

        Args:
            count: How many points to draw.
            dimension: The number of coordinates in each.
            rng: The source of random numbers.

        Returns:
            An array (count, dimension).

        Examples:
            >>> import numpy as np
            >>> import swarmfield as sf
            >>> space = sf.read(np.ones((1, 1, 2)), arena="box:0,0,4,4").space
            >>> space.scattered(5, 2, np.random.default_rng(0)).shape
            (5, 2)
        """
        periods = self.periods(dimension)
        return rng.random((count, dimension)) * np.where(periods > 0, periods, 1.0)

    def embed(self, points: Points) -> Points:
        """Return coordinates that do not jump at the edge of a periodic box.

        Args:
            points: The points.

        Returns:
            The points, with each periodic coordinate replaced by the two of a circle whose
            circumference is the period.

        Examples:
            >>> import numpy as np
            >>> import swarmfield as sf
            >>> space = sf.read(np.zeros((1, 1, 2)), periodic=[10, None]).space
            >>> space.embed(np.array([0.0, 3.0])).round(2)
            array([1.59, 0.  , 3.  ])
        """
        return points

    def embedded_names(self, axes: list[str]) -> list[str]:
        """Name the coordinates that `embed` returns.

        Args:
            axes: The name of each ordinary coordinate.

        Returns:
            One name or formula for each coordinate of `embed`.

        Examples:
            >>> import numpy as np
            >>> import swarmfield as sf
            >>> space = sf.read(np.zeros((1, 1, 2)), periodic=[10, None]).space
            >>> space.embedded_names(["x", "y"])
            ['1.59155 cos(x / 1.59155)', '1.59155 sin(x / 1.59155)', 'y']
        """
        return axes

    def periods(self, dimension: int) -> Floats:
        """Return the length after which each axis repeats.

        Args:
            dimension: The number of axes.

        Returns:
            One length for each axis, which is 0 if the axis does not repeat.

        Examples:
            >>> import numpy as np
            >>> import swarmfield as sf
            >>> space = sf.read(np.zeros((1, 1, 2)), periodic=[10, None]).space
            >>> space.periods(2)
            array([10.,  0.])
        """
        return np.zeros(dimension)

    def tree(self, points: Floats) -> "KDTree":
        """Build a tree for finding nearest neighbours by the distance of this space.

        Args:
            points: A NumPy array (particles, d). Any columns beyond the space's own count as flat.

        Returns:
            A `scipy.spatial.KDTree` of the points.

        Examples:
            >>> import numpy as np
            >>> import swarmfield as sf
            >>> space = sf.read(np.zeros((1, 1, 2)), periodic=[10, None]).space
            >>> distance, index = space.tree(np.array([[5.0, 0.0], [9.0, 0.0]])).query([1, 0])
            >>> float(distance), int(index)
            (2.0, 1)
        """
        from scipy.spatial import KDTree

        periods = self.periods(points.shape[-1])
        boxsize = periods if periods.any() else None
        return KDTree(self.wrapped(points), balanced_tree=False, boxsize=boxsize)


@dataclass(frozen=True)
class Flat(Space):
    """Unbounded Euclidean space of any dimension."""

    def shift(self, points: Points, step: Points) -> Points:
        return points + step

    def __str__(self) -> str:
        return "open space"
