"""Training through long runs: the small forces that keep a simulation like the recording.

A group's speeds, spacing and alignment settle slowly, so a bias that is too small to show in the
likelihood of a step moves them far. Tracking causes such biases: it loses the animals that collide.
So runs are started from recorded frames, and four forces are set by feedback to give them four
statistics that the recording has at the same moment. The mean nudge is what the law lacks.

In a steady recording the statistics hardly change. Then one run goes on for as long as there is
time, which shows drifts that are slower than the recording is long. What holds such a group's speed
is too weak to be learned from single steps, so it is also given a drag towards the usual speed.
"""

import math
from collections.abc import Iterator
from functools import cached_property

import numpy as np
import torch

from swarmfield.arrays import Flags, Floats, Ints, fixed_sample
from swarmfield.core import cut_window
from swarmfield.core.progress import Monitor
from swarmfield.data import Motion, Tracks
from swarmfield.dynamics.step import advance, solver_for
from swarmfield.errors import DivergenceError
from swarmfield.geometry import Arenas
from swarmfield.models.memory_transformer import MemoryTransformer
from swarmfield.training.budget import Allowance, Clock

_SHORTEST, _LONGEST = 6, 24  # of a run beside the recording, in horizons
_FEWEST, _ENOUGH = 16, 60  # of all runs together
_CHECKS = 5  # in a horizon
_PARTICLES = 400  # small groups are run side by side, up to about so many
_STAYING = 0.5  # the share of a group that must still be there at the end
_INTEGRAL = 0.5  # of the error, added to the lasting nudge in each horizon
_DRAG = 0.35  # of the difference from the usual speed, in a horizon
_MISSED = 0.2  # the share of a statistic by which nudged runs may miss it on average
_SAMPLED_FRAMES = 200
# For each statistic: the gain of its force, in usual speeds a horizon, and the most that it varies
# between the frames of a steady recording, as a share of its mean.
_GAINS = np.array([1.5, 6.0, -1.0, -1.5])
_STEADY = np.array([0.05, 0.03, 0.15, 0.1])


