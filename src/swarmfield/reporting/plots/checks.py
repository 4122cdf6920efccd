"""What `challenge` found."""

from matplotlib.axes import Axes

from swarmfield.analysis.challenges import Challenges
from swarmfield.reporting.plots.axes import begun, labelled
from swarmfield.reporting.plots.palette import GREY, SERIES, line_style


def forecast_error(challenges: Challenges, ax: Axes | None = None) -> Axes:
    """The mean squared error of forecasts by how far ahead they reach, beside the baselines."""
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
    """With the true neighbours, and with those of another time, where it should be 0 or less."""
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
