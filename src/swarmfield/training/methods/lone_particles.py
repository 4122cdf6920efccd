"""The objective of teaching an own term how a lone particle moves under a given law."""

import numpy as np
import torch
from torch import Tensor

from swarmfield.arrays import Floats, fixed_sample
from swarmfield.core import Cloud, Field
from swarmfield.data import Motion
from swarmfield.models import LearnedField
from swarmfield.models.layers import Dense
from swarmfield.training.methods.last_layers import add_to, linearised
from swarmfield.training.objectives.objective import Objective

_ROWS, _BATCH, _STEPS = 50_000, 1024, 3000
_SOLVED_ROWS, _RIDGE = 4000, 1e-4
_SHARPEST = 2  # decades, by which the steepest unit starts out steeper than the usual


class LoneParticles(Objective[LearnedField]):
    """At the places of a recording. The labels are exact, so nothing need be held out."""

    @torch.no_grad()
    def __init__(self, law: Field, motion: Motion, device: torch.device) -> None:
        rows = fixed_sample(np.arange(len(motion.states)), _ROWS)
        self._places = torch.as_tensor(motion.states[rows], device=device)
        self._labels = law.forward(0.0, Cloud(self._places[:, None]))[:, 0]
        self.idle = not self._labels.any()
        self._scale = float(self._labels.square().sum(-1).mean()) or 1.0

    @torch.no_grad()
    def first_guess(self, like: LearnedField) -> LearnedField:
        """An own term with its last layers solved for, so that it serves even if never trained.

        Its units start at many scales, since gradient steps are slow to sharpen one for a cusp.
        """
        field = like.rebuilt(model=None, own_term="full", kinds=())
        layers = (each for each in field.own.modules() if isinstance(each, Dense))
        weight = next(each.weight for each in layers if not each.starts_at_zero)
        weight[:, :-1] *= torch.logspace(0, _SHARPEST, len(weight)).to(weight)[:, None]
        rows = slice(None, None, len(self._places) // _SOLVED_ROWS + 1)
        cloud = Cloud(self._places[rows])
        if found := linearised(field.linear_layers(), lambda: field.forward(0.0, cloud)):
            slopes = found[1].flatten(0, 2).double()
            normal = slopes.T @ slopes
            normal.diagonal().mul_(1 + _RIDGE).add_(_RIDGE**2 * normal.diagonal().mean())
            weights = torch.linalg.solve(normal, slopes.T @ self._labels[rows].flatten())
            add_to(field.linear_layers(), weights)
        return field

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
