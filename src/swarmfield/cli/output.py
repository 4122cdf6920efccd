"""Results go to stdout, and everything else to stderr. No output may replace an input."""

import json
import logging
import re
import sys
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from swarmfield.cli.flags import spelled
from swarmfield.errors import InputError
from swarmfield.launch import is_first
from swarmfield.notes import LOGGER, printable

if TYPE_CHECKING:
    import pandas as pd

_KEYWORD = r"(?<![^\s(])`(?P<name>[a-z_]+)(=(?P<quote>'?)(?P<value>.*?)(?P=quote))?`(?!\.?[\w/])"
_QUOTED = r"""(?<!\w)('.*?'|".*?")(?!\w)"""


@dataclass(frozen=True)
class Speller:
    """Respells the library's messages: `fps` as --fps, and `model='mlp'` as --model mlp.

    The user's own text stays as it is: whatever a message quotes, and the words that were typed.
    """

    flags: Collection[str]
    typed: Sequence[str]

    def __call__(self, message: str) -> str:
        own = [re.escape(word) for word in self.typed if "`" in word]
        return printable(re.sub("|".join([*own, _QUOTED, _KEYWORD]), self._flag, message))

    def _flag(self, found: re.Match[str]) -> str:
        if not found["name"] or (flag := spelled(found["name"])) not in self.flags:
            return found[0]
        return flag if found["value"] is None else f"{flag} {found['value']}"


@contextmanager
def printing_notes(with_flags: Speller) -> Iterator[None]:
    """A filter respells them, so that a report's list of the notes has the flags too."""

    def respell(record: logging.LogRecord) -> bool:
        record.msg, record.args = with_flags(record.getMessage()), ()
        return True

    printer = _NotePrinter()
    LOGGER.addFilter(respell)
    LOGGER.addHandler(printer)
    try:
        yield
    finally:
        LOGGER.removeHandler(printer)
        LOGGER.removeFilter(respell)


class _NotePrinter(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        # Looked up each time, since a progress bar stands in for stderr while it is shown.
        print(f"Note: {record.getMessage()}", file=sys.stderr)


def require_output(out: Path, *inputs: Path | None) -> None:
    from swarmfield.io.writing import require_table_path

    require_table_path(out)
    require_no_input(out, *inputs)


def require_no_input(out: Path, *inputs: Path | None) -> None:
    if not out.exists():
        return
    from swarmfield.io.sources import listed_files

    given = list(filter(None, inputs))
    for path in [*given, *(listed for each in given for listed in listed_files(each))]:
        if path.exists() and out.samefile(path):
            raise InputError(f"{out} is also an input, and would be lost. Choose another --out.")
        # As deep as a tracker's folder goes.
        inside = (file for pattern in ("*", "*/*", "*/*/*") for file in path.glob(pattern))
        if any(file.exists() and out.samefile(file) for file in inside):
            raise InputError(
                f"{out} is in the input folder {path}, and would be lost. Choose another --out."
            )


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
    return "" if value is None else printable(str(value))
