"""Plots of forecasts: a fan of them over the recorded paths, and their errors."""

from dataclasses import asdict
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection

from swarmfield.analysis.challenges import Challenges, fan_at, motion_of
from swarmfield.analysis.fans import Fan
from swarmfield.arrays import Floats
from swarmfield.core import Scores
from swarmfield.data import Tracks, Units, axis_names
from swarmfield.reporting.plots.axes import (
    BLUE,
    GREEN,
    GREY,
    ORANGE,
    PURPLE,
    SERIES,
    VERMILION,
    as_typed,
    begun,
    labelled,
    legend_above,
)
from swarmfield.reporting.plots.scenes import View

# A forecast looks the same in every figure, whichever others are beside it.
_FORECASTS = {
    "model": (BLUE, "-", "o"),
    "without neighbours": (VERMILION, "--", "s"),
    "linear regression": (GREEN, "-.", "D"),
    "mean of the past": (PURPLE, ":", "v"),
    "line through the past": (ORANGE, ":", "P"),
}
_USUAL_BASELINE = (GREY, ":", "^")
# The recording and the law have the colours that they have beside a long run.
_PATHS: dict[str, dict[str, Any]] = {
    "past": {"color": GREY, "linewidth": 1.0, "linestyle": ":"},
    "recorded": {"color": BLUE, "linewidth": 1.8, "zorder": 3},
    "expected": {"color": VERMILION, "linewidth": 1.4, "linestyle": "--", "zorder": 4},
    "draws": {"color": VERMILION, "linewidth": 0.6},
}


def fan(
    challenges: Challenges,
    ax: Axes | None = None,
    *,
    time: float | None = None,
    trial: object = None,
) -> Axes:
    """Draw a fan of forecasts from one recorded moment, over the paths that were then taken.

    The whole group is forecast from its past, as far as the horizon, and up to five particles near
    its middle are drawn. Each has its expected path and, if the law has noise, up to 30 draws.

    Args:
        challenges: The result of `sf.challenge`.
        ax: The axes to draw on. By default, those of a new figure.
        time: The forecasts start at the nearest frame that they can. By default they start about
            halfway through.
        trial: The label of the trial to draw. By default any trial may be drawn.

    Returns:
        The axes. `numbers` gives the table that they show.

    Examples:
        >>> import swarmfield as sf
        >>> run = sf.simulate("cucker-smale", until=2, every=0.1, particles=8)
        >>> ax = sf.plots.fan(sf.challenge("cucker-smale", run), time=1)
        >>> sf.plots.numbers(ax).path.unique().tolist()
        ['past', 'recorded', 'expected']
    """
    return draw_fan(fan_at(challenges, time, trial), motion_of(challenges).tracks, ax)


def draw_fan(found: Fan, tracks: Tracks, ax: Axes | None = None) -> Axes:
    view, began = View.of(tracks, int(found.rows[0])), float(tracks.time[found.rows[0]])
    moved = (found.past[None], found.recorded[None], found.expected[None], found.draws)
    paths = {
        name: (began + (found.past_leads if name == "past" else found.leads), places)
        for name, each in zip(_PATHS, moved, strict=True)
        if len(places := tracks.positions[found.rows, None] + each)
    }
    tables = [_path_table(name, *each, tracks.id[found.rows]) for name, each in paths.items()]
    ax = begun(ax, pd.concat(tables, ignore_index=True))
    for name, (times, places) in paths.items():
        seen = places @ view.basis[:, :2]
        if not view.to_scale:
            seen[..., 1] = times
        lines = LineCollection(list(seen.reshape(-1, len(times), 2)), **_PATHS[name])
        ax.add_collection(lines, autolim=name != "draws")
        ax.plot([], [], label=name, **_PATHS[name])
        if name == "draws":
            lines.set_alpha(min(1.8 / len(seen) ** 0.5, 0.6))
            # One stray draw must not shrink the rest.
            ax.update_datalim(np.quantile(seen[:, :, -1], [0.05, 0.95], axis=0).reshape(-1, 2))
        if name == "recorded":
            ax.plot(*seen[0, :, 0].T, "o", color="black", markersize=3.5, zorder=5)
    ax.autoscale_view()
    if tracks.dimension == 2:  # the walls, where they are in view
        ax.add_collection(LineCollection(view.outlines(), color=GREY, lw=0.8), autolim=False)
        view.draw_exits(ax)
    up = view.labels[1] if view.to_scale else labelled("time", tracks.units, time=1)
    ax.set(xlabel=view.labels[0], ylabel=up)
    ax.set_aspect("equal" if view.to_scale else "auto", adjustable="datalim")
    legend_above(ax)
    return ax


