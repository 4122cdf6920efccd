"""The level of each trial in a column such as a treatment, which may hold text."""

import numpy as np
import pandas as pd

from swarmfield.data import Tracks
from swarmfield.data.spare import Sheet, by_recording
from swarmfield.data.tracks import INTERNAL
from swarmfield.errors import InputError
from swarmfield.io.tables import further
from swarmfield.io.tables.cells import Cells
from swarmfield.io.tables.headings import listed


def levels_of_trials(tracks: Tracks, name: str) -> "pd.Categorical[str]":
    """One for each trial that has rows, in their order. Numbers sort as numbers."""
    rows = pd.DataFrame({"trial": tracks.trial.codes, "level": _texts(tracks, name)})
    trials = np.unique(tracks.frame_trials)
    rows = rows.dropna().drop_duplicates()
    if len(mixed := rows[rows.duplicated("trial", keep=False)]):
        trial = mixed.trial.iloc[0]
        raise InputError(
            f"{tracks.source}: trial '{tracks.trial.categories[trial]}' has several values of "
            f"{name!r} ({listed(list(mixed.level[mixed.trial == trial][:4]))}). A whole trial is "
            "the unit of comparison, so give each recording a trial label of its own."
        )
    levels = rows.set_index("trial").level.reindex(trials)
    if levels.isna().any():
        trial = tracks.trial.categories[levels.index[levels.isna()][0]]
        raise InputError(f"{tracks.source}: trial '{trial}' has no {name!r}. Fill it in.")
    names = pd.Series(sorted(levels.unique(), key=str.casefold))
    if len(alike := names[names.str.casefold().duplicated(keep=False)]):
        raise InputError(
            f"{tracks.source}: {name!r} has the values {listed(list(alike[:2]))}, which differ "
            "only in letter case. Spell them alike, or make them clearly different."
        )
    if (numbers := pd.to_numeric(names, errors="coerce")).notna().all():
        names = names.iloc[np.argsort(numbers, kind="stable")]
    return pd.Categorical(levels, categories=names)


def _texts(tracks: Tracks, name: str) -> "pd.Series[str]":
    """For each row. A study's cell comes before the recording's own column."""
    if name in tracks.columns and tracks.columns[name].ndim == 1:
        return _as_texts(Cells(pd.Series(tracks.columns[name]), lambda row: tracks.source))
    if further.plain(name) in ("kind", "species") and tracks.kind is not None:
        return pd.Series(tracks.kind.rename_categories(str)).astype(object)
    texts, sheets = pd.Series(None, range(len(tracks)), object), []
    found = False
    for file, where, rows in by_recording(tracks.spare, tracks.input_row):
        lines = (rows // file.rows_a_line, np.full(len(rows), file.study_row))
        for sheet, own in zip((file.table, file.study), lines, strict=True):
            if sheet and (column := further.find(sheet, name, tracks, [further.NUMBER])):
                stated = _as_texts(further.cells(sheet, column.indices[0], own)).set_axis(where)
                texts[where], found = stated.fillna(texts[where]), True
            sheets += [sheet] if sheet else []
    if not found:
        raise _missing(tracks, name, sheets)
    return texts


def _as_texts(cells: Cells) -> "pd.Series[str]":
    """A dose is one level however it is written, as 0.5 or 0,50."""
    texts = pd.Series(cells.labels().rename_categories(str)).astype(object)
    try:
        numbers = pd.Series(cells.numbers())
    except InputError:
        return texts
    return numbers.map({each: f"{each:.15g}" for each in numbers.dropna().unique()}).astype(object)


def _missing(tracks: Tracks, name: str, sheets: list[Sheet]) -> InputError:
    spare = [sheet.headings[index].strip() for sheet in sheets for index in sheet.columns]
    names = list(dict.fromkeys([*filter(None, spare), *(set(tracks.columns) - INTERNAL)]))
    held = f"Its further columns are {listed(names)}" if names else "It has no further columns"
    return InputError(
        f"{tracks.source} has no column {name!r} to compare by. {held}. Add one to the table, or "
        "list the recordings in a study that has it."
    )
