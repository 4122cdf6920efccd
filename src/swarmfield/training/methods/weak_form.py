"""For snapshots: a sparse solution of the weak form. It never follows a particle."""

import numpy as np

from swarmfield.arrays import spread_evenly
from swarmfield.core import cut_window
from swarmfield.models.weak_form import WeakForm
from swarmfield.notes import note
from swarmfield.training.methods.kernel import span_splines
from swarmfield.training.methods.sparse import SparseProblem
from swarmfield.training.methods.weak_equations import weak_equations
from swarmfield.training.selection import Design, options
from swarmfield.training.stages import Fitted, Stages

_PAIRS_PER_SECOND = 4e6  # of the budget, which a slow machine can meet
_DOUBTFUL = 0.95  # the share of the changes that an external force alone may explain unremarked


class WeakFormStages(Stages):
    """It gives no verdict on interaction, since a polynomial alone is too weak a baseline."""

    def run(self) -> Fitted:
        self.monitor.say(f"Taking the frames as snapshots; the split is by {self.data.split}.")
        symmetry = options(self.settings, self.data).symmetries[0]
        field = self.draft(Design(None, symmetry))
        assert isinstance(field, WeakForm)
        # The terms are chosen by an information criterion, so the validation part joins in.
        parts = [part.motion.tracks for part in (self.data.training, self.data.validation)]
        motion = self.data.training.motion
        rows = parts[0].frame_rows(spread_evenly(np.arange(parts[0].frame_count), 50))
        span_splines(field, [cut_window(motion, r[None], self.device).cloud for r in rows])
        pairs = _PAIRS_PER_SECOND * self.budget.seconds
        equations = weak_equations(field, parts, pairs, self.trainer.rng)

        kernels, count = len(field.amounts), equations.columns.shape[-1]
        problem = SparseProblem(equations)
        (_, alone), (found, _) = (problem.solution(range(first, count)) for first in (kernels, 0))
        if found[:kernels].any() and alone > _DOUBTFUL:
            note(
                f"With no interaction, a cubic force and diffusion explain {alone:.1%} of the "
                "changes. The interaction found may stand for a force that is not cubic; clouds "
                "of other shapes and places would tell."
            )
        field.set_terms(*field.amounts.new_tensor(found[:-1]).tensor_split([kernels]))
        own_term = field.config.own_term if found[kernels:-1].any() else "none"
        noise = float(found[-1]) ** 0.5 or None
        return Fitted(self.data, field.rebuilt(own_term=own_term, noise=noise), None)
