"""A crowd's measures, for a recording beside its simulations."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from swarmfield.analysis.lines_and_areas import placed_area, placed_line
from swarmfield.analysis.statistics import Statistics
from swarmfield.arrays import fixed_sample, spread_evenly
from swarmfield.errors import InputError, require_choice
from swarmfield.reporting.plots.axes import (
    GREY,
    as_typed,
    begun,
    labelled,
    legend_above,
    line_style,
)
from swarmfield.reporting.plots.scenes import View

# The table that each is in, and the columns that are drawn across and up.
MEASURES = {
    "count": ("crossings", "time", "count"),
    "density": ("densities", "time", "density"),
    "travel_time": ("travel_times", "travel_time", "share"),
    "speed": ("densities", "density", "speed"),
}
# The label of each column, and the powers of length and time in its unit.
_LABELS = {
    "time": ("time", 0, 1),
    "count": ("people past the line", 0, 0),
    "density": ("density", -2, 0),
    "travel_time": ("travel time", 0, 1),
    "share": ("share of people within that time", 0, 0),
    "speed": ("mean speed", 1, -1),
}
_MOST_TRIALS, _MOST_DOTS = 30, 1500
_MOST_PATHS, _POINTS_IN_PATH = 25, 60


def crowd(
    groups: Statistics | Mapping[str, Statistics], quantity: str, ax: Axes | None = None
) -> Axes:
    """Plot one of a crowd's measures, such as that of a recording beside that of a simulation.

    Args:
        groups: The result of `sf.statistics` with a `line` or an `area`. To compare several, give a
            dictionary of them by name.
        quantity: "count" is the number of people past the line, and "density" the density in the
            area, both against time with a curve for each trial. "travel_time" is the cumulative
            distribution of travel times. "speed" is speed against density, the fundamental diagram,
            with dots for frames and a curve through the mean at each density.
        ax: The axes to draw on. By default, those of a new figure.

    Returns:
        The axes. `numbers` gives the table that they show.

    Examples:
        >>> import numpy as np
        >>> import swarmfield as sf
        >>> queue = np.array([[[t - 2.0 * i, 0] for i in range(3)] for t in range(8)])
        >>> walks = {"recorded": queue, "simulated": 2 * queue}
        >>> found = {name: sf.statistics(walks[name], line="1,-1,1,1") for name in walks}
        >>> sf.plots.numbers(sf.plots.crowd(found, "count")).time.tolist()
        [1.0, 3.0, 5.0, 0.5, 2.5, 4.5]
    """
    require_choice("`quantity`", quantity, MEASURES)
    named = groups if isinstance(groups, Mapping) else {"": groups}
    if not named or not all(isinstance(each, Statistics) for each in named.values()):
        raise InputError("`groups` must hold results of `statistics`, with a `line` or an `area`.")
    units = next(iter(named.values())).tracks.units
    for each in named.values():
        if conflict := units.conflict(each.tracks.units):
            raise InputError(f"One group measures {conflict}. Convert them to one unit.")
    _, across, up = MEASURES[quantity]
    tables = {name: _table(each, quantity) for name, each in named.items()}
    ax = begun(ax, pd.concat(tables, names=["group"]).reset_index(level=0))
    for index, (name, table) in enumerate(tables.items()):
        ax.plot([], [], label=as_typed(name), **line_style(index))  # named even if nobody came
        _draw(ax, table, quantity, line_style(index))
    for axis, column in ((ax.xaxis, across), (ax.yaxis, up)):
        label, length, time = _LABELS[column]
        axis.set_label_text(labelled(label, units, length, time))
    ax.set_ylim(bottom=0)
    if across != "time":
        ax.set_xlim(left=0)
    ax.ticklabel_format(scilimits=(-3, 5), useMathText=True)  # densities in cm or pixels are tiny
    if isinstance(groups, Mapping):
        legend_above(ax)
    return ax


def draw_floor(groups: Mapping[str, Statistics], ax: Axes | None = None) -> Axes:
    """Some paths from the first trial of each group, and the places where they are measured."""
    first = next(iter(groups.values()))
    tracks, view = first.tracks, View.of(first.tracks)
    paths = {name: _some_paths(each) for name, each in groups.items()}
    ax = begun(ax, pd.concat(paths, names=["group"]).reset_index(level=0))
    for index, (name, table) in enumerate(paths.items()):
        colour = line_style(index)["color"]
        ax.plot([], [], color=colour, label=as_typed(name))
        for _, path in table.groupby("id", observed=True):
            points = path[["x", "y"]].to_numpy()
            steps = np.diff(points, axis=0)
            wraps = ~np.isclose(steps, view.space.displacement(points[:-1], points[1:])).all(axis=1)
            points = np.insert(points, np.flatnonzero(wraps) + 1, np.nan, axis=0)
            ax.plot(*points.T, color=colour, linewidth=0.5, alpha=0.5)
    for wall in view.outlines():
        ax.plot(*wall.T, color=GREY, linewidth=0.8)
    view.draw_exits(ax)
    for edge in placed_area(first.area, tracks).shape.outlines() if first.area else ():
        ax.plot(*edge.T, ":", color="black", linewidth=1.0)
    for text, dashes in ((first.line, "-"), (first.start_line, "--")):
        if text is not None:
            line = placed_line("line", text, tracks)
            ax.plot(*(line.middle + np.outer([-1, 1], line.half)).T, dashes, color="black")
    ax.update_datalim(view.limits(view.points(tracks)))
    ax.set(xlabel=view.labels[0], ylabel=view.labels[1])
    ax.set_aspect("equal", adjustable="datalim")
    legend_above(ax)
    return ax


def _some_paths(found: Statistics) -> pd.DataFrame:
    tracks = found.tracks
    own = np.flatnonzero(tracks.trial.codes == tracks.trial.codes[0])
    people = spread_evenly(np.unique(tracks.id.codes[own]), _MOST_PATHS)
    rows = np.concatenate(
        [spread_evenly(own[tracks.id.codes[own] == each], _POINTS_IN_PATH) for each in people]
    )
    x, y = tracks.space.wrapped(tracks.positions[rows]).T
    return pd.DataFrame(
        {"id": np.asarray(tracks.id[rows]), "time": tracks.time[rows], "x": x, "y": y}
    )


def _table(found: Statistics, quantity: str) -> pd.DataFrame:
    source, across, up = MEASURES[quantity]
    table: pd.DataFrame = getattr(found, source)
    if quantity == "travel_time":
        table = table.sort_values(across).assign(share=np.linspace(0, 1, len(table) + 1)[1:])
    return table[["trial", across, up]].dropna(subset=up)


def _draw(ax: Axes, table: pd.DataFrame, quantity: str, style: dict[str, Any]) -> None:
    _, across, up = MEASURES[quantity]
    if quantity == "speed":
        dots = table.iloc[fixed_sample(np.arange(len(table)), _MOST_DOTS)]
        ax.scatter(dots[across], dots[up], s=5, color=style["color"], alpha=0.15, linewidths=0)
        means = table.groupby(across)[up].mean()  # a density is a whole number of people
        ax.plot(means.index, means, **style)
        return
    pooled = quantity == "travel_time"
    curves = [table] if pooled else [rows for _, rows in table.groupby("trial", sort=False)]
    if len(curves) > 1 or quantity == "density":
        style = style | {"linewidth": 0.8, "alpha": 0.5 if len(curves) > 1 else 1.0}
    for rows in curves[:_MOST_TRIALS]:
        x, y = rows[across].to_numpy(), rows[up].to_numpy()
        if quantity != "density" and len(rows):  # a cumulative curve rises from zero
            x, y = np.r_[x[0], x], np.r_[0, y]
        ax.plot(x, y, drawstyle="steps-post", **style)
