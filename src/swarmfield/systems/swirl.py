"""A target for steering that no transformer expresses exactly: a shear, with an interaction."""

from types import MappingProxyType

import torch
from torch import Tensor

from swarmfield.core.cloud import Cloud, normalised
from swarmfield.core.field import Response
from swarmfield.errors import InputError
from swarmfield.geometry import Sphere
from swarmfield.systems.known import System


class Swirl(System):
    """x' = (spin + shear z)(-y, x, 0) + pull P_x mean_j (e^(2(c-1)) - 1.5 e^(8(c-1))) x_j.

    Here c = x . x_j, and P_x projects onto the tangent space.
    """

    order = 1
    space = Sphere()
    dimension = 3
    defaults = MappingProxyType({"spin": 0.5, "shear": 1.0, "pull": 2.0})

    def prepare(self, t: float, cloud: Cloud) -> Response:
        if cloud.states.shape[-1] != 3:
            raise InputError("The swirl turns about the z axis of 3 dimensions. Give 3-D states.")
        p = self.constants
        weighted = p["pull"] * normalised(cloud.weights)[..., None] * cloud.states

        def respond(queries: Cloud, members: Tensor | None) -> Tensor:
            near = (2 * (queries.states @ cloud.states.mT - 1)).exp()
            x, y, z = queries.states.unbind(-1)
            turn = (p["spin"] + p["shear"] * z)[..., None] * torch.stack([-y, x, 0 * z], dim=-1)
            return turn + (near - 1.5 * near.square().square()) @ weighted

        return respond
