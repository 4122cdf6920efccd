"""The random forcing that the fitted field leaves unexplained: its strength and its shape.

Both are set so that noisy rollouts scatter about the forecast as the recording does. At order 2
the scatter is that of e(2h) - 2 e(h), for forecast errors e, in which an error in the starting
velocity cancels. Position noise is taken out at its known share.
"""

import math

import numpy as np
import torch
from scipy.optimize import minimize
from torch import Tensor

from swarmfield.arrays import Floats
from swarmfield.core import Field
from swarmfield.models import LearnedField
from swarmfield.models.features import noise_features, noise_parts
from swarmfield.training.objectives.rollouts import Rollout

_ROUNDS = 3
_EVEN = 0.1  # a strength that varies by less than this share is taken for constant
_RIDGE = 3.0  # in forecasts; it holds a feature that the data never shows at zero


@torch.no_grad()
def learn_noise(field: Field, batch: Rollout, position_noise: float) -> float | None:
    """The root mean square strength. A learned field is also given the shape, if there is one."""
    if isinstance(field, LearnedField):
        field.reconfigure(noise_shape=())
    if len(batch.steps) < field.order:
        return None
    scatter = _Scatter(field, batch, position_noise)
    if not scatter.unexplained > 0:
        return None
    duration = float(batch.steps[: scatter.last + 1].sum(0).mean())
    strength = math.sqrt(scatter.unexplained / (duration**3 / 12 if field.order == 2 else duration))
    strength = scatter.matched(strength)
    return _shaped(field, scatter, strength) if isinstance(field, LearnedField) else strength


def _shaped(field: LearnedField, scatter: "_Scatter", strength: float) -> float:
    features = noise_features(field.config, scatter.cloud)[scatter.followed].cpu().numpy()

    def set_shape() -> float:
        """Give the field this shape at a mean square of one, and return the size taken out."""
        size = math.sqrt(scatter.shares @ np.exp(2 * shape @ features.T).mean(axis=1))
        scaled = shape - math.log(size) * np.eye(shape.shape[1])[0]
        field.reconfigure(noise_shape=tuple(map(tuple, scaled.tolist())))
        return size

    recorded = scatter.log_strengths(scatter.recorded, features)
    shape = recorded - scatter.log_strengths(scatter.simulated(strength), features)
    if np.std(features @ shape.T) < max(_EVEN, 2 * math.sqrt(shape.size / len(features))):
        return strength
    for _ in range(_ROUNDS):
        simulated = scatter.simulated(strength * set_shape())
        shape += recorded - scatter.log_strengths(simulated, features)
    return scatter.matched(strength * set_shape())


class _Scatter:
    def __init__(self, field: Field, batch: Rollout, position_noise: float) -> None:
        self.field, self.batch, self.cloud = field, batch, batch.window.cloud
        self.half = len(batch.steps) // 2
        self.last = 2 * self.half - 1 if field.order == 2 else len(batch.steps) - 1
        self.followed, self.forecast = batch.followed[self.last], batch.forecast(field)
        self.measurement = (6 if field.order == 2 else 2) * position_noise**2
        self.recorded = self._squares(batch.moved)
        d = batch.moved.shape[-1]
        self.shares = np.array([1.0] if len(self.recorded) == 1 else [1 / d, 1 - 1 / d])
        self.unexplained = self._mean(self.recorded)

    def simulated(self, strength: float) -> Floats:
        return self._squares(self.batch.forecast(self.field, strength)) + self.measurement

    def matched(self, strength: float) -> float:
        return strength * math.sqrt(self.unexplained / self._mean(self.simulated(strength)))

    def log_strengths(self, squares: Floats, features: Floats) -> Floats:
        """By greatest Gaussian likelihood, (directions, features)."""
        floor = self.measurement / self.unexplained + 1e-4
        ridge = _RIDGE / len(features)

        def cost(weights: Floats, seen: Floats) -> tuple[float, Floats]:
            forced = np.exp(2 * (features @ weights).clip(-20, 20))
            variance = forced + floor
            slope = features.T @ (2 * forced * (variance - seen) / variance**2) / len(seen)
            value = np.mean(seen / variance + np.log(variance)) + ridge * weights @ weights
            return float(value), slope + 2 * ridge * weights

        start = np.zeros(features.shape[1])
        fits = (minimize(cost, start, (row / self.unexplained,), jac=True) for row in squares)
        return np.array([fit.x for fit in fits])

    def _squares(self, moved: Tensor) -> Floats:
        """For one axis of each direction, (directions, forecasts)."""
        errors, d = moved - self.forecast, moved.shape[-1]
        bend = errors[self.last] - 2 * (self.field.order - 1) * errors[self.half - 1]
        parts = noise_parts(self.cloud, bend)
        axes = [d] if len(parts) == 1 else [1, d - 1]
        squares = [p[self.followed].square().sum(-1) / n for p, n in zip(parts, axes, strict=True)]
        return np.asarray(torch.stack(squares).cpu().numpy())

    def _mean(self, squares: Floats) -> float:
        return float(self.shares @ squares.mean(axis=1) - self.measurement)
