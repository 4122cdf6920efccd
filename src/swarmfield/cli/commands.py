"""The commands. The library loads on first use, so that `--help` starts at once."""

import json
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option, Typer

import swarmfield as sf
from swarmfield.cli.options import (
    Device,
    FieldName,
    Horizon,
    Json,
    OutTable,
    Parameters,
    Paths,
    Reader,
    Seed,
    chosen_field,
    reads_recordings,
)
from swarmfield.errors import DivergenceError, InputError
from swarmfield.notes import counted, printable

app = Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)


def _show_version(asked: bool) -> None:
    if asked:
        print(f"swarmfield {sf.__version__}")
        raise Exit


@app.callback()
def swarmfield(
    version: Annotated[
        bool, Option("--version", callback=_show_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Learn how a group moves from its trajectories, score the result, and simulate it."""


@app.command()
def demo(
    out: Annotated[Path, Option(metavar="DIR", help="Where to write.")] = Path("swarmfield-demo"),
    seed: Seed = 0,
    device: Device = "auto",
) -> None:
    """Learn a small flock, and roll out a much larger one beside the truth."""
    print(printable(str(sf.demo(out, seed=seed, device=device))))


@app.command()
@reads_recordings
def inspect(read: Reader, paths: Paths, as_json: Json = False) -> None:
    """Say what recordings hold."""
    audit = sf.inspect(read(paths))
    _show(audit, audit.to_dict(), as_json)


@app.command()
@reads_recordings
def convert(read: Reader, paths: Paths, out: OutTable) -> None:
    """Write recordings as one table with the standard columns."""
    _require_output(out, *paths)
    tracks = read(paths)
    sf.write(tracks, out)
    _tell(f"Wrote {counted(len(tracks), 'row')} to {out}.")


@app.command()
@reads_recordings
def fit(
    read: Reader,
    paths: Paths,
    out: Annotated[Path, Option(metavar="MODEL", help="The model folder to write.")],
    model: Annotated[str, Option(metavar="NAME", help="The architecture.")] = "transformer",
    order: Annotated[
        int, Option(metavar="1|2", help="2 learns an acceleration, 1 a velocity.")
    ] = 2,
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
    seed: Seed = 0,
    device: Device = "auto",
    quiet: Annotated[bool, Option("--quiet", help="Show no progress.")] = False,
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
        seed=seed,
        device=device,
        quiet=quiet,
    )
    _tell(f"Wrote the model to {out}.")
    _show(fitted, fitted.summary(), as_json)


@app.command()
@reads_recordings
def evaluate(
    read: Reader,
    field: FieldName,
    paths: Paths,
    horizon: Horizon = None,
    parameters: Parameters = None,
    seed: Seed = 0,
    device: Device = "auto",
    as_json: Json = False,
) -> None:
    """Score a model, or test a known system as a theory, by forecasting recordings."""
    law = chosen_field(field, parameters)
    scores = sf.evaluate(law, read(paths), horizon=horizon, seed=seed, device=device)
    _show(scores, scores.to_dict(), as_json)


@app.command()
@reads_recordings
def predict(
    read: Reader,
    field: FieldName,
    states: Annotated[Path, Argument(metavar="STATES", help="A table of states.")],
    out: OutTable,
    context: Annotated[
        Path | None, Option(metavar="STATES", help="One cloud for all the states to feel.")
    ] = None,
    parameters: Parameters = None,
    seed: Annotated[int, Option(help="No present field draws at random to predict.")] = 0,
    device: Device = "auto",
) -> None:
    """Write the acceleration, or at order 1 the velocity, at each of some states."""
    _require_output(out, states, context)
    law = chosen_field(field, parameters)
    table = sf.predict(law, read(states), context=context and read(context), device=device)
    sf.write(table, out)
    _tell(f"Wrote {counted(len(table), 'row')} to {out}.")


@app.command()
@reads_recordings
def simulate(
    read: Reader,
    field: FieldName,
    until: Annotated[float, Option(metavar="T", help="How long to run.")],
    every: Annotated[float, Option(metavar="DT", help="The time between outputs.")],
    out: OutTable,
    initial: Annotated[
        Path | None, Option(metavar="PATH", help="States, or a recording to continue.")
    ] = None,
    particles: Annotated[
        int | None, Option(metavar="N", help="Start from a fresh sample of this size.")
    ] = None,
    runs: Annotated[int, Option(metavar="R", help="How many runs from each start.")] = 1,
    no_noise: Annotated[bool, Option("--no-noise", help="Leave out the field's noise.")] = False,
    parameters: Parameters = None,
    seed: Seed = 0,
    device: Device = "auto",
) -> None:
    """Integrate a model or a known system, at any group size."""
    _require_output(out, initial)
    law = chosen_field(field, parameters)
    if initial is None and read != Reader(periodic=read.periodic):
        raise InputError("The reading flags describe --initial, which is not given. Drop them.")
    try:
        tracks = sf.simulate(
            law,
            initial and read(initial),
            until=until,
            every=every,
            particles=particles,
            runs=runs,
            no_noise=no_noise,
            periodic=None if initial else read.periodic,
            seed=seed,
            device=device,
        )
    except DivergenceError as error:
        if error.tracks is not None:
            sf.write(error.tracks, out)
            error.add_note(f"The finite part is in {out}.")
        raise
    sf.write(tracks, out)
    _tell(f"Wrote {counted(len(tracks), 'row')} to {out}.")


def _require_output(out: Path, *inputs: Path | None) -> None:
    from swarmfield.formats.writing import require_table_path

    require_table_path(out)
    if out.exists() and any(path and path.exists() and out.samefile(path) for path in inputs):
        raise InputError(f"{out} is also an input, and would be lost. Choose another --out.")


def _show(result: object, values: Mapping[str, object], as_json: bool) -> None:
    print(json.dumps(values, allow_nan=False) if as_json else result)


def _tell(message: str) -> None:
    print(printable(message), file=sys.stderr)
