"""Clouds on the sphere in three dimensions, and what steers them."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.animation import PillowWriter
from matplotlib.axes import Axes
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure

from swarmfield.arrays import Floats
from swarmfield.reporting.plots.palette import GREY, SERIES
from swarmfield.reporting.plots.view import oblique

_ERRORS = {
    "w1": "largest W1",
    "field_error": "field, on particles",
    "sphere_field_error": "field, whole sphere",
}


def draw_on_sphere(axes: Axes, points: Floats, colour: str, title: str) -> None:
    """Seen from afar. Points on the far side are pale."""
    angles = np.linspace(0, 2 * np.pi, 121)
    circle = np.column_stack([np.cos(angles), np.sin(angles)])
    axes.plot(*circle.T, color=GREY, lw=0.8)
    for height in (-0.5, 0.0, 0.5, 0.87):
        ring = oblique() @ np.vstack([circle.T * np.sqrt(1 - height**2), 0 * angles + height])
        axes.plot(*np.where(ring[2] > 0, ring[:2], np.nan), color=GREY, lw=0.4, alpha=0.6)
    across, up, depth = oblique() @ points.T
    size = float(np.clip(1500 / len(points), 3, 25))
    pale = 0.7 + 0.3 * np.array([to_rgb(colour)])  # opaque, or a cluster would add up to solid
    axes.scatter(across[depth <= 0], up[depth <= 0], s=size, color=pale, lw=0)
    axes.scatter(across[depth > 0], up[depth > 0], s=size, color=colour, lw=0)
    axes.set(aspect="equal", xlim=(-1.05, 1.05), ylim=(-1.05, 1.05))
    axes.set_title(title, fontsize="medium")
    axes.set_axis_off()


def draw_clustering(table: pd.DataFrame, clouds: Mapping[str, Floats], title: str) -> Figure:
    """The table has `beta`, `time`, `pairs_together`, `clusters` and `relative_energy`."""
    figure = Figure(figsize=(13, 7), layout="constrained")
    figure.suptitle(title)
    top, bottom = figure.subfigures(2, 1, squeeze=False)[:, 0]
    for axes, (name, points) in zip(top.subplots(1, len(clouds)), clouds.items(), strict=True):
        draw_on_sphere(axes, points, SERIES[0], name)
    together, clusters, energy = bottom.subplots(1, 3)
    grid = table.pivot_table("pairs_together", "beta", "time")
    image = together.pcolormesh(grid.columns, grid.index, grid, vmin=0, vmax=1)
    bottom.colorbar(image, ax=together, label="share of pairs in one cluster")
    together.set(xlabel="time", ylabel="β")
    betas = [beta for beta in (1, 2, 4, 6, 9) if beta in grid.index]
    for beta, colour in zip(betas, SERIES, strict=False):
        rows = table[table.beta == beta]
        clusters.semilogy(rows.time, rows.clusters, color=colour, label=f"β = {beta:g}")
        energy.plot(rows.time, rows.relative_energy, color=colour)
    clusters.set(xlabel="time", ylabel="clusters")
    clusters.legend(frameon=False)
    energy.set(xlabel="time", ylabel="energy over that of one cluster", ylim=(0, 1.05))
    return figure


def draw_steering(
    errors: pd.DataFrame, times: Floats, flows: Mapping[str, Floats], controls: Mapping[str, Floats]
) -> Figure:
    """`errors` has a row for doing nothing, then one for each number of pieces."""
    figure = Figure(figsize=(13, 9), layout="constrained")
    top, bottom = figure.subfigures(2, 1, squeeze=False, height_ratios=[1.6, 1])[:, 0]
    frames = np.linspace(0, len(times) - 1, 5).round().astype(int)
    rows = top.subplots(len(flows), len(frames))
    for row, colour, (name, flow) in zip(rows, SERIES, flows.items(), strict=False):
        for axes, frame in zip(row, frames, strict=True):
            draw_on_sphere(axes, flow[frame], colour, f"{name}, t = {times[frame]:g}")

    axes, *others = bottom.subplots(1, 4, width_ratios=[1.3, 1, 1, 1])
    steered = errors.iloc[1:]
    for colour, (column, label) in zip(SERIES, _ERRORS.items(), strict=False):
        axes.loglog(steered.pieces, steered[column], "o-", color=colour, label=label)
        axes.axhline(errors[column].iloc[0], color=colour, ls=":", lw=1)
    axes.set(xlabel="pieces", ylabel="error (dotted: doing nothing)")
    axes.set_xticks(steered.pieces, steered.pieces)
    axes.set_xticks([], minor=True)
    axes.legend(frameon=False, fontsize="small", loc="lower left")
    for axes, name in zip(others, "WVb", strict=True):
        entries = controls[name].reshape(len(controls[name]), -1).T
        edges, limit = np.arange(len(entries) + 1) + 0.5, np.abs(entries).max()
        image = axes.pcolormesh(
            controls["times"], edges, entries, cmap="RdBu_r", vmin=-limit, vmax=limit
        )
        axes.set(xlabel="time", ylabel=f"entry of {name}", yticks=[1, len(entries)])
        bottom.colorbar(image, ax=axes)
    return figure


def animate_flows(times: Floats, flows: Mapping[str, Floats], path: Path) -> None:
    """A GIF of the flows side by side, each (times, particles, 3)."""
    figure = Figure(figsize=(3.6 * len(flows), 3.8))
    figure.subplots_adjust(0, 0, 1, 0.9, 0, 0)
    panels, writer = figure.subplots(1, len(flows), squeeze=False)[0], PillowWriter(fps=10)
    with writer.saving(figure, path, dpi=90):
        for frame, time in enumerate(times):
            for axes, colour, (name, flow) in zip(panels, SERIES, flows.items(), strict=False):
                axes.clear()
                draw_on_sphere(axes, flow[frame], colour, f"{name}, t = {time:.2f}")
            writer.grab_frame()
