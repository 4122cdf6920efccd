"""A learned rollout drawn beside the true one."""

from collections.abc import Mapping

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from swarmfield.arrays import Floats
from swarmfield.reporting.plots.palette import BLUE, GREY, VERMILION

_MOST_TRAILS = 200


def draw_rollouts(
    times: Floats, true: Floats, learned: Floats, errors: Mapping[str, Floats], title: str
) -> Figure:
    """Positions are (times, particles, 2). `errors` holds the model's curve, then a baseline's."""
    figure = Figure(figsize=(11, 3.9), layout="constrained")
    figure.suptitle(title)
    left, middle = figure.add_subplot(1, 3, 1), figure.add_subplot(1, 3, 2)
    middle.sharex(left)
    middle.sharey(left)
    _draw_trails(left, true, BLUE, "True law")
    _draw_trails(middle, learned, VERMILION, "Learned law")

    right = figure.add_subplot(1, 3, 3, xlabel="time", ylabel="mean position error", title="Error")
    for (label, curve), colour in zip(errors.items(), (VERMILION, GREY), strict=True):
        right.semilogy(times[1:], curve[1:], color=colour, label=label)
    right.legend(frameon=False)
    return figure


def _draw_trails(axes: Axes, positions: Floats, colour: str, title: str) -> None:
    trails = np.moveaxis(positions[:, :_MOST_TRAILS], -1, 0)
    axes.plot(*trails, color=colour, alpha=0.25, linewidth=0.5)
    axes.scatter(positions[0, :, 0], positions[0, :, 1], s=2, color=GREY, label="start", zorder=3)
    axes.scatter(positions[-1, :, 0], positions[-1, :, 1], s=4, color=colour, label="end", zorder=3)
    axes.set(title=title, xlabel="x", ylabel="y", aspect="equal")
    axes.legend(frameon=False, loc="upper left", markerscale=2.5)
