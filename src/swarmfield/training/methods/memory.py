"""The fit of a law with memory.

A first pass trains a network that is offered everything, with parts of that hidden from some
examples. So one network can stand for every shorter memory and simpler own term, and validation
picks among them. The second pass trains what was picked, and the third the non-interacting
baseline. Last, the law is corrected through long runs.
"""

import math
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from swarmfield.core import Field
from swarmfield.data import Tracks
from swarmfield.data.memory import with_memory
from swarmfield.models.memory_transformer import MemoryTransformer
from swarmfield.notes import note
from swarmfield.training.drafting import draft, restarted, started
from swarmfield.training.examples import next_steps
from swarmfield.training.nudging import Nudging
from swarmfield.training.objectives.likelihood import Likelihood, Neighbourhoods
from swarmfield.training.objectives.objective import beaten
from swarmfield.training.pacing import Pacing
from swarmfield.training.preparation import Data
from swarmfield.training.roaming import handicapped, lie_apart, roams
from swarmfield.training.selection import Design, holds_anywhere, own_terms_to_try
from swarmfield.training.stages import CHECKS, Fitted, Stages

MEMORIES = (4, 8, 16)  # the steps that `auto` tries
_MOST_AHEAD = 24  # steps in the horizon
_NEAREST = 32  # in a group no larger than this, all are felt
_ON_THE_WAY = 12  # a passing crowd has no size, and those further off show the floor plan
_FIRST_PASS, _BASELINE = 0.16, 0.1  # shares of the budget
_LATER_STEPS = 0.4  # of the baseline and of the long runs, for each of the field's
_FEWEST_BASELINE_STEPS = 50
_TIE, _WIDE_TIE, _CLEAR = 0.003, 0.015, 0.05  # of the loss
_TRAINING_ROWS, _VALIDATION_ROWS, _MEMBER_ROWS = 1_000_000, 160_000, 200_000
_FEWEST_VALIDATED = 2000


