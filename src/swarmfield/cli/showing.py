"""The commands that make something to look at."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import swarmfield as sf
from swarmfield.cli.options import Device, Horizon, Paths, Quiet, Reader, Seed, reads_recordings
from swarmfield.cli.output import require_no_input, tell
from swarmfield.notes import collected, printable


@reads_recordings
def report(
    read: Reader,
    model: Annotated[str, Argument(metavar="MODEL", help="A model folder, or a known system.")],
    paths: Paths,
    out: Annotated[Path, Option(metavar="FILE.html", help="The page to write.")],
    also: Annotated[
        list[Path] | None,
        Option(metavar="MODEL", help="Another fit, for bands on the law. Repeat for more."),
    ] = None,
    horizon: Horizon = None,
    seed: Seed = 0,
    device: Device = "auto",
    quiet: Quiet = False,
) -> None:
    """Write one page that says what a model learned, and whether to trust it."""
    require_no_input(out, *paths)
    with collected():  # so that the page lists what reading assumed and left out
        verdict = sf.report(
            model,
            read(paths),
            out,
            also=also or (),
            horizon=horizon,
            seed=seed,
            device=device,
            quiet=quiet,
        )
    tell(f"Wrote the report to {out}.")
    print(printable(verdict))


@reads_recordings
def animate(
    read: Reader,
    paths: Paths,
    out: Annotated[Path, Option(metavar="FILE.gif", help="The GIF to write.")],
    trial: Annotated[str | None, Option(help="Its label; the first by default.")] = None,
    frames: Annotated[int, Option(metavar="N", help="The most to show, spread evenly.")] = 200,
    rate: Annotated[float, Option(help="How many to show a second.")] = 20,
) -> None:
    """Write a GIF of a recording or a simulation."""
    require_no_input(out, *paths)
    sf.animate(read(paths), out, trial=trial, frames=frames, rate=rate)
    tell(f"Wrote the animation to {out}.")
