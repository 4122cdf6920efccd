"""Individuals as a law with codes knows them: by trial and id, numbered in the law's order."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from swarmfield.arrays import Ints
from swarmfield.data.tracks import INDIVIDUAL, Tracks
from swarmfield.errors import InputError

MOST_INDIVIDUALS = 50_000

Individual = tuple[str, str]


def individuals_in(tracks: Tracks) -> tuple[Individual, ...]:
    """In the order of their trials and ids."""
    named = np.flatnonzero(tracks.id.codes >= 0)
    rows = named[np.unique(tracks.individual_of_row[named], return_index=True)[1]]
    if len(rows) > MOST_INDIVIDUALS:
        raise InputError(
            f"{tracks.source} has {len(rows):,} individuals, counting each trial's apart. Keep at "
            f"most {MOST_INDIVIDUALS:,}, or drop `individuals`."
        )
    return tuple(zip(*_labels(tracks, rows), strict=True))


def with_individuals(tracks: Tracks, known: Sequence[Individual]) -> Tracks:
    """With a column of each row's place among the `known`, which is -1 for anyone else."""
    if not known:
        return tracks
    _, rows, individual = np.unique(
        tracks.individual_of_row, return_index=True, return_inverse=True
    )
    labels = _labels(tracks, rows)
    numbers = pd.MultiIndex.from_tuples(known).get_indexer(pd.MultiIndex.from_arrays(labels))
    return replace(tracks, columns={**tracks.columns, INDIVIDUAL: numbers[individual]})


def _labels(tracks: Tracks, rows: Ints) -> list[list[str]]:
    """Through the codes, since whole numbers beside a missing id would turn into floats."""
    return [
        np.append(each.categories.astype(str), "")[each.codes[rows]].tolist()
        for each in (tracks.trial, tracks.id)
    ]
