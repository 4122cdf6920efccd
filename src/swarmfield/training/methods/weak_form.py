"""For snapshots: a sparse solution of the weak form. It never follows a particle."""

from dataclasses import replace

import numpy as np
import torch

from swarmfield.arrays import Floats, spread_evenly
from swarmfield.core.cloud import gather_cloud
from swarmfield.models import build
from swarmfield.models.learned_field import LearnedField
from swarmfield.models.weak_form import WeakForm
from swarmfield.notes import note
from swarmfield.training.choices import Design, options
from swarmfield.training.least_squares import span_splines
from swarmfield.training.sparse import sparse_solution
from swarmfield.training.stages import Fitted, Stages
from swarmfield.training.weak_equations import keys_within, weak_equations

_PAIRS_PER_SECOND = 4e6  # of the budget, which a slow machine can meet
_UNEXPLAINED = 0.5


class WeakFormStages(Stages):
    def run(self) -> Fitted:
        self.monitor.say(f"Taking the frames as snapshots; the split is by {self.data.split}.")
        return self.fit_field(self.draft(Design(None, "none"), social=False))

    def fit_field(self, twin: LearnedField) -> Fitted:
        """The twin comes untrained, and is solved from the same equations."""
        symmetry = options(self.settings, self.group_size, twin.space)[1][0]
        field = self.draft(Design(None, symmetry))
        assert isinstance(field, WeakForm)
        parts = [part.motion.tracks for part in (self.data.training, self.data.validation)]
        rows = parts[0].frame_rows(spread_evenly(np.arange(parts[0].frame_count), 50))
        span_splines(field, [gather_cloud(parts[0].positions, r[None], self.device) for r in rows])
        keys = keys_within(_PAIRS_PER_SECOND * self.budget.seconds, *parts)
        training, validation = (weak_equations(field, p, keys, self.trainer.rng) for p in parts)

        kernels, count = len(field.amounts), training.columns.shape[-1]
        alone, _ = sparse_solution(training, validation, range(kernels, count))
        found, missed = sparse_solution(training, validation, range(count))
        if missed > _UNEXPLAINED:
            note(
                f"The law explains only {max(1 - missed, 0):.0%} of how the validation snapshots "
                "change, so do not rely on it. It needs clouds that change shape by more than "
                "their sampling noise, under a law of this form."
            )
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
