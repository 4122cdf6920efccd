"""Parquet tables."""

from pathlib import Path

import pandas as pd
import pyarrow

from swarmfield.errors import InputError
from swarmfield.formats import data_frame
from swarmfield.formats.options import ReadOptions
from swarmfield.tracks.assembly import Observations


def recognises(start: bytes) -> bool:
    return start.startswith(b"PAR1")


def read(path: Path, options: ReadOptions) -> Observations:
    try:
        table = pd.read_parquet(path, dtype_backend="numpy_nullable")
    except (pyarrow.ArrowException, OSError, ValueError) as error:
        raise InputError(
            f"{path} is not a whole Parquet file ({error}). Copy or export it again."
        ) from None
    return data_frame.read(str(path), table, options)
