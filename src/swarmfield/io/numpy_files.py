"""Arrays shaped ([trials,] frames, particles, d): an .npy, or named in an .npz, a dict or HDF5."""

from swarmfield.data.assembly import Observations
from swarmfield.io import dense
from swarmfield.io.file import File
from swarmfield.io.options import ReadOptions
from swarmfield.io.stores import store


def recognises(file: File) -> bool:
    return bool(store(file).kind)


def read(file: File, options: ReadOptions) -> Observations:
    arrays = store(file)
    if "positions" not in arrays:
        arrays.require(
            "positions",
            "Save it with numpy.savez(path, positions=...). From SLEAP give the analysis file, "
            "from DeepLabCut the CSV, and from TRex the folder.",
        )
    return dense.from_arrays(str(file), arrays, options)
