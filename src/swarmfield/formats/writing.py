"""`write`: tables as CSV or Parquet, at full precision."""

from pathlib import Path

import pandas as pd

from swarmfield.errors import InputError
from swarmfield.files import PathLike, replacing, require_writable
from swarmfield.formats.cells import inert
from swarmfield.tracks.table import Tracks


def write(table: Tracks | pd.DataFrame, out: PathLike) -> None:
    """Save Tracks, or the table that `predict` returns, as `.csv` or `.parquet`.

    An earlier file of that name is replaced only once the new one is whole.
    """
    path = Path(out)
    require_table_path(path)
    frame = table.to_pandas() if isinstance(table, Tracks) else table
    with replacing(path) as scratch:
        if path.suffix.lower() == ".parquet":
            frame.to_parquet(scratch, index=False)
        else:
            text = [name for name in frame.columns if frame[name].dtype.kind == "O"]
            guarded = {name: _inert_labels(frame[name]) for name in text}
            frame.assign(**guarded).to_csv(scratch, index=False, lineterminator="\n")


def require_table_path(path: Path) -> None:
    if path.is_dir():
        raise InputError(f"{path} is a folder. Give the name of a .csv or .parquet file.")
    if path.suffix.lower() not in (".csv", ".parquet"):
        raise InputError(f"{path}: a table's name must end in .csv or .parquet. Change the ending.")
    require_writable(path)


def _inert_labels(labels: pd.Series) -> pd.Series:
    return labels.map({label: inert(str(label)) for label in labels.dropna().unique()})
