import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from openpyxl import Workbook

import swarmfield as sf


def clock(*stamps):
    return "time;id;x\n" + "".join(f"{stamp};1;{n}\n" for n, stamp in enumerate(stamps))


@pytest.mark.parametrize(
    ("first", "second", "apart"),
    [
        ("12:00:00,0", "12:00:00,5", 0.5),
        ("12:00:00:250", "12:00:01:000", 0.75),
        ("11:59:59 AM", "12:00:01 pm", 2),
        ("59:59.5", "59:59.75", 0.25),
        ("23:59:59", "00:00:01", 2),
        ("23:59:59", "25:00:00", 3601),
        ("0 days 23:59:59", "1 days 00:00:01", 2),
        ("03/14/2024 12:59:58 PM", "03/14/2024 01:00:00 PM", 2),
        ("14.03.2024 12:59:58,25", "14.03.2024 12:59:59", 0.75),
        ("03/14/24 23:59:58", "03/15/24 00:00:00", 2),
        ("14/03/24 23:59:58", "15/03/24 00:00:00", 2),
        ("12/04/2024 23:59:58", "13/04/2024 00:00:00", 2),
        ("2024-03-14 12:59:58 UTC", "2024-03-14 13:00:00 UTC", 2),
        ("2024-03-31T01:59:59+01:00", "2024-03-31T03:00:01+02:00", 2),
        ("2024.03.04 23:59:58", "2024.03.05 00:00:00", 2),
        ("Mar 14, 2024 12:59:58", "March 14, 2024 13:00:00", 2),
        ("Thu Mar 14 12:59:58 2024", "Thu Mar 14 13:00:00 2024", 2),
        ("14-Mar-24 23:59:58", "15-Mar-24 00:00:00", 2),
        ("04/03/2024 09:50:00", "04/03/2024 09:50:02", 2),
        ("20240314125958", "20240314130000", 2),
        ("20240314125959.5", "20240314130000", 0.5),
        ("20240314125959999", "20240314130000001", 0.002),
        ("20240314T125958", "20240314T130000", 2),
        ("20240314_125958", "20240314_130000", 2),
        ("1710421198000", "1710421200000", 2000),
    ],
)
def test_times_in_any_spelling_keep_their_order_and_their_distance(read_text, first, second, apart):
    tracks = read_text(clock(first, second))
    assert_array_equal(tracks.positions[:, 0], [0, 1])
    assert_allclose(np.diff(tracks.time), apart, rtol=1e-9)


@pytest.mark.parametrize(
    ("stamps", "words"),
    [
        (["04/03/2024 10:00", "05/03/2024 10:00"], "day or the month first.*`dates='day-first'`"),
        (["13/04/2024 10:00", "04/14/2024 10:00"], "day or the month first"),
        (["24/03/14 23:59:59", "24/03/15 00:00:00"], "year first"),
        (["12:30", "12:31"], "without guessing"),
        (["12:00:00", "12:00:00:05"], "without guessing"),
        (["2024-03-14 12:00:00", "7"], "without guessing"),
        (["2024-03-14 12:00:00", "2024-02-30 12:00:00"], "without guessing"),
    ],
)
def test_a_time_that_could_mean_two_things_is_refused(read_text, stamps, words):
    with pytest.raises(sf.InputError, match=words):
        read_text(clock(*stamps))


def test_the_order_of_day_and_month_can_be_given(read_text):
    text = clock("04/03/2024", "05/03/2024")
    assert read_text(text, dates="day-first").time[1] == 86_400
    assert read_text(text, dates="month-first").time[1] == 30 * 86_400
    assert read_text(clock("2024-03-04", "2024-03-05"), dates="day-first").time[1] == 86_400
    with pytest.raises(sf.InputError, match="is not a month-first date"):
        read_text(clock("13/03/2024", "14/03/2024"), dates="month-first")


@pytest.mark.parametrize(
    "days", ["2024-03-14 2024-03-15", "14.03.2024 15.03.2024", "20240229 20240301", "45365 45366"]
)
def test_a_date_and_a_time_in_two_columns_are_one_clock(read_text, days):
    tracks = read_text("date,time,id,x / {},23:59:59,1,0 / {},00:00:00,1,1".format(*days.split()))
    assert (tracks.time.tolist(), tracks.positions[:, 0].tolist()) == ([0, 1], [0, 1])


def test_dates_in_a_frame_of_arrow_columns_are_a_clock():
    frame = pd.DataFrame({"time": ["2024-03-14 23:59:59", "2024-03-15 00:00:01"], "id": 1, "x": 0})
    assert_array_equal(sf.read(frame.convert_dtypes(dtype_backend="pyarrow")).time, [0, 2])


