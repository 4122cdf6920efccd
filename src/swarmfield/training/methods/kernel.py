"""For the pair kernel: least squares on the labels, then forecasts if the data is noisy."""

from dataclasses import replace

from swarmfield.models import build
from swarmfield.models.learned_field import LearnedField
from swarmfield.training.choices import Design, options
from swarmfield.training.least_squares import solutions
from swarmfield.training.regression import Regression
from swarmfield.training.stages import FIELD_ENDS, Fitted, TwinStages
from swarmfield.training.ties import first_good_enough

_TWIN_STEPS = 600


class KernelStages(TwinStages):
    def fit_twin(self, until: float, most_steps: float = _TWIN_STEPS) -> LearnedField:
        """The better of a network and a polynomial.

        Kernels take up whatever of a tank a polynomial cannot describe, and the polynomial can be
        exact where a network is not. Either twin alone would make some data look social.
        """
        network = super().fit_twin(until, most_steps)
        polynomial = build(replace(network.config, polynomial=True)).to(self.device)
        twins = (network, self._solved([polynomial], self.regression(polynomial)))
        objective = self.finish(network)
        return min(twins, key=lambda twin: self.trainer.validate(twin, objective).mean())

    def fit_field(self, twin: LearnedField) -> Fitted:
        choices = options(self.settings, self.group_size, self.data)
        drafts = [self.draft(Design(count, choices.symmetries[0])) for count in choices.neighbours]
        field = self._solved(drafts, self.regression(drafts[0]))
        self.monitor.say(f"Using neighbours {field.neighbours or 'all'}.")
        if field.config.own_term == "none" and field.config.symmetry == "galilean":
            field.config = replace(field.config, speed_limit=None)  # it cannot tell its speed
        if self.data.schedule is not None:
            self.second_pass(field, "fitting", until=FIELD_ENDS)
        return self.conclude(field, twin)

    def _solved(self, drafts: list[LearnedField], regression: Regression) -> LearnedField:
        """The first draft, with the simplest own term, that validation does not fault."""
        losses = {}
        for done, field in enumerate(drafts):
            self.monitor.update("least squares", done / len(drafts), None)
            for variants in solutions(field, self.data.training, self.smooth, self.trainer.rng):
                scored = {each: self.trainer.validate(each, regression) for each in variants}
                best = min(scored, key=lambda each: scored[each].mean())
                losses[best] = scored[best]
            if self.monitor.interrupted:
                break
        return first_good_enough(losses, regression.luck)
