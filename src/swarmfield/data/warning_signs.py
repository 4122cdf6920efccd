"""Signs that a recording does not mean what it seems to: each would give plausible wrong results.

They are looked for in the first rows only, unless the user asks for an audit.
"""

import re
from functools import cached_property

import numpy as np
import pandas as pd

from swarmfield.arrays import Flags, Floats, Ints, run_starts
from swarmfield.data.tracks import Tracks
from swarmfield.notes import counted

QUICK_ROWS = 100_000
_FAR = 10.0  # times the usual step
_CANDIDATES = 3
_FRAMES_COMPARED, _ROWS_COMPARED = 40, 500
_CHANCE = 0.05  # that a point lies so much nearer to one of scattered points than to the next
_EXCHANGED = 0.2  # the share of steps
_FEWEST = 5
_LAG = 8  # frames, at least


class WarningSigns:
    def __init__(self, tracks: Tracks, most_rows: int | None = None) -> None:
        self._tracks, rows = tracks, slice(most_rows)
        self._positions, self._tick = tracks.positions[rows], tracks.tick[rows]
        ids, trials = tracks.id.codes[rows], tracks.trial.codes[rows]
        order = np.lexsort((ids, trials))
        self._order = order[ids[order] >= 0]  # track by track
        self._starts = run_starts(trials[self._order], ids[self._order])
        self._before, self._after = self._pairs(1)

    def messages(self) -> dict[str, str]:
        """What was found, by the name of the sign, with the remedy."""
        found = {}
        if self.lost_code is not None:
            code = ",".join(f"{value:.10g}" for value in self.lost_code)
            found["lost code"] = (
                f"({code}) lies far off the tracks, and looks like a code for a lost position. "
                f"If it is, pass `missing='{code}'`."
            )
        if self.unsynchronised:
            found["unsynchronised"] = (
                "the individuals are seldom seen at the same instants, so they have no "
                "neighbours and cannot be followed. Put them on one clock with "
                f"`resample={np.median(self._intervals):.3g}`."
            )
        if self.unlinked:
            found["unlinked"] = (
                "no id is seen twice, so nothing can be followed. If another column names the "
                "tracks, pass `columns='id=NAME'`."
            )
        if self.copies and self.lost_code is None:
            found["coincident"] = (
                f"individuals coincide: another's path is repeated by "
                f"{counted(len(self.copies), 'track')}, starting with id "
                f"'{self._tracks.id[self.copies[0]]}'. If a track was exported more than once, "
                "delete the copies."
            )
        if self.shuffled:
            found["shuffled"] = (
                "the ids behave as if shuffled from frame to frame, so speeds and forces would be "
                "meaningless. Link the positions into tracks first, or learn from snapshots with "
                "`model='weak-form'`."
            )
        elif self.still:
            found["still"] = (
                "nothing moves: positions far apart in time differ no more than successive "
                "ones, as under tracking noise alone. No law can be learned from that."
            )
        return found

    @cached_property
    def lost_code(self) -> list[float] | None:
        """In the file's coordinates: a position that no ordinary step leads to."""
        tracks, positions = self._tracks, self._positions
        if tracks.dimension not in (2, 3):
            return None
        place, count = self._places, np.bincount(self._places)
        longest = np.argsort(self._steps)[-2 * _CANDIDATES :]
        ends = np.concatenate([self._before[longest], self._after[longest]])
        suspects = np.unique([*np.argsort(count)[-_CANDIDATES:], *place[ends]])
        codes = {
            each: tracks.coordinates.to_file(positions[[(place == each).argmax()]])[0].round(9) + 0
            for each in suspects[np.argsort(-count[suspects], kind="stable")]
        }
        usual = [each for each, code in codes.items() if _is_usual_code(code)]
        for each, code in codes.items():
            there, rest = place == each, ~np.isin(place, [each, *usual])
            before, after = self._before, self._after
            leaps = self._steps[(there[before] & rest[after]) | (rest[before] & there[after])]
            recurs = count[each] >= (_FEWEST if len(self._order) else 2)
            # One row is enough for such codes as (0, 0) and (-1, -1). Any other must recur.
            if len(leaps) and (each in usual or (recurs and len(leaps) >= _FEWEST)):
                others = self._lengths(*self._pairs(1, rest))
                moves = others[others > 0]
                found = len(moves) and np.median(leaps) > _FAR * np.quantile(moves, 0.9)
            else:  # a place that is never filled, or rows with no id
                found = each in usual and recurs and _lies_apart(positions[there], positions[rest])
            if found:
                return [float(value) for value in code]
        return None

    @cached_property
    def unlinked(self) -> bool:
        """Whether the ids number the rows of a recording, and not its tracks."""
        tracks = self._tracks
        in_turn = tracks.frame_count > tracks.trial_count and np.ptp(self._tick) > 0
        return bool(in_turn and len(self._order) > 1 and self._starts.all())

    @cached_property
    def unsynchronised(self) -> bool:
        """Whether frames fall between nearly all successive rows of a track, and hold few."""
        skips = self._tick[self._after] - self._tick[self._before] > 1
        if self._starts.sum() < 2 or len(skips) < 2 or skips.mean() <= 0.5:
            return False
        frame = np.cumsum(run_starts(self._tick))
        return bool(np.mean(frame[self._after] - frame[self._before] > 1) > 0.5)

    @cached_property
    def copies(self) -> list[int]:
        """The first row of each track that starts on an earlier one, and nearly always stays so."""
        if not len(self._order) or self._places.max() + 1 == len(self._places):
            return []
        track, firsts = np.cumsum(self._starts) - 1, np.flatnonzero(self._starts)
        spot = (self._tick * len(self._places) + self._places)[self._order]
        earliest = pd.Series(track).groupby(spot).transform("min").to_numpy()
        lengths, stays = np.bincount(track), np.bincount(track, earliest == earliest[firsts][track])
        copied = (earliest[firsts] < track[firsts]) & (stays >= 0.9 * lengths) & (lengths > 1)
        return [int(row) for row in self._order[firsts[copied]]]

    @property
    def mostly_copies(self) -> bool:
        return 0 < int(self._starts.sum()) <= 2 * len(self.copies)

    @cached_property
    def shuffled(self) -> bool:
        """Whether many a row continues another's track, or is no nearer its own past than any."""
        linked = np.flatnonzero(self._tick[self._after] - self._tick[self._before] == 1)
        frames = list(pd.Series(linked).groupby(self._tick[self._after[linked]]).indices.values())
        exchanged: list[bool] = []
        unrelated: list[bool] = []
        for frame in frames[:: len(frames) // _FRAMES_COMPARED + 1]:
            steps = linked[frame]
            past, now = self._positions[self._before[steps]], self._positions[self._after[steps]]
            if len(steps) < 2 or self._tracks.dimension > 3:
                continue
            # A fast group lands on its own trail, so its common step must not explain it either.
            carried = past + self._tracks.space.displacement(past, now).mean(axis=0)
            both = [self._mismatches(each, now) for each in (past, carried)]
            exchanged += list(both[0][0] & both[1][0])
            unrelated += list(both[0][1] & both[1][1]) if len(steps) >= 2 * _FEWEST else []
        # Under a full shuffle, another's past is the nearer nearly half of the time.
        return _often(exchanged, _EXCHANGED) or _often(unrelated, 2 * _EXCHANGED)

    def _mismatches(self, past: Floats, now: Floats) -> tuple[Flags, Flags]:
        """For some rows: whether another's past is clearly the nearest, and a random one nearer."""
        space, margin = self._tracks.space, _CHANCE ** (1 / self._tracks.dimension)
        some = np.arange(len(now))[:: len(now) // _ROWS_COMPARED + 1]
        distance, nearest = map(np.asarray, space.tree(past).query(now[some], 2))
        own, other = (
            np.linalg.norm(space.displacement(each[some], now[some]), axis=1)
            for each in (past, np.random.default_rng(0).permutation(past))
        )
        return (nearest[:, 0] != some) & (distance[:, 0] < margin * distance[:, 1]), other < own

    @cached_property
    def still(self) -> bool:
        lengths = np.diff(np.flatnonzero(self._starts), append=len(self._order))
        if len(self._positions) < len(self._tracks) or not self._steps.any():
            return False  # the rest of the recording may move
        lag = max(_LAG, int(np.median(lengths)) // 2)
        near, far = (self._lengths(*self._pairs(each)) for each in (lag - 1, lag))
        if len(far) < 10 * _FEWEST:
            return False
        # Two lags, since a steady circling may come round in either one.
        spread = max(np.mean(near**2), np.mean(far**2)) / np.mean(self._steps**2)
        return bool(spread < 1.25 and np.median(far) <= 1.25 * np.median(self._steps))

    @cached_property
    def _places(self) -> Ints:
        """A number for each distinct position."""
        hashes = pd.util.hash_pandas_object(pd.DataFrame(self._positions + 0.0), index=False)
        return np.asarray(pd.factorize(hashes)[0])

    @cached_property
    def _steps(self) -> Floats:
        return self._lengths(self._before, self._after)

    @property
    def _intervals(self) -> Floats:
        return self._tracks.time[self._after] - self._tracks.time[self._before]

    def _pairs(self, lag: int, among: Flags | None = None) -> tuple[Ints, Ints]:
        """Rows of one track that are so many rows apart."""
        kept = slice(None) if among is None else among[self._order]
        order, track = self._order[kept], np.cumsum(self._starts)[kept]
        same: Flags = track[lag:] == track[:-lag]
        return order[:-lag][same], order[lag:][same]

    def _lengths(self, before: Ints, after: Ints) -> Floats:
        steps = self._tracks.space.displacement(self._positions[before], self._positions[after])
        return np.asarray(np.linalg.norm(steps, axis=1))


def _is_usual_code(code: Floats) -> bool:
    """Such as (0, 0), (-1, -1) or (9999, 9999)."""
    return bool(code[0] == code[1] and re.fullmatch(r"0|-1|-?9{3,}|-10{2,}", f"{code[0] + 0:.12g}"))


def _lies_apart(code: Floats, others: Floats) -> bool:
    """Whether it is well outside the box round the other points, on every axis of a plane."""
    if len(others) < _FEWEST:
        return False
    low, high = others[:, :2].min(axis=0), others[:, :2].max(axis=0)
    return bool((np.maximum(low - code[0, :2], code[0, :2] - high) > (high - low) / 10).all())


def _often(events: list[bool], share: float) -> bool:
    return sum(events) >= _FEWEST and sum(events) > share * len(events)
