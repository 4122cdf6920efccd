"""Training through long runs, for a crowd that passes through on its way to an exit.

A queue adds up any error in the flow through its door, so a bias that is too small to show in one
step can double the wait. Stretches of the recording are replayed with their own arrivals, and a
push along the route is set by feedback to give each the recorded pace. There is one push for the
slow and one for the fast, and a repulsion that keeps the recorded crowding. See `nudging`, which
does the same for a group that stays.

A law that is learned from single steps mostly keeps a speed as it is, so a jam at a door can feed
itself. The recording's least speeds at each density are therefore made a floor, before the replays.
"""

import math
from collections.abc import Iterator

import numpy as np
import torch
from scipy.optimize import minimize

from swarmfield.arrays import Floats, Ints, fixed_sample
from swarmfield.core import Cloud, cut_window, first_members
from swarmfield.dynamics.draws import remembered
from swarmfield.dynamics.scenario import Scenario, with_rows
from swarmfield.dynamics.step import advance, solver_for
from swarmfield.models.input_features import driven_in, input_vectors
from swarmfield.models.layers import dot
from swarmfield.models.memory_transformer import crowd_ahead
from swarmfield.training.nudging import Nudging, starts_with_room

_LONGEST = 16  # of a run, in horizons
_PARTICLES = 500  # at once, in runs side by side
_SLOW = 0.2  # the share of the recorded who are below the least speed
_SAMPLED = 20_000  # particles, to find it from
_FAST = 1.3  # of the usual speed
_GAINS = np.array([1.0, 1.0, 1.0])  # in usual speeds a horizon


class Pacing(Nudging):
    share = 0.2

    def least_speed(self) -> Floats:
        """For the field's `least_speed`: a quantile regression of speed on the crowd ahead.

        The curve is that of Underwood, "Speed, volume and density relationships".
        """
        field, tracks, parts = self._field, self._motion.tracks, []
        config, frames = field.config, np.arange(tracks.frame_count)
        for frame in fixed_sample(frames, int(_SAMPLED / tracks.frame_sizes.mean()) + 1):
            rows = tracks.frame_rows(frame[None])
            cloud = cut_window(self._motion, rows, field.corrections.device).cloud
            pairs = field.pair_finder(cloud)(cloud, first_members(cloud, cloud.size))
            offsets = (pairs.dx * (pairs.weights > 0))[:, 0].mT / config.scales.nearest_distance
            route = input_vectors(config, cloud)[-1][:, 0]
            along = dot(route, cloud.states[0, :, config.dimension :].T) / config.scales.speed
            both = torch.cat([crowd_ahead(offsets, route), along]).cpu().numpy()
            parts.append(both[:, cloud.present[0].cpu().numpy() & self._motion.modelled[rows[0]]])
        ahead, speeds = np.hstack(parts)

        def loss(curve: Floats) -> float:
            misses = speeds - curve[0] * np.exp(-curve[1] * ahead)
            return float(np.mean(misses * (_SLOW - (misses < 0))))

        return np.asarray(minimize(loss, [1, 1], method="Nelder-Mead", bounds=[(0, None)] * 2).x)

    def _possible_starts(self) -> tuple[Ints, float]:
        return starts_with_room(self._motion.tracks, self._horizon, _LONGEST, 0.7)

    def _corrections(self, pushes: Floats) -> Floats:
        slow, fast, repulsion = _GAINS * pushes
        drag = (slow - fast) / _FAST
        return np.array([slow - drag, repulsion, 0.0, 0.0, drag])

    def _shortfalls(self, seed: int) -> Iterator[tuple[Floats, bool]]:
        field, motion, tracks = self._field, self._motion, self._motion.tracks
        rng, noise = np.random.default_rng(seed), torch.Generator().manual_seed(seed)
        device, every = field.corrections.device, self._stride * self._step
        leads = every * np.arange(1, math.floor(self._length / every) + 1)
        recorded = Scenario.of_recording(field, motion, lead_in=remembered(field))
        assert recorded is not None
        count = max(1, int(_PARTICLES / tracks.frame_sizes[self._starts].mean()))
        while True:
            # One from each part of the recording, so that no run of them misses the queues.
            frames = self._starts[
                ((np.arange(count) + rng.random(count)) / count * len(self._starts)).astype(int)
            ]
            began = tracks.frame_times[frames]
            rows = self._taking_part(frames)
            scenario, numbers = recorded.replayed(rows, began)
            cloud = with_rows(cut_window(motion, rows, device).cloud, numbers)
            run = advance(
                field, cloud, 0.0, leads.tolist(), solver_for(field, noise), scenario=scenario
            )
            for lead, state in zip(leads, run, strict=True):
                while (early := tracks.frame_times[frames] < began + lead - self._step / 2).any():
                    frames = frames + early
                own = cut_window(motion, tracks.frame_rows(frames), device).cloud
                (wanted, people), (found, simulated) = map(self._pace, (own, state.cloud))
                fast = (wanted / _FAST).clip(0, 1)
                weights = np.minimum(people, simulated) * np.stack([1 - fast, fast])
                usual, crowding = map(self._crowding, (own, state.cloud))
                shortfalls = weights @ (wanted - found) / (weights.sum(1) + 1)
                excess = 2 * (crowding - usual) / (crowding + usual + 1e-300)
                yield np.append(shortfalls, excess), lead > self._length / 4

    def _taking_part(self, frames: Ints) -> Ints:
        """The rows of each frame, and the first of everyone who arrives in the run from it."""
        tracks = self._motion.tracks
        firsts = np.sort(np.unique(tracks.individual_of_row, return_index=True)[1])
        ends = np.append(tracks.frame_starts, len(tracks))[frames + 1]
        groups = []
        for first, end in zip(tracks.frame_starts[frames], ends, strict=True):
            later = firsts[np.searchsorted(firsts, end) :]
            later = later[tracks.trial.codes[later] == tracks.trial.codes[first]]
            later = later[tracks.time[later] <= tracks.time[first] + self._length]
            groups.append(np.append(np.arange(first, end), later))
        size = max(map(len, groups))
        return np.stack(
            [np.pad(rows, (0, size - len(rows)), constant_values=-1) for rows in groups]
        )

    def _crowding(self, cloud: Cloud) -> float:
        """The mean number of others within about the usual spacing, counted softly."""
        pairs = self._field.pair_finder(cloud)(cloud, first_members(cloud, cloud.size))
        squares = pairs.dx.square().sum(0) / self._field.config.scales.nearest_distance**2
        return float(
            ((-squares).exp() * (pairs.weights > 0)).sum(-1)[cloud.present].mean().nan_to_num()
        )

    def _pace(self, cloud: Cloud) -> tuple[Floats, Floats]:
        """Each group's mean speed along the route, over the usual speed; and its size."""
        config, there = self._field.config, cloud.present
        there = there if (driven := driven_in(config, cloud)) is None else there & ~driven
        route = input_vectors(config, cloud)[-1].movedim(0, -1)
        along = (route * cloud.states[..., config.dimension :]).sum(-1).where(there, 0.0)
        sizes = there.sum(1).cpu().numpy()
        return along.sum(1).cpu().numpy() / sizes.clip(1) / config.scales.speed, sizes
