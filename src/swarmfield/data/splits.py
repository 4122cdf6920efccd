"""Training, validation and test parts that share no sample.

Nearby frames are nearly copies of each other, so a split is by whole trials or by long blocks of
time. Each part is Tracks of its own, and no derivative or forecast can reach into another.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from swarmfield.arrays import Ints, run_starts
from swarmfield.data.tracks import Tracks
from swarmfield.geometry.several import arenas_of

_TRAINING, _VALIDATION, _TEST, _BUFFER = range(4)
_PARTS = (_TRAINING, _VALIDATION, _TEST)
_ROUND = ((_TRAINING, 0.35), (_VALIDATION, 0.12), (_TRAINING, 0.35), (_TEST, 0.18))


@dataclass(frozen=True)
class Split:
    training: Tracks
    validation: Tracks
    test: Tracks
    method: str


def candidate_splits(
    tracks: Tracks, horizon: float, seed: int, every_trial: bool = False
) -> Iterator[Split]:
    """Ways to split the tracks, the best first. Short recordings may need a later one.

    Where `every_trial` must be trained on, none is held out whole.
    """
    trial = np.cumsum(run_starts(tracks.frame_trials)) - 1
    if every_trial:
        yield from (_by_time(tracks, trial, buffer) for buffer in (horizon, horizon / 4))
        return
    frames_per_trial = np.bincount(trial)
    # Stubs have little to be scored on, so they only train.
    usual = np.median(frames_per_trial[trial])
    eligible = np.flatnonzero(frames_per_trial >= usual / 4)

    # A trial that is one of few in its arena shows what no other does, and must not be held out.
    plenty = len(eligible) >= max(5, 3 * len(arenas_of(tracks.space)))
    if plenty:
        yield _by_trial(tracks, trial, eligible, seed)
    yield _by_time(tracks, trial, horizon)
    if len(eligible) >= 3 and not plenty:
        yield _by_trial(tracks, trial, eligible, seed)


def _split(tracks: Tracks, part_of_frame: Ints, method: str) -> Split:
    part = part_of_frame[tracks.frame_of_row]
    # Nothing may reach across the frames that went to another part, however few they are.
    training, validation, test = (tracks.select(part == n, keep_clock=True) for n in _PARTS)
    return Split(training, validation, test, method)


def _by_trial(tracks: Tracks, trial: Ints, eligible: Ints, seed: int) -> Split:
    order, frames = np.random.default_rng(seed).permutation(eligible), np.bincount(trial)
    share = np.cumsum(frames[order]) / frames[order].sum()
    tested = int(np.clip(np.abs(share - 0.15).argmin() + 1, 1, len(order) - 2))
    held_out = int(np.clip(np.abs(share - 0.28).argmin() + 1, tested + 1, len(order) - 1))
    part = np.full(len(frames), _TRAINING)
    part[order[:tested]] = _TEST
    part[order[tested:held_out]] = _VALIDATION
    return _split(tracks, part[trial], "whole trials")


def _by_time(tracks: Tracks, trial: Ints, horizon: float) -> Split:
    """Rounds of four blocks; more rounds in a long trial, so that each part sees each regime."""
    parts, shares = map(np.array, zip(*_ROUND, strict=True))
    assigned = []
    for frames in np.split(np.arange(len(trial)), np.flatnonzero(run_starts(trial))[1:]):
        clock, sizes = tracks.frame_times[frames], tracks.frame_sizes[frames]
        # Sparse frames count for less, or the test part of a crowd that leaves would hold only
        # stragglers. Full ones count for no more, so each part keeps half its share of the time.
        weights = np.minimum(sizes, np.median(sizes))
        horizons = (clock[-1] - clock[0]) / horizon if horizon else np.inf
        rounds = int(np.clip(min(horizons / 50, len(clock) / 300), 1, 4))
        phase = (np.cumsum(weights) - weights) * rounds / weights.sum() % 1
        part = parts[np.searchsorted(np.cumsum(shares)[:-1], phase, side="right")]
        held_out = np.concatenate([[-np.inf], clock[part != _TRAINING], [np.inf]])
        following = np.searchsorted(held_out, clock)
        distance = np.minimum(held_out[following] - clock, clock - held_out[following - 1])
        assigned.append(np.where((part == _TRAINING) & (distance <= horizon), _BUFFER, part))
    return _split(tracks, np.concatenate(assigned), "time blocks with a buffer")
