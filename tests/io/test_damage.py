"""Files that are damaged, or made to do harm, give Tracks or an InputError, and do so at once."""

import gzip
import io
import os
import pickle
import struct
import zipfile

import h5py
import numpy as np
import pandas as pd
import pytest

import swarmfield as sf
from tests.io.exports import POSITIONS, SEEN, WRITERS, dump_frame, lines, written

PIECES = [*(bytes([c]) for c in b'019.,;\n" -e#\x00\xff'), b"nan", b"1e999", b"9" * 12]


def mutated(content, rng):
    at, other = rng.integers(len(content), size=2)
    piece = PIECES[rng.integers(len(PIECES))]
    return [
        content[:at],
        content[:at] + piece + content[at + len(piece) :],
        content[:at] + piece + content[at:],
        content[:at] + content[other:],
    ][rng.integers(4)]


@pytest.mark.parametrize("name", WRITERS)
def test_any_damage_gives_tracks_or_an_input_error(tmp_path, name):
    source = written(tmp_path, name)
    path = (
        source if source.is_file() else min([*source.rglob("day_1_[fi]*"), *source.glob("*.dump")])
    )
    content, rng = path.read_bytes(), np.random.default_rng(0)
    for _ in range(int(os.environ.get("SWARMFIELD_MUTATIONS", 12))):
        path.write_bytes(mutated(content, rng))
        try:
            tracks = sf.read(source)
        except sf.InputError:
            continue
        assert len(tracks) and np.isfinite([tracks.time, *tracks.positions.T]).all()


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


def test_a_pickle_runs_no_code(tmp_path):
    content = {"trajectories": POSITIONS, "extra": Trap(tmp_path / "sprung")}
    np.save(tmp_path / "a.npy", content)
    (tmp_path / "a.pickle").write_bytes(pickle.dumps(content))
    for name in ("a.npy", "a.pickle"):
        with pytest.raises(sf.InputError, match=r"mkdir.*h5 or CSV"):
            sf.read(tmp_path / name)
    assert not (tmp_path / "sprung").exists()


@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
@pytest.mark.parametrize("axes", [(0, 1, 2), (2, 1, 0), (1, 2, 0)])
def test_pickled_arrays_are_read_in_any_protocol_and_layout(tmp_path, protocol, axes):
    stored = POSITIONS.transpose(axes).astype(">f4", order="C").transpose(np.argsort(axes))
    (tmp_path / "a").write_bytes(pickle.dumps({"positions": stored, "none": b""}, protocol))
    assert np.array_equal(sf.read(tmp_path / "a").positions, SEEN)


@pytest.mark.parametrize("way", ["link", "soft link", "storage", "virtual"])
def test_hdf5_reads_no_other_file(tmp_path, way):
    other = str(written(tmp_path, "trajectories.h5"))
    with h5py.File(tmp_path / "a.h5", "w") as file:
        if way == "storage":
            file.create_dataset("trajectories", (6, 2, 2), "f8", external=[(other, 0, 192)])
        elif way == "virtual":
            layout = h5py.VirtualLayout((6, 2, 2), "f8")
            layout[:] = h5py.VirtualSource(other, "trajectories", (6, 2, 2))
            file.create_virtual_dataset("trajectories", layout)
        else:
            file["out"] = link = h5py.ExternalLink(other, "trajectories")
            file["trajectories"] = link if way == "link" else h5py.SoftLink("/out")
    with pytest.raises(sf.InputError, match="another file, which is not opened"):
        sf.read(tmp_path / "a.h5")


def test_a_damaged_hdf5_heap_does_not_hang(tmp_path):
    path = written(tmp_path, "trajectories.h5")
    content = bytearray(path.read_bytes())
    entry = content.index(b"GCOL") + 16
    content[entry : entry + 16] = bytes(16)
    path.write_bytes(content)
    with pytest.raises(sf.InputError, match="not a whole HDF5 file"):
        sf.read(path)


def npy_header(frames):
    header = io.BytesIO()
    fields = {"descr": "<f8", "fortran_order": False, "shape": (frames, 10, 2)}
    np.lib.format.write_array_header_1_0(header, fields)
    return header.getvalue()


def claiming_npz(path):
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("positions.npy", npy_header(10**9))


def claiming_hdf5(path):
    with h5py.File(path, "w") as file:
        file.create_dataset("trajectories", (10**8, 1, 2), "f8", chunks=(100, 1, 2))


def claiming_matlab(path):
    content = written(path.parent, "plain_v5.mat").read_bytes()
    path.write_bytes(content.replace(struct.pack("<3I", 6, 2, 2), struct.pack("<3I", 2**30, 9, 2)))


def claiming_parquet(path):
    pd.DataFrame({"x": np.zeros(77)}).to_parquet(path)
    content = path.read_bytes()
    size = int.from_bytes(content[-8:-4], "little")
    # 77 and 2**34, as Thrift writes whole numbers
    footer = content[-8 - size : -8].replace(b"\x16\x9a\x01", b"\x16\x80\x80\x80\x80\x80\x01")
    path.write_bytes(content[: -8 - size] + footer + struct.pack("<I", len(footer)) + b"PAR1")


@pytest.mark.parametrize(
    ("write", "words"),
    [
        (lambda path: path.write_bytes(npy_header(10**9)), "claims 10,000,000,000 rows"),
        (lambda path: path.write_bytes(npy_header(10**7)), "claims the shape"),
        (lambda path: lines(path, "x" + ",a" * 999, "1" + "\n" * 10**5), "Delete its empty lines"),
        (claiming_npz, "claims 10,000,000,000 rows"),
        (claiming_hdf5, "expands from 0 bytes"),
        (claiming_matlab, "limit is 20 GB"),
        (claiming_parquet, "claims 17,179,869,184 rows"),
        (
            lambda path: lines(path, dump_frame(0, "x y", []).replace("S\n0", "S\n5000000000")),
            "claims 5,000,000,000 rows",
        ),
        (lambda path: path.write_bytes(b"\x80\x04\x8e" + struct.pack("<Q", 2**40)), "not a whole"),
        (lambda path: path.write_bytes(b"\x80\x04}r\xff\xff\xff\x7f."), "holds nothing"),
    ],
)
def test_a_header_that_claims_billions_is_refused(tmp_path, write, words):
    write(tmp_path / "a")
    with pytest.raises(sf.InputError, match=words):
        sf.read(tmp_path / "a")


@pytest.mark.parametrize("member", [None, "positions.npy", "xl/workbook.xml"])
def test_a_file_that_expands_without_bound_is_refused(tmp_path, monkeypatch, member):
    monkeypatch.setattr("swarmfield.io.formats.SMALL_BYTES", 10**6)
    if member is None:
        (tmp_path / "a").write_bytes(gzip.compress(b"0,1\n" * 250_000) * 2000)
    else:
        with zipfile.ZipFile(tmp_path / "a", "w", zipfile.ZIP_DEFLATED) as archive:
            archive.writestr(member, bytes(2 * 10**6))
    with pytest.raises(sf.InputError, match="limit is 200 times"):
        sf.read(tmp_path / "a")
