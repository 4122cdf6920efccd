import json
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import swarmfield as sf
from swarmfield.data.tracks import Units
from swarmfield.data.units import converted
from tests.samples import walk


def audited(table, **options):
    return json.loads(json.dumps(sf.inspect(sf.read(table, **options)).to_dict(), allow_nan=False))


def test_each_fault_is_counted_and_placed():
    time = np.arange(40)
    swapped = 10 * (time >= 20)
    lost = np.where((time > 29) & (time < 39), np.nan, 30)
    table = walk(time, 0.1 * time + swapped, 0.1 * time + 10 - swapped, 0.1 * time + lost)
    table = pd.concat([table, table[:1], table[1:2].assign(x=7.0)])
    table = table.assign(trial="<b>x</b>", kind=np.where(table.id == 2, "pike", "roach"))
    audit = audited(table, cut_duplicates=True)
    counts = {"missing": 9, "repeated": 1, "duplicates": 2, "gaps": 2, "jumps": 2, "swaps": 1}
    assert audit.items() >= (counts | {"isolated": 4, "kinds": {"roach": 81, "pike": 31}}).items()
    assert audit["places"]["swaps"] == [{"trial": "<b>x</b>", "time": 20, "ids": [0, 1]}]
    assert [(gap["time"], gap["ids"]) for gap in audit["places"]["gaps"]] == [(2, [0]), (39, [2])]
    assert audit["track_lengths"] == {"count": 3, "shortest": 31, "median": 39, "longest": 40}
    assert audit["segment_lengths"]["count"] == 7
    assert audit["group_size_over_time"] == [3.25, *[3] * 6, 2.5, 2, 2.25]
    text = str(sf.inspect(sf.read(table, cut_duplicates=True)))
    assert "1 (trial <b>x</b>, time 20, id 0 and id 1)" in text


def test_a_single_point_has_an_audit_with_no_estimates():
    audit = audited(pd.DataFrame({"x": [1.0]}))
    assert [audit[key] for key in ("position_noise", "smooth", "track_lengths")] == [None] * 3
    assert "cannot be told" in str(sf.inspect(sf.read(pd.DataFrame({"x": [1.0]}))))


def test_the_position_noise_is_measured():
    rng = np.random.default_rng(0)
    blur, walks = rng.normal(size=(2, 300, 8, 2))
    inertial = (0.05 * walks).cumsum(axis=0).cumsum(axis=0)
    assert audited(inertial + 0.2 * blur)["position_noise"] == pytest.approx(0.2, rel=0.1)
    diffusing = audited((0.1 * walks).cumsum(axis=0) + 0.2 * blur)
    assert diffusing["position_noise_order_1"] == pytest.approx(0.2, rel=0.1)


@pytest.mark.parametrize(("frames", "cuts"), [(slice(50, None), [50]), (slice(50, 51), [50, 51])])
def test_a_swap_between_close_particles_is_found_on_noisy_tracks(frames, cuts):
    lanes = np.stack(np.meshgrid(np.arange(8.0), np.arange(100.0))[::-1], axis=-1)
    positions = lanes + np.random.default_rng(0).normal(0, 0.04, lanes.shape)  # a step apart
    assert sf.inspect(positions).jumps == 0
    positions[frames, [3, 4]] = positions[frames, [4, 3]]
    swaps = sf.inspect(positions).places["swaps"]
    assert [(swap.time, swap.ids) for swap in swaps] == [(cut, [3, 4]) for cut in cuts]


def test_a_hard_bounce_is_no_jump_and_no_derivative_spans_it():
    time = np.arange(60.0)
    audit = sf.inspect(walk(time, np.abs(time - 30.3) + 1e-4 * time**2))
    assert (audit.jumps, audit.bounces, audit.segment_lengths.median) == (0, 2, 28)


def test_points_outside_the_walls_are_kept_counted_and_named(caplog):
    table = pd.DataFrame({"time": [0, 1, 2], "id": 5, "x": [0.99, 1.01, 1.0], "y": 0.0})
    audit = audited(table, arena="circle:0,0,1")
    assert (audit["observations"], audit["outside"]) == (3, 1)
    assert audit["places"]["outside"] == [{"trial": None, "time": 1, "ids": [5]}]
    assert "the first is (1.01, 0), at row 2" in caplog.text
    assert audited(table.assign(y=3.0), arena="box:0,2,2,4", y_down=True)["outside"] == 0
    with pytest.raises(sf.InputError, match=r"3 of 3 points lie outside.*units"):
        sf.read(table * 100, arena="circle:0,0,1")
    with pytest.raises(sf.InputError, match="`arena` or `sphere`"):
        sf.read(table, arena="circle:0,0,1", sphere=True)


def test_memory_follows_the_rows_among_many_short_tracks():
    row = np.arange(20_000)
    table = pd.DataFrame({"frame": row // 4 + row % 4, "id": row // 4, "x": row % 4 * 1.0})
    tracemalloc.start()
    audit = sf.inspect(table)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert audit.segment_lengths.longest == 4
    assert peak < 2000 * len(row)  # a grid takes 200 MB


def test_one_ring_stored_both_ways_up_turns_the_same_way():
    angle = np.linspace(0, 1, 5)[:, None]
    up = np.stack([np.cos(angle), np.sin(angle)], axis=-1)
    for tracks in (sf.read(up), sf.read([0, 480] + up * [1, -1], y_down=True)):
        steps = np.diff(tracks.positions, axis=0) @ [1, 1j]
        assert_allclose(np.angle(steps[1:] / steps[:-1]), 0.25)


def test_tracks_convert_to_other_units():
    table = pd.DataFrame({"time (ms)": [500], "x (cm)": [250], "vx": [3]})
    tracks = converted(sf.read(table, periodic=[400]), Units("m", "s"))
    assert_allclose([*tracks.time, *tracks.states(2)[0], *tracks.space.lengths], [0.5, 2.5, 30, 4])
    assert converted(tracks, Units(None, "ms")).units == Units("m", "ms")
    with pytest.raises(sf.InputError, match="length in m, not px"):
        converted(tracks, Units("px", "s"))


def test_a_notebook_shows_tracks_and_audits_with_their_labels_escaped():
    time = np.arange(2000.0)
    hostile = "<script>x</script>"
    tracks = sf.read(walk(time, time).assign(id=hostile, kind=hostile, trial=hostile))
    for shown in (tracks, sf.inspect(tracks)):
        page = shown._repr_html_()
        assert "<script>" not in page
        assert "&lt;script&gt;" in page
        assert "2,000" in page
        assert len(page) < 6000
        assert len(repr(shown)) < 80
    assert "0 observations" in tracks.select(tracks.time < 0)._repr_html_()
