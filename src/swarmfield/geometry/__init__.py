"""The Spaces, and the table that names them in a model folder. Imports no torch."""

from swarmfield.geometry.arenas import walled
from swarmfield.geometry.box import Box
from swarmfield.geometry.circle import Circle
from swarmfield.geometry.periodic import Periodic
from swarmfield.geometry.polygon import Polygon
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
}