class Nudging:
    """`possible` is false unless a group is followed for long, as a passing crowd is not."""

    share = 0.1  # of a fit's budget

    def __init__(self, field: MemoryTransformer, motion: Motion) -> None:
        assert field.step is not None
        self._field, self._motion, self._step = field, motion, field.step
        self._horizon = field.config.lookahead * field.step
        self._stride = max(1, field.config.lookahead // _CHECKS)
        self._starts, self._length = self._possible_starts()
        self.possible = field.config.interacting and len(self._starts) > 0

    @torch.no_grad()
    def mean_nudge(self, allowance: Allowance, monitor: Monitor, seed: int) -> Floats:
        """For the field's `corrections`, which are left at zero. It is zero if the runs fail."""
        field, share = self._field, self._stride / self._field.config.lookahead
        nothing = np.zeros(len(field.corrections))
        if allowance.steps < _FEWEST * field.config.lookahead:
            return nothing
        unit = field.config.scales.speed / self._horizon
        lasting, clock = np.zeros(1), Clock()
        nudges: list[Floats] = []
        shortfalls, weights = [], []
        try:
            for shortfall, settled in self._shortfalls(seed):
                lasting = lasting + _INTEGRAL * share * shortfall
                nudges.append(unit * self._corrections(shortfall + lasting))
                shortfalls.append(shortfall)
                weights.append(settled * len(nudges))
                field.corrections.copy_(torch.from_numpy(nudges[-1]))
                done = allowance.done(len(nudges) * self._stride, clock.now())
                monitor.update(
                    "through long runs", done := max(done, len(nudges) * share / _ENOUGH)
                )
                if done >= 1 or monitor.interrupted:
                    break
        except DivergenceError:
            nudges.clear()
        field.corrections.zero_()
        if len(nudges) * share < _FEWEST:
            return nothing
        # Where the forces cannot hold a statistic, the feedback only grows, and its mean is no use.
        held = np.abs(np.average(shortfalls, 0, weights)).max() < _MISSED
        return np.average(nudges, 0, weights) if held else nothing

    def _possible_starts(self) -> tuple[Ints, float]:
        """The frames from which a run can be compared with the recording, and for how long."""
        config, tracks = self._field.config, self._motion.tracks
        starts, length = starts_with_room(tracks, self._horizon, _LONGEST, 0.9)
        last_seen = np.full(tracks.individual_of_row.max() + 1, -np.inf)
        np.maximum.at(last_seen, tracks.individual_of_row, tracks.time)
        stays = last_seen[tracks.individual_of_row] >= tracks.time + length
        staying = np.bincount(tracks.frame_of_row, stays) / tracks.frame_sizes
        usable = (staying[starts] >= _STAYING) & (tracks.frame_sizes[starts] > 1)
        # Whatever acts from outside moves the statistics, and would be taken for a bias.
        closed = not (config.inputs or config.driven or isinstance(tracks.space, Arenas))
        return starts[usable & closed], length

    def _corrections(self, pushes: Floats) -> Floats:
        return np.append(_GAINS * pushes, 0.0 if self._steady_statistics is None else _DRAG)

    @cached_property
    def _steady_statistics(self) -> Floats | None:
        """Their means over the recording, or None if it is not steady."""
        frames = np.concatenate([each[1:] for each in self._motion.tracks.unbroken_frames()])
        found = np.array(
            [self._recorded(f) for f in fixed_sample(frames, _SAMPLED_FRAMES)[:, None]]
        )
        usual = found.mean(axis=0)
        return usual if (found.std(axis=0) < _STEADY * usual).all() else None

    def _shortfalls(self, seed: int) -> Iterator[tuple[Floats, bool]]:
        """Of the statistics, as shares, in run after run; and whether the run has settled."""
        field, motion, tracks = self._field, self._motion, self._motion.tracks
        rng, noise = np.random.default_rng(seed), torch.Generator().manual_seed(seed)
        every, steady = self._stride * self._step, self._steady_statistics
        length = self._length if steady is None else (_ENOUGH + 1) * self._horizon
        leads = every * np.arange(1, math.floor(length / every) + 1)
        side_by_side = max(1, int(_PARTICLES / tracks.frame_sizes[self._starts].mean()))
        while True:
            frames = rng.choice(self._starts, side_by_side)
            began = tracks.frame_times[frames]
            cloud = cut_window(motion, tracks.frame_rows(frames), field.corrections.device).cloud
            run = advance(field, cloud, 0.0, leads.tolist(), solver_for(field, noise))
            for lead, state in zip(leads, run, strict=True):
                if (recorded := steady) is None:
                    while (
                        early := tracks.frame_times[frames] < began + lead - self._step / 2
                    ).any():
                        frames += early
                    recorded = self._recorded(frames)
                states, present = state.cloud.states.cpu().numpy(), cloud.present.cpu().numpy()
                simulated = self._statistics(states, present)
                shortfall = 2 * (recorded - simulated) / (recorded + simulated + 1e-300)
                yield shortfall, lead > self._length / 2

    def _recorded(self, frames: Ints) -> Floats:
        rows = self._motion.tracks.frame_rows(frames)
        return self._statistics(self._motion.states[rows], rows >= 0)

    def _statistics(self, clouds: Floats, present: Flags) -> Floats:
        """The means of speed, spacing and angle to the nearest one's course; the speeds' spread.

        The repulsion acts at close range, so short distances count for more.
        """
        found, farthest = [], 2 * self._field.config.scales.nearest_distance
        for states, real in zip(clouds, present, strict=True):
            positions, velocities = np.split(states[real], 2, axis=1)
            tree = self._field.space.tree(positions)
            distances, nearest = tree.query(positions, [min(2, len(positions))])
            speeds = np.linalg.norm(velocities, axis=1)
            headings = velocities / (speeds[:, None] + 1e-300)
            angles = np.arccos((headings * headings[np.ravel(nearest)]).sum(axis=1).clip(-1, 1))
            spacings = np.sqrt(np.ravel(distances).clip(max=farthest))
            found.append([speeds, spacings, angles, np.abs(speeds - speeds.mean())])
        return np.asarray(np.hstack(found).mean(axis=1))


def starts_with_room(
    tracks: Tracks, horizon: float, longest: int, share: float
) -> tuple[Ints, float]:
    """A length of run, of at most this share of a usual stretch, and the frames that it fits."""
    stretches, times = tracks.unbroken_frames(), tracks.frame_times
    lengths = [times[frames[-1]] - times[frames[0]] for frames in stretches]
    usual = float(np.median(np.repeat(lengths, list(map(len, stretches)))))
    length = min(share * usual, longest * horizon)
    starts = np.concatenate([f[1:][times[f[1:]] + length <= times[f[-1]]] for f in stretches])
    return starts if length >= _SHORTEST * horizon else starts[:0], length
