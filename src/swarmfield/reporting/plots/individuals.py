"""The picture of who follows whom."""

import pandas as pd
from matplotlib.axes import Axes

from swarmfield.errors import InputError
from swarmfield.reporting.plots.axes import GREY, NO_DATA, SERIES, as_typed, begun, legend_above

_MOST_NAMED = 40  # in a larger group, names and arrows would hide each other
_MARKERS = "osD^vP<>"


def following(table: pd.DataFrame, ax: Axes | None = None, trial: object = None) -> Axes:
    """Plot one trial's individuals by influence and susceptibility, with who follows whom.

    An arrow leads from each individual to the one that moves it most, and a ring marks a leader.
    The grey bars are 95% intervals. A group of over 40 is drawn as dots alone.

    Args:
        table: The result of `sf.individuals`.
        ax: The axes to draw on. By default, those of a new figure.
        trial: The trial to draw. By default, the first.

    Returns:
        The axes. `numbers` gives the table that they show.

    Examples:
        >>> import swarmfield as sf
        >>> runs = sf.simulate("cucker-smale", until=3, every=0.05, particles=4, runs=2)
        >>> model = sf.fit(runs, individuals=True, steps=5, symmetry="galilean", quiet=True)
        >>> sf.plots.following(sf.individuals(model, runs, quiet=True)).get_ylabel()
        'susceptibility (median = 1)'
    """
    measured = table.dropna(subset="influence")
    chosen = str(measured.trial.iloc[0] if trial is None and len(measured) else trial)
    if (rows := measured[measured.trial.astype(str) == chosen]).empty:
        raise InputError(f"The table has nobody measured in a trial '{chosen}'. Give another.")
    ax, few = begun(ax, rows), len(rows) <= _MOST_NAMED
    for index, (kind, own) in enumerate(rows.groupby("kind", observed=True)):
        colour, marker = SERIES[index % len(SERIES)], _MARKERS[index % len(_MARKERS)]
        label = as_typed(f"kind {kind}" if str(kind).isdecimal() else kind)
        ax.scatter(
            own.influence,
            own.susceptibility,
            28 if few else 6,
            colour,
            marker=marker,
            label=label,
            zorder=3,
        )
    if few:
        _annotate(ax, rows)
    ax.update_datalim([(0.75, 0.75), (1.25, 1.25)])  # or a group that is all alike looks varied
    ax.autoscale_view()
    ax.set(xlabel="influence (median = 1)", ylabel="susceptibility (median = 1)")
    if table.trial.nunique() > 1:
        ax.set_xlabel(as_typed(f"{ax.get_xlabel()}, in trial {chosen}"))
    if rows.kind.nunique() > 1:
        legend_above(ax)
    return ax


def _annotate(ax: Axes, rows: pd.DataFrame) -> None:
    ax.hlines(rows.susceptibility, rows.influence_low, rows.influence_high, NO_DATA, lw=0.6)
    ax.vlines(rows.influence, rows.susceptibility_low, rows.susceptibility_high, NO_DATA, lw=0.6)
    leaders = rows[rows.leader]
    ax.scatter(leaders.influence, leaders.susceptibility, 130, "none", edgecolors="black", zorder=4)
    places = dict(zip(rows.id, zip(rows.influence, rows.susceptibility, strict=True), strict=True))
    arrow = {"arrowstyle": "-|>", "color": GREY, "lw": 0.7, "shrinkA": 3, "shrinkB": 6}
    for name, followed in zip(rows.id, rows.follows, strict=True):
        ax.annotate(
            as_typed(name), places[name], (4, 4), textcoords="offset points", size="x-small"
        )
        if pd.notna(followed) and followed in places:
            ax.annotate("", places[followed], places[name], arrowprops=arrow)
