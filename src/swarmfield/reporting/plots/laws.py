"""Plots of a law: what `probe` measured of it, and what `challenge` found."""

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes

from swarmfield.analysis.challenges import Challenges
from swarmfield.analysis.probing import Probes
from swarmfield.errors import InputError, require_choice
from swarmfield.reporting.plots.axes import (
    DIVERGING,
    GREY,
    NO_DATA,
    SERIES,
    as_typed,
    begun,
    labelled,
    line_style,
)


def attraction(probes: Probes, ax: Axes | None = None) -> Axes:
    """Plot how strongly one neighbour pulls a particle towards itself, against their distance.

    Below zero the neighbour repels. The curve has gaps where the recording has too few pairs.

    Args:
        probes: The result of `sf.probe`.
        ax: The axes to draw on. By default, those of a new figure.

    Returns:
        The axes. `numbers` gives the table that they show.

    Examples:
        >>> import swarmfield as sf
        >>> run = sf.simulate("cucker-smale", until=1, every=0.5, particles=8)
        >>> ax = sf.plots.attraction(sf.probe("cucker-smale", run))
        >>> ax.figure.savefig("attraction.svg")
    """
    return _curves(probes, "attraction", ax, length=1, time=-probes.order)


def alignment(probes: Probes, ax: Axes | None = None) -> Axes:
    """Plot how fast a particle takes on one neighbour's velocity, against their distance.

    Only a law of order 2 has an alignment.

    Args:
        probes: The result of `sf.probe`.
        ax: The axes to draw on. By default, those of a new figure.

    Returns:
        The axes. `numbers` gives the table that they show.

    Examples:
        >>> import swarmfield as sf
        >>> run = sf.simulate("cucker-smale", until=1, every=0.5, particles=8)
        >>> ax = sf.plots.alignment(sf.probe("cucker-smale", run))
        >>> ax.get_ylabel()
        'alignment (1 / time unit)'
    """
    return _curves(probes, "alignment", ax, length=0, time=-1)


def turning(probes: Probes, ax: Axes | None = None, kinds: tuple[str, str] | None = None) -> Axes:
    """Map how much a neighbour turns a particle, by where that neighbour is.

    The particle is at the origin and heads upwards. The colour is the acceleration across its
    heading, and it is grey where the recording has too few pairs.

    Args:
        probes: The result of `sf.probe`.
        ax: The axes to draw on. By default, those of a new figure.
        kinds: The kind of the particle and the kind of its neighbour. It is needed only if the
            law has several kinds.

    Returns:
        The axes. `numbers` gives the table that they show.

    Examples:
        >>> import swarmfield as sf
        >>> run = sf.simulate("cucker-smale", until=1, every=0.5, particles=8)
        >>> ax = sf.plots.turning(sf.probe("cucker-smale", run))
        >>> ax.figure.savefig("turning.svg")
    """
    way = "to the left" if probes.dimension == 2 else "towards it"
    return _map(probes, "turning", f"turning {way}", ax, kinds)


def speeding(probes: Probes, ax: Axes | None = None, kinds: tuple[str, str] | None = None) -> Axes:
    """Map how much a neighbour speeds a particle up, by where that neighbour is.

    The particle is at the origin and heads upwards. The colour is the acceleration along its
    heading, and it is grey where the recording has too few pairs.

    Args:
        probes: The result of `sf.probe`.
        ax: The axes to draw on. By default, those of a new figure.
        kinds: The kind of the particle and the kind of its neighbour. It is needed only if the
            law has several kinds.

    Returns:
        The axes. `numbers` gives the table that they show.

    Examples:
        >>> import swarmfield as sf
        >>> run = sf.simulate("cucker-smale", until=1, every=0.5, particles=8)
        >>> ax = sf.plots.speeding(sf.probe("cucker-smale", run))
        >>> ax.figure.savefig("speeding.svg")
    """
    return _map(probes, "speeding", "speeding up", ax, kinds)


