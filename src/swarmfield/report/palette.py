"""Okabe and Ito's colours, which colour-blind readers can tell apart."""

BLUE, VERMILION, GREEN, PURPLE, ORANGE = "#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00"
GREY = "#777777"
SERIES = (BLUE, VERMILION, GREEN, PURPLE, ORANGE)
