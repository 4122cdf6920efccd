import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

import swarmfield as sf

POSITIONS = np.random.default_rng(0).random((2, 5, 4, 3))


def test_arrays_keep_their_trials_times_and_velocities(tmp_path):
    positions = POSITIONS.copy()
    positions[1, 2, 3, 0] = np.nan
    np.savez(tmp_path / "a.npz", positions=positions, velocities=-positions, time=np.arange(5) / 4)
    table = sf.read(tmp_path / "a.npz").to_pandas().set_index(["trial", "time", "id"])
    assert len(table) == 39
    assert_array_equal(table.loc[(1, 0.75, 2)], [*positions[1, 3, 2], *-positions[1, 3, 2]])


def test_the_format_is_found_from_the_content(tmp_path):
    with (tmp_path / "a.csv").open("wb") as file:
        np.save(file, POSITIONS[0])
    assert_array_equal(sf.read(tmp_path / "a.csv").positions, POSITIONS[0].reshape(-1, 3))


@pytest.mark.parametrize(
    ("arrays", "words"),
    [
        ({"points": POSITIONS}, "no array named 'positions'"),
        ({"positions": POSITIONS[0, 0]}, r"shape \(4, 3\)"),
        ({"positions": POSITIONS, "time": np.arange(4)}, "5 frames"),
        ({"positions": POSITIONS, "time": np.full(5, np.nan)}, "not finite"),
        ({"positions": POSITIONS, "time": np.zeros(5)}, "two states"),
        ({"positions": POSITIONS, "velocities": POSITIONS[0]}, "velocities have shape"),
        ({"positions": POSITIONS.astype(str)}, "real numbers"),
        ({"positions": np.array([{}])}, "pickled"),
    ],
)
def test_bad_arrays_are_refused(tmp_path, arrays, words):
    np.savez(tmp_path / "a.npz", **arrays)
    with pytest.raises(sf.InputError, match=words):
        sf.read(tmp_path / "a.npz")


@pytest.mark.parametrize("name", ["a.npy", "a.npz", "a.parquet"])
def test_a_truncated_file_is_refused(tmp_path, name):
    np.save(tmp_path / "a.npy", POSITIONS)
    np.savez(tmp_path / "a.npz", positions=POSITIONS)
    sf.write(sf.read(POSITIONS), tmp_path / "a.parquet")
    (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:200])
    with pytest.raises(sf.InputError, match="not a whole"):
        sf.read(tmp_path / name)


def test_each_file_brings_its_own_trials(tmp_path, caplog):
    (tmp_path / "a.csv").write_text("time,id,x\n0,1,0\n1,1,1\n")
    (tmp_path / "b.csv").write_text("trial,time,id,x\n1,0,cod,5\n2,0,cod,6\n")
    (tmp_path / "c.csv").write_text("time,id,x\n")
    table = sf.read(sorted(tmp_path.iterdir())).to_pandas()
    assert list(table.trial) == ["a", "a", "b/1", "b/2"]
    assert list(table.id) == ["1", "1", "cod", "cod"]
    assert "c.csv has no row" in caplog.text


@pytest.mark.parametrize(
    ("other", "words"),
    [
        ({"time": [0], "x (cm)": [0], "y": [0]}, "dimensions"),
        ({"frame": [0], "x": [0]}, "`fps`"),
        ({"time": [0], "x (px)": [0]}, "length in px, not cm"),
    ],
)
def test_sources_that_disagree_are_not_mixed(other, words):
    with pytest.raises(sf.InputError, match=words):
        sf.read([pd.DataFrame({"time": [0], "x (cm)": [0]}), pd.DataFrame(other)])


def test_one_walk_in_two_units_has_one_speed(caplog):
    small = pd.DataFrame({"time (s)": [0, 2], "x (cm)": [0, 300], "vx": 150})
    large = pd.DataFrame({"time [ms]": [0, 2000], "X (metres)": [0, 3], "vx": 0.0015})
    tracks = sf.read([small, large])
    assert_array_equal(tracks.time, [0, 2] * 2)
    assert_allclose(tracks.states(2), [[0, 150], [300, 150]] * 2)
    assert "lengths converted from m to cm" in caplog.text
    assert (tracks.units.length, sf.read(large).units.length) == ("cm", "m")