def _rows(table: pd.DataFrame, quantity: str) -> pd.DataFrame:
    rows = table[table.quantity == quantity]
    if rows.empty:
        raise InputError(f"A field of this order and dimension has no {quantity}. Plot attraction.")
    return rows


def _curves(probes: Probes, quantity: str, ax: Axes | None, length: int, time: int) -> Axes:
    table = _rows(probes.curves, quantity)
    ax, known = begun(ax, table), table.distance[table.value.notna()]
    ax.axhline(0, color=GREY, linewidth=0.6)
    least = 0.1 * table.scale.max()  # or a force that is absent would be magnified into a pattern
    ax.update_datalim([(0, -least), (0, least)])
    for index, ((own, other), rows) in enumerate(table.groupby(["kind", "neighbour_kind"])):
        style, name = line_style(index), as_typed(f"{own}, feeling {other}")
        ax.plot(rows.distance, rows.value, marker=".", markersize=4, label=name, **style)
        ax.fill_between(
            rows.distance, rows.lower, rows.upper, color=style["color"], alpha=0.2, lw=0
        )
    if len(known):
        ax.axvspan(0, known.min(), color=NO_DATA, alpha=0.35, lw=0)
    ax.set_xlim(left=0)
    ax.set(
        xlabel=labelled("distance", probes.units, 1),
        ylabel=labelled(quantity, probes.units, length, time),
    )
    if (table.kind != "").any():
        ax.legend(frameon=False, fontsize="small", ncols=1 + table.kind.nunique() // 3)
    return ax


def _map(
    probes: Probes, quantity: str, label: str, ax: Axes | None, kinds: tuple[str, str] | None
) -> Axes:
    table = _rows(probes.maps, quantity)
    pairs = list(dict.fromkeys(zip(table.kind, table.neighbour_kind, strict=True)))
    chosen = pairs[0] if len(pairs) == 1 else kinds and tuple(map(str, kinds))
    require_choice("`kinds`", chosen, pairs)
    table = table[[pair == chosen for pair in zip(table.kind, table.neighbour_kind, strict=True)]]
    ax, grid = begun(ax, table), table.set_index(["ahead", "side"]).value.unstack()
    limit = float(np.nan_to_num(table.value.abs().quantile(0.98))) or 1.0
    colours = colormaps[DIVERGING].with_extremes(bad=NO_DATA)
    image = ax.pcolormesh(grid.columns, grid.index, grid, cmap=colours, vmin=-limit, vmax=limit)
    image.set_edgecolor("face")  # or a vector file shows seams between the cells
    ax.figure.colorbar(image, ax=ax, label=labelled(label, probes.units, 1, -2), extend="both")
    ax.plot(0, 0, "^", color="black", markersize=7, clip_on=False)
    side = "neighbour to the left" if probes.dimension == 2 else "neighbour to the side"
    ax.set(
        xlabel=labelled(side, probes.units, 1),
        ylabel=labelled("neighbour ahead", probes.units, 1),
        aspect="equal",
    )
    ax.xaxis.set_inverted(probes.dimension == 2)  # so that the particle's left is the reader's
    if len(pairs) > 1 and chosen:
        ax.set_title(as_typed("{}, feeling {}".format(*chosen)), fontsize="medium")
    return ax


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
        ['model', 'constant velocity']
    """
    table, units = challenges.horizons, challenges.tracks.units
    ax = begun(ax, table)
    for index, (name, rows) in enumerate(table.groupby("forecast", sort=False)):
        ax.plot(rows.horizon, rows.mse, marker="osD"[index], ms=4, label=name, **line_style(index))
    ax.set(
        xlabel=labelled("horizon", units, time=1), ylabel=labelled("mean squared error", units, 2)
    )
    ax.set_xlim(left=0)
    last = table.mse[table.horizon == table.horizon.max()]
    if table.mse.min() > 0 and last.max() > 20 * last.min():
        ax.set_yscale("log")
    ax.legend(frameon=False)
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
