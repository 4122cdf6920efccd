"""Kinds as a field knows them: by their names, numbered in the field's order."""

from dataclasses import replace

import numpy as np
import pandas as pd

from swarmfield.arrays import Ints
from swarmfield.data.tracks import Labels, Tracks, coded
from swarmfield.errors import InputError


def kinds_in(tracks: Tracks) -> tuple[str, ...]:
    """The names of the kinds that have rows, if there are several."""
    used = () if tracks.kind is None else tracks.kind.remove_unused_categories().categories
    return tuple(map(str, used)) if len(used) > 1 else ()


def kind_labels(codes: Ints, names: tuple[str, ...]) -> Labels:
    """Names that are all whole numbers become numbers again, as in a table."""
    whole = all(n.removeprefix("-").isdecimal() and str(int(n)) == n and len(n) < 18 for n in names)
    return coded(codes, [int(name) for name in names] if whole else list(names))


def with_kinds(tracks: Tracks, names: tuple[str, ...]) -> Tracks:
    """The tracks with each kind numbered by its place in `names`. With no names, as they are."""
    if not names:
        return tracks
    known = f"The law differs between the kinds {', '.join(map(repr, names))}"
    if tracks.kind is None:
        raise InputError(f"{tracks.source} has no kind column. {known}, so add one.")
    numbers = pd.Index(names).get_indexer(tracks.kind.categories.astype(str))
    codes = np.append(numbers, -1)[tracks.kind.codes]
    if (codes < 0).any():
        row = int(np.argmax(codes < 0))
        kind = "no kind" if tracks.kind.codes[row] < 0 else f"the kind '{tracks.kind[row]}'"
        raise InputError(
            f"{tracks.source}: id '{tracks.id[row]}' has {kind} at time {tracks.time[row]:.12g}. "
            f"{known}. Give every row one of them."
        )
    return replace(tracks, kind=kind_labels(codes, names))
