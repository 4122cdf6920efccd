import numpy as np
import pytest
from numpy.testing import assert_array_equal

import swarmfield as sf
from swarmfield.data.horizon import frames_ahead, natural_horizon
from swarmfield.data.segments import find_segments
from swarmfield.data.splits import candidate_splits
from tests.samples import flock_table, walk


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
