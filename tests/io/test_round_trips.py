"""Properties: what is written reads back, and no spelling of a table changes what it holds."""

import csv
import io

import numpy as np
import pandas as pd
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from pandas.testing import assert_frame_equal

import swarmfield as sf

AWKWARD = ["x", "X", "time", "x1", "y1", "coords", "bodyparts", "NA", "-", "007", "7", "1.0", "s"]
AWKWARD += ["=1+1", "'=a", "#", "# id frame x y", '"', "a,b", "a;b", "a\nx,y", "a\rb", "1,5", "Å°"]
LABELS = st.sampled_from(AWKWARD) | st.text(st.characters(codec="utf-8"), min_size=1, max_size=6)


@settings(max_examples=150, derandomize=True, deadline=None)
@given(
    st.lists(st.tuples(LABELS, LABELS, LABELS), min_size=1, max_size=3),
    st.sets(st.sampled_from(["trial", "time", "kind", "y"])),
    st.sampled_from(["a.csv", "a.parquet"]),
    st.floats(-1e9, 1e9),
)
def test_whatever_is_written_reads_back(tmp_path_factory, labels, dropped, name, x):
    table = pd.DataFrame(labels, columns=["trial", "id", "kind"]).assign(time=1 / 3, x=x, y=0.1)
    try:
        tracks = sf.read(table.drop(columns=list(dropped)))
    except sf.InputError:
        assume(False)
    sf.write(tracks, path := tmp_path_factory.getbasetemp() / name)
    assert_frame_equal(sf.read(path).to_pandas(), tracks.to_pandas(), check_exact=True)


STAMPS = ["%Y-%m-%d %H:%M:%S.%f", "%Y-%m-%dT%H:%M:%S.%fZ", "%d.%m.%Y %H:%M:%S,%f"]
STAMPS += ["%m/%d/%Y %I:%M:%S.%f %p", "%d/%m/%y %H:%M:%S.%f", "%b %d, %Y %H:%M:%S.%f"]


@settings(max_examples=100, derandomize=True, deadline=None)
@given(st.data())
def test_one_recording_in_any_spelling_gives_the_same_tracks(tmp_path_factory, data):
    def one_of(*choices):
        return data.draw(st.sampled_from(choices))

    rng = np.random.default_rng(data.draw(st.integers(0, 99)))
    clean = pd.DataFrame({"time": np.repeat(np.arange(4) / 2, 2), "id": ["mâle", "X"] * 4})
    clean[["x", "y"]] = rng.integers(-9999, 9999, (8, 2)) / 4
    clean.loc[3, ["x", "y"]] = np.nan

    separator, mark, missing = one_of(",", ";", "\t", "|"), one_of(".", ","), one_of("", "NaN", "-")
    cells = clean.astype(str).map(lambda cell: str(cell).replace(".", mark)).replace("nan", missing)
    if spelling := one_of(None, *STAMPS):
        stamps = pd.Timestamp("2024-03-14 23:59:59") + pd.to_timedelta(clean.time, "s")
        cells["time"] = stamps.dt.strftime(spelling)
    cells.columns = [
        one_of("time", "Time [s]", "t", "Timestamp"),
        one_of("id", "Track ID", "individual", "animal_id"),
        *one_of(("x", "y"), ("X (cm)", "Y (cm)"), ("pos_x", "pos_y"), ("X center", "Y center")),
    ]
    cells = cells.assign(remark="seen, once").iloc[rng.permutation(8), rng.permutation(5)]
    text = io.StringIO()
    writer = csv.writer(
        text,
        delimiter=separator,
        lineterminator=one_of("\n", "\r\n", "\r"),
        quoting=one_of(csv.QUOTE_MINIMAL, csv.QUOTE_ALL),
    )
    writer.writerows([*one_of([], [["Tank 2: x and y"], []], [["fps", 2]]), cells.columns])
    writer.writerows([*cells.values[:4], *one_of([], [[]], [[""] * 5]), *cells.values[4:]])
    path = tmp_path_factory.getbasetemp() / "spelled.csv"
    path.write_bytes(text.getvalue().encode(one_of("utf-8", "utf-8-sig", "utf-16", "cp1252")))
    assert_frame_equal(sf.read(path).to_pandas(), sf.read(clean).to_pandas())
