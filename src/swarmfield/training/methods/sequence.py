"""For the sequence networks: squared error on whole clouds, then forecasts if the data is noisy."""

from functools import cached_property

from swarmfield.arrays import fixed_sample
from swarmfield.errors import InputError
from swarmfield.models import LearnedField
from swarmfield.models.baselines.feed_forward import Basis
from swarmfield.training.objectives.whole_clouds import WholeClouds
from swarmfield.training.selection import Design, choose, options
from swarmfield.training.stages import CHECKS, FIELD_ENDS, Fitted, LabelledStages

_NOISY_FIRST_PASS = 0.5  # of the training; these networks learn slowly from forecasts
_BASIS_FRAMES = 30_000


class SequenceStages(LabelledStages):
    @cached_property
    def objective(self) -> WholeClouds:
        return WholeClouds(self.data.training, self.data.validation, self.device, self.smooth)

    def fit_field(self, baseline: LearnedField) -> Fitted:
        field = self.first_pass()
        if self.data.schedule is not None:
            self.second_pass(field, "fitting", until=FIELD_ENDS)
        return self.conclude(field, baseline)

    def first_pass(self) -> LearnedField:
        choices = options(self.settings, self.data)
        if len(choices.neighbours) == 1:
            field = self.draft(Design(choices.neighbours[0], "none"))
        else:
            field = choose(
                choices, 0, self.draft, lambda _: self.objective, self.trainer, self.budget
            )
            self.monitor.say(f"Using neighbours {field.neighbours}.")
        share, began = 1.0 if self.data.schedule is None else _NOISY_FIRST_PASS, self.budget.spent()
        allowance = self.budget.share(began + share * (1 - began), 1, share)
        self.trainer.train(field, self.objective, allowance, "fitting", CHECKS)
        return field


class BasisStages(SequenceStages):
    def first_pass(self) -> LearnedField:
        field = self.draft(Design(None, "none"))
        assert isinstance(field, Basis)
        return solve_basis(field, self.objective)


def solve_basis(field: Basis, objective: WholeClouds) -> LearnedField:
    """The least-squares solution that validates best."""
    frames = fixed_sample(objective.training.frames, _BASIS_FRAMES)
    batches = [
        (batch.window.cloud[whole], batch.labels[whole])
        for batch in objective.batches(field, objective.training, frames)
        if (whole := batch.labelled.all(1)).any()
    ]
    if not batches:
        raise InputError(
            f"{objective.training.motion.tracks.source}: the model basis needs frames in which "
            "every particle can be followed, and there are none. Use `model='mlp'` or transformer."
        )
    solutions = (each.requires_grad_(False) for each in field.solutions(batches))
    best = min(solutions, key=lambda each: objective.validation_losses(each).mean())
    return best.requires_grad_()
