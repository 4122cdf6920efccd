import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose

import swarmfield as sf
from benchmarks import truths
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


def test_a_curve_fills_its_axis_and_a_map_resolves_the_spacing_without_saturating():
    def repel(t, cloud, at):  # -17 at contact, 1 from afar
        dx = cloud.states[:, None, :, :2] - at.states[:, :, None, :2]
        r = dx.norm(dim=-1, keepdim=True).clamp_min(1e-9)
        return (cloud.weights[:, None, :, None] * (1 - 18 * (-r / 0.03).exp()) * dx / r).sum(2)

    x, v = np.random.default_rng(0).random((2, 8, 1, 60, 2))
    law = sf.CallableField(repel, order=2, autonomous=True)
    probes = sf.probe(law, truths.table(x, v - 0.5))
    ax = sf.plots.attraction(probes, axes())
    low, high = ax.get_ylim()
    assert -18 < low < -8 and 1 < high < 2
    assert sf.plots.numbers(ax).scale.max() < 17  # the size of one pair's effect
    ax = sf.plots.speeding(probes, axes())
    cells, spacing = sf.plots.numbers(ax), 0.5 / 60**0.5  # of evenly scattered points
    assert np.diff(np.unique(cells.ahead)).max() < spacing / 2
    assert ax.collections[0].norm.vmax == cells.value.abs().max()


@pytest.mark.parametrize("dimension", [1, 2, 3])
def test_a_fan_spreads_as_diffusion_does_around_the_recorded_paths(dimension):
    steps = np.random.default_rng(0).normal(0.1, 0.5 * 0.1**0.5, (30, 6, dimension))
    walks = steps.cumsum(axis=0)
    drift = sf.CallableField(lambda t, cloud, at: 1 + 0 * at.states, order=1, noise=0.5, step=0.1)
    checks = sf.challenge(drift, sf.read(walks, fps=10), horizon=1)
    table = sf.plots.numbers(sf.plots.fan(checks, axes(), time=1.2))
    assert_allclose([table.time.min(), table.time.max()], [0.2, 2.2])
    seen = table[table.path.isin(["past", "recorded"])]
    assert_allclose(seen.x, walks[(10 * seen.time).round().astype(int), seen.id.astype(int), 0])
    last = table[table.time > 2.15]
    moved = (last.x - walks[12, last.id.astype(int), 0]).groupby(last.path)
    assert_allclose(moved.get_group("expected"), 1)
    assert moved.get_group("draws").std() == pytest.approx(0.5, rel=0.2)
    with pytest.raises(sf.InputError, match="no trial 'b'"):
        sf.plots.fan(checks, axes(), trial="b")


def test_a_distribution_is_a_density_with_a_band_over_the_runs():
    walks = np.random.default_rng(0).normal(size=(60, 60, 2)).cumsum(axis=0)
    still = sf.CallableField(lambda t, cloud, at: 0 * at.states, order=1, noise=1, step=1)
    checks = sf.challenge(still, walks, horizon=1)
    table = sf.plots.numbers(ax := sf.plots.distribution(checks, "speed", axes()))
    assert ax.get_ylim()[0] == 0
    rayleigh = table.speed * np.exp(-(table.speed**2) / 2)
    assert_allclose(table.simulation, rayleigh, atol=0.05)
    assert_allclose(table.recording, rayleigh, atol=0.15)
    assert ((table.lower < rayleigh) & (rayleigh < table.upper)).mean() > 0.9
    with pytest.raises(sf.InputError, match="no kinds"):
        sf.plots.distribution(checks, "speed", axes(), kind="dog")


def test_a_sharp_peak_leaves_its_tail_visible():
    rng = np.random.default_rng(0)
    headings = (0.01 * rng.standard_t(1.5, (60, 60, 1))).cumsum(axis=0)
    walks = np.concatenate([np.cos(headings), np.sin(headings)], axis=2).cumsum(axis=0)
    turning = sf.CallableField(
        lambda t, cloud, at: 0 * at.states[..., 2:], order=2, noise=0.01, step=1
    )
    checks = sf.challenge(turning, walks, horizon=1)
    assert sf.plots.distribution(checks, "turning_angle", axes()).get_yscale() == "log"


def test_every_forecast_has_a_marker_of_its_own():
    checks = sf.challenge("cucker-smale", TRACKS)
    names = ["model", "without neighbours", "constant velocity", "linear regression"]
    names += ["mean of the past", "line through the past"]
    vars(checks)["horizons"] = pd.DataFrame({"forecast": names, "horizon": 1.0, "mse": 1.0})
    assert len({line.get_marker() for line in sf.plots.forecast_error(checks, axes()).lines}) == 6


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
