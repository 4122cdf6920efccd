import numpy as np
import pytest
from numpy.testing import assert_array_equal

import swarmfield as sf
from swarmfield.data.horizon import default_horizon, frames_ahead, natural_horizon
from swarmfield.data.segments import find_segments
from swarmfield.data.splits import candidate_splits
from swarmfield.io.reading import as_tracks
from tests.samples import flock_table, noisy_table, walk


def test_many_trials_are_split_whole():
    split = next(candidate_splits(sf.read(flock_table(runs=20)), 0.5, seed=0))
    parts = [set(part.trial) for part in (split.training, split.validation, split.test)]
    assert [len(part) for part in parts] == [14, 3, 3]
    assert set.union(*parts) == set(range(20))


@pytest.mark.parametrize("frames", [100, 3000])
def test_one_trial_is_split_into_long_blocks_with_a_buffer(frames):
    time = np.arange(float(frames))
    split = next(candidate_splits(sf.read(walk(time, time)), 5.0, seed=0))
    held_out = np.concatenate([split.validation.time, split.test.time])
    assert len(np.unique(held_out)) == len(held_out) == pytest.approx(0.3 * frames, abs=4)
    assert np.abs(split.training.time[:, None] - held_out).min() > 5
    assert sf.inspect(split.test).gaps <= 3


def test_the_default_horizon_follows_the_time_in_which_velocities_turn():
    time = np.arange(4000) * 0.01

    def horizon(rate):
        tracks = sf.read(walk(time, np.sin(rate * time), np.cos(rate * time)))
        return natural_horizon(tracks, find_segments(tracks))

    # Successive displacements differ by 2 sin(rate T / 2) of their size; squared, that is 0.4 here.
    assert horizon(1.0) == pytest.approx(0.64, rel=0.2)
    assert horizon(4.0) == pytest.approx(0.64 / 4, rel=0.2)


def test_a_forecast_ends_on_the_nearest_frame_and_never_beyond_a_gap():
    time = np.array([0, 1, 2, 3, 4, 9, 10, 11, 12, 13.0])
    assert_array_equal(frames_ahead(sf.read(walk(time, time)), 2.2), [2, 2, 2, 0, 0] * 2)


def test_stubs_of_trials_are_never_held_out():
    table = flock_table(runs=25, particles=2).query("trial < 5 or time < 0.15")
    split = next(candidate_splits(sf.read(table), 0.5, seed=0))
    assert max(*split.validation.trial, *split.test.trial) < 5


@pytest.mark.parametrize("direction", [1, -1], ids=["leaving", "arriving"])
def test_the_test_part_has_its_share_of_a_crowd_that_changes_in_size(direction):
    x = np.zeros((200, 50, 1)) + np.arange(50)[:, None]
    x[np.arange(200)[::direction, None] >= 4 * np.arange(1, 51)] = np.nan
    tracks = sf.read(x, fps=1)
    test = next(candidate_splits(tracks, 5, seed=0)).test
    assert len(test) > 0.12 * len(tracks)  # the last 18% of the frames hold 3% of those who leave
    assert test.frame_count > 0.09 * tracks.frame_count


def crowd(sway, drift):
    """People 1 apart, who sway about once a second, and drift past each other at steady speeds."""
    time, n = np.arange(1500)[:, None] * 0.04, np.arange(10)
    along = drift * time * (-1.0) ** n
    across = n + sway * np.sin(2 * np.pi * (time * (0.7 + 0.06 * n) + n / 7))
    return sf.read(np.stack([along % 2, across], axis=-1), fps=25, periodic=(2, None))


def test_in_a_crowd_the_default_horizon_outlasts_the_gait():
    tracks = crowd(sway=0.1, drift=0.25)
    segments = find_segments(tracks)
    assert natural_horizon(tracks, segments) < 0.3
    # Neighbours pass at 0.5, and are between 1 and 1.4 apart.
    assert 0.45 < default_horizon(tracks, segments) < 0.75


@pytest.mark.parametrize(
    "recording",
    [lambda: crowd(sway=0.03, drift=0), flock_table, noisy_table, lambda: noisy_table()[::10]],
    ids=["lattice", "flock", "noisy", "alone"],
)
def test_elsewhere_the_default_horizon_stays_near_the_natural_one(recording):
    tracks = as_tracks(recording())
    segments = find_segments(tracks)
    assert 1 <= default_horizon(tracks, segments) / natural_horizon(tracks, segments) <= 2


def test_at_the_bottleneck_the_default_horizon_is_about_a_second(recordings):
    tracks = sf.read(recordings / "pedestrians" / "040_c_56_h-.txt")
    assert 0.9 < default_horizon(tracks, find_segments(tracks)) < 1.5
