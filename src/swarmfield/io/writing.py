"""`write`: tables as CSV or Parquet, at full precision."""

from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path

import pandas as pd
import pyarrow
from pyarrow.parquet import ParquetWriter

from swarmfield.data import Tracks
from swarmfield.errors import InputError
from swarmfield.files import PathLike, replacing, require_file
from swarmfield.io.conditions import with_conditions
from swarmfield.io.reading import Recording, as_tracks
from swarmfield.io.tables.cells import escaped


def write(table: Recording, out: PathLike, *, as_read: bool = False) -> None:
    """Save tracks or a table as CSV or Parquet, at full precision.

    Args:
        table: Tracks, or anything that `read` takes. A DataFrame, such as the one that `predict`
            returns, is saved with the columns that it has. Tracks that were read from a study are
            saved with its conditions.
        out: The path to write, which ends in ".csv" or ".parquet". An earlier file of that name is
            replaced only once the new one is whole.
        as_read: Whether to write the positions in the terms of the recording's file: unscaled, with
            y down again, or in degrees.

    Returns:
        Nothing. The result is the file.

    Raises:
        InputError: If `table` cannot be read, or `out` cannot be written.

    Examples:
        >>> import numpy as np
        >>> import swarmfield as sf
        >>> sf.write(np.zeros((10, 3, 2)), "tracks.parquet")
        >>> sf.read("tracks.parquet", fps=25)
        <Tracks: 30 observations in 2-D, 10 frames, 1 trial>
    """
    whole = table if isinstance(table, Tracks | pd.DataFrame) else as_tracks(table)
    if as_read and isinstance(whole, pd.DataFrame):
        raise InputError(
            "A DataFrame does not know how it was read. Give Tracks, or drop `as_read`."
        )
    whole = with_conditions(whole) if isinstance(whole, Tracks) else whole
    write_blocks([whole], Path(out), as_read)


def write_blocks(blocks: Iterable[Tracks | pd.DataFrame], path: Path, as_read: bool = False) -> int:
    """One table from blocks with the same columns, each held only in its turn. Counts the rows."""
    require_table_path(path)
    rows, parquet = 0, None
    with replacing(path) as scratch, ExitStack() as stack:
        for index, block in enumerate(blocks):
            frame = block.to_pandas(as_read=as_read) if isinstance(block, Tracks) else block
            rows += len(frame)
            if path.suffix.lower() == ".parquet":
                table = pyarrow.Table.from_pandas(frame, parquet and parquet.schema, False)
                parquet = parquet or stack.enter_context(ParquetWriter(scratch, table.schema))
                parquet.write_table(table)
            else:
                frame = with_inert_labels(frame)
                frame.to_csv(scratch, mode="a", header=not index, index=False, lineterminator="\n")
    return rows


def require_table_path(path: Path) -> None:
    require_file(path, ".csv", ".parquet")


def with_inert_labels(frame: pd.DataFrame) -> pd.DataFrame:
    """For CSV, which a spreadsheet may open."""
    text = (frame[name] for name in frame.columns if frame[name].dtype.kind == "O")
    inert = frame.copy(deep=False)
    for column in text:
        inert[column.name] = column.map({n: escaped(str(n)) for n in column.dropna().unique()})
    # A condition or an input is headed as its user typed it.
    return inert.rename(columns=lambda name: escaped(name) if isinstance(name, str) else name)
