"""For a transformer from snapshots without ids: a pair law first, and then any law.

Everything rests on the weak form of the continuity equation. It is linear in a pair law, which is
therefore solved for, and kept unless a free network explains held-out snapshots clearly better.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from itertools import product
from typing import TypeVar

import numpy as np
import torch

from swarmfield.arrays import spread_evenly
from swarmfield.core import Field
from swarmfield.core.windows import LARGEST_CLOUD
from swarmfield.data import Motion
from swarmfield.errors import DivergenceError, InputError
from swarmfield.models import LearnedField, build
from swarmfield.models.config import Scales
from swarmfield.models.pair_kernel import PairKernel
from swarmfield.models.transformer import Transformer
from swarmfield.models.weak_form import WeakForm
from swarmfield.notes import note
from swarmfield.training.drafting import draft, measure_scales
from swarmfield.training.examples import Examples
from swarmfield.training.kernels.potentials import GradientFlow, Potentials
from swarmfield.training.kernels.radial import as_transformer
from swarmfield.training.kernels.self_test import Sums, most_probable_flow, summed
from swarmfield.training.methods.lone_particles import LoneParticles
from swarmfield.training.methods.weak_form import sparse_law
from swarmfield.training.objectives.continuity import (
    Continuity,
    Gain,
    Sampling,
    Snapshots,
    gain,
    stretches_of,
)
from swarmfield.training.objectives.diffusion import sampling_of, stays_the_same
from swarmfield.training.selection import Design, options, own_terms_to_try
from swarmfield.training.stages import FIELD_ENDS, Fitted, Stages

F = TypeVar("F", bound=Field)

# The pairs that one pass over the snapshots may visit.
_PAIRS_A_SECOND, _PAIRS_A_STEP, _FEWEST_PAIRS = 200_000, 8192, 2_000_000
_PAIRS_A_ROW = 20  # a row's own work costs as much as so many pairs
_PAIRS_A_FRAME = 12_000  # and so does a frame's, in the sparse regression
_LABELLING, _JUDGING = 0.3, 0.1  # of those pairs, where a network visits them
_BLOCKS = 16  # whose scatter gives the size of the errors
_SPLINE_INTERVALS = 96
_NETWORK_ENDS = 0.8  # of the budget; its contest and the pair law's own term follow
_FREEING, _CHOSEN = 0.25, 0.5  # of the networks' part, by which their first two stages end
_FEWEST_STEPS = 50
_PACES = (1.0, 0.6, 0.3, 0.15)  # of the rounds
_CHECKS = 3  # in a round
_CLEARLY = 2.5  # standard errors
# What a richer law must gain: on smooth data a share of the error, and otherwise of the motion.
_SMOOTH_GAIN, _NOISY_GAIN = 0.7, 0.003
_FLATTERY_MARGIN = 0.25  # since the pair law's runs are only like the recording
_EXACT = 1e-5  # of the motion; a pair law that leaves less unexplained has no rival


class SnapshotStages(Stages):
    """It gives no verdict on interaction, since it fits no baseline."""

    _sampling: Sampling

    def run(self) -> Fitted:
        self._require_honoured()
        self.monitor.say(f"Taking the frames as snapshots; the split is by {self.data.split}.")
        # A pair law has few terms, which an information criterion chooses, so validation joins in.
        parts = [part.motion for part in (self.data.training, self.data.validation)]
        law, doubt = self._pair_law(parts, self._designs)
        self.monitor.say(_in_words(self._sampling))
        sampling, network = self._sampling, self._network(law)
        if network is None:
            self._sampling = sampling
            if not self.monitor.interrupted:
                self.monitor.say("A pair law of the distance alone explains as much, and is kept.")
            if doubt:
                note(doubt)
        else:
            self.monitor.say(f"Using {Design.of(network)}.")
        if sampling.independent and stays_the_same(self._snapshots(parts[0], 1.0)):
            note(
                "The snapshots differ by little more than samples of one cloud would, so they "
                "cannot determine the law. Record a group that is disturbed or has not yet settled."
            )
        return Fitted(self.data, self._with_noise(network or self._as_transformer(law)), None)

    def refit(self, field: Field) -> Field:
        assert isinstance(field, LearnedField)
        design = Design.of(field)
        self.settings = replace(self.settings, own_term=field.config.own_term)
        law, _ = self._pair_law([self.data.training.motion], [design])
        if field.config.pairwise and not field.config.kinds and design.symmetry == self._symmetry:
            return self._with_noise(self._as_transformer(law))
        network = self._draft(design, law).rebuilt(own_term=field.config.own_term)
        if objective := self._objective(law, _PACES[0]):
            self._descend(network, objective, _PACES, FIELD_ENDS, 1.0)
        return self._with_noise(network)

    def _require_honoured(self) -> None:
        settings, tracks = self.settings, self.data.test.tracks
        bars = {
            "walls. Drop `arena`": tracks.space.walled,
            "an exit. Drop `exit`": bool(tracks.space.exits),
            "the sphere. Use `steer`": tracks.space.curved,
            "`inputs`. Drop them": bool(settings.inputs),
            "`driven` kinds. Drop them": bool(settings.driven),
            "`data`, since it takes no derivatives of tracks. Drop it": settings.data != "auto",
        }
        if bar := next((words for words, holds in bars.items() if holds), None):
            raise InputError(
                f"{tracks.source} has no ids, and a fit to snapshots takes no account of {bar}, or "
                "add an id column."
            )

    @cached_property
    def _symmetry(self) -> str:
        return options(self.settings, self.data).symmetries[0]

    @cached_property
    def _designs(self) -> list[Design]:
        """With a radius, the forces within it may add up."""
        choices, settings = options(self.settings, self.data), self.settings
        either = settings.radius if settings.pooling == "auto" else None
        choices = replace(choices, neighbours=choices.neighbours[:1], sum_within=either)
        return choices.neighbourhoods(self._symmetry)

    @cached_property
    def _scales(self) -> Scales:
        felt = (self._designs[0].neighbours, self.settings.radius)
        return measure_scales(self.data.training, False, *felt)[0]

    @cached_property
    def _keys(self) -> int:
        return self.draft(self._designs[0]).keys_per_query(min(self.group_size, LARGEST_CLOUD))

    @cached_property
    def _pairs(self) -> float:
        steps = self.settings.steps
        pairs = steps * _PAIRS_A_STEP if steps else self.budget.seconds * _PAIRS_A_SECOND
        return max(pairs, _FEWEST_PAIRS)

    @cached_property
    def _rng(self) -> np.random.Generator:
        """Apart from the trainer's, which a checkpoint sets."""
        return np.random.default_rng([self.settings.seed, 1])

    def _snapshots(self, motion: Motion, share: float) -> Snapshots:
        rows = share * self._pairs / (self._keys + _PAIRS_A_ROW)
        return Snapshots.drawn(motion, rows, self._scales, self._rng, self.device)

    @cached_property
    def _held_out(self) -> Snapshots:
        return self._snapshots(self.data.validation.motion, _JUDGING)

    def _measure_sampling(self, law: Field, share: float) -> None:
        snapshots = self._snapshots(self.data.training.motion, share)
        self._sampling = self.trainer.group.broadcast(sampling_of(snapshots, law))

    def _with_noise(self, field: LearnedField) -> LearnedField:
        field.noise = self._sampling.noise or None
        return field

    def _pair_law(self, parts: list[Motion], designs: list[Design]) -> tuple[Field, str | None]:
        """By sparse regression, or better by the self-test where that applies; with any doubt."""
        self.monitor.update("pair law", 0.0, None)
        doubts: dict[Field, str | None] = {}
        for design in designs:
            field = self._kernel(design, "weak-form")
            assert isinstance(field, WeakForm)
            work = (self._pairs, self._rng, math.ceil(self._pairs / _PAIRS_A_FRAME))
            solved, doubt = sparse_law(field, parts, self.settings.own_term, *work)
            doubts[solved] = doubt
        laws = list(doubts)
        self._measure_sampling(laws[0], 1.0)
        law = self._first_good_enough(laws)
        if flow := self._gradient_flow(parts, law):
            if not self._beats(law, flow):
                return flow, None
            self._measure_sampling(law, 1.0)
        return law, doubts[law]

    def _kernel(self, design: Design, model: str) -> PairKernel:
        """A draft that treats all kinds alike."""
        settings = replace(self.settings, model=model, width=_SPLINE_INTERVALS, depth=None)
        kernel = build(replace(draft(self.data, settings, design, True).config, kinds=()))
        assert isinstance(kernel, PairKernel)
        return kernel.to(self.device)

    def _gradient_flow(self, parts: list[Motion], rough: Field) -> GradientFlow | None:
        """It takes every pair of the same particles, in frame after frame."""
        tracks = parts[0].tracks
        frames = self._pairs / np.square(tracks.frame_sizes, dtype=float).mean()
        if rough.local or self._sampling.independent or frames < _BLOCKS:
            return None
        own = "full" in own_terms_to_try(self.settings, tracks.space)
        potentials = Potentials(tracks, self._scales.nearest_distance, own)
        if self.settings.own_term == "full" and len(potentials.sizes) == 1:
            return None
        blocks: list[Sums] = []
        total = sum(part.tracks.frame_count for part in parts)
        for part in (each.tracks for each in parts):
            share = part.frame_count / total
            longest = max(4, int(2 * min(frames, total) / _BLOCKS))
            every = [s for s in stretches_of(part, longest) if not np.ptp(part.frame_sizes[s])]
            chosen = spread_evenly(np.arange(len(every)), math.ceil(len(every) * frames / total))
            count = min(math.ceil(share * _BLOCKS), len(chosen))
            for block in np.array_split(chosen, count) if count else ():
                self.monitor.update("pair law", len(blocks) / (_BLOCKS + 1), None)
                if self.monitor.interrupted:
                    return None
                noisy = not self._sampling.smooth
                stretches = [every[n] for n in block]
                blocks.append(summed(potentials, part, stretches, noisy, self.device))
        if len(blocks) < 2:
            return None

        def solved() -> GradientFlow:
            given = (potentials, blocks, self._sampling.noise, tracks.frame_interval or 1.0)
            _, amounts = self.trainer.group.broadcast(most_probable_flow(*given))
            kernel = self._kernel(self._designs[0], "pair-kernel")
            flow = GradientFlow(potentials, amounts, kernel)
            flow.noise = self._sampling.noise
            return flow

        # The noise sets the size of the forces in a settled group, so it is measured with care.
        self._measure_sampling(solved(), 1.0)
        return None if self._sampling.independent else solved()

    def _draft(self, design: Design, law: Field) -> LearnedField:
        """Sized to the velocities of the law."""
        few = replace(self._held_out, stretches=self._held_out.stretches[:_BLOCKS])
        speed = np.nanmean(np.square(few.velocities(law)).sum(axis=1)) ** 0.5
        motion = self.data.training.motion
        labels = np.zeros_like(motion.states)
        labels[:, 0] = speed
        data = replace(self.data, training=Examples(motion, labels, motion.known))
        return draft(data, self.settings, design, True).to(self.device)

    def _objective(self, law: Field, pace: float) -> Continuity | None:
        """None if there are too few frames for labels."""
        seed = int(self._rng.integers(2**32))
        training, validation = (
            each.labelled(law, self._sampling, seed)
            for each in (self._snapshots(self.data.training.motion, _LABELLING), self._held_out)
        )
        if not (training.labels.any() and validation.labels.any()):
            return None
        return Continuity(training, validation, self._sampling, self._keys, pace, self.device)

    def _network(self, law: Field) -> LearnedField | None:
        """The best free network, if it beats the pair law."""
        if self.monitor.interrupted or self._is_exact(law):
            return None
        if not (objective := self._objective(law, _PACES[0])):
            return None
        allowed = own_terms_to_try(self.settings, law.space)
        own_terms = [name for name in allowed if name in ("none", "full")]
        symmetries = options(self.settings, self.data).symmetries
        forms = [
            (own_term, symmetry)
            for own_term, symmetry in product(own_terms, symmetries)
            if symmetry != "none" or own_term == own_terms[-1]
        ]
        like = self._draft(self._design_of(law), law).config
        configs = [replace(like, symmetry=symmetry, own_term=own) for own, symmetry in forms]
        network, *networks = (
            build(config, self.settings.seed).to(self.device) for config in (configs[-1], *configs)
        )
        began = self.budget.spent()
        freed, chosen = (began + share * (_NETWORK_ENDS - began) for share in (_FREEING, _CHOSEN))
        # What waves cannot see of the first labels is the pair law's, and would favour its form.
        # So the freest network makes the labels on which the forms are compared.
        self._descend(network, objective, _PACES[:1] * 2, freed, _FREEING)
        if len(networks) > 1 and (objective := self._objective(network, _PACES[0])):
            network = self._chosen(networks, objective, chosen) or network
        self._descend(network, None, _PACES, _NETWORK_ENDS, 1 - _CHOSEN)
        if not self._beats(network, law):
            self.trainer.still_improving = False
            return None
        return network

    def _chosen(
        self, networks: list[LearnedField], objective: Continuity, until: float
    ) -> LearnedField | None:
        """After a brief training of each; None if there was no time for that."""
        steps = (_CHOSEN - _FREEING) / len(networks)
        for done, network in enumerate(networks):
            share = self.budget.share(until, len(networks) - done, steps)
            stage = f"trying {Design.of(network)}, own term {network.config.own_term}"
            self.trainer.train(
                network, objective, replace(share, fewest_steps=_FEWEST_STEPS), stage, 1
            )
            if self.monitor.interrupted or self.budget.exhausted():
                return None
        return self._first_good_enough(networks)

    def _is_exact(self, law: Field) -> bool:
        found = gain(self._held_out, self._sampling, law, law)
        return self.trainer.group.broadcast(found.unexplained < _EXACT * found.motion)

    def _design_of(self, law: Field) -> Design:
        return self._designs[-1 if law.pooling == "sum" else 0]

    def _descend(
        self,
        network: LearnedField,
        objective: Continuity | None,
        paces: Sequence[float],
        until: float,
        steps: float,
    ) -> None:
        """Rounds of regression. Unless an objective is given, the network labels the first too."""
        for done, pace in enumerate(paces):
            if self.monitor.interrupted or (not objective and self.budget.exhausted()):
                return
            if not (objective := objective or self._objective(network, pace)):
                return
            share = self.budget.share(until, len(paces) - done, steps / len(paces))
            self.trainer.train(network, objective, share, f"fitting, round {done + 1}", _CHECKS)
            objective = None
        if self._sampling.noise and not self._sampling.independent:
            self._measure_sampling(self._with_noise(network), 2 * _LABELLING)

    def _first_good_enough(self, laws: Sequence[F]) -> F:
        """Each in turn replaces the best so far only if it clearly explains more."""
        best, *others = laws
        for law in others:
            if self._clear(gain(self._held_out, self._sampling, best, law)):
                best = law
        return best

    def _clear(self, found: Gain) -> bool:
        least = _SMOOTH_GAIN * found.unexplained
        if not self._sampling.smooth:
            least = max(_NOISY_GAIN * found.motion, _CLEARLY * found.error)
        return self.trainer.group.broadcast(found.size > least)

    def _beats(self, rival: Field, law: Field) -> bool:
        """On held-out snapshots, by more than it does on runs of the pair law itself.

        Where kicks carry particles across the features of a force between two frames, the labels
        are blurred, and flatter a blurred law.
        """
        sampling = self._sampling
        found = gain(self._snapshots(self.data.validation.motion, _LABELLING), sampling, law, rival)
        if not (clear := self._clear(found)) or sampling.smooth or sampling.independent:
            return clear
        try:
            flattery = gain(self._held_out.simulated(law, sampling.noise), sampling, law, rival)
        except DivergenceError:  # such a law is no better for being simple
            return True
        if self.trainer.group.broadcast(flattery.size <= -flattery.error):
            return True
        scale = found.motion / flattery.motion
        error = math.hypot(found.error, scale * flattery.error)
        left = found.size - (1 + _FLATTERY_MARGIN) * scale * max(flattery.size, 0)
        clear = self._clear(replace(found, size=left, error=error))
        if clear and self._clear(flattery):
            note(
                "The forces change faster than these frames can follow, so those of short range "
                "are blurred. Record frames that are closer in time."
            )
        return clear

    def _as_transformer(self, law: Field) -> LearnedField:
        like = self._draft(self._design_of(law), law)
        kernel = law.kernel if isinstance(law, GradientFlow) else law
        assert isinstance(like, Transformer) and isinstance(kernel, PairKernel)
        field = as_transformer(_interaction_of(kernel, like), like)
        objective = LoneParticles(law, self.data.training.motion, self.device)
        if objective.idle and self.settings.own_term != "full":
            return field
        own, rest = objective.first_guess(like), self.budget.share(FIELD_ENDS, 1, 1.0)
        self.trainer.train(own, objective, rest, "own term", _CHECKS)
        self.trainer.still_improving = False  # that was only a copy of the law
        field = field.rebuilt(own_term="full")
        field.own.load_state_dict(own.own.state_dict())
        return field


def _in_words(sampling: Sampling) -> str:
    if sampling.independent:
        return "Each snapshot is taken as a fresh sample of the group."
    return f"The snapshots show the same particles, with{'out' * (not sampling.noise)} noise."


@torch.no_grad()
def _interaction_of(kernel: PairKernel, like: LearnedField) -> PairKernel:
    """With the typical speed and the time step of `like`, a draft of the same design."""
    entries = {"scales": like.config.scales, "step": like.config.step}
    other = kernel.rebuilt(own_term="none", polynomial=False, **entries)
    assert isinstance(other, PairKernel)
    other.coefficients.mul_(kernel.config.scales.output / like.config.scales.output)
    return other
