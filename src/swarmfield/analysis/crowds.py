"""A crowd's measures: the flow through a line, the density and speed in an area, and travel times.

They are PedPy's N-t curve, classic density, mean speed and passing time, except that a crossing is
timed between two frames, and is never inferred across a gap or a jump in a track.
"""

import os
from functools import cached_property

import numpy as np
import pandas as pd

from swarmfield.analysis.kinematics import Kinematics
from swarmfield.analysis.lines_and_areas import Area, Line, placed_area, placed_line
from swarmfield.arrays import Flags, Floats, Ints, run_starts
from swarmfield.data import Tracks
from swarmfield.errors import InputError
from swarmfield.notes import counted, note

_STEADY = (0.1, 0.9)  # the shares of people between which the flow is taken


class Steps:
    """Each person's moves from one sighting to the next, sorted by person and then by time."""

    def __init__(self, motion: Kinematics) -> None:
        tracks, segments = motion.tracks, motion.segments
        order = np.argsort(tracks.individual_of_row, kind="stable")
        order = order[tracks.id.codes[order] >= 0]
        follows = np.flatnonzero(~run_starts(tracks.individual_of_row[order]))
        self.first: Ints = order[follows - 1]  # rows of the tracks
        self.last: Ints = order[follows]
        self.person = tracks.individual_of_row[self.last]
        self.starts = tracks.positions[self.first]
        self.vectors = tracks.space.displacement(self.starts, tracks.positions[self.last])
        seen = segments.before > 0
        seen[np.setdiff1d(segments.cuts["bounces"], segments.cuts["jumps"])] = True  # they are real
        self.seen: Flags = seen[self.last]  # neither a gap nor a jump
        self._time = tracks.time

    def times(self, steps: Ints, shares: Floats) -> Floats:
        began = self._time[self.first[steps]]
        return np.asarray(began + shares * (self._time[self.last[steps]] - began))


