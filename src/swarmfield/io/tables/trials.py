"""Trials that a table does not call so: its videos, wells and the like, and a forecast's draws."""

from dataclasses import replace

import numpy as np
import pandas as pd

from swarmfield.arrays import Flags
from swarmfield.data import Labels, Observations, coded
from swarmfield.io.formats import ReadOptions
from swarmfield.io.tables.cells import Cells, Table
from swarmfield.io.tables.clocks import stamps
from swarmfield.io.tables.headings import SAMPLE, name_and_unit
from swarmfield.notes import note

_VIDEO = r"(?i).*\.(avi|mp4|mov|mkv|mts|tiff?|nd2|czi)"


def separated(
    rows: Observations, table: Table, index: int, columns: dict[str, int], options: ReadOptions
) -> Observations | None:
    """With a trial for each video, or the like, unless they are parts of one running clock."""
    parts, heading = table.cells(index).labels(), table.headings[index]
    if (parts.value_counts() == 1).all():  # it may be typed only where it changes
        parts = pd.Categorical(pd.Series(parts).ffill())
    if len(parts.categories) < 2 or parts.isna()[rows.seen].any():
        return None
    if (time := stamps(rows, table, columns, options)) is None:
        return None
    trial = 0 if rows.trial is None else rows.trial.codes
    ids = -1 if rows.id is None else rows.id.codes
    keys = pd.DataFrame({"trial": trial, "part": parts.codes, "id": ids, "time": time})[rows.seen]
    spans = keys.groupby(["trial", "part"]).time.agg(["min", "max"]).sort_values(["trial", "min"])
    overlap = (spans["min"] <= spans["max"].groupby("trial").shift()).any()
    tracks = keys.groupby(["trial", "part", "id"]).ngroups
    clash = keys[keys.id >= 0].drop_duplicates().duplicated(["trial", "id", "time"]).any()
    if not overlap or (len(keys) < 1.5 * tracks and not clash):  # which a counter of rows has
        return None
    # Within stated trials it may be an animal's home, and a file may be an animal's own.
    videos = parts.categories.astype(str).str.fullmatch(_VIDEO).all()
    own_file = "file" in name_and_unit(heading)[0] and tracks == len(spans) and not videos
    if not clash and (rows.trial is not None or (own_file and "video" not in heading.lower())):
        note(
            f"{rows.source}: rows that differ in {heading!r} are taken to be together. If they "
            f"were recorded apart, pass `columns='trial={heading}'`."
        )
        return None
    undone = "" if clash else " If they were together, pass `columns='trial='`."
    note(f"{rows.source}: each value of {heading!r} is read as a trial of its own.{undone}")
    return replace(rows, trial=_within(rows.trial, parts, rows.seen))


def _within(trials: Labels | None, parts: Labels, seen: Flags) -> Labels:
    """Each part of each trial as a trial, named as the runs of a simulation are."""
    if trials is None:
        return parts
    pairs = pd.DataFrame({"trial": trials.codes, "part": parts.codes})[seen].groupby(
        ["trial", "part"]
    )
    codes = np.full(len(parts), -1)
    codes[seen] = pairs.ngroup()
    names = [f"{trials.categories[t]}/{parts.categories[n]}" for t, n in pairs.size().index]
    return coded(codes, names)


def with_draws(rows: Observations, sample: Cells) -> Observations:
    """Each draw of a forecast as a trial of its own.

    The column may mean something else, so it counts only where most ids and times are repeated,
    once for each of its values.
    """
    if rows.time is None or rows.id is None:
        return rows
    trial = np.zeros(len(rows.time), np.int64) if rows.trial is None else rows.trial.codes
    keys = pd.DataFrame({"trial": trial, "time": rows.time, "id": rows.id.codes})[rows.seen]
    if keys.empty or (keys.id < 0).any() or keys.duplicated(keep=False).mean() <= 0.5:
        return rows
    draws = sample.labels()
    repeats, keys = keys.value_counts().max(), keys.assign(draw=draws.codes[rows.seen])
    if (keys.draw < 0).any() or keys.draw.nunique() > repeats or keys.duplicated().any():
        return rows
    note(f"{rows.source}: each value of the column {SAMPLE!r} is read as a trial of its own.")
    return replace(rows, trial=_within(rows.trial, draws, rows.seen))
