"""Encounters: a recorded particle, one neighbour, and the rest of what the particle feels."""

from dataclasses import dataclass

import numpy as np
import torch

from swarmfield.arrays import Flags, Floats, Ints, spread_evenly
from swarmfield.core import Field, cut_window, first_members, law_of
from swarmfield.core.expected import ExpectedTransformer
from swarmfield.data import Motion
from swarmfield.data.inputs import driven_rows
from swarmfield.errors import InputError
from swarmfield.models import model_in
from swarmfield.models.baselines.sequence import SequenceField

_MOST, _FEWEST = 30_000, 1500
_PAIRS = 1_500_000  # in one evaluation of them all
_SLOTS, _LARGEST_IN_RADIUS = 64, 256  # particles in one encounter
_FRAMES, _TIMES = 600, 12  # the latter for a field that has to be asked one frame at a time
_WITH_DRIVEN = 1 / 3  # the share of encounters whose neighbour is driven, where one is felt


@dataclass(frozen=True)
class Encounters:
    """Slot 0 of each cloud is the focal particle, and slot 1 the neighbour."""

    motion: Motion
    rows: Ints  # (encounters, slots), padded with -1

    @classmethod
    def sample(cls, field: Field, motion: Motion, rng: np.random.Generator) -> "Encounters":
        """Under all pairs, near neighbours are drawn more often, since there are few of them."""
        tracks = motion.tracks
        settled = np.add.reduceat(motion.modelled, tracks.frame_starts) > 0
        frames = np.flatnonzero((tracks.frame_sizes > 1) & settled)
        size = int(tracks.frame_sizes.max())
        most_frames = _FRAMES if _steady(field) else _TIMES
        frames = spread_evenly(frames, min(most_frames, 10**7 // size + 1))
        count = _nearest_count(field)
        slots = min(size, count + 1 if count else _LARGEST_IN_RADIUS if field.radius else _SLOTS)
        cost = slots * (field.keys_per_query(slots) if _whole_clouds(field) else 1)
        wanted = int(np.clip(min(_PAIRS / cost, 1e8 / size), _FEWEST, _MOST))
        each = -(-wanted // max(len(frames), 1))
        driven = driven_rows(tracks)
        most_driven = int(np.add.reduceat(driven, tracks.frame_starts, dtype=np.int64).max())
        found = []
        for members in (tracks.frame_rows(np.array([frame]))[0] for frame in frames):
            rows = _in_frame(field, motion, members[~driven[members]], each, slots, rng)
            if most_driven:
                rows = _with_driven(field, motion, rows, members[driven[members]], most_driven, rng)
            found.append(rows[(rows[:, 1] >= 0) & motion.settled[rows[:, 1]]])
        rows = np.concatenate([np.empty((0, slots + most_driven), dtype=np.int64), *found])
        if not len(rows):
            raise InputError(
                f"{tracks.source}: no particle with a known state has a neighbour that it feels, "
                "so there is no interaction to probe. Give a recording of a group."
            )
        return cls(motion, rows[:, : (rows >= 0).sum(axis=1).max()])

    def states(self, slot: int) -> Floats:
        return self.motion.states[self.rows[:, slot]]

    def spacing(self, own: Flags, other: Flags) -> float:
        """The median distance from one of the rows `own` to the nearest of the rows `other`.

        It is measured in some of the sampled frames, and is 0 if they have no such pair.
        """
        tracks = self.motion.tracks
        found: list[Floats] = [np.empty(0)]
        frames = spread_evenly(np.unique(tracks.frame_of_row[self.rows[:, 0]]), _TIMES)
        for padded in tracks.frame_rows(frames):
            rows = padded[padded >= 0]
            if other[rows].any():
                tree = tracks.space.tree(tracks.positions[rows[other[rows]]])
                focal = rows[own[rows]][:_FEWEST]
                two = np.asarray(tree.query(tracks.positions[focal], 2)[0])
                found.append(np.where(other[focal], two[:, 1], two[:, 0]))  # not itself
        nearest = np.concatenate(found)
        return float(np.median(known)) if len(known := nearest[np.isfinite(nearest)]) else 0.0

    @property
    def driven(self) -> Flags:
        """For each slot."""
        return np.asarray(driven_rows(self.motion.tracks)[self.rows] & (self.rows >= 0))

    def shares(self, field: Field) -> Floats:
        """The weight of each slot in what the focal particle feels.

        A driven particle is no part of the group's mean, so its whole effect counts.
        """
        if field.pooling == "sum":
            return np.ones(self.rows.shape)
        present = ((self.rows >= 0) & ~self.driven).sum(axis=1, keepdims=True)
        return np.where(self.driven, 1.0, 1 / (present - bool(_nearest_count(field))).clip(1))

    @torch.no_grad()
    def felt(self, field: Field, device: torch.device, neighbour: Floats | None = None) -> Floats:
        """The field at each focal particle, if need be with another state for its neighbour."""
        tracks, clouds = self.motion.tracks, cut_window(self.motion, self.rows, device).cloud
        if neighbour is not None:
            clouds.states[:, 1] = torch.as_tensor(neighbour)
        frames = tracks.frame_of_row[self.rows[:, 0]] * (not _steady(field))
        values = np.empty((len(clouds), tracks.dimension))
        for frame in np.unique(frames):
            chosen = clouds[torch.as_tensor(frames == frame, device=device)]
            law, t = law_of(field, tracks, self.rows[frames == frame]), tracks.frame_times[frame]
            found = law.for_members(float(t), chosen, first_members(chosen, 1))
            values[frames == frame] = found[:, 0].cpu().numpy()
        return values


def _steady(field: Field) -> bool:
    """Whether one law holds at all times and in all trials."""
    return field.autonomous and len(field.trials) < 2


def _whole_clouds(field: Field) -> bool:
    """Whether one particle's value takes a pass over all of them."""
    model = model_in(field)
    sequence = model is not None and isinstance(model.field, SequenceField)
    return sequence or isinstance(field, ExpectedTransformer)


def _nearest_count(field: Field) -> int | None:
    """A graph network's neighbours are nearest in the whole state, and have their own in turn."""
    return None if _whole_clouds(field) else field.neighbours


def _in_frame(
    field: Field, motion: Motion, rows: Ints, count: int, slots: int, rng: np.random.Generator
) -> Ints:
    """Among these rows of one frame. Slot 1 is empty where no neighbour is felt."""
    x, each = motion.tracks.positions[rows], np.arange(count)
    focal = rng.choice(np.flatnonzero(motion.settled[rows]), count)
    distances = np.linalg.norm(motion.tracks.space.displacement(x[focal, None], x), axis=-1)
    distances[each, focal] = -1
    by_rank = distances.argsort(axis=1)
    felt = (distances < (field.radius or np.inf)).sum(axis=1)
    local = bool(_nearest_count(field) or field.radius)
    felt = np.minimum(felt, slots) if local else felt
    drawn = 1 + (felt - 1) * rng.random(count) ** (1 if felt.max() <= slots else 3)
    priority = np.where(np.arange(len(rows)) < felt[:, None], rng.random(by_rank.shape), np.inf)
    priority[each, drawn.astype(np.int64).clip(max=len(rows) - 1)], priority[:, 0] = -1, -2
    ranks = priority.argsort(axis=1)[:, :slots]
    chosen = np.where(ranks < felt[:, None], rows[np.take_along_axis(by_rank, ranks, 1)], -1)
    return np.pad(chosen, [(0, 0), (0, slots - chosen.shape[1])], constant_values=-1)


def _with_driven(
    field: Field, motion: Motion, rows: Ints, driven: Ints, width: int, rng: np.random.Generator
) -> Ints:
    """With the frame's driven particles, which are felt beside the nearest, and some in slot 1."""
    x, each = motion.tracks.positions, np.arange(len(rows))
    apart = np.linalg.norm(motion.tracks.space.displacement(x[rows[:, :1]], x[driven]), axis=-1)
    felt = np.full((len(rows), width), -1)
    felt[:, : len(driven)] = np.where(apart < (field.radius or np.inf), driven, -1)
    slot = rows.shape[1] + (rng.random(felt.shape) * (felt >= 0)).argmax(axis=1)
    rows = np.hstack([rows, felt])
    chosen = (rows[each, slot] >= 0) & ((rng.random(len(rows)) < _WITH_DRIVEN) | (rows[:, 1] < 0))
    each, slot = each[chosen], slot[chosen]
    rows[each, 1], rows[each, slot] = rows[each, slot], rows[each, 1]
    return np.take_along_axis(rows, np.argsort(rows < 0, axis=1, kind="stable"), axis=1)
