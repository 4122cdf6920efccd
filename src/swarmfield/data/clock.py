"""Frames and gaps in a trial's clock."""

import numpy as np

from swarmfield.arrays import Floats, Ints, run_starts

# How many local intervals make a gap. A regular clock shows one dropped frame; an uneven one,
# such as a solver's own steps, only a long silence.
REGULAR_GAP = 1.6
_UNEVEN_GAP = 10.0


def count_ticks(trial: Ints, time: Floats) -> Ints:
    """Number the frames of rows sorted by trial and time, skipping one at gaps and new trials."""
    new_trial = run_starts(trial)
    # 0.1 + 0.2 and 0.3 are one instant.
    later = np.diff(time, prepend=time[:1]) > 4 * np.spacing(np.abs(time))
    starts = np.flatnonzero(new_trial | later)
    clocks = np.split(time[starts], np.flatnonzero(new_trial[starts])[1:])
    advance = np.zeros(len(time), dtype=np.int64)
    advance[starts] = np.concatenate([_advances(clock) for clock in clocks])
    return np.cumsum(advance)


def _advances(clock: Floats) -> Ints:
    advance = np.ones(len(clock), dtype=np.int64)
    advance[0] = 2
    intervals = np.diff(clock)
    if len(intervals) >= 3:
        regular = np.mean(np.abs(intervals / np.median(intervals) - 1) < 0.1) > 0.5
        windows = np.lib.stride_tricks.sliding_window_view(np.pad(intervals, 5, "reflect"), 11)
        local = np.median(windows, axis=1)
        advance[1:] += intervals > local * (REGULAR_GAP if regular else _UNEVEN_GAP)
    return advance


def unrounded(time: Floats, frame: Floats) -> Floats:
    """Rebuild from its frame numbers a steady clock that was saved with too few decimals.

    Any other clock comes back as it is.
    """
    numbers, first = np.unique(frame, return_index=True)
    stamps = time[first]
    exact = [n for n in range(7) if np.array_equal(stamps.round(n), stamps)]
    if len(numbers) < 4 or not exact or np.abs([numbers, stamps]).max() > 2**53:
        return time
    if (np.diff(stamps) < 0).any():  # rounding never turns a clock back
        return time
    unit = 10.0 ** -exact[0]
    elapsed = numbers - numbers[0]
    fitted, offset = np.polyfit(elapsed, stamps - stamps[0], 1)
    if fitted <= 0 or np.abs(offset + fitted * elapsed - (stamps - stamps[0])).max() < unit / 100:
        return time
    whole_rate = 1 / max(round(1 / fitted), 1)
    for start, interval, slack in ((0.0, whole_rate, 0.501), (offset, fitted, 0.6)):
        rebuilt: Floats = stamps[0] + start + interval * (frame - numbers[0])
        if np.abs(rebuilt - time).max() <= slack * unit:
            return rebuilt
    return time
