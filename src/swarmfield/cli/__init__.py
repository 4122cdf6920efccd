"""The command line: argument parsing and printing, nothing else."""

import logging
import sys

from typer.main import get_group

from swarmfield.cli.commands import app
from swarmfield.cli.output import FLAGS, with_flags
from swarmfield.errors import DivergenceError, InputError, WorkerError
from swarmfield.notes import LOGGER


class _Notes(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        # Looked up each time, since a progress bar stands in for stderr while it is shown.
        print(f"Note: {with_flags(record.getMessage())}", file=sys.stderr)


def main(arguments: list[str] | None = None) -> None:
    """Exit with 0, with 2 for bad input, or with 1 for a run that failed."""
    notes, commands = _Notes(), get_group(app)
    FLAGS.update(f for c in commands.commands.values() for p in c.params for f in p.opts)
    LOGGER.addHandler(notes)
    try:
        commands(arguments, prog_name="swarmfield")
    except (InputError, DivergenceError, WorkerError) as error:
        message = " ".join([str(error), *getattr(error, "__notes__", [])])
        print(f"Error: {with_flags(message)}", file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) else 1)
    finally:
        LOGGER.removeHandler(notes)
