"""A fitted model in another box or arena than the one that it was fitted in."""

from dataclasses import replace

import numpy as np

from swarmfield.errors import InputError
from swarmfield.geometry import Space
from swarmfield.models import build
from swarmfield.models.model import Model
from swarmfield.notes import note


def relocated(model: Model, space: Space, source: str) -> Model:
    """It has no twin, since that is a function of position. It starts anywhere in the Space."""
    old, parts = model.field.config, model.parts
    confined = old.model and model.field.traits.confined_symmetries and space.wraps
    if old.own_term == "full" or old.symmetry == "none" or confined:
        raise InputError(
            f"{source} is in {space}, but the model was fitted in {old.space}, and its law depends "
            "on the position there. Drop `periodic` or `arena`, or fit a model there."
        )
    config = replace(old, space=space)
    if space.walled != old.space.walled:
        own_term = "propulsion" if old.own_term == "walls" else old.own_term
        # The last feature of the noise is the nearness of a wall.
        shape = [(*row, 0.0) if space.walled else row[:-1] for row in old.noise_shape]
        config = replace(config, own_term=own_term, noise_shape=tuple(shape))
        if space.walled:
            note("The model was fitted without walls, so its particles only bounce off them.")
    field = build(config).to(next(model.parameters()).device)
    field.load_state_dict(model.field.state_dict(), strict=False)
    states = parts.starting_states.copy()
    states[:, : old.dimension] = space.scattered(
        len(states), old.dimension, np.random.default_rng(0)
    )
    return Model(replace(parts, field=field, twin=None, starting_states=states))
