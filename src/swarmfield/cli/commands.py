"""The table of commands. The library loads on first use, so that `--help` starts at once."""

from typing import Annotated

from typer import Context, Exit, Option, Typer

import swarmfield as sf
from swarmfield.cli import experiments, fitting, recordings, running, showing, steering
from swarmfield.errors import InputError
from swarmfield.launch import process_count

app = Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)


def _show_version(asked: bool) -> None:
    if asked:
        print(f"swarmfield {sf.__version__}")
        raise Exit


@app.callback()
def swarmfield(
    context: Context,
    version: Annotated[
        bool, Option("--version", callback=_show_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Learn how a group moves from its trajectories, score the result, and simulate it."""
    if process_count() > 1 and context.invoked_subcommand not in ("fit", "simulate"):
        raise InputError("Only fit and simulate run on several processes. Drop torchrun.")


for command in (
    experiments.demo,
    recordings.inspect,
    recordings.convert,
    fitting.fit,
    running.evaluate,
    running.predict,
    running.simulate,
    fitting.compare,
    fitting.distil,
    steering.steer,
    showing.report,
    showing.animate,
    experiments.reproduce,
):
    app.command()(command)