class Crowd:
    """The tables behind `Statistics`, which describes them. Its arguments are checked at once."""

    def __init__(
        self,
        motion: Kinematics,
        line: str | None = None,
        start_line: str | None = None,
        area: str | os.PathLike[str] | None = None,
    ) -> None:
        self.motion, self.tracks = motion, motion.tracks
        if start_line is not None and line is None:
            raise InputError("`start_line` is where a journey begins. Give `line`, where it ends.")
        if line is not None or area is not None:
            require_people(self.tracks, "`area`" if line is None else "`line`")
        self._lines = {
            keyword: placed_line(keyword, text, self.tracks)
            for keyword, text in (("line", line), ("start_line", start_line))
            if text is not None
        }
        self._area = None if area is None else placed_area(area, self.tracks)

    @property
    def placed(self) -> bool:
        return bool(self._lines) or self._area is not None

    @cached_property
    def crossings(self) -> pd.DataFrame:
        if "line" not in self._lines:
            raise InputError("Crossings are counted at a line. Give `line` to `statistics`.")
        first = self._at_line.drop_duplicates("person")
        table = self._named(first.row.to_numpy(), time=first.time.to_numpy())
        table["count"] = table.groupby("trial", sort=False).cumcount() + 1
        table["direction"] = first.direction.to_numpy()[table.index]
        return table.reset_index(drop=True)

    @cached_property
    def densities(self) -> pd.DataFrame:
        if self._area is None:
            raise InputError("Density is measured in an area. Give `area` to `statistics`.")
        tracks = self.tracks
        people = np.add.reduceat(self._inside, tracks.frame_starts, dtype=np.int64)
        columns = {
            "trial": np.asarray(tracks.trial[tracks.frame_starts]),
            "time": tracks.frame_times,
            "people": people,
            "density": people / self._area.size,
            "speed": self.motion.means(np.where(self._inside, self.speeds, np.nan)),
        }
        return pd.DataFrame(columns)

    @cached_property
    def travel_times(self) -> pd.DataFrame:
        if "start_line" in self._lines:
            (rows, start, end), way = self._between_lines(), "from `start_line` to `line`"
        elif self._area is not None:
            (rows, start, end), way = self._through(self._area), "into `area` and out again"
        else:
            raise InputError(
                "A travel time needs a start and an end. Give `start_line` and `line`, or `area`, "
                "to `statistics`."
            )
        self._note_absence(rows, f"goes {way}", "travel time")
        table = self._named(rows, start=start, end=end, travel_time=end - start)
        return table.reset_index(drop=True)

    @cached_property
    def trials(self) -> pd.DataFrame:
        if not self.placed:
            raise InputError(
                "A crowd is measured at a place. Give `line` or `area` to `statistics`."
            )
        trials = np.asarray(self.tracks.trial[self.tracks.frame_starts[self.tracks.last_frames()]])
        table = pd.DataFrame(index=pd.Index(trials, name="trial"))
        if self._lines:
            times = self.crossings.groupby("trial").time
            table["crossed"] = times.size().reindex(trials, fill_value=0)
            early, late = (times.quantile(share) for share in _STEADY)
            people = (_STEADY[1] - _STEADY[0]) * (times.size() - 1)
            table["flow"] = people / (late - early).where(late > early)
            if lone := int((table.flow.isna() & (table.crossed > 0)).sum()):
                note(
                    f"{self.tracks.source}: in {counted(lone, 'trial')} all who cross `line` do so "
                    "at one moment, so the flow there is NaN. It needs a stream of people."
                )
        if "start_line" in self._lines or self._area is not None:
            table["travel_time"] = self.travel_times.groupby("trial").travel_time.median()
        if self._area is not None:
            # How long a recording runs on after the last person has left must not matter.
            occupied = self.densities[self.densities.people > 0]
            table = table.join(occupied.groupby("trial")[["density", "speed"]].mean())
        return table.reset_index()

    @cached_property
    def speeds(self) -> Floats:
        """Of each row, from `span` frames before it to as many after, within its segment."""
        segments, time, rows = self.motion.segments, self.tracks.time, np.arange(len(self.tracks))
        first, last = (segments.along(rows, way * self.motion.span) for way in (-1, 1))
        moved = np.linalg.norm(segments.path[last] - segments.path[first], axis=1)
        return np.asarray(moved / np.where(first == last, np.nan, time[last] - time[first]))

    @property
    def spacings(self) -> Floats:
        """The distance to the nearest other person, for each row in the area if there is one."""
        nearest = self.motion.nearest[0]
        return nearest if self._area is None else nearest[self._inside]

    @cached_property
    def _steps(self) -> Steps:
        return Steps(self.motion)

    @cached_property
    def _inside(self) -> Flags:
        assert self._area is not None
        inside = self._area.contains(self.tracks.positions)
        self._note_absence(np.flatnonzero(inside), "is in `area`", "speed")
        return inside

    @cached_property
    def _at_line(self) -> pd.DataFrame:
        found = self._passes("line", self._lines["line"])
        self._note_absence(found.row.to_numpy(), "crosses `line`", "flow")
        return found

    def _passes(self, keyword: str, line: Line) -> pd.DataFrame:
        """Every crossing that was seen, by person and then by time."""
        steps = self._steps
        shares, sides = line.crossed(steps.starts, steps.vectors)
        over = np.isfinite(shares)
        found = np.flatnonzero(over & steps.seen)
        if missed := len(np.setdiff1d(steps.person[over], steps.person[found])):
            note(
                f"{self.tracks.source}: left out {counted(missed, 'track')} that passed "
                f"`{keyword}` only in a gap or a jump. Move the line to where tracking is better."
            )
        columns = {
            "person": steps.person[found],
            "row": steps.last[found],
            "time": steps.times(found, shares[found]),
            "direction": sides[found].astype(np.int64),
        }
        return pd.DataFrame(columns)

    def _between_lines(self) -> tuple[Ints, Floats, Floats]:
        """From each person's first crossing of the start to their next of the line."""
        starts = self._passes("start_line", self._lines["start_line"]).drop_duplicates("person")
        pairs = self._at_line.merge(starts, on="person", suffixes=("", "_started"))
        pairs = pairs[pairs.time > pairs.time_started].drop_duplicates("person")
        return pairs.row.to_numpy(), pairs.time_started.to_numpy(), pairs.time.to_numpy()

    def _through(self, area: Area) -> tuple[Ints, Floats, Floats]:
        """Each person's longest stay, if both its ends were seen. A sway makes a shorter one."""
        steps = self._steps
        was, now = self._inside[steps.first], self._inside[steps.last]
        begins = ~was | run_starts(steps.person)
        touching = np.flatnonzero(was | now)
        opens = begins[touching]
        first, last = touching[opens], touching[np.roll(opens, -1)]

        def at_edge(chosen: Ints, otherwise: float) -> Floats:
            shares = area.edge_met(steps.starts[chosen], steps.vectors[chosen])
            return steps.times(chosen, np.where(was[chosen] == now[chosen], otherwise, shares))

        start, end = at_edge(first, 0.0), at_edge(last, 1.0)
        order = np.lexsort((start - end, steps.person[first]))
        longest = order[run_starts(steps.person[first][order])]
        whole = ~was[first] & steps.seen[first] & ~now[last] & steps.seen[last]
        kept = longest[whole[longest]]
        return steps.last[last[kept]], start[kept], end[kept]

    def _named(self, rows: Ints, **columns: Floats) -> pd.DataFrame:
        """With the trial and the id of these rows, sorted by trial and by the first column."""
        trial = self.tracks.trial[rows]
        names = {"trial": np.asarray(trial), "id": np.asarray(self.tracks.id[rows])}
        order = np.lexsort((next(iter(columns.values())), trial.codes))
        return pd.DataFrame(names | columns).iloc[order].copy()

    def _note_absence(self, rows: Ints, does: str, measure: str) -> None:
        tracks = self.tracks
        if empty := tracks.trial_count - len(np.unique(tracks.trial.codes[rows])):
            where = f" in {empty:,} of {tracks.trial_count:,} trials" * (tracks.trial_count > 1)
            note(
                f"{tracks.source}: nobody {does}{where}, so the {measure} is NaN. "
                "Check that the place is given in the file's own coordinates."
            )


