import numpy as np
import pytest
from PIL import Image, ImageSequence

import swarmfield as sf
from swarmfield.cli import main
from tests.reporting.recordings import FORMS


def dot_columns(path):
    """Where the blue is, in each frame."""
    with Image.open(path) as gif:
        frames = [np.asarray(f.convert("RGB")).astype(int) for f in ImageSequence.Iterator(gif)]
    return [np.nonzero((f[..., 2] - f[..., 0] > 150).any(axis=0))[0].mean() for f in frames]


@pytest.mark.parametrize("dimension", [1, 2, 3, 6])
def test_a_particle_crosses_the_picture_at_a_steady_pace(dimension, tmp_path):
    path = np.arange(9.0)[:, None, None] * np.eye(dimension)[0]
    sf.animate(path, tmp_path / "a.gif", frames=3)
    first, middle, last = dot_columns(tmp_path / "a.gif")
    assert abs(last - first) > 200
    assert middle == pytest.approx((first + last) / 2, abs=3)


def test_the_command_shows_the_trial_that_is_named(tmp_path, capsys):
    (tmp_path / "a.csv").write_text("trial,time,x,y\na,0,0,0\nb,0,0,0\nb,1,1,1\n")
    words = ["animate", str(tmp_path / "a.csv"), "--out", str(tmp_path / "a.gif"), "--trial"]
    for trial, status in (("c", "2"), ("b", "0")):
        with pytest.raises(SystemExit, match=status):
            main([*words, trial])
    assert "no trial 'c'" in capsys.readouterr().err
    assert len(dot_columns(tmp_path / "a.gif")) == 2


@pytest.mark.parametrize("form", FORMS)
def test_whatever_read_takes_is_animated_and_plays_in_a_notebook(form, tmp_path):
    recording = FORMS[form](np.array([[[0.0, 0.0]], [[1.0, 1.0]]]), tmp_path)
    animation = sf.animate(recording, tmp_path / "a.gif")
    first, last = dot_columns(animation.path)
    assert last - first > 200
    assert "data:image/gif;base64,R0lGOD" in animation._repr_html_()
