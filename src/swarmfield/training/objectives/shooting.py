"""The objective for close encounters that are over within a frame or two, as those of charges are.

No derivative of the samples can resolve such an encounter, so it has no label. But measured states
on both sides of it are facts. The law is run from one frame to the next in many short steps, and
must arrive at the next state. This is multiple shooting.
"""

import numpy as np
import torch
from torch import Tensor

from swarmfield.arrays import Floats, Ints, fixed_sample
from swarmfield.core import Field, cut_window
from swarmfield.dynamics.heun import FrameSteps
from swarmfield.dynamics.scenario import Scenario, with_rows
from swarmfield.dynamics.step import advance
from swarmfield.training.examples import Examples
from swarmfield.training.objectives.objective import Objective
from swarmfield.training.objectives.regression import Regression, softened_length

_SUBSTEPS = 20
_BATCH_PAIRS, _VALIDATION_PAIRS = 1600, 20_000
_LARGEST_GROUP = 40
_WEIGHT = 0.05  # beside the labels


class _Encounters:
    """The frames that hold one, and the state that each of their rows has in the next frame."""

    def __init__(self, examples: Examples, field: Field) -> None:
        self.motion, tracks = examples.motion, examples.motion.tracks
        self.scenario = Scenario.of_recording(field, self.motion)
        # An encounter may have been taken for a jump, so the segments are of no use here.
        order = np.argsort(tracks.individual_of_row, kind="stable")
        linked = (np.diff(tracks.individual_of_row[order]) == 0) & (
            np.diff(tracks.tick[order]) == 1
        )
        self.following = np.full(len(tracks), -1)
        self.following[order[:-1][linked]] = order[1:][linked]
        measured = np.zeros(len(tracks), bool)
        if tracks.velocities is not None:
            measured = np.isfinite(tracks.velocities[:, 0]) & (tracks.id.codes >= 0)
        known = measured & (self.following >= 0) & measured[self.following]
        whole = np.logical_and.reduceat(known, tracks.frame_starts)
        unresolved = self.motion.modelled & ~examples.labelled & ~examples.labelled[self.following]
        frames = np.unique(tracks.frame_of_row[unresolved])
        self.frames = frames[whole[frames] & (tracks.frame_sizes[frames] <= _LARGEST_GROUP)]

    def misses(self, field: Field, frames: Ints, device: torch.device) -> Tensor:
        """For each frame, the steady acceleration that would make up for what the law missed."""
        motion, tracks = self.motion, self.motion.tracks
        rows, d = tracks.frame_rows(frames), tracks.dimension
        window = cut_window(motion, rows, device)
        cloud = with_rows(window.cloud, rows) if self.scenario else window.cloud
        lengths = torch.as_tensor(np.diff(tracks.frame_times)[frames], device=device)
        # The solver leaves its last step uncorrected, so that one has no length.
        steps = torch.cat([(lengths / _SUBSTEPS).expand(_SUBSTEPS, -1), 0 * lengths[None]])
        times = (float(lengths.mean()) / _SUBSTEPS * np.arange(1, _SUBSTEPS + 2)).tolist()
        *_, state = advance(field, cloud, 0.0, times, FrameSteps(steps), scenario=self.scenario)
        ended = torch.as_tensor(motion.states[self.following[rows]], device=device)
        lengths = lengths[:, None, None]
        moved = tracks.space.displacement(cloud.states[..., :d], ended[..., :d])
        misses = [
            (state.velocity - ended[..., d:]) / lengths,
            2 * (state.travelled - moved) / lengths**2,
        ]
        return torch.cat(misses, dim=-1) * (window.take(motion.modelled) & cloud.present)[..., None]


class Shooting(Objective[Field]):
    """The labels, and the encounters beside them."""

    pace = 0.3

    def __init__(self, regression: Regression, validation: Examples, field: Field) -> None:
        self._regression, size = regression, regression.training.group_size
        self._training, self._validation = (
            _Encounters(e, field) for e in (regression.training, validation)
        )
        self._batch = max(1, _BATCH_PAIRS // size**2)
        self._held_out = fixed_sample(self._validation.frames, _VALIDATION_PAIRS // size**2 + 1)
        self._scale = float(np.sqrt(regression.training.energy.mean()))
        self.possible = bool(len(self._training.frames) and len(self._held_out))

    def batch_loss(self, field: Field, rng: np.random.Generator) -> Tensor:
        losses = self._losses(field, self._training, rng.choice(self._training.frames, self._batch))
        return self._regression.batch_loss(field, rng) + losses.mean()

    def validation_losses(self, field: Field) -> Floats:
        losses = self._losses(field, self._validation, self._held_out).cpu().numpy()
        return np.asarray(losses + self._regression.validation_losses(field).mean())

    def _losses(self, field: Field, encounters: _Encounters, frames: Ints) -> Tensor:
        misses = encounters.misses(field, frames, self._regression.device) / self._scale
        return _WEIGHT * softened_length(misses.square().sum(-1)).sum(-1)
