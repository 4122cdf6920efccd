"""What every plot shares: its axes, the numbers behind it, and labels with units."""

from weakref import WeakKeyDictionary

import pandas as pd
from matplotlib.axes import Axes

from swarmfield.data.tracks import FRAMES, Units
from swarmfield.errors import InputError
from swarmfield.notes import printable

_LINE = 34  # characters that fit beside small axes
_DRAWN: WeakKeyDictionary[Axes, pd.DataFrame] = WeakKeyDictionary()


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
    """The table that was drawn on these axes."""
    if ax not in _DRAWN:
        raise InputError(
            "No function of swarmfield.reporting.plots drew on these axes. Give those it returned."
        )
    return _DRAWN[ax].copy()


def labelled(name: str, units: Units, length: int = 0, time: int = 0) -> str:
    """The name with its unit, given as the powers of a length and of a time."""
    clock = "frame" if units.time == FRAMES and time < 0 else units.time or "time unit"
    powers = ((units.length or "length unit", length), (clock, time))
    above, below = (
        " ".join(unit + "²" * (abs(power) == 2) for unit, power in powers if sign * power > 0)
        for sign in (1, -1)
    )
    unit = f"{above or 1} / {below}" if below else above
    space = "\n" if len(name + unit) > _LINE else " "
    return as_typed(f"{name}{space}({unit})" if unit else name)


def as_typed(text: object) -> str:
    """Matplotlib takes $ for mathematics, and leaves a label that starts with _ out of legends."""
    shown = printable(str(text)).replace("$", r"\$")
    return f" {shown}" if shown.startswith("_") else shown
