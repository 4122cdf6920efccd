"""One recording, of positions (frames, particles, 2), in each form that `read` takes."""

from collections import UserDict
from types import SimpleNamespace

import numpy as np

import swarmfield as sf


def saved(positions, folder):
    np.save(folder / "a.npy", positions)
    return folder / "a.npy"


class Dataset(UserDict):
    """Stands in for xarray's, which is a mapping of its variables."""

    def __init__(self, positions):
        self.dims, self.coords, self.attrs = ("time", "individuals", "space"), {}, {}
        self.data = self.data_vars = {"position": SimpleNamespace(**vars(self), values=positions)}


FORMS = {
    "Tracks": lambda positions, folder: sf.read(positions),
    "array": lambda positions, folder: positions,
    "DataFrame": lambda positions, folder: sf.read(positions).to_pandas(),
    "path": saved,
    "name": lambda positions, folder: str(saved(positions, folder)),
    "list": lambda positions, folder: [positions],
    "dataset": lambda positions, folder: Dataset(positions),
}
