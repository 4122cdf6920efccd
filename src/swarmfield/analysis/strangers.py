"""Forecasts in which every particle feels the group of another time or trial."""

import numpy as np
import torch
from torch import Tensor

from swarmfield.analysis.forecasts import TOLERANCE, Forecasts
from swarmfield.arrays import Floats
from swarmfield.core.cloud import Cloud, gather_cloud
from swarmfield.core.field import Field, Response
from swarmfield.dynamics.integration import integrate
from swarmfield.dynamics.stepping import caught_up
from swarmfield.geometry import Flat
from swarmfield.models.model import Model

_SHIFT = 0.382  # of the origins; with a rational share it could be the same moment of another trial


class _AmongStrangers(Field):
    """The second half of each cloud is a group of its own, and the first half feels only that."""

    def __init__(self, model: Model, step: float | None) -> None:
        super().__init__()
        self.model, self.step = model, model.step or step
        self.order, self.space, self.tolerance = model.order, model.space, model.tolerance

    def prepare(self, t: float, cloud: Cloud) -> Response:
        half = cloud.size // 2
        own, strangers = cloud[:, :half], cloud[:, half:]
        both = torch.cat([self.model(t, strangers, own), self.model(t, strangers)], dim=1)

        def respond(queries: Cloud, members: Tensor | None) -> Tensor:
            assert members is not None
            return both.take_along_dim(members[..., None], dim=1)

        return respond


@torch.no_grad()
def run_among_strangers(model: Model, forecasts: Forecasts, device: torch.device) -> Floats:
    """As `Forecasts.run`. Where place means nothing, strangers are centred on the group."""
    motion, tracks = forecasts.motion, forecasts.motion.tracks
    d, own = tracks.dimension, forecasts.clouds
    rows = np.hstack([own, np.roll(own, max(1, int(_SHIFT * len(own))), axis=0)])
    cloud = gather_cloud(motion.states, rows, device, motion.kinds)
    if model.space == Flat() and model.field.config.own_term != "full":
        states, weights = cloud.states[..., :d].chunk(2, 1), cloud.weights[..., None].chunk(2, 1)
        here, there = ((x * w).sum(1) / w.sum(1) for x, w in zip(states, weights, strict=True))
        states[1].add_((here - there)[:, None])

    field = _AmongStrangers(model, forecasts.step)
    cloud = caught_up(field, 0.0, cloud, torch.as_tensor(motion.lag[rows], device=device))
    ends = tracks.frame_times[forecasts.origins + forecasts.ahead[forecasts.origins]]
    outputs, ends_at = np.unique(ends - tracks.frame_times[forecasts.origins], return_inverse=True)
    moved = np.zeros_like(tracks.positions)
    for index, phase in enumerate(integrate(field, cloud, 0.0, outputs.tolist(), None, TOLERANCE)):
        done = (own >= 0) & (ends_at == index)[:, None]
        moved[own[done]] = phase.travelled[:, : own.shape[1]].cpu().numpy()[done]
    return moved[forecasts.rows]