def test_rows_in_any_order_sort_alike():
    table = sf.read(POSITIONS).to_pandas()
    assert sf.read(table.sample(frac=1, random_state=0)).to_pandas().equals(table)


@pytest.mark.parametrize(
    ("name", "observations", "individuals"),
    [
        ("sunbleak/reversals.npz", 1_205_948, 1126),
        ("zebrafish/hundred.npy", 28_256, 100),
        ("formats/trackpy/bulk_water_linked.csv", 6754, 1013),
    ],
)
def test_real_recordings_have_their_published_counts(recordings, name, observations, individuals):
    tracks = sf.read(recordings / name)
    assert (len(tracks), len(tracks.id.unique())) == (observations, individuals)


@pytest.mark.parametrize("form", ["path", "text", "table", "array", "tensor", "dict", "list"])
def test_inspect_and_write_take_whatever_read_does(tmp_path, form):
    np.save(tmp_path / "a.npy", POSITIONS)
    source = {
        "path": tmp_path / "a.npy",
        "text": str(tmp_path / "a.npy"),
        "table": sf.read(POSITIONS).to_pandas(),
        "array": POSITIONS,
        "tensor": torch.tensor(POSITIONS),
        "dict": {"positions": POSITIONS},
        "list": list(POSITIONS),
    }[form]
    assert sf.inspect(source) == sf.inspect(sf.read(source))
    sf.write(source, tmp_path / "b.parquet")
    assert_array_equal(sf.read(tmp_path / "b.parquet").positions, POSITIONS.reshape(-1, 3))


@pytest.mark.parametrize("source", [3, None, {"x": [1]}, "nowhere.csv", []])
def test_what_cannot_be_read_is_neither_inspected_nor_written(tmp_path, source):
    with pytest.raises(sf.InputError):
        sf.inspect(source)
    with pytest.raises(sf.InputError):
        sf.write(source, tmp_path / "a.csv")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("device", ["cpu", *["cuda"] * torch.cuda.is_available()])
@pytest.mark.parametrize("dtype", [torch.float64, torch.float32, torch.bfloat16, torch.int64])
@pytest.mark.parametrize("positions", [POSITIONS, POSITIONS[0]])
def test_a_tensor_reads_as_an_array_does(positions, dtype, device):
    whole = (100 * positions).round()
    tensor = torch.tensor(whole, device=device).to(dtype).requires_grad_(dtype.is_floating_point)
    assert sf.read(tensor, fps=5).to_pandas().equals(sf.read(whole, fps=5).to_pandas())


@pytest.mark.parametrize("dtype", [torch.bool, torch.complex64])
def test_a_tensor_must_hold_real_numbers(dtype):
    with pytest.raises(sf.InputError, match="real numbers"):
        sf.read(torch.ones(3, 2, 2, dtype=dtype))


@pytest.mark.parametrize("batch", [1, 3])
def test_states_with_their_frames_first_are_never_misread_in_silence(batch, caplog):
    x, v = torch.tensor(np.random.default_rng(0).random((2, batch, 5, 2)))
    run = torch.stack([torch.cat([x + 0.1 * n * v, v], dim=-1) for n in range(11)])
    with pytest.raises(sf.InputError, match=r"frames first.*transpose\(0, 1\)"):
        sf.read(run)
    sf.read(run[:, 0])
    assert "(11, 5, 4) is read as (frames, particles, coordinates of position)" in caplog.text
    assert sf.read(run.numpy()).trial_count == 11

    positions, velocities = run.transpose(0, 1).chunk(2, dim=-1)
    tracks = sf.read({"positions": positions, "velocities": velocities}, fps=10)
    assert (tracks.trial_count, tracks.frame_interval) == (batch, pytest.approx(0.1))
    assert_array_equal(tracks.states(2), run.transpose(0, 1).reshape(-1, 4))


def test_reading_an_array_never_imports_torch():
    program = "import sys, numpy, swarmfield; swarmfield.inspect(numpy.ones((3, 2, 2)))"
    program += "; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", program], check=False).returncode == 0
