"""Tracks of different trials, which may lie in different arenas, as one."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from swarmfield.data.tracks import Tracks, coded
from swarmfield.geometry import ARENA, Arenas


def joined(pieces: Sequence[Tracks]) -> Tracks:
    """The pieces share their labels' categories, and come in the order of their trials."""
    first, sizes = pieces[0], [len(piece) for piece in pieces]
    fields: dict[str, Any] = {}
    for name in ("time", "positions", "input_row"):
        fields[name] = np.concatenate([getattr(piece, name) for piece in pieces])
    for name in ("trial", "id", "kind"):
        if (labels := getattr(first, name)) is not None:
            codes = np.concatenate([getattr(piece, name).codes for piece in pieces])
            fields[name] = coded(codes, labels.categories)
    for name in ("missing", "repeated", "clashing"):
        fields[name] = sum(getattr(piece, name) for piece in pieces)
    if any(piece.velocities is not None for piece in pieces):
        fields["velocities"] = np.concatenate(
            [p.positions * np.nan if p.velocities is None else p.velocities for p in pieces]
        )
    # Each clock starts at 2 or later, so no step leads from one piece into the next.
    starts = np.cumsum([0, *(piece.tick[-1] for piece in pieces[:-1])])
    fields["tick"] = np.concatenate([piece.tick for piece in pieces]) + np.repeat(starts, sizes)
    spaces = list(dict.fromkeys(piece.space for piece in pieces))
    if len(spaces) > 1:
        numbers = np.array([spaces.index(piece.space) for piece in pieces], np.int64)
        fields |= {"space": Arenas(tuple(spaces)), "columns": {ARENA: np.repeat(numbers, sizes)}}
    return replace(first, **fields)
