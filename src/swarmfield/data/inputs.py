"""What the outside world does to a group, as columns of its Tracks: inputs and driven kinds."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import pandas as pd

from swarmfield.arrays import Flags, Floats, Ints, rms, run_starts
from swarmfield.data.axes import DIRECTION, PLACE, vector_keys
from swarmfield.data.tracks import CLOCK as CLOCK
from swarmfield.data.tracks import DRIVEN as DRIVEN
from swarmfield.data.tracks import INDIVIDUAL, Tracks
from swarmfield.errors import InputError
from swarmfield.geometry import ARENA, Space
from swarmfield.geometry.routes import reaches_exit
from swarmfield.notes import counted, note

TIME = "time"  # the input that is the recording's clock
MOST_INPUTS = 32

Form = Literal["number", "place", "direction"]
FORMS: tuple[Form, ...] = ("place", "direction", "number")


@dataclass(frozen=True)
class Input:
    """A network sees a number less its `centre`, and any input over its `spread`."""

    name: str
    form: Form | None = None  # None for a law that takes whichever the table has
    centre: float = 0.0
    spread: float = 1.0
    shared: bool = False  # whether all the particles of a frame had one value

    def columns(self, dimension: int) -> list[str]:
        if self.form in ("place", "direction"):
            return vector_keys(self.name, PLACE if self.form == "place" else DIRECTION, dimension)
        return [CLOCK if self.name == TIME else self.name]

    def found_in(self, columns: Collection[str], dimension: int) -> "Input | None":
        """With the form that these columns give it."""
        forms = (replace(self, form=form) for form in FORMS if self.form in (None, form))
        return next((e for e in forms if set(e.columns(dimension)) <= set(columns)), None)

    def values(self, tracks: Tracks) -> Floats:
        """(rows, 1 or d). A place is given as the step to it."""
        values = np.column_stack([tracks.columns[name] for name in self.columns(tracks.dimension)])
        values = values.astype(np.float64)
        return (
            tracks.space.displacement(tracks.positions, values) if self.form == "place" else values
        )


def names_in(listed: str | Sequence[object] | None) -> tuple[str, ...]:
    """From "a,b" or a sequence, without repeats."""
    words = listed.split(",") if isinstance(listed, str) else () if listed is None else listed
    return tuple(dict.fromkeys(filter(None, (str(word).strip() for word in words))))


def with_driven(tracks: Tracks, kinds: Sequence[str]) -> Tracks:
    if not kinds:
        return tracks
    if tracks.kind is None:
        raise InputError(
            f"{tracks.source} has no kind column, so nothing says who is of the driven kind "
            f"'{kinds[0]}'. Add one, or name the individuals with `kinds`."
        )
    driven = np.append(tracks.kind.categories.astype(str).isin(kinds), False)[tracks.kind.codes]
    return replace(tracks, columns={**tracks.columns, DRIVEN: driven})


def without_marks(tracks: Tracks) -> Tracks:
    """Without the columns that say how one particular law sees them."""
    kept = {n: v for n, v in tracks.columns.items() if n not in (DRIVEN, CLOCK, INDIVIDUAL)}
    return replace(tracks, columns=kept) if len(kept) < len(tracks.columns) else tracks


def driven_rows(tracks: Tracks) -> Flags:
    return np.asarray(tracks.columns.get(DRIVEN, np.zeros(len(tracks), dtype=bool)))


def space_at(tracks: Tracks, rows: Ints | slice = slice(None)) -> Space:
    """The space of these rows, where trials have arenas of their own."""
    arenas = tracks.columns.get(ARENA)
    return tracks.space.at(None if arenas is None else arenas[rows])


def input_columns(inputs: Sequence[Input], tracks: Tracks) -> list[str]:
    """Those of them that the tracks have, without the clock."""
    found = (each.found_in(tracks.columns, tracks.dimension) for each in inputs)
    return [c for each in found if each for c in each.columns(tracks.dimension) if c != CLOCK]


def held(tracks: Tracks, columns: Sequence[str]) -> Tracks:
    """An empty cell takes its individual's last value, or else the one value that its frame has."""
    filled = {}
    for name in columns:
        values = pd.Series(tracks.columns[name], dtype=np.float64)
        if (values := values.where(np.isfinite(values))).isna().any():
            earlier = values.groupby(tracks.individual_of_row).ffill()
            frames = values.groupby(tracks.frame_of_row)
            if (frames.nunique() <= 1).all():  # a condition of the whole group
                values = frames.transform("first").groupby(tracks.trial.codes).ffill()
            values = values.fillna(earlier.where(tracks.id.codes >= 0))
        filled[name] = values.to_numpy()
    return replace(tracks, columns={**tracks.columns, **filled}) if filled else tracks


def require_values(tracks: Tracks, columns: Sequence[str], remedy: str = "Fill it in") -> None:
    """A driven particle needs none, since no law moves it."""
    for name in columns:
        if len(empty := np.flatnonzero(np.isnan(tracks.columns[name]) & ~driven_rows(tracks))):
            row = empty[0]
            trial = f" of trial '{tracks.trial[row]}'" if tracks.has_trials else ""
            raise InputError(
                f"{tracks.source}: id '{tracks.id[row]}'{trial} has no value of the input "
                f"{name!r} at time {tracks.time[row]:.12g} or before. {remedy}."
            )


def measured(name: str, tracks: Tracks) -> Input:
    """The input's form and usual size in a recording that has its columns."""
    found = Input(name).found_in(tracks.columns, tracks.dimension)
    assert found is not None
    values, modelled = found.values(tracks), ~driven_rows(tracks)
    centre = float(values[modelled].mean()) if found.form == "number" else 0.0
    cells = pd.DataFrame({c: tracks.columns[c] for c in found.columns(tracks.dimension)})[modelled]
    if (cells.min() == cells.max()).all() and found.form == "number":
        note(f"The input {name!r} never changes, so the fit cannot tell what it does.")
    frames = cells.groupby(tracks.frame_of_row[modelled])
    shared = bool((frames.min() == frames.max()).all(axis=None))
    spread = rms(values[modelled] - centre)
    spread = spread if spread > 1e-12 * abs(centre) else abs(centre) or 1.0
    return replace(found, centre=centre, spread=spread, shared=shared)


def before_leaving(tracks: Tracks) -> Tracks:
    """Without the rest of each unbroken track from where it reaches an exit, as in a run."""
    if not tracks.space.exits:
        return tracks
    order = np.argsort(tracks.individual_of_row, kind="stable")
    starts = run_starts(tracks.individual_of_row[order], tracks.tick[order] - np.arange(len(order)))
    starts |= tracks.id.codes[order] < 0
    ends = tracks.positions[order]
    began = np.where(starts[:, None], ends, np.roll(ends, 1, axis=0))
    space = space_at(tracks, order)
    out = reaches_exit(space, began, tracks.space.displacement(began, ends))
    gone = pd.Series(out & ~driven_rows(tracks)[order]).groupby(np.cumsum(starts)).cummax()
    if gone.all():
        raise InputError(f"{tracks.source}: every point lies in the `exit`. Give a smaller one.")
    if gone.any():
        note(f"{tracks.source}: left out {counted(int(gone.sum()), 'row')} in or past an exit.")
    return tracks.select(order[~gone.to_numpy()], keep_clock=True)
