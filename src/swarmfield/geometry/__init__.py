"""The Spaces, and the table that names them in a model folder. Imports no torch."""

from swarmfield.geometry.arenas import walled, with_exits
from swarmfield.geometry.periodic import Periodic
from swarmfield.geometry.several import ARENA, Arenas
from swarmfield.geometry.shapes import Box, Circle, Polygon
from swarmfield.geometry.space import Flat, Space
from swarmfield.geometry.sphere import Sphere
from swarmfield.geometry.walls import Walled

SPACES: dict[str, type[Space]] = {
    "flat": Flat,
    "periodic": Periodic,
    "sphere": Sphere,
    "box": Box,
    "circle": Circle,
    "polygon": Polygon,
    "several": Arenas,
}
