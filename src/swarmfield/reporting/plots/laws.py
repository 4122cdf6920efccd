"""Plots of a law: what `probe` measured of it."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import AsinhNorm, Normalize

from swarmfield.analysis.probing import Probes
from swarmfield.errors import InputError, require_choice
from swarmfield.reporting.plots.axes import (
    DIVERGING,
    GREY,
    NO_DATA,
    as_typed,
    begun,
    labelled,
    line_style,
)

# Shares of the whole effect of a typical pair.
_ABSENT = 0.01  # below it an effect is drawn flat, or noise would be magnified into a pattern
_WEAK = 0.1  # below it the plot says how weak the curve is
_PEAKED = 4  # a map's largest size over its upper quartile, above which the colours are compressed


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
    heading, and it is grey where the recording has too few pairs. For a model with members, a dot
    marks each cell whose 95% interval includes zero.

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
    heading. Grey and dots mean what they do in `turning`.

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
    scale, largest = table.scale.max(), table[["lower", "upper"]].abs().max().max()
    if largest < _ABSENT * scale:
        ax.update_datalim([(0, -_WEAK * scale), (0, _WEAK * scale)])
    if largest < _WEAK * scale:
        share = f"at most {max(largest / scale, _ABSENT):.0%} of a typical pair's whole effect"
        ax.set_title(share, loc="right", fontsize="small", color=GREY)
    keys = [table.get("level", table.kind * 0), table.kind, table.neighbour_kind]
    pairs = [
        each for each in table.groupby(keys, sort="level" not in table) if each[1].value.count()
    ]
    for index, ((level, own, other), rows) in enumerate(pairs):
        words = filter(None, [level, own and f"{own}, feeling {other}"])
        style, name = line_style(index), as_typed(": ".join(map(str, words)))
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
    if pairs and any(pairs[0][0]):
        # A long legend would cover the curves.
        below: dict[str, Any] = {"loc": "upper center", "bbox_to_anchor": (0.45, -0.22), "ncols": 2}
        ax.legend(frameon=False, fontsize="small", **below if 3 < len(pairs) <= 10 else {})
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
    whole = _rows(probes.curves, "attraction").scale.max()
    norm, ticks = _colour_scale(table.value.dropna().abs(), whole)
    colours = colormaps[DIVERGING].with_extremes(bad=NO_DATA)
    image = ax.pcolormesh(grid.columns, grid.index, grid, cmap=colours, norm=norm)
    image.set_edgecolor("face")  # or a vector file shows seams between the cells
    key = ax.figure.colorbar(image, ax=ax, label=labelled(label, probes.units, 1, -2))
    if ticks:
        key.set_ticks(ticks, labels=[f"{each:g}".replace("-", "\N{MINUS SIGN}") for each in ticks])
        key.minorticks_off()
    if probes.has_intervals:
        unsure = table[(table.lower <= 0) & (table.upper >= 0)]
        ax.plot(unsure.side, unsure.ahead, ".", color=GREY, markersize=1.5)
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


def _colour_scale(sizes: "pd.Series[float]", whole: float) -> tuple[Normalize, list[float]]:
    """It holds every cell. Where a few are far the strongest, it is logarithmic beyond the rest."""
    limit, usual = float(sizes.max()), float(sizes.quantile(0.75))
    if not limit > _ABSENT * whole:
        limit = usual = _WEAK * whole or 1.0
    if limit <= _PEAKED * usual:
        return Normalize(-limit, limit), []
    usual = max(usual, limit / 100)
    rounded = np.outer(10 ** (np.floor(np.log10(usual)) + np.arange(-1, 4)), [1, 3]).ravel()
    ticks = rounded[(rounded > usual / 2) & (rounded <= limit)]
    return AsinhNorm(usual, -limit, limit), [*-ticks[::-1], 0.0, *ticks]
