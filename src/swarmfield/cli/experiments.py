"""The commands that run whole studies."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import swarmfield as sf
from swarmfield.cli.options import (
    Device,
    Quiet,
    Reader,
    Seed,
    reads_recordings,
)
from swarmfield.cli.output import show_table, tell
from swarmfield.notes import printable


def demo(
    out: Annotated[Path, Option(metavar="DIR", help="Where to write.")] = Path("swarmfield-demo"),
    seed: Seed = 0,
    device: Device = "auto",
) -> None:
    """Learn a small flock, and roll out a much larger one beside the truth."""
    print(printable(str(sf.demo(out, seed=seed, device=device))))


@reads_recordings
def reproduce(
    read: Reader,
    name: Annotated[
        str,
        Argument(
            metavar="NAME",
            help="table-1, figure-1, figure-2, figure-3, figure-4, bounds, clustering or steering.",
        ),
    ],
    out: Annotated[Path, Option(metavar="DIR", help="Where to write, and to resume from.")],
    scale: Annotated[
        str, Option(metavar="quick|cpu|paper", help="Seconds, minutes, or the published settings.")
    ] = "cpu",
    data: Annotated[
        Path | None, Option(metavar="PATH", help="A recording for the fish column of table-1.")
    ] = None,
    seed: Seed = 0,
    device: Device = "auto",
    quiet: Quiet = False,
) -> None:
    """Write a paper's table or figure, with its numbers and its settings."""
    read.require_source("--data", data)
    # As a path, Katz et al.'s file keeps the headings that the paper used. Its time is in frames.
    recording = data if data is None or read == Reader(fps=read.fps) else read(data)
    table = sf.reproduce(
        name, out, scale=scale, data=recording, seed=seed, device=device, quiet=quiet
    )
    tell(f"Wrote the figure, its numbers and its settings as {out / name}.*")
    show_table(table, as_json=False)
