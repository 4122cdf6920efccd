"""Plots of what `challenge` found."""

from matplotlib.axes import Axes

from swarmfield.analysis.challenges import Challenges
from swarmfield.reporting.plots.axes import GREY, SERIES, begun, labelled, line_style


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
