"""The datasets and attributes at the root of an HDF5 file, and nothing from any other file."""

import math
import mmap
import struct
from collections.abc import Callable
from functools import partial
from typing import Any

from swarmfield.errors import InputError
from swarmfield.io import limits
from swarmfield.io.formats import File

_SIGNATURE = b"\x89HDF\r\n\x1a\n"
_HEAP = b"GCOL\x01"


def recognises(file: File) -> bool:
    return _SIGNATURE in (file.start[:8], file.start[512:520])  # MATLAB puts its own header first


def loaders(file: File) -> dict[str, Callable[[], Any]]:
    import h5py

    _require_sound_heaps(file)

    def attribute(name: str, key: str) -> Any:
        with h5py.File(file.path, "r", locking=False) as root:
            return root[name].attrs[key]

    def dataset(name: str) -> Any:
        with h5py.File(file.path, "r", locking=False) as root:
            # A soft link can lead to an external one, so only the file's own objects are opened.
            own = isinstance(root.get(name, getlink=True), h5py.HardLink)
            if not own or (data := root[name]).is_virtual or data.external:
                raise InputError(
                    f"{file}: {name!r} is a link, or is stored in another file, which is not "
                    "opened. Save a copy that holds the data itself."
                )
            values = max(math.prod(data.shape or ()), math.prod(data.chunks or ()))
            stored = min(data.id.get_storage_size(), file.size)
            limits.require_bytes(file, values * max(data.dtype.itemsize, 8), stored)
            return data[()]

    with h5py.File(file.path, "r", locking=False) as root:
        found: dict[str, Callable[[], Any]] = {
            str(key): partial(attribute, "/", key) for key in root.attrs
        }
        for name in root:
            if isinstance(root.get(name, getlink=True), h5py.HardLink):
                if not isinstance(data := root[name], h5py.Dataset):
                    continue
                found |= {f"{name}@{key}": partial(attribute, name, key) for key in data.attrs}
                if not data.is_virtual:  # whose shape may come from other files
                    found[f"{name}@shape"] = partial(tuple, data.shape or ())
            found[str(name)] = partial(dataset, name)
    return found


def _require_sound_heaps(file: File) -> None:
    """Texts lie in heaps, and the HDF5 library loops for ever on an entry that takes no room."""
    with file.path.open("rb") as raw, mmap.mmap(raw.fileno(), 0, access=mmap.ACCESS_READ) as data:
        at = 0
        while (start := data.find(_HEAP, at)) >= 0 and start + 16 <= len(data):
            end = min(start + struct.unpack_from("<Q", data, start + 8)[0], len(data))
            at = start + 16
            while at + 16 <= end:
                index, size = struct.unpack_from("<H6xQ", data, at)
                room = 16 + -(-size // 8) * 8 if index else size
                if not 0 < room <= end - at:
                    raise ValueError(f"its table of texts is damaged at byte {at:,}")
                at += room
