"""PedPy works in metres and in whole frames. swarmfield is given cm, and interpolates."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import swarmfield as sf
from benchmarks import corridors, jupedsim_peer

pytestmark = pytest.mark.extended
FPS = 16


def swaying():
    """Two-way traffic that often steps back, on paths that are smooth enough to have no jump."""
    rng, time = np.random.default_rng(0), np.arange(40 * FPS) / FPS
    people = []
    for person in range(40):
        phase, rate, pace = rng.uniform((0, 2, 30), (6, 4, 50))
        y = (pace * time - 550 + 25 * np.sin(rate * time + phase)) * (1 if person % 3 else -1)
        x = rng.uniform(30, 150) + 15 * np.cos(rate * time)
        people.append(pd.DataFrame({"time": time + person / 2, "id": person, "x": x, "y": y}))
    return pd.concat(people, ignore_index=True)


@pytest.fixture(scope="module", params=["swaying", *corridors.FITTED, *corridors.TESTED])
def both(request):
    import pedpy

    if request.param != "swaying":
        request.getfixturevalue("recordings")
    table = swaying() if request.param == "swaying" else corridors.table(request.param)
    frames = (table.time * FPS).round().astype(int)
    metres = table[["id"]].assign(frame=frames, x=table.x / 100, y=table.y / 100)
    return pedpy, pedpy.TrajectoryData(metres, FPS), sf.read(table)


def test_crossings_and_flow_match_pedpy(both):
    pedpy, theirs, tracks = both
    line = pedpy.MeasurementLine([(-1, -4), (4, -4)])
    curve, crossed = pedpy.compute_n_t(traj_data=theirs, measurement_line=line)
    found = sf.statistics(tracks, line="-100,-400,400,-400")
    frames = np.floor(found.crossings.set_index("id").time * FPS + 1e-6) + 1
    assert frames.to_dict() == crossed.set_index("id").frame.to_dict()
    assert_array_equal(np.searchsorted(frames, curve.frame, "right"), curve.cumulative_pedestrians)

    # PedPy's flow in one window, which starts with the first person and holds about 90% of them.
    last = int(0.9 * len(crossed))
    window = int(crossed.frame.iloc[last] - crossed.frame.iloc[0])
    speeds = pedpy.compute_individual_speed(traj_data=theirs, frame_step=1)
    flow = pedpy.compute_flow(
        nt=curve,
        crossing_frames=crossed,
        individual_speed=speeds,
        delta_frame=window,
        frame_rate=FPS,
    )
    times = found.crossings.time
    assert_allclose((last + 1) / (times[last] - times[0]), flow.flow[0], rtol=0.01)
    oracle = corridors.measures(tracks.to_pandas())
    assert_allclose(found.crowd.flow, oracle["flow"], rtol=0.003)
    journeys = sf.statistics(tracks, line=found.line, start_line="-100,300,400,300").travel_times
    if (found.crossings.direction == -1).all():  # the oracle takes one-way traffic
        assert_allclose(journeys.travel_time.median(), oracle["travel_time"], atol=1 / FPS)


@pytest.mark.parametrize("span", [1, 5])
def test_density_and_speed_match_pedpy(both, span):
    pedpy, theirs, tracks = both
    area = pedpy.MeasurementArea([(0, -2), (1.8, -2), (1.8, 0), (0, 0)])
    found = sf.statistics(tracks, area="box:0,-200,180,0", span=span)
    ours = found.densities.set_index((found.densities.time * FPS).round().astype(int))
    density = pedpy.compute_classic_density(traj_data=theirs, measurement_area=area)
    assert_allclose(1e4 * ours.density.reindex(density.frame, fill_value=0), density.density)

    border = pedpy.SpeedCalculation.BORDER_SINGLE_SIDED
    each = pedpy.compute_individual_speed(
        traj_data=theirs, frame_step=span, speed_calculation=border
    )
    keys = [np.asarray(tracks.id), (tracks.time * FPS).round().astype(int)]
    expected = each.set_index(["id", "frame"]).speed.reindex(pd.MultiIndex.from_arrays(keys))
    segments = found._motion.segments
    whole = np.minimum(segments.before, segments.after) >= span
    assert whole.mean() > 0.9
    assert_allclose(found._crowd.speeds[whole] / 100, expected[whole], atol=1e-9)
    mean = pedpy.compute_mean_speed_per_frame(
        traj_data=theirs, individual_speed=each, measurement_area=area
    )
    # PedPy gives an empty area the speed 0.
    assert_allclose(ours.speed.reindex(mean.frame).fillna(0) / 100, mean.speed, atol=1e-9)


def test_the_time_through_an_area_matches_pedpy(both):
    pedpy, theirs, tracks = both
    line = pedpy.MeasurementLine([(-1, -2), (4, -2)])
    frames, _ = pedpy.compute_frame_range_in_area(traj_data=theirs, measurement_line=line, width=2)
    passing = pedpy.compute_passing_speed(frames_in_area=frames, frame_rate=FPS, distance=2)
    expected = 2 / passing.set_index("id").speed.sort_index()
    ours = sf.statistics(tracks, area="box:-100,-200,400,0").travel_times.sort_values("id")
    assert ours.id.tolist() == expected.index.tolist()
    assert_allclose(ours.travel_time, expected, atol=1 / FPS + 1e-9)


def test_jupedsim_walks_a_free_corridor_at_its_desired_speed(recordings):
    found = jupedsim_peer.score(["uo-050-180-180"]).iloc[0]
    assert found.out == found.people == 61
    assert_allclose(found.travel_time, 7 / jupedsim_peer.CALIBRATED.desired_speed, rtol=0.05)
    assert found.flow_error < 0.05
