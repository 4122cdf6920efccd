"""Files of named arrays (npy, npz, pickle and HDF5) as one kind of mapping, loaded on demand."""

import math
import mmap
import struct
import zipfile
from collections import UserDict
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import IO, Any

import numpy as np

from swarmfield.errors import InputError
from swarmfield.io.arrays import pickles
from swarmfield.io.formats import (
    File,
    once_per_file,
    parsing,
    require_bytes,
    require_rows,
)

ZIP = b"PK\x03\x04"
NPY = b"\x93NUMPY"
PICKLES = (b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05")
_Loaders = dict[str, Callable[[], Any]]
_HDF5_SIGNATURE = b"\x89HDF\r\n\x1a\n"
_HDF5_HEAP = b"GCOL\x01"


class Store(UserDict[str, Any]):
    """In HDF5 the attributes are entries too: the root's by name, another's as `path@name`."""

    def __init__(self, file: File, kind: str, loaders: _Loaders) -> None:
        self.file, self.kind, self.data = file, kind, loaders

    def __getitem__(self, name: str) -> Any:
        load = self.data[name]
        with parsing(self.file, self.kind):
            return load()

    def shapes(self) -> dict[str, tuple[int, ...]]:
        """Of the arrays, which in HDF5 need not be loaded for it."""
        if self.kind == "HDF5":
            return {
                name.removesuffix("@shape"): self[name] for name in self if name.endswith("@shape")
            }
        found = {}
        for name in self:
            with suppress(InputError):  # it is refused if it is asked for
                if isinstance(value := self[name], np.ndarray):
                    found[name] = value.shape
        return found

    def require(self, name: str, remedy: str) -> None:
        if name not in self:
            held = ", ".join([each[:40] for each in self if "@" not in each][:8]) or "nothing"
            raise InputError(f"{self.file} has no array named {name!r}; it holds {held}. {remedy}")


@once_per_file
def store(file: File) -> Store:
    """Empty for a file of any other kind."""
    for fits, kind, index in (
        (file.start.startswith(NPY), "NumPy", _npy),
        (file.start.startswith(ZIP), "NumPy", _npz),
        (file.start.startswith(PICKLES), "pickle", _pickle),
        (is_hdf5(file), "HDF5", _hdf5),
    ):
        if fits:
            with parsing(file, kind):
                return Store(file, kind, index(file))
    return Store(file, "", {})


def _pickle(file: File, offset: int = 0) -> _Loaders:
    with file.path.open("rb") as stream:
        stream.seek(offset)
        held = pickles.load_dict(str(file), stream.read())
    return {name: partial(pickles.plain, value) for name, value in held.items()}


def _npy(file: File) -> _Loaders:
    with file.path.open("rb") as stream:
        if _holds_objects(file, stream, file.size):
            return _pickle(file, stream.tell())
    return {"positions": partial(np.load, file.path, allow_pickle=False)}


def _npz(file: File) -> _Loaders:
    def load(member: zipfile.ZipInfo) -> Any:
        require_bytes(file, member.file_size, min(member.compress_size, file.size))
        if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise ValueError("it is compressed as NumPy never does")  # and expands in one go
        with zipfile.ZipFile(file.path) as archive, archive.open(member) as stream:
            if _holds_objects(file, stream, member.file_size):
                raise InputError(
                    f"{file}: {member.filename[:40]} holds pickled Python objects, which could "
                    "run code and are not opened. Save it as a plain array, or export CSV."
                )
            stream.seek(0)
            return np.lib.format.read_array(stream, allow_pickle=False)

    with zipfile.ZipFile(file.path) as archive:
        return {m.filename.removesuffix(".npy"): partial(load, m) for m in archive.infolist()}


def _holds_objects(file: File, stream: IO[bytes], size: int) -> bool:
    """Read an npy header, and refuse one that claims more than the `size` bytes there are."""
    npy = np.lib.format
    first = npy.read_magic(stream) == (1, 0)
    shape, _, dtype = (npy.read_array_header_1_0 if first else npy.read_array_header_2_0)(stream)
    require_rows(file, math.prod(shape[:-1] or shape))
    if not dtype.hasobject and math.prod(shape) * max(dtype.itemsize, 1) > size:
        raise ValueError(f"it claims the shape {shape}, in {size:,} bytes")
    return dtype.hasobject


def positive_number(value: Any) -> float | None:
    """A stated rate or scale. Trackers write None, 0 or -1 where they have none."""
    if isinstance(value, list) and len(value) != 1:
        return None
    array = np.asarray(None if isinstance(value, dict) else value)
    if array.size != 1 or array.dtype.kind not in "iuf":
        return None
    return float(array.item()) if 0 < array.item() < math.inf else None


def texts(values: Any) -> list[str]:
    """Stated names, which HDF5 holds as bytes."""
    items = values if isinstance(values, list) else [] if values is None else np.ravel(values)
    return [v.decode(errors="replace") if isinstance(v, bytes) else str(v) for v in items]


def is_hdf5(file: File) -> bool:
    # MATLAB puts its own header first.
    return _HDF5_SIGNATURE in (file.start[:8], file.start[512:520])


def _hdf5(file: File) -> _Loaders:
    """The datasets and attributes by their paths, and nothing from any other file."""
    import h5py

    _require_sound_heaps(file)

    @contextmanager
    def opened() -> Iterator[Any]:
        # By way of a stream, since the library will not open a path that is open in another mode.
        with file.path.open("rb") as stream, h5py.File(stream, "r") as root:
            yield root

    def attribute(name: str, key: str) -> Any:
        with opened() as root:
            return root[name].attrs[key]

    def dataset(name: str) -> Any:
        with opened() as root:
            # A soft link can lead to an external one, so only the file's own objects are opened.
            own = isinstance(root.get(name, getlink=True), h5py.HardLink)
            if not own or (data := root[name]).is_virtual or data.external:
                raise InputError(
                    f"{file}: {name!r} is a link, or is stored in another file, which is not "
                    "opened. Save a copy that holds the data itself."
                )
            values = max(math.prod(data.shape or ()), math.prod(data.chunks or ()))
            stored = min(data.id.get_storage_size(), file.size)
            require_bytes(file, values * max(data.dtype.itemsize, 8), stored)
            return data[()]

    with opened() as root:
        found: _Loaders = {str(key): partial(attribute, "/", key) for key in root.attrs}
        links: list[tuple[str, object]] = []
        root.visititems_links(lambda *link: links.append(link))
        for name, link in links:
            if isinstance(link, h5py.HardLink):
                data = root[name]
                found |= {f"{name}@{key}": partial(attribute, name, key) for key in data.attrs}
                if not isinstance(data, h5py.Dataset):
                    continue
                if not data.is_virtual:  # whose shape may come from other files
                    found[f"{name}@shape"] = partial(tuple, data.shape or ())
            found[str(name)] = partial(dataset, name)
    return found


def _require_sound_heaps(file: File) -> None:
    """Texts lie in heaps, and the HDF5 library loops for ever on an entry that takes no room."""
    with file.path.open("rb") as raw, mmap.mmap(raw.fileno(), 0, access=mmap.ACCESS_READ) as data:
        at = 0
        while (start := data.find(_HDF5_HEAP, at)) >= 0 and start + 16 <= len(data):
            end = min(start + struct.unpack_from("<Q", data, start + 8)[0], len(data))
            at = start + 16
            while at + 16 <= end:
                index, size = struct.unpack_from("<H6xQ", data, at)
                room = 16 + -(-size // 8) * 8 if index else size
                if not 0 < room <= end - at:
                    raise ValueError(f"its table of texts is damaged at byte {at:,}")
                at += room
