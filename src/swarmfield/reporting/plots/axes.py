"""What every plot shares: colours, axes, the numbers behind it, and labels with units."""

import base64
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

import pandas as pd
from matplotlib.axes import Axes

from swarmfield.data import FRAMES, Units
from swarmfield.errors import InputError
from swarmfield.notes import printable

# Okabe and Ito's colours, which colour-blind readers can tell apart.
BLUE, VERMILION, GREEN, PURPLE, ORANGE = "#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00"
GREY = "#777777"
SERIES = (BLUE, VERMILION, GREEN, PURPLE, ORANGE)
DIVERGING = "PuOr_r"  # also safe; its middle is white, so grey can mean no data
NO_DATA = "#BBBBBB"

_DASHES = ("-", "--", "-.", ":")
_LINE = 34  # characters that fit beside small axes
_DRAWN: WeakKeyDictionary[Axes, pd.DataFrame] = WeakKeyDictionary()


def line_style(index: int) -> dict[str, Any]:
    """Lines differ in their dashes too, for print in grey."""
    return {"color": SERIES[index % len(SERIES)], "linestyle": _DASHES[index % len(_DASHES)]}


def begun(ax: Axes | None, table: pd.DataFrame) -> Axes:
    """The axes to draw `table` on."""
    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.subplots(figsize=(4.6, 3.5), layout="constrained")[1]
    earlier = [_DRAWN[ax]] if ax in _DRAWN and ax.has_data() else []
    _DRAWN[ax] = pd.concat([*earlier, table], ignore_index=True)
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def numbers(ax: Axes) -> pd.DataFrame:
    """Return the table of numbers that a plot shows.

    Args:
        ax: Axes that a function of `sf.plots` has drawn on.

    Returns:
        A copy of the table. If several plots share the axes, it has the rows of them all.

    Examples:
        >>> import swarmfield as sf
        >>> run = sf.simulate("cucker-smale", until=1, every=0.5, particles=8)
        >>> sf.plots.numbers(sf.plots.statistic(run, "speed")).time.tolist()
        [0.0, 0.5, 1.0]
    """
    if ax not in _DRAWN:
        raise InputError("No function of sf.plots drew on these axes. Give those it returned.")
    return _DRAWN[ax].copy()


def unit_of(units: Units, length: int = 0, time: int = 0) -> str:
    """From the powers of a length and of a time."""
    clock = "frame" if units.time == FRAMES and time < 0 else units.time or "time unit"
    powers = ((units.length or "length unit", length), (clock, time))
    above, below = (
        " ".join(unit + "²" * (abs(power) == 2) for unit, power in powers if sign * power > 0)
        for sign in (1, -1)
    )
    return f"{above or 1} / {below}" if below else above


def labelled(name: str, units: Units, length: int = 0, time: int = 0) -> str:
    """The name with its unit."""
    unit = unit_of(units, length, time)
    space = "\n" if len(name + unit) > _LINE else " "
    return as_typed(f"{name}{space}({unit})" if unit else name)


def duration(time: float, units: Units) -> str:
    number, unit = f"{time:.3g}" if time < 999 else f"{time:,.0f}", units.time or "time units"
    return f"{number} {unit[:-1] if number == '1' and unit in (FRAMES, 'time units') else unit}"


def legend_above(ax: Axes) -> None:
    """In one row, where it can cover no curve."""
    spacing = {"columnspacing": 1.0, "handlelength": 1.6, "borderaxespad": 0.0}
    ax.legend(
        frameon=False,
        fontsize="small",
        ncols=4,
        loc="lower right",
        bbox_to_anchor=(1, 1),
        **spacing,
    )


def as_typed(text: object) -> str:
    """Matplotlib takes $ for mathematics, and leaves a label that starts with _ out of legends."""
    shown = printable(str(text)).replace("$", r"\$")
    return f" {shown}" if shown.startswith("_") else shown


def html_image(path: Path, description: str) -> str:
    """A PNG or a GIF for a notebook, which keeps showing it after the file has gone."""
    data = base64.b64encode(path.read_bytes()).decode()
    return f'<img alt="{description}" src="data:image/{path.suffix[1:].lower()};base64,{data}">'
