"""The objective of teaching an own term how a lone particle moves under a given law."""

import numpy as np
import torch
from torch import Tensor

from swarmfield.arrays import Floats, fixed_sample
from swarmfield.core import Cloud, Field
from swarmfield.data import Motion
from swarmfield.models import LearnedField
from swarmfield.models.layers import Dense
from swarmfield.training.objectives.objective import Objective

_ROWS, _BATCH, _STEPS = 50_000, 1024, 3000
_SHARPEST = 2  # decades, by which the steepest unit starts out steeper than the usual


@torch.no_grad()
def blank_own_term(like: LearnedField) -> LearnedField:
    """Its units start at many scales, since gradient steps are slow to sharpen one for a cusp."""
    field = like.rebuilt(model=None, own_term="full", kinds=())
    layers = (each for each in field.own.modules() if isinstance(each, Dense))
    weight = next(each.weight for each in layers if not each.starts_at_zero)
    weight[:, :-1] *= torch.logspace(0, _SHARPEST, len(weight)).to(weight)[:, None]
    return field


class LoneParticles(Objective[LearnedField]):
    """At the places of a recording. The labels are exact, so nothing need be held out."""

    @torch.no_grad()
    def __init__(self, law: Field, motion: Motion, device: torch.device) -> None:
        rows = fixed_sample(np.arange(len(motion.states)), _ROWS)
        self._places = torch.as_tensor(motion.states[rows], device=device)
        self._labels = law.forward(0.0, Cloud(self._places[:, None]))[:, 0]
        self._scale = float(self._labels.square().sum(-1).mean()) or 1.0

    def batch_loss(self, field: LearnedField, rng: np.random.Generator) -> Tensor:
        rows = torch.as_tensor(rng.integers(len(self._places), size=_BATCH))
        return self._errors(field, rows).mean()

    def validation_losses(self, field: LearnedField) -> Floats:
        return np.asarray(self._errors(field, slice(None)).cpu().numpy())

    def useful_steps(self, field: LearnedField) -> float:
        return _STEPS

    def _errors(self, field: LearnedField, rows: Tensor | slice) -> Tensor:
        found = field.forward(0.0, Cloud(self._places[rows]))[0]
        return (found - self._labels[rows]).square().sum(-1) / self._scale
