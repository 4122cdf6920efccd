import struct
from itertools import permutations

import h5py
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy.io import savemat

import swarmfield as sf
from tests.io.exports import FRAME, POSES, POSITIONS, SEEN, written


def saved(path, **arrays):
    if path.suffix == ".npz":
        np.savez(path, **arrays)
    elif path.name == "v5.mat":
        savemat(path, arrays)
    else:
        with h5py.File(path, "w", userblock_size=512 * (path.suffix == ".mat")) as file:
            file.update({k: v.T if path.suffix == ".mat" else v for k, v in arrays.items()})
        with path.open("r+b") as file:
            file.write((b"MATLAB 7.3".ljust(124) + b"\x00\x02IM") * (path.suffix == ".mat"))
    return path


@pytest.mark.parametrize("name", ["a.npz", "a.h5", "v5.mat", "v73.mat"])
def test_any_variable_can_be_chosen(tmp_path, name):
    x, y = POSITIONS.T
    stored = POSITIONS.transpose(1, 2, 0)
    path = saved(tmp_path / name, raw=-stored, smooth=stored, x=x, y=y, time=FRAME / 4)
    with pytest.raises(sf.InputError, match=r"smooth \(2, 2, 6\).*`variable`.*`axes="):
        sf.read(path)
    with pytest.raises(sf.InputError, match="no `variable` named 'other'"):
        sf.read(path, variable="other")
    for variable, axes in (("smooth", "id,xy,frame"), ("x,y", "id,frame")):
        tracks = sf.read(path, variable=variable, axes=axes)
        assert_array_equal(tracks.positions, SEEN)
        assert tracks.frame_interval == 0.25


@pytest.mark.parametrize("order", list(permutations(range(3))), ids=str)
def test_axes_may_come_in_any_order(order):
    arrays = {"positions": POSITIONS.transpose(order), "velocities": -POSITIONS.transpose(order)}
    tracks = sf.read(arrays, axes=[["frame", "id", "xy"][n] for n in order])
    assert_array_equal(tracks.states(2), np.hstack([SEEN, -SEEN]))


def test_an_array_may_have_more_axes_or_fewer():
    assert_array_equal(sf.read(POSES.T, axes="xy,point,id,frame").positions, SEEN)
    assert_array_equal(sf.read(POSITIONS[:, 0], axes="frame,xy").positions, POSITIONS[:, 0])
    assert sf.read(POSES, axes="frame,id,trial,xy").trial_count == 2
    with pytest.raises(sf.InputError, match="10,001 dimensions, and the limit is 10,000"):
        sf.read(np.zeros((1, 1, 10_001)))


def test_an_array_is_found_within_a_struct_or_a_group(tmp_path):
    savemat(tmp_path / "a.mat", {"data": {"name": "tank", "fish": {"xy": POSITIONS}}})
    saved(
        tmp_path / "a.h5", **{"day1/xy": POSITIONS, "day1/time": FRAME / 4, "day2/xy": -POSITIONS}
    )
    for variable in (None, "data.fish.xy"):
        assert_array_equal(sf.read(tmp_path / "a.mat", variable=variable).positions, SEEN)
    tracks = sf.read(tmp_path / "a.h5", variable="/day1/xy")
    assert (tracks.positions.tolist(), tracks.frame_interval) == (SEEN.tolist(), 0.25)


@pytest.mark.parametrize("mode", ["r", "r+"])
def test_a_file_that_is_open_is_read(tmp_path, mode):
    with h5py.File(path := written(tmp_path, "sleap.h5"), mode):
        assert_array_equal(sf.read(path).positions, SEEN)


def test_damage_that_crashes_scipy_is_an_input_error(tmp_path):
    path = written(tmp_path, "plain_v5.mat")
    singles = struct.pack("<2I", 7, 96)  # the type and the size of the numbers
    path.write_bytes(path.read_bytes().replace(singles, struct.pack("<2I", 0, 96)))
    with pytest.raises(sf.InputError, match="not a whole MATLAB file"):
        sf.read(path)


def test_a_matlab_workspace_gives_only_times_that_belong_to_the_positions(tmp_path):
    xy, path = np.arange(70.0).reshape(5, 2, 7), tmp_path / "a.mat"
    savemat(path, {"xy": xy, "t": np.arange(99.0), "data": {"xy": xy, "time": np.arange(7) / 4}})
    assert sf.read(path, variable="xy", axes="id,xy,frame").time[-1] == 6
    assert sf.read(path, variable="data.xy", axes="id,xy,frame").time[-1] == 1.5


def test_a_vector_for_each_coordinate_is_one_track(tmp_path):
    savemat(tmp_path / "a.mat", {"X": [0.0, 1, 2], "Y": [5.0, 6, 8]})
    tracks = sf.read(tmp_path / "a.mat", variable=["X", "Y"])
    assert (tracks.frame_count, tracks.positions[-1].tolist()) == (3, [2, 8])


def test_a_cell_array_is_refused_with_the_way_to_join_it(tmp_path):
    savemat(tmp_path / "a.mat", {"tracks": np.array([np.eye(2), np.eye(3)], object)})
    with pytest.raises(sf.InputError, match=r"cell array.*cat\(3, tracks"):
        sf.read(tmp_path / "a.mat")
