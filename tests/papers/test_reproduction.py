import json

import numpy as np
import pandas as pd
import pytest
from matplotlib.image import imread
from numpy.testing import assert_allclose
from PIL import Image

import swarmfield as sf
from swarmfield.papers.mean_field.fish import fish_data
from swarmfield.papers.mean_field.scales import SCALES
from swarmfield.training.loop import Run

TURN = 0.1  # radians a frame


def circling_school(path):
    """In Katz et al.'s layout. The first fish is lost for a frame."""
    frames = {}
    for frame in range(1, 31):
        angles = TURN * frame + np.arange(frame == 9, 6)
        lists = {"px": 50 * np.cos(angles), "py": 50 * np.sin(angles)}
        lists |= {"vx": -np.sin(angles), "vy": np.cos(angles), "onfish": np.arange(frame == 9, 6)}
        frames[frame] = {name: values.tolist() for name, values in lists.items()}
    path.write_text(json.dumps(frames))
    return path


def reproduced(name, out, **options):
    summary = sf.reproduce(name, out, scale="quick", quiet=True, **options)
    settings = json.loads((out / f"{name}.json").read_text())
    assert (settings["scale"], len(settings["summary"])) == ("quick", len(summary))
    assert imread(out / f"{name}.png").std() > 0.05
    return pd.read_csv(out / f"{name}.csv")


@pytest.mark.extended
def test_table_1_has_its_baselines_and_a_second_run_trains_nothing(tmp_path, monkeypatch):
    school = circling_school(tmp_path / "school.json")
    table = reproduced("table-1", tmp_path, data=school)
    flock, fish = (rows.set_index("model") for _, rows in table.groupby("data", sort=False))
    assert 1e-6 < flock.on_labels["the exact field"] < 5e-6
    assert flock.on_exact_field["pair-kernel"] < 1e-7 < 3e-3 < flock.on_labels["zero acceleration"]
    assert "beats paper-transformer" in flock.note["pair-kernel"]
    assert flock.published["paper-transformer"] == 1.9e-6
    assert fish.on_labels["copy the heading, no turning"] == pytest.approx(np.sin(TURN) ** 2 / 4)
    assert "a different school" in fish.data.iloc[0]
    assert "fixed count" in fish.note["mlp"]
    monkeypatch.delattr(Run, "step")
    pd.testing.assert_frame_equal(reproduced("table-1", tmp_path, data=school), table)


def test_a_recording_without_headings_gets_them_from_its_past(tmp_path):
    dataset, source, _ = fish_data(sf.read(circling_school(tmp_path / "school.json")), None)
    parts = dataset.parts
    assert "last step" in source
    assert_allclose(np.linalg.norm(parts[0].labels, axis=1), np.sin(TURN))
    assert [part.motion.tracks.frame_count for part in parts] == [22, 2, 3]


def test_figure_1_has_the_frozen_baseline(tmp_path):
    curves = (
        reproduced("figure-1", tmp_path).set_index(["quantity", "series"])["median"].sort_index()
    )
    assert curves["training loss", "gradient descent"].is_monotonic_decreasing
    gaps = curves["gap over distance travelled"]
    assert gaps["linear-attention"].iloc[-1] < gaps["frozen weights"].iloc[-1] == pytest.approx(1)


@pytest.mark.extended
def test_the_flock_figures_and_the_bounds(tmp_path):
    errors = reproduced("figure-2", tmp_path).query("time == 20").groupby("series")["median"].max()
    assert errors["transformer"] < errors["constant velocity"]
    paths = reproduced("figure-3", tmp_path)
    assert (paths.id.nunique(), paths.query("time == 0").x.nunique()) == (10, 10)
    assert set(reproduced("figure-4", tmp_path).groupby("series").size()) == {5 * 11 * 11}
    bounds = reproduced("bounds", tmp_path)
    assert bounds.result.nunique() == 4
    assert (bounds.measured <= bounds.bound + 1e-12).all()


def test_the_paper_scale_is_appendix_e():
    paper = SCALES["paper"]
    assert paper.table.allowance(frames=13_000).steps == 1000 * 26
    assert paper.fish.allowance(frames=4000).steps == 10 * 4000
    assert (paper.descent.depths, paper.descent.widths) == ((5,), (512,))


def test_tokens_cluster_while_the_energy_rises(tmp_path):
    table = reproduced("clustering", tmp_path)
    assert table.groupby("beta").relative_energy.diff().min() > -1e-6
    last = table.query("time == 30").set_index("beta")
    assert last.clusters[1] == pytest.approx(1)
    assert last.clusters[6] > 1


def test_steering_is_drawn_and_animated(tmp_path):
    table = reproduced("steering", tmp_path)
    assert table.pieces.tolist() == [0, 1, 2]
    assert table.w1[2] < table.w1[0] / 2
    with Image.open(tmp_path / "steering.gif") as animation:
        assert animation.n_frames == 5
