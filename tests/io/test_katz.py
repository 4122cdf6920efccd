import json

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import swarmfield as sf

FRAME = {"px": [1, 2.5], "py": [3, 4], "vx": [1, None], "vy": [0, None], "onfish": [7, 12]}


def written(folder, content):
    path = folder / "schooling_frames.json"
    path.write_text(content if isinstance(content, str) else json.dumps(content, indent=1))
    return path


def test_frames_sort_as_numbers_and_headings_are_no_velocities(tmp_path, caplog):
    lone = {"onfish": 13, "px": 5, "py": 6, "vx": 0, "vy": 1}
    path = written(tmp_path, {"10": lone, "8": FRAME, "9": FRAME | {"px": [None, 3.5]}})
    tracks = sf.read(path)
    assert_allclose(tracks.time, np.array([8, 8, 9, 10]) / 30)
    assert (list(tracks.id), tracks.positions[:, 0].tolist()) == ([7, 12, 12, 13], [1, 2.5, 3.5, 5])
    assert (tracks.velocities, tracks.missing, tracks.units.length) == (None, 1, "px")
    assert "headings" in caplog.text
    assert "30 fps" in caplog.text
    assert_allclose(sf.read(path, fps=10).time, [0.8, 0.8, 0.9, 1])


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ({"1": FRAME, "2": FRAME | {"py": [3]}}, "frame '2'.*lengths 2, 1, 2"),
        ({"1": FRAME | {"px": [1, "2"]}}, "px holds '2'"),
        ({"1": FRAME | {"px": [1, True]}}, "px holds 'True'"),
        ({"1": FRAME | {"onfish": [1, 1.5]}}, "onfish holds 1.5"),
        ({"1": FRAME | {"onfish": [1, 1]}}, "frame 1.*two states"),
        ({"1": FRAME, "2": {"px": []}}, "no list py"),
        ({"1": FRAME, "meta": FRAME}, "no frame number"),
        (json.dumps({"1": FRAME})[:-9], "not sound JSON"),
        (json.dumps({"1": FRAME, "2": FRAME}).replace('"2"', '"1"'), "'1' appears twice"),
    ],
)
def test_a_faulty_file_is_refused_with_the_place(tmp_path, content, words):
    with pytest.raises(sf.InputError, match=words):
        sf.read(written(tmp_path, content))


VALUES = st.recursive(
    st.none() | st.integers() | st.floats() | st.text(max_size=2), st.lists, max_leaves=4
)


@given(st.dictionaries(st.sampled_from(list(FRAME)), VALUES))
@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
def test_any_content_gives_tracks_or_an_input_error(tmp_path, changes):
    try:
        tracks = sf.read(written(tmp_path, {"1": FRAME, "2": FRAME | changes}))
    except sf.InputError:
        return
    assert np.isfinite(tracks.positions).all()
