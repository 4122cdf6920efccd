import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import swarmfield as sf
from swarmfield.data.estimator import Estimator
from swarmfield.data.motion import estimate_motion
from tests.samples import flock_table, walk


def speeds(tracks):
    motion = estimate_motion(tracks, 2, Estimator(smooth=True))
    return motion.states[motion.known, 1]


@pytest.mark.parametrize("marker", [np.nan, np.inf])
def test_nothing_is_differenced_across_missing_positions(marker):
    x = np.arange(12.0)
    x[5:7], x[7:] = marker, x[7:] + 1.5
    tracks = sf.read(walk(np.arange(12), x))
    assert (len(tracks), sf.inspect(tracks).gaps) == (10, 1)
    assert_allclose(speeds(tracks), np.ones(8))


def test_frames_absent_for_everyone_are_a_gap():
    frames = [0, 1, 2, 6, 7, 8]
    tracks = sf.read(pd.DataFrame({"frame": frames, "id": 0, "x": frames}), fps=10)
    assert_allclose(tracks.time, [0, 0.1, 0.2, 0.6, 0.7, 0.8])
    assert_allclose(speeds(tracks), [10] * 4)


@pytest.mark.parametrize(
    "time", [np.array([0, 0.1, 0.3, 0.35, 0.6]), np.cumsum(1.5 ** np.arange(20))]
)
def test_an_uneven_clock_is_no_gap(time):
    assert sf.inspect(sf.read(walk(time, time))).gaps == 0


def test_an_identity_swap_cuts_both_tracks():
    x = 0.1 * np.arange(40)
    swapped = 10 * (np.arange(40) >= 20)
    tracks = sf.read(walk(np.arange(40), x + swapped, x + 10 - swapped))
    assert sf.inspect(tracks).jumps == 2
    assert_allclose(speeds(tracks), np.full(76, 0.1))


def test_a_swap_between_close_particles_is_found_on_smooth_tracks():
    clean = flock_table(runs=10, frames=60, velocities=False)
    assert sf.inspect(sf.read(clean)).jumps == 0
    swapped = (clean.time > 3.05) & (clean.id < 2)
    tracks = sf.read(clean.assign(id=clean.id.mask(swapped, 1 - clean.id)))
    assert np.isclose([jump.time for jump in sf.inspect(tracks).places["jumps"]], 3.1).sum() == 20


def test_a_one_frame_glitch_is_cut_on_both_sides():
    x = 0.1 * np.arange(40)
    x[20] += 5
    assert_allclose(speeds(sf.read(walk(np.arange(40), x))), np.full(37, 0.1))


def test_a_fast_start_and_a_fast_individual_are_no_jumps():
    time = np.arange(200) * 0.1
    settling = [n * np.exp(-time) for n in range(1, 9)]
    assert sf.inspect(sf.read(walk(time, *settling))).jumps == 0
    slow = [n + 0.01 * time for n in range(20)]
    assert sf.inspect(sf.read(walk(time, *slow, 5 * time))).jumps <= 1  # its first step has no past


def test_a_leap_of_the_whole_group_is_a_jump_but_its_setting_off_is_not():
    time, places = np.arange(40), np.arange(6)[:, None]
    leaping = sf.read(walk(time, *(places + 0.1 * time + 5 * (time >= 20))))
    assert sf.inspect(leaping).jumps == 6
    assert_allclose(speeds(leaping), np.full(6 * 38, 0.1))
    setting_off = places + 0.1 * time + 0.1 * (time - 20).clip(0) ** 2
    assert sf.inspect(sf.read(walk(time, *setting_off))).jumps == 0


def test_a_step_through_a_periodic_seam_is_short():
    time = np.arange(30.0)
    tracks = sf.read(walk(time, (9 + 0.1 * time) % 10), periodic=[10])
    assert_allclose(speeds(tracks), np.full(29, 0.1))


def test_no_segment_crosses_a_trial_or_joins_rows_without_ids():
    table = pd.DataFrame(
        {"trial": [0, 0, 1, 1, 1, 1], "time": [0, 1, 2, 3, 2, 3], "id": [7, 7, 7, 7, None, None]}
    )
    audit = sf.inspect(table.assign(x=np.arange(6.0)))
    assert (audit.segment_lengths.count, audit.segment_lengths.longest, audit.isolated) == (2, 2, 2)


def test_times_that_differ_by_rounding_are_one_frame():
    table = pd.DataFrame({"time": [0.1 + 0.2, 0.3], "id": [1, 2], "x": [0.0, 1.0]})
    assert sf.read(table).frame_count == 1


def test_whole_pixels_and_bursts_are_not_jumps():
    time = np.arange(300.0)
    pixels = [np.round(0.1 * time + n / 7) for n in range(6)]
    assert sf.inspect(sf.read(walk(time, *pixels))).jumps == 0
    bursts = [np.cumsum(np.where((time + 3 * n) % 15 < 3, 1, 0.02)) for n in range(4)]
    places = sf.inspect(walk(time, *bursts)).places
    cuts = [cut.time for cut in places["jumps"] + places["bounces"]]
    assert max(cuts, default=0) < 15  # only in the first round of bursts, which has no precedent
