"""The Spaces, and the table that names them in a model folder. Imports no torch."""

from swarmfield.geometry.periodic import Periodic
from swarmfield.geometry.space import Flat, Space

SPACES: dict[str, type[Space]] = {"flat": Flat, "periodic": Periodic}

__all__ = ["SPACES", "Flat", "Periodic", "Space"]
