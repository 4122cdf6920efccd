"""The stages of one fit: the twin, the choices, the final training and the noise."""

from functools import cache

import numpy as np
import torch

from swarmfield.models import build
from swarmfield.models.blueprint import Blueprint, SpeedLimit
from swarmfield.models.learned_field import LearnedField
from swarmfield.models.record import Settings
from swarmfield.training.budget import Budget
from swarmfield.training.choices import Design, choose
from swarmfield.training.loop import Trainer
from swarmfield.training.measures import measure_scales
from swarmfield.training.monitor import Monitor
from swarmfield.training.noise import estimate_noise
from swarmfield.training.preparation import Data
from swarmfield.training.regression import Regression
from swarmfield.training.rollouts import Rollouts, Schedule
from swarmfield.training.simplicity import Priced, simplify

_TWIN_SHARE = 0.12
_FIRST_SHARE = 0.3  # of a field's training
_SETTLED_BY = 0.45
_CHECKS = 12


class Stages:
    def __init__(
        self, data: Data, settings: Settings, monitor: Monitor, device: torch.device
    ) -> None:
        self.data, self.settings, self.monitor, self.device = data, settings, monitor, device
        self.smooth = data.estimator.smooth
        self.motion = data.training.motion
        self.group_size = int(np.ceil(self.motion.tracks.frame_sizes.mean()))
        self.trainer = Trainer(monitor, settings.seed)
        self.budget = Budget(settings.seconds, settings.steps)
        self.regression = cache(
            lambda keys: Regression(data.training, data.validation, self.smooth, keys, device)
        )
        self.scales = cache(
            lambda neighbours: measure_scales(data.training, self.smooth, neighbours)
        )
        self.interval = self.motion.tracks.frame_interval
        self.schedule = None
        if not self.smooth and data.horizon and self.interval:
            self.schedule = Schedule.suited(
                data.horizon, data.natural_horizon or data.horizon, self.interval
            )

    def run(self) -> tuple[LearnedField, LearnedField | None, float | None]:
        """The field, its neighbour-free twin, and the noise strength."""
        alone = self.motion.tracks.frame_sizes.max() == 1
        twin = self._train(
            self._make(None, Design(None, "none")), "own term", 1.0 if alone else _TWIN_SHARE
        )
        if alone or self.monitor.interrupted:
            return twin, None, self._noise(twin)

        def make(design: Design) -> LearnedField:
            field = self._make(self.settings.model, design)
            # Starting level with the twin, any gain over it comes from the neighbours.
            field.own.load_state_dict(twin.own.state_dict())
            return field

        field = choose(
            self.settings, self.group_size, make, self.regression, self.trainer, self.budget
        )
        self.monitor.say(f"Using {Design(field.neighbours, field.blueprint.symmetry)}.")
        field = self._train(field, "fitting", until=1.0)
        if self._gains_without_neighbours(field, twin):
            self.monitor.say("The neighbours explain nothing, so the model is the own term alone.")
            field = twin
        return field, twin, self._noise(field)

    def _make(self, model: str | None, design: Design) -> LearnedField:
        tracks = self.motion.tracks
        blueprint = Blueprint(
            model=model,
            order=self.settings.order,
            dimension=tracks.dimension,
            space=tracks.space,
            scales=self.scales(design.neighbours),
            symmetry=design.symmetry,
            neighbours=design.neighbours,
            own_term="full",
            speed_limit=self._speed_limit(design),
            step=self._step(design),
        )
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(self.settings.seed)
            return build(blueprint).to(self.device)

    def _step(self, design: Design) -> float | None:
        if self.schedule is not None and self.interval is not None:
            return self.schedule.stride * self.interval
        if design.neighbours is None:
            return None
        # The field jumps as neighbours change places, which adaptive steps would chase for ever.
        scales = self.scales(design.neighbours)
        crossing = (scales.pair_distance / scales.output) ** (1 / self.settings.order)
        return min(crossing / 20, self.interval or crossing) / 2

    def _speed_limit(self, design: Design) -> SpeedLimit | None:
        step = self._step(design)
        if self.smooth or self.settings.order == 1 or step is None:
            return None
        velocities = self.motion.states[:, self.motion.tracks.dimension :]
        return SpeedLimit(
            1.1 * float(np.quantile(np.linalg.norm(velocities, axis=1), 0.9999)), 0.5 / step
        )

    def _rollouts(self, field: LearnedField) -> Rollouts | None:
        if self.schedule is None:
            return None
        rollouts = Rollouts(self.motion, self.data.validation.motion, self.schedule, field)
        return rollouts if rollouts.possible else None

    def _train(self, field: LearnedField, stage: str, until: float) -> LearnedField:
        """Match the labels, shed the terms not needed, then finish: if noisy, on forecasts."""
        regression = self.regression(field.keys_per_query(self.group_size))
        social = field.blueprint.model is not None
        spent = self.budget.spent()
        allowance = self.budget.share(spent + _FIRST_SHARE * (until - spent), 1, _FIRST_SHARE)
        first = Priced(regression) if social else regression
        self.trainer.train(field, first, allowance, stage, _CHECKS)
        if social:
            recovery = self.budget.share(
                spent + _SETTLED_BY * (until - spent), 1, _SETTLED_BY - _FIRST_SHARE
            )
            field = simplify(field, regression, self.trainer, recovery)
        if not self.monitor.interrupted:
            finish = self._rollouts(field) or regression
            allowance = self.budget.share(until, 1, 1 - _FIRST_SHARE)
            self.trainer.train(field, finish, allowance, f"{stage}, second pass", _CHECKS)
        return field

    def _gains_without_neighbours(self, field: LearnedField, twin: LearnedField) -> bool:
        """Whether the field's lead over its twin is only that of a larger, longer-trained network.

        On exact data both errors can be tiny, and their ratio means nothing. A real gain vanishes
        when each particle is shown the neighbours of another frame.
        """
        if not self.smooth:
            return False
        regression = self.regression(field.keys_per_query(self.group_size))
        own, alone = (self.trainer.validate(each, regression).mean() for each in (field, twin))
        harm = regression.losses_among_strangers(field).mean() - own
        return bool(own < alone and harm < min((alone - own) / 2, own / 4))

    def _noise(self, field: LearnedField) -> float | None:
        rollouts = self._rollouts(field)
        if rollouts is None:
            return None
        return estimate_noise(field, rollouts.held_out, self.data.estimator.position_noise)
