import numpy as np
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose

import swarmfield as sf
from tests.walkers import PLACES, stream


def measured(table, unit="m"):
    names = {"x": f"x ({unit})", "y": f"y ({unit})", "time": "time (s)"}
    return sf.statistics(table.rename(columns=names), **PLACES)


@pytest.mark.parametrize(
    ("quantity", "labels", "greatest"),
    [
        ("count", ("time (s)", "people past the line"), [21, 21]),
        ("density", ("time (s)", "density (1 / m²)"), [0.8, 1]),
        ("travel_time", ("travel time (s)", "share of people within that time"), [4.8, 6]),
        ("speed", ("density (1 / m²)", "mean speed (m / s)"), [1.25, 1]),
    ],
)
def test_a_recording_is_drawn_beside_a_simulation(quantity, labels, greatest):
    tables = {"recorded": stream(), "simulated": stream(speed=1), "lost": stream().assign(y=9.0)}
    groups = {name: measured(table) for name, table in tables.items()}
    ax = sf.plots.crowd(groups, quantity, Figure().add_subplot())
    assert (ax.get_xlabel(), ax.get_ylabel()) == labels
    assert [text.get_text() for text in ax.get_legend().texts] == list(groups)
    assert_allclose(sf.plots.numbers(ax).groupby("group")[quantity].max().iloc[-2:], greatest)
    drawn = [line.get_xydata() for line in ax.lines if len(line.get_xdata())][:2]
    assert_allclose([np.max(xy[:, int(quantity != "travel_time")]) for xy in drawn], greatest)


def test_what_cannot_be_drawn_is_refused():
    with pytest.raises(sf.InputError, match="results of `statistics`"):
        sf.plots.crowd(stream(), "count")
    with pytest.raises(sf.InputError, match="Give `area`"):
        sf.plots.crowd(sf.statistics(stream(), line=PLACES["line"]), "density")
    with pytest.raises(sf.InputError, match="length in m, not cm"):
        sf.plots.crowd({"a": measured(stream()), "b": measured(stream(), "cm")}, "count")
