"""Tracks that were each sampled by a clock of their own, put on one."""

from dataclasses import replace

import numpy as np
import pandas as pd

from swarmfield.arrays import place_in_run, run_starts
from swarmfield.data.assembly import Observations, assemble
from swarmfield.data.clock import REGULAR_GAP
from swarmfield.data.tracks import Tracks
from swarmfield.errors import InputError
from swarmfield.notes import counted, note

_MOST_ROWS = 50_000_000
_SLOWEST = 10  # times the group's interval; a track that is sparser still is all gaps
_FEWEST_INTERVALS = 3  # for a track to have a usual one of its own


def resampled(tracks: Tracks, interval: float) -> Tracks:
    """Each track at the multiples of `interval`, on straight lines between its fixes.

    Further columns keep their last value, since a switch or a label has no values in between.
    """
    order = np.lexsort((tracks.id.codes, tracks.trial.codes))
    order = order[tracks.id.codes[order] >= 0]
    if not tracks.has_times or not len(order):
        raise InputError(f"{tracks.source} needs ids and times to be resampled. Drop `resample`.")
    time, individual = tracks.time[order], tracks.individual_of_row[order]
    ahead = np.where(np.roll(run_starts(individual), -1), np.nan, np.roll(time, -1) - time)
    own = pd.Series(ahead).groupby(individual)
    usual = own.transform("median").where(own.transform("count") >= _FEWEST_INTERVALS)
    typical = float(pd.Series(ahead).median())
    usual = usual.fillna(typical).clip(upper=_SLOWEST * typical)
    bridged = ahead <= REGULAR_GAP * np.fmax(usual.to_numpy(), interval)

    # Each fix answers for the new times from its own until the next one's.
    ticks = time / interval
    slack = 1e-9 + 4 * np.spacing(np.abs(ticks))
    first = np.ceil(ticks - slack)
    counts = np.where(bridged, np.roll(first, -1) - first, first <= ticks + slack)
    if not 0 < counts.sum() <= _MOST_ROWS:
        raise InputError(
            f"{tracks.source}: `resample={interval:g}` would give {counts.sum():,.0f} rows, and "
            f"the limit is {_MOST_ROWS:,}. Give about the usual time between fixes, {typical:.3g}."
        )
    counts = counts.astype(np.int64)
    fix = np.repeat(np.arange(len(order)), counts)
    new_time = (first[fix] + place_in_run(run_starts(fix))) * interval
    share = np.where(bridged[fix], (new_time - time[fix]) / ahead[fix], 0.0).clip(0)[:, None]
    before, after = order[fix], order[fix + (share[:, 0] > 0)]
    step = tracks.space.displacement(tracks.positions[before], tracks.positions[after])
    given = tracks.velocities
    rows = Observations(
        tracks.source,
        tracks.positions[before] + share * step,
        time=new_time,
        trial=tracks.trial[before] if tracks.has_trials else None,
        id=tracks.id[before],
        velocities=None if given is None else (1 - share) * given[before] + share * given[after],
        kind=None if tracks.kind is None else tracks.kind[before],
        units=tracks.units,
        origins=tracks.origins,
        columns={name: values[before] for name, values in tracks.columns.items()},
        coordinates=tracks.coordinates,
        spare=tracks.spare,
    )
    gaps = int((np.isfinite(ahead) & ~bridged).sum())
    words = f"{tracks.source}: resampled every {interval:g}, leaving {counted(gaps, 'gap')} open."
    if nameless := len(tracks) - len(order):
        words += f" Left out {counted(nameless, 'row')} with no id."
    if REGULAR_GAP * interval < typical:
        words += (
            f" The fixes are about {typical:.3g} apart, so most steps now lie on straight lines, "
            "and forecasts will score better than they should. Raise `resample`."
        )
    note(words)
    counted_before = {name: getattr(tracks, name) for name in ("missing", "repeated", "clashing")}
    new = assemble(rows, tracks.space)
    return replace(new, input_row=tracks.input_row[before][new.input_row], **counted_before)
