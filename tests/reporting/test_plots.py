import numpy as np
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose

import swarmfield as sf
from tests.reporting.recordings import FORMS
from tests.samples import flock_table

TABLE = flock_table(runs=4, frames=9, velocities=False)
TRACKS = sf.read(TABLE.rename(columns={"x": "x (cm)", "y": "y (cm)", "time": "time (s)"}))


def axes():
    return Figure().add_subplot()


def test_a_plot_draws_the_numbers_that_it_gives_on_the_axes_that_it_is_given(tmp_path):
    ax = axes()
    assert sf.plots.statistic({"_a $b$ $^$": TRACKS}, "speed", ax) is ax
    table = sf.plots.numbers(ax)
    assert_allclose(table.speed, sf.statistics(TRACKS).frames.speed)
    assert_allclose(np.concatenate([line.get_ydata() for line in ax.lines]), table.speed)
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("time (s)", "mean speed (cm / s)")
    assert len(ax.get_legend().texts) == 1
    for ending, start in (("svg", b"<?xml"), ("pdf", b"%PDF")):
        ax.figure.savefig(tmp_path / f"a.{ending}")
        assert (tmp_path / f"a.{ending}").read_bytes().startswith(start)


def test_the_law_is_labelled_in_the_users_units_and_masked_where_there_is_no_data():
    probes = sf.probe("cucker-smale", TRACKS)
    assert sf.plots.attraction(probes, axes()).get_ylabel() == "attraction (cm / s²)"
    assert sf.plots.alignment(probes, axes()).get_ylabel() == "alignment (1 / s)"
    assert sf.plots.attraction(probes, axes()).get_ylim()[1] > 0.01  # flat, not rounding magnified
    ax = sf.plots.turning(probes, axes())
    assert ax.collections[0].get_array().mask.sum() == (sf.plots.numbers(ax).pairs < 8).sum() > 0


def test_a_snapshot_is_of_the_frame_asked_for():
    ax = sf.plots.snapshot(TRACKS, axes(), time=0.31, trial=2)
    expected = TABLE[(TABLE.trial == 2) & np.isclose(TABLE.time, 0.3)][["x", "y"]]
    assert_allclose(sf.plots.numbers(ax)[["x", "y"]], expected)
    assert_allclose(ax.collections[0].get_offsets(), expected)


def test_a_plot_that_cannot_be_made_says_why():
    with pytest.raises(sf.InputError, match="Choose from: polarisation"):
        sf.plots.statistic(TRACKS, "order", axes())
    with pytest.raises(sf.InputError, match="drew on these axes"):
        sf.plots.numbers(axes())


@pytest.mark.parametrize("form", FORMS)
def test_a_plot_takes_whatever_read_takes(form, tmp_path):
    positions = np.random.default_rng(0).random((3, 2, 2))
    recording = FORMS[form](positions, tmp_path)
    assert_allclose(
        sf.plots.numbers(sf.plots.snapshot(recording, axes()))[["x", "y"]], positions[2]
    )
    distances = np.linalg.norm(positions[:, 0] - positions[:, 1], axis=1)
    for groups in (recording, {"named": recording}):
        table = sf.plots.numbers(sf.plots.statistic(groups, "nearest_distance", axes()))
        assert_allclose(table.nearest_distance, distances)
