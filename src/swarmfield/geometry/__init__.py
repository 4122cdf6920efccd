"""The Spaces, and the table that names them in a model folder. Imports no torch."""

from swarmfield.geometry.periodic import Periodic
from swarmfield.geometry.space import Flat, Space
from swarmfield.geometry.sphere import Sphere

SPACES: dict[str, type[Space]] = {"flat": Flat, "periodic": Periodic, "sphere": Sphere}

__all__ = ["SPACES", "Flat", "Periodic", "Space", "Sphere"]