class MemoryStages(Stages):
    """With a `given` law, that is trained further as it is."""

    def __init__(self, given: MemoryTransformer | None, *context: Any) -> None:
        super().__init__(*context)
        self._given = given

    def run(self) -> Fitted:
        if (field := self._given) is None:
            step, steps = self._step_and_memory()
        else:
            step, steps = field.config.step or 0.0, field.config.memory
        self.data = data = remembering(self.data, step, steps)
        self.monitor.say(f"{data} Particles have memory, in steps of {step:.3g}.")
        field = (field or self._draft(step, steps)).to(self.device)
        field.noise = None
        field.corrections.zero_()
        training, validation = self._neighbourhoods(field, _TRAINING_ROWS, _VALIDATION_ROWS)
        if robust := self._given is None:
            field.spreads.copy_(training.spreads(field.usual_change))
            objective = Likelihood([training], validation, self.device, robust)
            field = self._first_pass(field, objective)
            robust = not self.trainer.group.broadcast(objective.skewed(field))
        # Once the choices are made, a small part is enough to tell when to stop.
        spare = max(0, len(validation) - max(_FEWEST_VALIDATED, len(validation) // 4))
        trained_on = [training, validation[:spare]]
        objective = Likelihood(trained_on, validation[spare:], self.device, robust)

        social = field.config.interacting
        nudging = (Pacing if field.config.clearance else Nudging)(field, data.training.motion)
        until = 1 - nudging.share * nudging.possible
        rest = self.budget.share(until - _BASELINE * social, 1, 1 - _FIRST_PASS)
        if not self.monitor.interrupted:
            self.trainer.train(field, objective, rest, "fitting", CHECKS)
        baseline = self._baseline(field, objective, until) if social else None
        if baseline is not None and not self.monitor.interrupted:
            own, alone = (self.trainer.validate(each, objective) for each in (field, baseline))
            if beaten(own, alone, _CLEAR, _CLEAR * alone.mean()):
                note(
                    "The law did better on the validation data without neighbours, so it has none."
                )
                field = baseline
        for each in filter(None, (field, baseline)):
            each.fitted_noise.fill_(self.trainer.group.broadcast(objective.noise(each)))
            each.noise = float(each.fitted_noise)
        if nudging.possible and field is not baseline and not self.monitor.interrupted:
            self._correct(field, nudging, objective)
        return Fitted(data, field, baseline)

    def refit(self, field: Field) -> Field:
        assert isinstance(field, MemoryTransformer) and field.step is not None
        self.data = remembering(self.data, field.step, field.config.memory)
        member = restarted(field, self.settings.seed)
        member.corrections.zero_()
        training, validation = self._neighbourhoods(member, _MEMBER_ROWS, _FEWEST_VALIDATED)
        objective = Likelihood([training], validation, self.device, robust=True)
        self.trainer.train(member, objective, self.budget.share(1.0, 1, 1.0), "member", 1)
        member.corrections.copy_(field.corrections)
        return member

    def _neighbourhoods(self, field: MemoryTransformer, *most_rows: int) -> list[Neighbourhoods]:
        parts = (self.data.training, self.data.validation)
        size = max(int(part.motion.tracks.frame_sizes.max()) for part in parts)
        return [Neighbourhoods.of(p, field, size, n) for p, n in zip(parts, most_rows, strict=True)]

    def _step_and_memory(self) -> tuple[float, int]:
        """A step is one frame, unless the horizon would then take too many."""
        motion, frames = self.data.training.motion, self.settings.memory
        interval = _mean_interval(motion.tracks)
        stride = _stride((self.data.horizon or 0.0) / interval, interval)
        if frames != "auto":
            return stride * interval, math.ceil(int(frames) / stride)
        usual_past = np.median(motion.segments.before) / stride
        return stride * interval, max(n for n in MEMORIES if n <= max(usual_past, MEMORIES[0]))

    def _draft(self, step: float, steps: int) -> MemoryTransformer:
        settings, training = self.settings, self.data.training
        neighbours = settings.neighbours if isinstance(settings.neighbours, int) else None
        tracks = training.motion.tracks
        if settings.neighbours == "auto" and settings.radius is None:
            crowded = tracks.frame_sizes.max() > _NEAREST
            neighbours = _ON_THE_WAY if tracks.space.exits else _NEAREST if crowded else None
        forms = self._forms()[-1]
        design = Design(neighbours, forms["symmetry"])
        config = draft(self.data, settings, design, social=True).config
        assert config.speed_limit is not None and config.force_limit is not None
        ahead = round((self.data.horizon or step) / step)
        config = replace(
            config,
            model=config.model if self.group_size > 1 else None,
            own_term=forms["own_term"],
            pairwise=False,
            step=step,
            speed_limit=replace(config.speed_limit, rate=0.5 / step),
            memory=steps,
            lookahead=max(ahead, 1),
            contact=self.data.contact if config.clearance else None,
        )
        field = started(config, self.data, settings.seed)
        assert isinstance(field, MemoryTransformer)
        return field

    def _forms(self) -> list[dict[str, str]]:
        """What the law may know of directions and of its place, from the least."""
        space, symmetry = self.data.test.tracks.space, self.settings.symmetry
        own_terms = own_terms_to_try(self.settings, space)
        placeless = [name for name in own_terms if name != "full"][-1:]
        symmetries = ["euclidean", "translation"] if symmetry == "auto" else [symmetry]
        symmetries = symmetries[:1] if holds_anywhere(space) else symmetries
        forms = [{"symmetry": s, "own_term": name} for s in symmetries for name in placeless]
        # One network takes in both the place and the neighbours, so the place breaks any symmetry.
        if "full" in own_terms and (symmetry in ("auto", "none") or not forms):
            forms.append({"symmetry": symmetry.replace("auto", "none"), "own_term": "full"})
        return forms

    def _first_pass(self, field: MemoryTransformer, objective: Likelihood) -> MemoryTransformer:
        began, forms = self.budget.spent(), self._forms()
        allowance = self.budget.share(began + _FIRST_PASS * (1 - began), 1, _FIRST_PASS)
        allowance = allowance.at_most(_FIRST_PASS * objective.useful_steps(field))
        offered = _PartlyHidden(objective) if len(forms) > 1 else objective
        coasting = self.trainer.validate(field, objective).mean()
        objective.regress(field)
        if not self.trainer.validate(field, objective).mean() < coasting:
            torch.nn.init.zeros_(field.linear)
        self.trainer.train(field, offered, allowance, "first pass", 2)

        travelling = roams(self.data) or lie_apart(self.data.training.motion.tracks)

        def loss(each: MemoryTransformer) -> float:
            losses, placed = self.trainer.validate(each, objective), each.config.own_term == "full"
            return float((handicapped(losses) if travelling and placed else losses).mean())

        def simplest(fields: list[MemoryTransformer], tie: float) -> MemoryTransformer:
            losses = list(map(loss, fields))
            return fields[int(np.argmax(np.array(losses) <= np.min(losses) + tie))]

        # What a law learns of axes and places seldom holds elsewhere, so it must gain more.
        field = simplest([field.rebuilt(**form) for form in forms], _WIDE_TIE)
        if self.settings.memory == "auto":
            shorter = [field.rebuilt(memory=n) for n in MEMORIES if n <= field.config.memory]
            field = simplest(shorter, _TIE)
        self.monitor.say(f"Using {Design.of(field)}, and {field.config.memory} steps of memory.")
        return field

    def _baseline(
        self, field: MemoryTransformer, objective: Likelihood, until: float
    ) -> MemoryTransformer:
        """It starts from the field, lest the field's longer training pass for a social gain."""
        baseline, improving = field.rebuilt(model=None), self.trainer.still_improving
        rest = self.budget.share(until, 1, _LATER_STEPS)
        rest = replace(rest, fewest_steps=_FEWEST_BASELINE_STEPS)
        self.trainer.train(baseline, objective, rest, "without neighbours", CHECKS)
        self.trainer.still_improving = improving
        return baseline

    def _correct(self, field: MemoryTransformer, nudging: Nudging, objective: Likelihood) -> None:
        """The corrections are weakened if they make the recorded steps clearly less likely."""
        if isinstance(nudging, Pacing):
            field.least_speed.copy_(torch.from_numpy(nudging.least_speed()))
        given = (self.budget.share(1.0, 1, _LATER_STEPS), self.monitor, self.settings.seed)
        nudge = self.trainer.group.on_rank_0(lambda: nudging.mean_nudge(*given))
        before = self.trainer.validate(field, objective).mean()
        for share in (1, 0.7, 0.5, 0.25, 0):
            field.corrections.copy_(torch.from_numpy(share * nudge))
            if self.trainer.validate(field, objective).mean() <= before + _WIDE_TIE:
                break


class _PartlyHidden(Likelihood):
    """A third of the examples are told neither their place nor the axes, and a third only those."""

    def __init__(self, whole: Likelihood) -> None:
        super().__init__(whole.training, whole.validation, whole.device, whole.robust)

    def batch_loss(self, field: MemoryTransformer, rng: np.random.Generator) -> Tensor:
        def hide(thirds: int, _: object, __: object, output: Tensor) -> Tensor:
            return output * (torch.arange(output.shape[1], device=output.device) % 3 >= thirds)

        with ExitStack() as hooks:
            for thirds, term in enumerate((field.compass, field.place), start=1):
                if term is not None:
                    hooks.enter_context(term.register_forward_hook(partial(hide, thirds)))
            return super().batch_loss(field, rng)


def _mean_interval(tracks: Tracks) -> float:
    """A clock that is rounded or that jitters has a median interval a little off its true one."""
    usual, intervals = tracks.frame_interval or 1.0, np.diff(tracks.frame_times)
    regular = intervals[np.abs(intervals - usual) < usual / 2]
    mean = float(regular.mean()) if len(regular) else usual
    rounded = float(f"{mean:.2g}")
    return rounded if math.isclose(mean, rounded, rel_tol=2e-3) else mean


def _stride(frames_ahead: float, interval: float) -> int:
    """The frames in a step. Where it can be, a step is a round time, as outputs usually are."""
    fewest = math.ceil(frames_ahead / _MOST_AHEAD - 1e-6)
    if fewest <= 1:
        return 1
    strides = np.arange(fewest, 2 * fewest + 1)
    digits = 10 ** (np.log10(strides * interval * 1.001) % 1)
    is_round = np.isclose(digits[:, None], (1, 2, 5), rtol=0.005).any(axis=1)
    return int(strides[np.argmax(is_round)])


def remembering(data: Data, step: float, steps: int) -> Data:
    parts = (data.training, data.validation)
    training, validation = (next_steps(with_memory(e.motion, step, steps), step) for e in parts)
    test = with_memory(data.test, step, steps)
    return replace(data, training=training, validation=validation, test=test)
