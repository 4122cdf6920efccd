"""The commands that run whole experiments."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument

import swarmfield as sf
from swarmfield.cli.flags import COMPUTING, LONG_WORK, Flag, Given, takes
from swarmfield.cli.output import show_table, tell
from swarmfield.cli.recordings import READING, require_source
from swarmfield.notes import printable


@takes(out=Flag(Path, "DIR", "Where to write.", Path("swarmfield-demo")), **COMPUTING)
def demo(**keywords: Any) -> None:
    """Learn a small flock, and roll out a much larger one beside the truth."""
    print(printable(str(sf.demo(**keywords))))


@takes(
    out=Flag(Path, "DIR", "Where to write, and to resume from.", ...),
    scale=Flag(str, "quick|cpu|paper", "Seconds, minutes, or the published settings.", "cpu"),
    data=Flag(Path, "PATH", "A recording for the fish column of table-1."),
    **LONG_WORK,
    reading=READING,
)
def reproduce(
    name: Annotated[str, Argument(metavar="NAME", help="One of: {experiments}.")],
    out: Path,
    data: Path | None,
    reading: Given,
    **keywords: Any,
) -> None:
    """Write a paper's table or figure, with its numbers and its settings."""
    require_source("--data", data, reading)
    # As a path, Katz et al.'s file keeps the headings that the paper used. Its time is in frames.
    recording = sf.read(data, **reading) if data and reading.keys() - {"fps"} else data
    table = sf.reproduce(name, out, data=recording, **keywords)
    tell(f"Wrote the figure, its numbers and its settings as {out / name}.*")
    show_table(table, as_json=False)
