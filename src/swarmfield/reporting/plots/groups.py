"""A group's statistics, for one set of tracks or for several on the same axes."""

from collections.abc import Mapping
from typing import Any, cast

import pandas as pd
from matplotlib.axes import Axes

from swarmfield.analysis.statistics import Statistics, statistics
from swarmfield.errors import InputError, require_choice
from swarmfield.io.reading import Recording
from swarmfield.reporting.plots.axes import as_typed, begun, labelled, line_style

# The table that each is in, its label, and the powers of length and time in its unit.
QUANTITIES = {
    "polarisation": ("frames", "polarisation", 0, 0),
    "rotation": ("frames", "rotation, anticlockwise", 0, 0),
    "speed": ("frames", "mean speed", 1, -1),
    "nearest_distance": ("frames", "nearest neighbour", 1, 0),
    "radius": ("frames", "group radius", 1, 0),
    "particles": ("frames", "particles", 0, 0),
    "pair_correlation": ("distances", "pair correlation", 0, 0),
    "velocity_correlation": ("distances", "velocity correlation", 0, 0),
    "squared_displacement": ("lags", "mean squared displacement", 2, 0),
    "velocity_autocorrelation": ("lags", "velocity autocorrelation", 0, 0),
}
_ACROSS = {"frames": ("time", 0, 1), "distances": ("distance", 1, 0), "lags": ("lag", 0, 1)}
_RANGES = {"polarisation": (0, 1.03), "rotation": (-1.03, 1.03)}
_MOST_TRIALS = 30

Group = Statistics | Recording


def statistic(groups: Group | Mapping[str, Group], quantity: str, ax: Axes | None = None) -> Axes:
    """Plot one of a group's statistics, with a line for each trial.

    Args:
        groups: A recording in any form that `sf.read` takes, or the result of `sf.statistics`.
            To compare several, give a dictionary of them by name.
        quantity: "polarisation", "rotation", "speed", "nearest_distance", "radius" and "particles"
            are drawn against time, "pair_correlation" and "velocity_correlation" against distance,
            and "squared_displacement" and "velocity_autocorrelation" against the lag.
        ax: The axes to draw on. By default, those of a new figure.

    Returns:
        The axes. `numbers` gives the table that they show.

    Examples:
        >>> import swarmfield as sf
        >>> laws = ["cucker-smale", "dorsogna"]
        >>> runs = {law: sf.simulate(law, until=1, every=0.5, particles=8) for law in laws}
        >>> ax = sf.plots.statistic(runs, "polarisation")
        >>> sf.plots.numbers(ax).group.unique().tolist()
        ['cucker-smale', 'dorsogna']
    """
    require_choice("`quantity`", quantity, QUANTITIES)
    # An xarray dataset is a mapping too, but it is one recording.
    several = isinstance(groups, Mapping) and not hasattr(groups, "dims")
    named = cast(Mapping[str, Group], groups if several else {"": groups})
    found = {n: g if isinstance(g, Statistics) else statistics(g) for n, g in named.items()}
    if not found:
        raise InputError("There is no group to plot. Give some tracks.")
    units = next(iter(found.values())).tracks.units
    for each in found.values():
        if conflict := units.conflict(each.tracks.units):
            raise InputError(f"One group measures {conflict}. Convert them to one unit.")
    source, label, *powers = QUANTITIES[quantity]
    across, *across_powers = _ACROSS[source]
    tables = {
        name: getattr(each, source).filter(["trial", across, quantity])
        for name, each in found.items()
    }
    ax = begun(ax, pd.concat(tables, names=["group"]).reset_index(level=0))
    for index, (name, table) in enumerate(tables.items()):
        trials = table.groupby("trial", sort=False) if "trial" in table else [(None, table)]
        faint: dict[str, Any] = {"alpha": 0.5, "linewidth": 0.8} if len(trials) > 1 else {}
        for number, (_, rows) in enumerate(list(trials)[:_MOST_TRIALS]):
            shown = None if number else as_typed(name)
            ax.plot(rows[across], rows[quantity], label=shown, **line_style(index) | faint)
    ax.set(xlabel=labelled(across, units, *across_powers), ylabel=labelled(label, units, *powers))
    if quantity == "squared_displacement" and any((t[quantity] > 0).any() for t in tables.values()):
        ax.set(xscale="log", yscale="log")
    elif quantity in _RANGES:
        ax.set_ylim(*_RANGES[quantity])
    elif source == "frames" or quantity == "pair_correlation":
        ax.set_ylim(0, 1.05 * ax.get_ylim()[1])
    if several:
        ax.legend(frameon=False)
    return ax
