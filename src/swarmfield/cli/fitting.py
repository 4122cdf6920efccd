"""The commands that fit models."""

from pathlib import Path
from typing import Annotated

from typer import Option

import swarmfield as sf
from swarmfield.cli.fields import FieldChoice, FieldName, takes_field
from swarmfield.cli.options import (
    Device,
    Horizon,
    Json,
    Paths,
    Quiet,
    Reader,
    Seed,
    reads_recordings,
)
from swarmfield.cli.output import require_output, show, show_table, tell
from swarmfield.errors import InputError

_MODELS = (
    "transformer, linear-attention, pair-kernel, weak-form, paper-transformer, cylindrical, "
    "graph-conv, transformer-conv, mlp, basis"
)
Order = Annotated[int, Option(metavar="1|2", help="2 learns an acceleration, 1 a velocity.")]
Resume = Annotated[bool, Option("--resume", help="Continue from the checkpoint of a killed run.")]


def _size(help: str) -> object:
    return Option(help=help, rich_help_panel="Sizes, in place of the model's own")


@reads_recordings
def fit(
    read: Reader,
    paths: Paths,
    out: Annotated[Path, Option(metavar="MODEL", help="The model folder to write.")],
    model: Annotated[str, Option(metavar="NAME", help=f"One of: {_MODELS}.")] = "transformer",
    order: Order = 2,
    seconds: Annotated[
        float | None, Option(metavar="S", help="The bound on all training; 120 by default.")
    ] = None,
    steps: Annotated[
        int | None, Option(metavar="N", help="Steps of the final fit; repeats exactly.")
    ] = None,
    horizon: Horizon = None,
    symmetry: Annotated[
        str, Option(metavar="NAME", help="auto, none, translation, euclidean or galilean.")
    ] = "auto",
    neighbours: Annotated[
        str, Option(metavar="auto|all|K", help="How many others each particle feels.")
    ] = "auto",
    pooling: Annotated[
        str, Option(metavar="mean|sum", help="sum, with --radius, for forces that add up.")
    ] = "mean",
    radius: Annotated[
        float | None, Option(metavar="R", help="The distance beyond which nobody is felt.")
    ] = None,
    depth: Annotated[int | None, _size("Layers.")] = None,
    width: Annotated[int | None, _size("Units in a layer, or intervals in a spline.")] = None,
    heads: Annotated[int | None, _size("Heads of paper-transformer.")] = None,
    learning_rate: Annotated[float | None, _size("The optimiser's highest rate.")] = None,
    resume: Resume = False,
    seed: Seed = 0,
    device: Device = "auto",
    quiet: Quiet = False,
    as_json: Json = False,
) -> None:
    """Learn the law behind recordings, and score it. Ctrl-C keeps the best weights so far."""
    tracks = read(paths)
    fitted = sf.fit(
        tracks,
        out=out,
        model=model,
        order=order,
        seconds=seconds,
        steps=steps,
        horizon=horizon,
        symmetry=symmetry,
        neighbours=neighbours,
        pooling=pooling,
        radius=radius,
        depth=depth,
        width=width,
        heads=heads,
        learning_rate=learning_rate,
        resume=resume,
        seed=seed,
        device=device,
        quiet=quiet,
    )
    tell(f"Wrote the model to {out}.")
    show(fitted, fitted.summary(), as_json)


@reads_recordings
def compare(
    read: Reader,
    paths: Paths,
    models: Annotated[
        str | None,
        Option(metavar="A,B,...", help=f"Any of: {_MODELS}. Four of them by default."),
    ] = None,
    seeds: Annotated[int, Option(metavar="N", help="Fits of each model and setting.")] = 3,
    grid: Annotated[
        Path | None, Option(metavar="FILE.toml", help="Settings to choose from on validation.")
    ] = None,
    order: Order = 2,
    seconds: Annotated[
        float | None, Option(metavar="S", help="The bound on all training; 20 a fit by default.")
    ] = None,
    steps: Annotated[int | None, Option(metavar="N", help="Steps of each final fit.")] = None,
    horizon: Horizon = None,
    out: Annotated[Path | None, Option(metavar="TABLE", help="Write the table there too.")] = None,
    resume: Resume = False,
    seed: Seed = 0,
    device: Device = "auto",
    quiet: Quiet = False,
    as_json: Json = False,
) -> None:
    """Fit several models on one split, and rank them beside doing nothing."""
    if out is not None:
        require_output(out, *paths)
    table = sf.compare(
        read(paths),
        models=models,
        seeds=seeds,
        grid=grid,
        order=order,
        seconds=seconds,
        steps=steps,
        horizon=horizon,
        out=out,
        resume=resume,
        seed=seed,
        device=device,
        quiet=quiet,
    )
    show_table(table, as_json)


@reads_recordings
@takes_field
def distil(
    read: Reader,
    choose: FieldChoice,
    field: FieldName,
    out: Annotated[Path, Option(metavar="MODEL", help="The model folder to write.")],
    initial: Annotated[
        Path | None, Option(metavar="PATH", help="States like those that runs will start from.")
    ] = None,
    until: Annotated[
        float | None, Option(metavar="T", help="How long runs will last. The default suits FIELD.")
    ] = None,
    seconds: Annotated[
        float | None, Option(metavar="S", help="The bound on the work; 120 by default.")
    ] = None,
    steps: Annotated[
        int | None, Option(metavar="N", help="Steps of the final fit; repeats exactly.")
    ] = None,
    width: Annotated[int | None, Option(help="Features in the summary; 48 by default.")] = None,
    seed: Seed = 0,
    device: Device = "auto",
    quiet: Quiet = False,
    as_json: Json = False,
) -> None:
    """Turn a slow field into a linear-attention model, and report the error added."""
    read.require_source("--initial", initial)
    if out.exists() and Path(field).exists() and out.samefile(field):
        raise InputError(f"{out} is the model to distil, and would be lost. Choose another --out.")
    model = sf.distil(
        choose(field, seed),
        initial and read(initial),
        out=out,
        until=until,
        seconds=seconds,
        steps=steps,
        width=width,
        seed=seed,
        device=device,
        quiet=quiet,
    )
    tell(f"Wrote the model to {out}.")
    show(model, model.summary(), as_json)
