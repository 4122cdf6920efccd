"""For an own term plus attention: choose a design, match the labels, shed what is not needed."""

from swarmfield.models import LearnedField
from swarmfield.training.preparation import Data, as_noisy
from swarmfield.training.pruning import Penalised, polished, simplify
from swarmfield.training.selection import Design, choose, options
from swarmfield.training.stages import CHECKS, FIELD_ENDS, FIRST_PASS, Fitted, LabelledStages

_RECOVERY = 0.15  # of a field's training, and only if it is needed
_UNEXPLAINED = 0.75  # a validation loss above this is mostly hidden forcing
_STEPS_TO_JUDGE = 200


class NetworkStages(LabelledStages):
    def fit_field(self, baseline: LearnedField) -> Fitted:
        steps_before = self.trainer.steps
        field = self._choose(baseline)
        if (noisy := self._reread(field, steps_before)) is None:
            self.monitor.say(f"Using {Design.of(field)}.")
            if not self.monitor.interrupted:
                field = self._first_pass(field)
            noisy = self._reread(field, steps_before)  # a short choice may not have told
        if noisy is not None:
            self.monitor.say("The states explain little of these smooth tracks; starting again.")
            rest = self.budget.rest()
            return NetworkStages(noisy, self.settings, rest, self.trainer, self.device).run()

        self.second_pass(field, "fitting", until=FIELD_ENDS)
        if self.smooth:
            field = polished(field, self.regression(field), self.trainer)
        return self.conclude(field, baseline)

    def _choose(self, baseline: LearnedField) -> LearnedField:
        def make(design: Design) -> LearnedField:
            field = self.draft(design)
            field.own.load_state_dict(baseline.own.state_dict())
            return field

        choices = options(self.settings, self.data)
        return choose(
            choices, self.group_size, make, self.regression_for, self.trainer, self.budget
        )

    def _reread(self, field: LearnedField, steps_before: int) -> Data | None:
        """The data as noisy, if it is smooth and yet its states explain little of the motion.

        Such are tracks that a tracker has smoothed. Their true derivatives are dominated by
        forcing that no state shows, and fitting those would erase the damping.
        """
        early = self.trainer.steps - steps_before < _STEPS_TO_JUDGE
        if not self.smooth or self.data.exact or early or self.monitor.interrupted:
            return None
        loss = self.trainer.validate(field, self.regression(field)).mean()
        return as_noisy(self.data) if loss > _UNEXPLAINED else None

    def _first_pass(self, field: LearnedField) -> LearnedField:
        regression, began = self.regression(field), self.budget.spent()
        allowance = self.budget.share(began + FIRST_PASS * (1 - began), 1, FIRST_PASS)
        self.trainer.train(field, Penalised(regression), allowance, "fitting", CHECKS)
        settled = began + (FIRST_PASS + _RECOVERY) * (1 - began)
        return simplify(field, regression, self.trainer, self.budget.share(settled, 1, _RECOVERY))