def compare_crowds(recorded: Crowd, simulated: Crowd, close: float | None = None) -> pd.DataFrame:
    """A row for each `quantity`, with its mean over the trials of `recording` and `simulation`.

    `close_share` is the share of observations, in the area if there is one, that are nearer than
    `close_distance` to another person. By default that is half the recording's median spacing.
    """
    if close is None:
        close = float(pd.Series(recorded.spacings).dropna().median()) / 2
    columns = {}
    for name, crowd in (("recording", recorded), ("simulation", simulated)):
        means = crowd.trials.drop(columns="trial").mean() if crowd.placed else pd.Series()
        means["close_share"] = pd.Series(crowd.spacings < close).mean()
        means["close_distance"] = close
        columns[name] = means
    return pd.DataFrame(columns, dtype=float).rename_axis("quantity").reset_index()


def require_people(tracks: Tracks, keyword: str) -> None:
    if tracks.dimension != 2 or tracks.space.curved:
        found = f"on {tracks.space}" if tracks.space.curved else f"{tracks.dimension}-D"
        raise InputError(
            f"{keyword} measures a crowd on a flat floor, but {tracks.source} is {found}. "
            "Give tracks with x and y alone."
        )
    if (tracks.id.codes < 0).all():
        raise InputError(
            f"{keyword} follows people from frame to frame, but {tracks.source} has no ids. "
            "Give tracks with an id column."
        )