def test_a_workbooks_dates_and_times_are_one_clock(tmp_path):
    book, stamps = Workbook(), pd.date_range("2024-03-14 23:59:59", periods=3, freq="500ms")
    for row in [["Date", "Time", "x"], *([s.date(), s.time(), n] for n, s in enumerate(stamps))]:
        book.active.append(row)
    book.save(tmp_path / "a.xlsx")
    table = pd.DataFrame({"date": stamps.date, "time": stamps.time, "x": [0, 1, 2]})
    for source in (tmp_path / "a.xlsx", table):
        assert_array_equal(sf.read(source).time, [0, 0.5, 1])


def test_a_date_changes_nothing_where_the_times_need_none(read_text):
    text = "trial,date,time,id,x / a,Mon,0,1,0 / a,Mon,1,1,1 / b,Tue,0,1,0"
    assert read_text(text).time.tolist() == [0, 1, 0]
    with pytest.raises(sf.InputError, match="`columns='trial=date'`"):
        read_text("date,time,id,x / 2024-03-14,0,1,0 / 2024-03-14,1,1,1 / 2024-03-15,0,2,0")


def test_frames_decide_who_is_together_when_each_tracks_time_starts_again(read_text, caplog):
    text = "frame,time,id,x / 0,0,1,0 / 1,0.5,1,1 / 2,1,1,2 / 2,0,2,5 / 3,0.5,2,6"
    tracks = read_text(text)
    assert (tracks.time.tolist(), tracks.frame_sizes.tolist()) == (
        [0, 0.5, 1, 1, 1.5],
        [1, 1, 2, 1],
    )
    assert "the frames tell who is together" in caplog.text
    counted_along_tracks = "frame,time,id,x / 0,0,1,0 / 1,0.5,1,1 / 2,1,1,2 / 0,1,2,5 / 1,1.5,2,6"
    assert_array_equal(read_text(counted_along_tracks).time, tracks.time)
    disagreeing = text.replace("2,0,2,5 / 3,0.5", "2,7,2,5 / 3,7.5")
    with pytest.raises(sf.InputError, match=r"times disagree.*`fps`.*`columns='frame='`"):
        read_text(disagreeing)
    assert read_text(disagreeing, columns="frame=").time[-1] == 7.5
    assert_array_equal(read_text(disagreeing, fps=2).time, tracks.time)


def test_stamps_that_differ_within_a_frame_are_one_frame(read_text, caplog):
    rows = "0,0.000,1,0,0 / 0,0.001,2,0,1 / 1,0.100,1,1,0 / 1,0.101,2,1,1"
    assert read_text(f"frame,time,id,x,y / {rows}").time.tolist() == [0, 0, 0.1, 0.1]
    assert "`resample" not in caplog.text
    read_text(f"other,time,id,x,y / {rows}")
    assert "`resample=0.1`" in caplog.text


def collars():
    """Three animals at a steady velocity, each on its own clock. The last is silent for a while."""
    rng = np.random.default_rng(0)
    time = np.arange(0, 600, 10.0) + rng.uniform(0, 4, (3, 60))
    animal = np.repeat([0, 1, 2], 60)
    table = pd.DataFrame({"time": time.ravel(), "id": animal, "x": 2 * time.ravel(), "y": animal})
    return table[(table.id < 2) | ~table.time.between(200, 300)]


def test_resampling_follows_each_track_and_leaves_a_long_gap_open(caplog):
    table = sf.read(collars(), resample=10).to_pandas()
    assert_allclose(table.x, 2 * table.time)
    assert_array_equal(table.time[table.id == 0], np.arange(10, 600, 10))
    assert_array_equal(table.time[table.id == 2], [*range(10, 200, 10), *range(310, 600, 10)])
    assert "leaving 1 gap open" in caplog.text
    assert "seldom seen" not in caplog.text
    sf.read(collars(), resample=1)
    assert "score better than they should" in caplog.text
    with pytest.raises(sf.InputError, match="the limit is 50,000,000"):
        sf.read(collars(), resample=1e-9)


def test_resampling_changes_nothing_on_its_own_clock_and_crosses_a_periodic_edge():
    tracks = sf.read(np.random.default_rng(0).random((2, 30, 3, 2)), fps=10)
    again = sf.read(tracks.to_pandas(), resample=0.1)
    pd.testing.assert_frame_equal(again.to_pandas(), tracks.to_pandas())
    crossing = pd.DataFrame({"time": [0.5, 1.5], "id": 1, "x": [9.9, 0.3]})
    assert_allclose(sf.read(crossing, periodic=[10], resample=1).positions % 10, [[0.1]])


