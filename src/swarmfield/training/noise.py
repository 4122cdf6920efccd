"""The strength of the random forcing that the fitted field leaves unexplained."""

import math

import torch
from torch import Tensor

from swarmfield.models.learned_field import LearnedField
from swarmfield.training.rollouts import Batch


@torch.no_grad()
def estimate_noise(field: LearnedField, batch: Batch, position_noise: float) -> float | None:
    """The strength at which noisy rollouts scatter as the recording does about the forecast.

    At order 2 the scatter is that of e(2h) - 2 e(h), for forecast errors e, in which an error in
    the starting velocity cancels. Position noise is taken out at its known share.
    """
    half = len(batch.steps) // 2
    if field.order == 2 and not half:
        return None
    last = 2 * half - 1 if field.order == 2 else len(batch.steps) - 1
    followed = batch.followed[last]

    def scatter(errors: Tensor) -> float:
        bend = errors[last] - 2 * errors[half - 1] if field.order == 2 else errors[last]
        return float(bend[followed].square().mean())

    forecast = batch.forecast(field)
    measurement = (6 if field.order == 2 else 2) * position_noise**2
    unexplained = scatter(batch.moved - forecast) - measurement
    if not unexplained > 0:
        return None
    duration = float(batch.steps[: last + 1].sum(0).mean())
    strength = math.sqrt(unexplained / (duration**3 / 12 if field.order == 2 else duration))
    simulated = scatter(
        batch.forecast(field, (strength, torch.Generator().manual_seed(0))) - forecast
    )
    return strength * math.sqrt(unexplained / simulated)
