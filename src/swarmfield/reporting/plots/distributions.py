"""A recorded distribution, over the band of those in several long runs."""

import numpy as np
from matplotlib.axes import Axes

from swarmfield.analysis.challenges import Challenges, realism_of
from swarmfield.analysis.distributions import AUTOCORRELATION
from swarmfield.arrays import Floats
from swarmfield.errors import InputError, require_choice
from swarmfield.reporting.plots.axes import (
    GREY,
    VERMILION,
    as_typed,
    begun,
    duration,
    labelled,
    legend_above,
    line_style,
)

# The name of each in a sentence, and the powers of length and time in its unit; None for an angle.
COMPARED: dict[str, tuple[str, tuple[int, int] | None]] = {
    "speed": ("speed", (1, -1)),
    "turning_angle": ("turning angle", None),
    "speed_change": ("change of speed", (1, -1)),
    "nearest_distance": ("spacing", (1, 0)),
    "neighbour_angle": ("angle to the neighbour's heading", None),
    "polarisation": ("polarisation", (0, 0)),
    "rotation": ("rotation", (0, 0)),
    "radius": ("group radius", (1, 0)),
    AUTOCORRELATION: ("velocity autocorrelation", (0, 0)),
}
_ON_AN_AXIS = {"nearest_distance": "nearest-neighbour distance", "rotation": "rotation, unsigned"}
_PEAKED = 30  # the highest density over the median one


def distribution(
    challenges: Challenges, quantity: str, ax: Axes | None = None, *, kind: object = None
) -> Axes:
    """Plot the recorded distribution of a quantity over those of several long simulations.

    The dashed line is the mean of the runs, and the band is their range.

    Args:
        challenges: The result of `sf.challenge`.
        quantity: "speed", "turning_angle", "speed_change", "nearest_distance", "neighbour_angle",
            "polarisation", "rotation" or "radius". "velocity_autocorrelation" is drawn against the
            lag.
        ax: The axes to draw on. By default, those of a new figure.
        kind: Draw only the particles of this kind. By default the whole group is drawn.

    Returns:
        The axes. `numbers` gives the table that they show.

    Examples:
        >>> import swarmfield as sf
        >>> run = sf.simulate("cucker-smale", until=2, every=0.1, particles=8)
        >>> ax = sf.plots.distribution(sf.challenge("cucker-smale", run), "speed")
        >>> sf.plots.numbers(ax).columns.tolist()
        ['speed', 'recording', 'simulation', 'lower', 'upper']
    """
    require_choice("`quantity`", quantity, COMPARED)
    realism, units = realism_of(challenges), challenges.tracks.units
    curves = realism.curves
    if kind is not None:
        if not (kinds := [each for each in curves.kind.unique() if each]):
            raise InputError("This recording has no kinds, or too many to compare. Drop `kind`.")
        require_choice("`kind`", str(kind), kinds)
    curves = curves[curves.kind == ("" if kind is None else str(kind))]
    require_choice("For this recording, `quantity`", quantity, list(curves.quantity.unique()))
    table = curves[curves.quantity == quantity].drop(columns=["quantity", "kind"])
    at, across = table["at"].to_numpy(), "lag" if quantity == AUTOCORRELATION else quantity
    ax = begun(ax, table.rename(columns={"at": across}))
    runs = f"{realism.runs} simulations" if realism.runs > 1 else "simulation"
    if quantity != AUTOCORRELATION:  # each bin is drawn over its whole width
        at = np.add.outer(at, np.array([-0.5, 0.5]) * (at[1] - at[0])).ravel()
        table = table.loc[table.index.repeat(2)]
    ax.plot(at, table.recording, label="recording", **line_style(0))
    # Dashes go on top, so that both lines show where they agree.
    ax.plot(at, table.simulation, label=runs, color=VERMILION, linewidth=1.2, linestyle=(0, (3, 2)))
    ax.fill_between(at, table.lower, table.upper, color=VERMILION, alpha=0.22, lw=0)

    name, powers = COMPARED[quantity]
    name = _ON_AN_AXIS.get(quantity, name)
    if quantity in ("turning_angle", "speed_change"):
        name += f" in {duration(realism.interval, units)}"
    if quantity == AUTOCORRELATION:
        ax.axhline(0, color=GREY, linewidth=0.6)
        ax.set(xlabel=labelled("lag", units, time=1), ylabel=name, xlim=(0, None))
    else:
        label = as_typed(f"{name} (°)") if powers is None else labelled(name, units, *powers)
        ax.set(xlabel=label, ylabel="probability density")
        _scale_density(ax, table.recording.to_numpy())
    if kind is not None:
        ax.set_title(as_typed(kind), fontsize="medium", pad=20)
    legend_above(ax)
    return ax


def _scale_density(ax: Axes, recorded: Floats) -> None:
    """Logarithmic for a peak with a long tail, in which a departure could not otherwise be seen."""
    if recorded.max() > _PEAKED * np.median(recorded) > 0:
        ax.set_yscale("log")
        ax.set_ylim(bottom=recorded[recorded > 0].min() / 2)
    else:
        ax.set_ylim(bottom=0)
        ax.ticklabel_format(axis="y", scilimits=(-3, 4), useMathText=True)
