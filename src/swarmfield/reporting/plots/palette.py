"""Okabe and Ito's colours, which colour-blind readers can tell apart."""

from typing import Any

BLUE, VERMILION, GREEN, PURPLE, ORANGE = "#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00"
GREY = "#777777"
SERIES = (BLUE, VERMILION, GREEN, PURPLE, ORANGE)
DIVERGING = "PuOr_r"  # also safe; its middle is white, so grey can mean no data
NO_DATA = "#BBBBBB"

_DASHES = ("-", "--", "-.", ":")


def line_style(index: int) -> dict[str, Any]:
    """Lines differ in their dashes too, for print in grey."""
    return {"color": SERIES[index % len(SERIES)], "linestyle": _DASHES[index % len(_DASHES)]}