def stamped(read_text, headings, *stamps, **options):
    rows = (f"{stamp},1,{n},0" for n, stamp in enumerate(stamps))
    return read_text(" / ".join([f"{headings},id,x,y", *rows]), **options)


@pytest.mark.parametrize(
    ("headings", "first", "second", "interval"),
    [
        ("time", "2024-03-14 12-59-10", "2024-03-14 12-59-11", 1),
        ("time", "14.03.2024 12.59.58", "14.03.2024 13.00.00", 2),
        ("time", "03.14.2024 12:00:00", "03.15.2024 12:00:00", 86_400),
        ("time", "2024:03:14 12:59:58", "2024:03:14 13:00:00", 2),
        ("time", "3/14/2024 11:59:58 a.m.", "3/14/2024 12:00:00 p.m.", 2),
        ("time", "2024-03-14 12:59:58 CET", "2024-03-14 13:00:00 CET", 2),
        ("time", "12:59:58 UTC", "13:00:00 UTC", 2),
        ("time", "Sun Mar 31 2024 01:59:59 GMT+0100", "Sun Mar 31 2024 03:00:00 GMT+0200", 1),
        ("time (UTC)", "20240314125958", "20240314130000", 2),
        ("date,time", "20240314,125959", "20240314,130000", 1),
        ("date,time", "20240314,235959", "20240315,000001", 2),
        ("Fix Date,Fix Time", "2024-03-14,10:00:00", "2024-03-15,08:00:00", 22 * 3600),
        ("Date,Hour", "2024-03-14,02:00:00", "2024-03-15,22:00:00", 44 * 3600),
        # A local date beside a stamp in UTC adds nothing.
        ("date,timestamp", "04/03/2024,2024-03-04 22:00", "05/03/2024,2024-03-04 23:30", 5400),
    ],
)
def test_two_stamps_are_in_order_and_as_far_apart_as_they_say(
    read_text, headings, first, second, interval
):
    tracks = stamped(read_text, headings, first, second)
    assert (tracks.positions[:, 0].tolist(), np.ptp(tracks.time)) == ([0, 1], interval)


def test_dates_that_cannot_be_told_are_refused(read_text):
    with pytest.raises(sf.InputError, match="six digits"):
        stamped(read_text, "date,time", "140324,23:59:59", "150324,00:00:00")
    with pytest.raises(sf.InputError, match="without guessing"):
        stamped(read_text, "time", "2024-03-31 01:59:59 CET", "2024-03-31 03:00:00 CEST")


def test_the_order_of_a_tracks_rows_tells_of_midnights(read_text):
    hours = (f"{hour % 24}:00:00" for hour in range(10, 60))
    assert np.diff(stamped(read_text, "time", *hours).time).tolist() == [3600] * 49
    late = read_text("time,id,x,y / 00:00:01,1,0,0 / 23:59:59,2,2,0 / 00:00:00,2,3,0")
    assert (list(late.id), np.diff(late.time).tolist()) == ([2, 2, 1], [1, 1])


def test_tracks_whose_times_start_alike_need_share_no_frame(read_text):
    tracks = read_text("frame,time,id,x,y / 0,0,1,0,0 / 1,0.1,1,1,0 / 5,0,2,0,1 / 6,0.1,2,1,1")
    assert tracks.time == pytest.approx([0, 0.1, 0.5, 0.6])


def test_a_remark_on_the_time_does_not_overrule_the_frames(read_text):
    tracks = stamped(read_text, "frame,time_of_day", "0,morning", "1,morning")
    assert tracks.time.tolist() == [0, 1]


def test_resampling_does_not_fill_a_track_far_sparser_than_the_rest(read_text):
    rows = [f"{t},a,{t},3" for t in range(20)] + [f"{t},b,{t},1" for t in range(0, 2000, 500)]
    assert len(read_text(" / ".join(["time,id,x,y", *rows]), resample=1)) == 24


@pytest.mark.parametrize("day", ["%d/%m/%Y", "%m/%d/%y", "%d %B %Y", "%a %b %d %Y", "%Y/%m/%d"])
@pytest.mark.parametrize("hour", ["%H:%M:%S.%f", "%I:%M:%S %p", "%H:%M:%S+02:00"])
def test_dates_across_months_keep_their_intervals_in_any_spelling(day, hour):
    elapsed = np.random.default_rng(0).integers(1, 400_000, 60).cumsum()
    stamps = pd.Timestamp("2024-01-31") + pd.to_timedelta([0, *elapsed], unit="s")
    table = pd.DataFrame({"time": stamps.strftime(f"{day} {hour}"), "id": 1, "x": range(61)})
    assert_array_equal(sf.read(table).time, [0, *elapsed])
