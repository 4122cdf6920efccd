"""Results go to stdout, and everything else to stderr."""

import json
import re
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from swarmfield.errors import InputError
from swarmfield.launch import is_first
from swarmfield.notes import printable

if TYPE_CHECKING:
    import pandas as pd

FLAGS: set[str] = set()  # of every command; `main` fills it


def with_flags(message: str) -> str:
    """A message of the library's, with `fps` spelled --fps and `model='mlp'` --model mlp."""

    def respell(keyword: re.Match[str]) -> str:
        flag = "--" + keyword["name"].replace("_", "-")
        if flag not in FLAGS:
            return keyword[0]
        return flag if keyword["value"] is None else f"{flag} {keyword['value']}"

    return printable(re.sub(r"`(?P<name>[a-z_]+)(=('?)(?P<value>.*?)\3)?`", respell, message))


def require_output(out: Path, *inputs: Path | None) -> None:
    from swarmfield.io.writing import require_table_path

    require_table_path(out)
    require_no_input(out, *inputs)


def require_no_input(out: Path, *inputs: Path | None) -> None:
    for path in filter(None, inputs):
        if out.exists() and path.exists() and out.samefile(path):
            raise InputError(f"{out} is also an input, and would be lost. Choose another --out.")
        if path.is_dir() and out.exists() and any(map(out.samefile, _files_under(path))):
            raise InputError(
                f"{out} is in the input folder {path}, and would be lost. Choose another --out."
            )


def _files_under(folder: Path) -> list[Path]:
    """As deep as a tracker's folder goes."""
    return [
        path for pattern in ("*", "*/*", "*/*/*") for path in folder.glob(pattern) if path.exists()
    ]


def show(result: object, values: Mapping[str, object], as_json: bool) -> None:
    if is_first():
        print(json.dumps(values, allow_nan=False) if as_json else result)


def tell(message: str) -> None:
    if is_first():
        print(printable(message), file=sys.stderr)


def show_table(table: "pd.DataFrame", as_json: bool) -> None:
    """With its `attrs`. In text, empty columns are left out."""
    rows = table.astype(object).where(table.notna(), None).to_dict("records")
    if as_json:
        print(json.dumps({**table.attrs, "rows": rows}, allow_nan=False))
        return
    columns = {str(name): [_cell(row[name]) for row in rows] for name in table}
    lines = [[name.replace("_", " "), *cells] for name, cells in columns.items() if any(cells)]
    widths = [max(map(len, cells)) for cells in lines]
    for line in zip(*lines, strict=True):
        print("  ".join(c.ljust(width) for c, width in zip(line, widths, strict=True)).rstrip())
    if table.attrs:
        print("; ".join(f"{name}: {_cell(value) or 'none'}" for name, value in table.attrs.items()))


def _cell(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.{7 if 0.999 < value < 1 else 3}g}"
    if isinstance(value, bool):
        return "yes" if value else "no"
    return "" if value is None else with_flags(str(value))
