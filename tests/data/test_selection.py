import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import swarmfield as sf
from tests.samples import walk

FRAME = np.arange(60)
TABLE = pd.concat(walk(FRAME / 10, FRAME / 5, FRAME / 5 + 9).assign(trial=n) for n in "ab")
TRACKS = sf.read(TABLE)
IN_FRAMES = sf.read(TABLE.rename(columns={"time": "frame"}).assign(frame=np.tile(FRAME, 4)))


def runs(tracks):
    return [tracks.frame_times[frames].tolist() for frames in tracks.unbroken_frames()]


def assert_as_if_read(part):
    again = sf.read(part.to_pandas())
    assert (runs(part), part.frame_interval) == (runs(again), again.frame_interval)
    assert_array_equal(part.frame_of_row, again.frame_of_row)
    assert sf.inspect(part).to_dict() | {"sources": 0} == sf.inspect(again).to_dict() | {
        "sources": 0
    }


@pytest.mark.parametrize("tracks", [TRACKS, IN_FRAMES])
@pytest.mark.parametrize(
    "choose",
    [
        lambda frame, tracks: frame % 2 == 0,
        lambda frame, tracks: frame % 3 == 1,
        lambda frame, tracks: frame % 5 < 2,
        lambda frame, tracks: frame % 50 == 0,
        lambda frame, tracks: (frame < 20) | (frame > 40),
        lambda frame, tracks: (frame % 2 == 0) & ((frame < 20) | (frame > 40)),
        lambda frame, tracks: (frame % 4 == 0) | (tracks.trial == "a"),
        lambda frame, tracks: (frame % 2 == 0) & (tracks.id == 1),
        lambda frame, tracks: (frame % 2 == 0) | (tracks.id == 1),
        lambda frame, tracks: tracks.trial == "b",
    ],
)
def test_a_selection_is_what_reading_its_rows_gives(tracks, choose):
    assert tracks.frame_interval  # which is now cached
    assert_as_if_read(tracks.select(choose(tracks.frame_of_row % 60, tracks)))


@given(st.sets(st.integers(0, 119), min_size=1))
@settings(max_examples=50)
def test_so_is_any_selection_of_frames(frames):
    assert_as_if_read(IN_FRAMES.select(np.isin(IN_FRAMES.frame_of_row, list(frames))))


def test_every_other_frame_has_speeds():
    half = TRACKS.select(TRACKS.frame_of_row % 2 == 0)
    coasting = sf.CallableField(lambda t, cloud, at: 0 * at.states[..., :1], order=2)
    assert_allclose(sf.simulate(coasting, half, until=1, every=1).velocities, 2)
    assert_as_if_read(half.select(half.frame_of_row % 2 == 0))


@pytest.mark.parametrize("stride", [1, 2, 3])
@pytest.mark.parametrize("lost_by_all", [True, False])
def test_a_real_gap_stays_one(stride, lost_by_all):
    lost = np.where((FRAME > 20) & (FRAME < 30), np.nan, FRAME)
    tracks = sf.read(walk(FRAME, lost, lost if lost_by_all else FRAME))
    part = tracks.select((tracks.time % stride == 0) & (tracks.id == 0))
    assert [(gap.time, gap.ids) for gap in sf.inspect(part).places["gaps"]] == [(30, [0])]
    assert_as_if_read(part)


def test_a_gap_stays_where_the_clock_alone_would_not_show_it():
    lost = np.where((FRAME > 2) & (FRAME < 9), np.nan, FRAME)
    tracks = sf.read(walk(FRAME, lost, FRAME))
    assert runs(tracks.select(np.isin(tracks.time, [0, 2, 10]) & (tracks.id == 0))) == [
        [0, 2],
        [10],
    ]
    uneven = sf.read(walk([0, 5, 5.5, 6, 11, 13], [0, 1, np.nan, 3, 4, 5]))
    assert runs(uneven.select(uneven.time < 12)) == [[0, 5], [6, 11]]


def test_the_old_clock_can_be_kept():
    half = TRACKS.select(TRACKS.frame_of_row % 2 == 0, keep_clock=True)
    assert (half.frame_interval, sf.inspect(half).isolated) == (None, len(half))


def test_velocities_go_with_the_last_row_that_has_one():
    tracks = sf.read(pd.DataFrame({"time": [0, 1], "x": 0.0, "vx": [1, np.nan]}))
    assert tracks.select(tracks.time == 1).velocities is None


def test_row_numbers_in_any_order_give_sorted_tracks():
    assert TRACKS.select([4, 0, 2, 2]).time.tolist() == [0, 0.1, 0.2]


@pytest.mark.parametrize("keep", [[True, False], [0.5], [len(TRACKS)], "a"])
def test_a_choice_that_does_not_fit_the_rows_is_refused(keep):
    with pytest.raises(sf.InputError, match="each of 240 rows"):
        TRACKS.select(keep)
