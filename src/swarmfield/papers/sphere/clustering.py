"""Tokens under self-attention gather into clusters, more slowly the larger beta is."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

import swarmfield as sf
from swarmfield.arrays import Floats
from swarmfield.papers.experiment import Result, Setup
from swarmfield.reporting.plots.axes import SERIES
from swarmfield.reporting.plots.scenes import draw_on_sphere

_TOKENS = 64
_TOGETHER = 0.999  # the inner product above which two tokens are one cluster
_SHOWN_BETA = 6.0
# The betas, the starts, and the number of output times.
_SCALES = {
    "quick": ((1.0, 6.0), 2, 7),
    "cpu": (tuple(np.arange(1, 19) / 2), 32, 61),
    "paper": (tuple(np.arange(1, 37) / 4), 256, 121),
}


def clustering(setup: Setup) -> Result:
    betas, starts, outputs = _SCALES[setup.scale]
    times, rng = np.linspace(0.0, 30.0, outputs), np.random.default_rng(setup.seed)
    tokens = rng.normal(size=(starts, _TOKENS, 3))
    tokens /= np.linalg.norm(tokens, axis=-1, keepdims=True)
    tables, shown = [], {}
    for beta in betas:
        law = sf.system("self-attention", beta=beta)
        law.tolerance = 1e-7
        clouds = setup.flow(law, tokens, times)
        products = clouds @ clouds.mT
        near = (products > _TOGETHER).sum(axis=3)
        measured = {
            "pairs_together": (near - 1).mean(axis=(1, 2)) / (_TOKENS - 1),
            "clusters": (1 / near).sum(axis=2).mean(axis=1),
            # The energy is the mean of exp(beta x . y), and a single cluster has exp(beta).
            "relative_energy": [np.exp(beta * (each - 1)).mean() for each in products],
        }
        tables.append(pd.DataFrame({"beta": beta, "time": times, **measured}))
        if beta == _SHOWN_BETA:
            picks = (0, round(outputs / 15 + 0.2), outputs // 3, outputs - 1)
            shown = {f"β = {beta:g}, t = {times[n]:g}": clouds[n, 0] for n in picks}
    table = pd.concat(tables, ignore_index=True)
    figure = _draw_clustering(table, shown, f"{_TOKENS} tokens; means over {starts} uniform starts")
    settings = {"tokens": _TOKENS, "starts": starts, "together_above": _TOGETHER, "betas": betas}
    summary = table[(table.time == times[-1]) & (table.beta % 1 == 0)]
    return Result(figure, table, summary, settings)


def _draw_clustering(table: pd.DataFrame, clouds: Mapping[str, Floats], title: str) -> Figure:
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
