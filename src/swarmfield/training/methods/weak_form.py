"""For snapshots: a sparse solution of the weak form. It never follows a particle."""

from dataclasses import replace

import numpy as np
import torch

from swarmfield.arrays import Floats, spread_evenly
from swarmfield.core.cloud import gather_cloud
from swarmfield.models import build
from swarmfield.models.learned_field import LearnedField
from swarmfield.models.weak_form import WeakForm
from swarmfield.training.choices import Design, options
from swarmfield.training.least_squares import span_splines
from swarmfield.training.sparse import SparseProblem
from swarmfield.training.stages import Fitted, Stages
from swarmfield.training.weak_equations import weak_equations

_PAIRS_PER_SECOND = 4e6  # of the budget, which a slow machine can meet


class WeakFormStages(Stages):
    def run(self) -> Fitted:
        self.monitor.say(f"Taking the frames as snapshots; the split is by {self.data.split}.")
        return self.fit_field(self.draft(Design(None, "none"), social=False))

    def fit_field(self, twin: LearnedField) -> Fitted:
        """The twin comes untrained, and is solved from the same equations."""
        symmetry = options(self.settings, self.group_size, twin.space).symmetries[0]
        field = self.draft(Design(None, symmetry))
        assert isinstance(field, WeakForm)
        # The terms are chosen by an information criterion, so the validation part joins in.
        parts = [part.motion.tracks for part in (self.data.training, self.data.validation)]
        rows = parts[0].frame_rows(spread_evenly(np.arange(parts[0].frame_count), 50))
        span_splines(field, [gather_cloud(parts[0].positions, r[None], self.device) for r in rows])
        pairs = _PAIRS_PER_SECOND * self.budget.seconds
        equations = weak_equations(field, parts, pairs, self.trainer.rng)

        kernels, count = len(field.amounts), equations.columns.shape[-1]
        problem = SparseProblem(equations)
        alone, found = (problem.solution(range(first, count)) for first in (kernels, 0))
        _set_force(twin, alone[kernels:-1])
        _set_force(field, found[kernels:-1])
        field.set_amounts(field.amounts.new_tensor(found[:kernels]))
        if not found[kernels:-1].any():
            bare = build(replace(field.blueprint, own_term="none")).to(self.device)
            bare.load_state_dict(field.state_dict(), strict=False)
            field = bare
        return Fitted(self.data, field, twin, float(found[-1]) ** 0.5 or None)


@torch.no_grad()
def _set_force(field: LearnedField, coefficients: Floats) -> None:
    [parameter] = field.own.parameters()
    parameter.copy_(parameter.new_tensor(coefficients))
