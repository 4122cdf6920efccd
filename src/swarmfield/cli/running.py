"""The commands that run a FIELD."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import swarmfield as sf
from swarmfield.cli.fields import FieldChoice, FieldName, takes_field
from swarmfield.cli.options import (
    Device,
    Horizon,
    Json,
    OutTable,
    Paths,
    Quiet,
    Reader,
    Seed,
    reads_recordings,
)
from swarmfield.cli.output import require_output, show, tell
from swarmfield.notes import counted


@reads_recordings
@takes_field
def evaluate(
    read: Reader,
    choose: FieldChoice,
    field: FieldName,
    paths: Paths,
    horizon: Horizon = None,
    seed: Seed = 0,
    device: Device = "auto",
    as_json: Json = False,
) -> None:
    """Score a model, or test a known system as a theory, by forecasting recordings."""
    law = choose(field, seed)
    scores = sf.evaluate(law, read(paths), horizon=horizon, seed=seed, device=device)
    show(scores, scores.to_dict(), as_json)


@reads_recordings
@takes_field
def predict(
    read: Reader,
    choose: FieldChoice,
    field: FieldName,
    states: Annotated[Path, Argument(metavar="STATES", help="A table of states.")],
    out: OutTable,
    context: Annotated[
        Path | None, Option(metavar="STATES", help="One cloud for all the states to feel.")
    ] = None,
    seed: Seed = 0,
    device: Device = "auto",
) -> None:
    """Write the acceleration, or at order 1 the velocity, at each of some states."""
    require_output(out, states, context)
    law = choose(field, seed)
    table = sf.predict(law, read(states), context=context and read(context), device=device)
    sf.write(table, out)
    tell(f"Wrote {counted(len(table), 'row')} to {out}.")


@reads_recordings
@takes_field
def simulate(
    read: Reader,
    choose: FieldChoice,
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
    seed: Seed = 0,
    device: Device = "auto",
    quiet: Quiet = False,
) -> None:
    """Integrate a model or a known system, at any group size."""
    require_output(out, initial)
    law = choose(field, seed)
    geometry = Reader(periodic=read.periodic, arena=read.arena, sphere=read.sphere)
    read.require_source("--initial", initial, but=geometry)
    fresh = Reader() if initial else geometry
    rows = sf.simulate(
        law,
        initial and read(initial),
        until=until,
        every=every,
        out=out,
        particles=particles,
        runs=runs,
        no_noise=no_noise,
        periodic=fresh.periodic,
        arena=fresh.arena,
        sphere=fresh.sphere,
        seed=seed,
        device=device,
        quiet=quiet,
    )
    tell(f"Wrote {counted(rows, 'row')} to {out}.")