def _path_table(name: str, times: Floats, places: Floats, ids: Any) -> pd.DataFrame:
    """From places (draws, particles, times, d)."""
    draw, particle, time = np.indices(places.shape[:3]).reshape(3, -1)
    labels = {"path": name, "sample": draw, "id": np.asarray(ids)[particle], "time": times[time]}
    axes = zip(axis_names("x", places.shape[3]), places.reshape(len(draw), -1).T, strict=True)
    return pd.DataFrame(labels | dict(axes)).dropna()


def forecast_error(challenges: Challenges, ax: Axes | None = None) -> Axes:
    """Plot the mean squared error of forecasts against how far ahead they reach.

    The baselines are drawn beside the model, and a useful model stays below them.

    Args:
        challenges: The result of `sf.challenge`.
        ax: The axes to draw on. By default, those of a new figure.

    Returns:
        The axes. `numbers` gives the table that they show.

    Examples:
        >>> import swarmfield as sf
        >>> run = sf.simulate("cucker-smale", until=2, every=0.1, particles=8)
        >>> ax = sf.plots.forecast_error(sf.challenge("cucker-smale", run))
        >>> sf.plots.numbers(ax).forecast.unique().tolist()
        ['model', 'constant velocity', 'linear regression']
    """
    table, units = challenges.horizons, challenges.tracks.units
    ax = begun(ax, table)
    for name, rows in table.groupby("forecast", sort=False):
        ax.plot(rows.horizon, rows.mse, **_line(str(name)))
    ax.set(
        xlabel=labelled("horizon", units, time=1), ylabel=labelled("mean squared error", units, 2)
    )
    ax.set_xlim(left=0)
    last = table.mse[table.horizon == table.horizon.max()]
    if table.mse.min() > 0 and last.max() > 20 * last.min():
        ax.set_yscale("log")
    ax.legend(frameon=False, fontsize="small")
    return ax


def social_gain(challenges: Challenges, ax: Axes | None = None) -> Axes:
    """Plot the social gain with the true neighbours and with shuffled ones.

    The social gain is the share of the non-interacting baseline's error that the neighbours remove.
    Shuffled neighbours are taken from another time, so their gain should be zero or less.

    Args:
        challenges: The result of `sf.challenge`, for a fitted model.
        ax: The axes to draw on. By default, those of a new figure.

    Returns:
        The axes. `numbers` gives the table that they show.

    Examples:
        >>> import swarmfield as sf
        >>> runs = sf.simulate("cucker-smale", until=2, every=0.1, particles=6, runs=10)
        >>> model = sf.fit(runs, model="pair-kernel", steps=1, quiet=True)
        >>> ax = sf.plots.social_gain(sf.challenge(model, runs))
        >>> sf.plots.numbers(ax).neighbours.tolist()
        ['true', 'from another time']
    """
    table = challenges.social_gain
    ax = begun(ax, table)
    ax.axhline(0, color=GREY, linewidth=0.6)
    ax.vlines(range(len(table)), table.lower, table.upper, colors=SERIES[: len(table)])
    ax.scatter(range(len(table)), table.social_gain, color=SERIES[: len(table)], zorder=3)
    ax.set_xticks(range(len(table)), table.neighbours)
    ax.set(xlabel="neighbours", ylabel="social gain, with 95% interval", xlim=(-0.6, 1.6))
    if table.lower.min() < -3:
        ax.set_yscale("symlog", linthresh=1)
    return ax


def draw_leads(scores: Scores, units: Units, ax: Axes | None = None) -> Axes:
    """`Scores.by_lead`, as shares of the baseline's error, so that the shortest leads show too."""
    table = pd.DataFrame([asdict(each) for each in scores.by_lead or ()], dtype=float)
    ax, scale = begun(ax, table), table.baseline_mse.where(table.baseline_mse > 0)
    names = {"mse": "model", "linear_mse": "linear regression", "baseline_mse": scores.baseline}
    for column, name in names.items():
        if table[column].notna().any():
            ax.plot(table.lead, table[column] / scale, **_line(name or "baseline"))
    ax.set(xlabel=labelled("lead time", units, time=1), ylabel="squared error / baseline's")
    ax.set(xlim=(0, None), ylim=(0, 1.05 * ax.get_ylim()[1]))
    ax.legend(frameon=False, fontsize="small")
    return ax


def _line(forecast: str) -> dict[str, Any]:
    colour, dashes, marker = _FORECASTS.get(forecast, _USUAL_BASELINE)
    return {"color": colour, "ls": dashes, "marker": marker, "ms": 4, "label": as_typed(forecast)}
