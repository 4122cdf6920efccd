"""The command that steers."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import swarmfield as sf
from swarmfield.cli.fields import FieldChoice, takes_field
from swarmfield.cli.options import Device, Json, Quiet, Reader, Seed, reads_recordings
from swarmfield.cli.output import show, tell
from swarmfield.errors import InputError


@reads_recordings
@takes_field
def steer(
    read: Reader,
    choose: FieldChoice,
    target: Annotated[
        str,
        Argument(
            metavar="TARGET",
            help="Recorded flows; states to end at, with --initial; or a FIELD, with --initial and "
            "--until.",
        ),
    ],
    out: Annotated[Path, Option(metavar="MODEL", help="The model folder to write.")],
    pieces: Annotated[
        int | None, Option(metavar="K", help="Of time, with constant controls; 8 by default.")
    ] = None,
    tolerance: Annotated[
        float | None, Option(metavar="E", help="Double the pieces until W1 is at most this.")
    ] = None,
    initial: Annotated[
        Path | None, Option(metavar="STATES", help="The clouds to start from.")
    ] = None,
    until: Annotated[float | None, Option(metavar="T", help="The duration.")] = None,
    seconds: Annotated[
        float | None, Option(metavar="S", help="The bound on the search; 120 by default.")
    ] = None,
    steps: Annotated[
        int | None, Option(metavar="N", help="Steps of the search; repeats exactly.")
    ] = None,
    heads: Annotated[int, Option(metavar="H", help="Attention heads.")] = 2,
    width: Annotated[
        int | None, Option(metavar="W", help="Of the layer; the dimension by default.")
    ] = None,
    shifts: Annotated[
        bool, Option("--shifts", help="Give each measure a shift of its own.")
    ] = False,
    seed: Seed = 0,
    device: Device = "auto",
    quiet: Quiet = False,
    as_json: Json = False,
) -> None:
    """Find transformer weights that make measures on the sphere follow a target."""
    from swarmfield.control.targets import is_field

    if not is_field(target) and choose != FieldChoice():
        raise InputError(f"--set and --lift are for a field, and {target} is a file. Drop them.")
    model = sf.steer(
        choose(target, seed) if is_field(target) else read(Path(target)),
        initial and read(initial),
        out=out,
        pieces=pieces,
        tolerance=tolerance,
        until=until,
        seconds=seconds,
        steps=steps,
        heads=heads,
        width=width,
        shifts=shifts,
        seed=seed,
        device=device,
        quiet=quiet,
    )
    tell(f"Wrote the model and its controls.npz to {out}.")
    show(model, model.summary(), as_json)
