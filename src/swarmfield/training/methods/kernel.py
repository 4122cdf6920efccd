"""For the pair kernel: least squares on its coefficients, then forecasts if the data is noisy."""

from collections.abc import Sequence
from dataclasses import replace

from swarmfield.arrays import Ints
from swarmfield.core import Field
from swarmfield.models import LearnedField
from swarmfield.training.kernels.splines import solutions
from swarmfield.training.kernels.summing import summing_radius
from swarmfield.training.objectives.objective import first_good_enough
from swarmfield.training.objectives.regression import Regression
from swarmfield.training.roaming import handicapped, roams
from swarmfield.training.selection import Design, options, own_terms_to_try
from swarmfield.training.stages import FIELD_ENDS, Fitted, LabelledStages

_BASELINE_STEPS = 600


class KernelStages(LabelledStages):
    def fit_baseline(self, until: float, most_steps: float = _BASELINE_STEPS) -> LearnedField:
        """The better of a network and a polynomial.

        Kernels take up whatever of a tank a polynomial cannot describe, and the polynomial can be
        exact where a network is not. Either baseline alone would make some data look social.
        """
        network = super().fit_baseline(until, most_steps)
        if not network.own:
            return network
        polynomial = network.rebuilt(polynomial=True, noise=None)
        baselines = (network, self._solved([polynomial], self.regression(polynomial)))
        objective = self.finish(network)
        return min(baselines, key=lambda each: self.trainer.validate(each, objective).mean())

    def fit_field(self, baseline: LearnedField) -> Fitted:
        radius = summing_radius(self.data, self.settings, self.device)
        choices = replace(options(self.settings, self.data), sum_within=radius)
        drafts = [self.draft(design) for design in choices.neighbourhoods(choices.symmetries[0])]
        field = self._solved(drafts, self.regression(drafts[0]))
        self.monitor.say(f"Using {Design.of(field)}.")
        if field.config.invariant[1]:
            field.reconfigure(speed_limit=None)  # it cannot tell its speed
        if self.data.schedule is not None:
            solved = self.instrumented(self.draft(Design.of(field)))
            self.second_pass(field, "fitting", until=FIELD_ENDS)
            field = self.simpler_if_as_good(solved, field)
        return self.conclude(field, baseline)

    def solved_members(
        self, field: Field, unit_of_frame: Ints, halves: Sequence[Ints]
    ) -> list[Field | None]:
        assert isinstance(field, LearnedField)
        kernel = self.draft(Design.of(field), field.config.interacting)
        return [*self.instrumented_in_parts(kernel, unit_of_frame, halves)]

    def refit(self, field: Field) -> Field:
        assert isinstance(field, LearnedField)
        kernel = self.draft(Design.of(field), field.config.interacting)
        if not kernel.config.polynomial:
            return self.fit_baseline(until=1.0)
        member = self._solved([kernel], self.regression(kernel))
        if self.data.schedule is not None:
            self.second_pass(member, "member", until=1.0)
        return member

    def _solved(self, drafts: list[LearnedField], regression: Regression) -> LearnedField:
        """The first draft, with the simplest own term, that validates about as well as the best."""
        losses, roaming = {}, roams(self.data)
        for done, field in enumerate(drafts):
            self.monitor.update("least squares", done / len(drafts), None)
            own_terms = own_terms_to_try(self.settings, field.space)
            for variants in solutions(
                field, self.data.training, self.smooth, self.trainer.rng, own_terms
            ):
                scored = {each: self.trainer.validate(each, regression) for each in variants}
                best = min(scored, key=lambda each: scored[each].mean())
                tied = roaming and best.config.own_term == "full"
                losses[best] = handicapped(scored[best]) if tied else scored[best]
            if self.monitor.interrupted:
                break
        return first_good_enough(losses, regression.seed_variance)
