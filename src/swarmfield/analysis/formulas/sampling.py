"""The recorded states that a formula is matched on, and those that it is then tested on."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from swarmfield.arrays import Flags, Floats, Ints
from swarmfield.core import Cloud, Field, cut_window, describe, law_of
from swarmfield.core.windows import similar_sizes
from swarmfield.data import Motion, Tracks
from swarmfield.errors import InputError

_FEWEST, _MOST = 20, 8000  # states of one kind
_FEWEST_OF_MANY, _PAIRS = 500, 1_500_000  # a large group is sampled less, down to the first
_SLOTS = 200_000  # particles in one batch of frames
_MOST_SLOTS = 500_000  # in all the frames of a sample
_ONE_IN, _BLOCKS = 4, 12  # so many trials or blocks of time are held out


@dataclass(frozen=True)
class Sample:
    """Some rows of a recording, each within its whole frame."""

    motion: Motion
    rows: Ints
    device: torch.device
    stands_for: int  # how many rows of the recording are of this kind

    def batches(self, field: Field) -> Iterator[tuple[float, Field, Cloud, Tensor, Ints]]:
        """A time, the law, frames, their members to ask about, and each one's place in `rows`.

        The last two are (batch, queries), and the place of padding is -1.
        """
        tracks = self.motion.tracks
        place = np.full(len(tracks) + 1, -1)
        place[self.rows] = np.arange(len(self.rows))
        frames = np.unique(tracks.frame_of_row[self.rows])
        clock = tracks.frame_times[frames] * (not field.autonomous)
        trials = tracks.frame_trials[frames] * (len(field.trials) > 1)
        for alike in similar_sizes(tracks.frame_sizes[frames], clock, trials):
            count = -(-len(alike) * tracks.frame_sizes[frames[alike]].max() // _SLOTS)
            for batch in np.array_split(frames[alike], min(count, len(alike))):
                rows = tracks.frame_rows(batch)
                asked = place[rows] >= 0
                members = np.argsort(~asked, axis=1, kind="stable")[:, : asked.sum(1).max()]
                yield (
                    float(tracks.frame_times[batch[0]]),
                    law_of(field, tracks, rows),
                    cut_window(self.motion, rows, self.device).cloud,
                    torch.as_tensor(members, device=self.device),
                    np.take_along_axis(place[rows], members, axis=1),
                )

    @torch.no_grad()
    def values(self, field: Field) -> Floats:
        values = np.empty((len(self.rows), self.motion.tracks.dimension))
        for t, law, cloud, members, places in self.batches(field):
            found = law.for_members(t, cloud, members).cpu().numpy()
            values[places[places >= 0]] = found[places >= 0]
        return values


def split_samples(
    field: Field, motion: Motion, device: torch.device, rng: np.random.Generator
) -> tuple[dict[int, Sample], dict[int, Sample], str]:
    """For each modelled kind, states to search on and to test on; and what the latter are."""
    tracks, law = motion.tracks, describe(field)
    codes = motion.kinds if law.kinds and motion.kinds is not None else np.zeros(len(tracks))
    kinds = [n for n, name in enumerate(law.kinds) if name not in law.driven] or [0]
    of_kind = {kind: motion.modelled & (codes == kind) for kind in kinds}
    for kind, rows in of_kind.items():
        if rows.sum() < 2 * _FEWEST:
            whose = f" of the kind {law.kinds[kind]!r}" if law.kinds else ""
            raise InputError(
                f"{tracks.source} has {rows.sum()} known states{whose}, and a formula needs "
                f"{2 * _FEWEST}. Give a longer recording, such as the one that the model was "
                "fitted on."
            )
    keys = field.keys_per_query(int(tracks.frame_sizes.max()))
    most = int(np.clip(_PAIRS // max(keys, _felt_at_most(field, tracks)), _FEWEST_OF_MANY, _MOST))

    def sample(rows: Flags, part: Flags) -> Sample:
        found = np.flatnonzero(rows & part)
        frames = rng.permutation(np.unique(tracks.frame_of_row[found]))
        before = np.cumsum(tracks.frame_sizes[frames]) - tracks.frame_sizes[frames]
        found = found[np.isin(tracks.frame_of_row[found], frames[before < _MOST_SLOTS])]
        return Sample(motion, np.sort(rng.permutation(found)[:most]), device, int(rows.sum()))

    for way in _ways_to_hold_out(tracks, rng):
        words, held = way
        sizes = [(rows & part).sum() for rows in of_kind.values() for part in (held, ~held)]
        if min(sizes) >= _FEWEST // 2:
            break
    else:  # a kind is too rare for any of them
        words, held = "held-out states", np.zeros(len(tracks), dtype=bool)
        for rows in of_kind.values():
            held[np.flatnonzero(rows)[::_ONE_IN]] = True
    searched = {kind: sample(rows, ~held) for kind, rows in of_kind.items()}
    return searched, {kind: sample(rows, held) for kind, rows in of_kind.items()}, words


def _felt_at_most(field: Field, tracks: Tracks) -> int:
    return field.neighbours or (1 if field.radius else int(tracks.frame_sizes.max()))


def _ways_to_hold_out(tracks: Tracks, rng: np.random.Generator) -> Iterator[tuple[str, Flags]]:
    """Nearby frames are nearly copies of each other, so whole trials come first."""
    trials, trial = np.unique(tracks.frame_trials, return_inverse=True)
    if len(trials) >= _ONE_IN:
        held = rng.permutation(len(trials)) % _ONE_IN == _ONE_IN - 1
        yield "held-out trials", held[trial][tracks.frame_of_row]
    if tracks.frame_count >= _BLOCKS:
        block = tracks.frame_of_row * _BLOCKS // tracks.frame_count
        yield "held-out blocks of time", block % _ONE_IN == 1
