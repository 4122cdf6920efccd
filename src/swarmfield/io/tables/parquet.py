"""Parquet tables."""

from typing import Any

import pandas as pd
import pyarrow
import pyarrow.parquet

from swarmfield.data import Observations
from swarmfield.io.formats import (
    File,
    ReadOptions,
    once_per_file,
    parsing,
    require_bytes,
    require_rows,
)
from swarmfield.io.tables import data_frame


def recognises(file: File) -> bool:
    return file.start.startswith(b"PAR1")


def annotations(file: File) -> dict[bytes, bytes]:
    """What the writer attached to the table."""
    return dict(_footer(file).metadata or {})


def headings(file: File) -> list[str]:
    return list(_footer(file).schema.names)


def read(file: File, options: ReadOptions) -> Observations:
    return data_frame.read(str(file), load(file), options)


def load(file: File) -> pd.DataFrame:
    with parsing(file, "Parquet"):
        footer = _footer(file)
        groups = [footer.row_group(n) for n in range(footer.num_row_groups)]
        count = max(footer.num_rows, sum(group.num_rows for group in groups))
        require_rows(file, count)
        unpacked = sum(group.total_byte_size for group in groups)
        require_bytes(file, max(unpacked, 8 * count * footer.num_columns), file.size)
        # Texts stay coded, or one long label would be copied into every row.
        names = [footer.schema.column(n).path for n in range(footer.num_columns)]
        with file.path.open("rb") as stream:
            table = pyarrow.parquet.ParquetFile(stream, read_dictionary=names).read()
        frame: pd.DataFrame = table.to_pandas(integer_object_nulls=True)
    return frame


@once_per_file
def _footer(file: File) -> Any:
    with parsing(file, "Parquet"), file.path.open("rb") as stream:
        return pyarrow.parquet.read_metadata(stream)
