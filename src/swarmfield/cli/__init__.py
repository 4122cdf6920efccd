"""The command line: argument parsing and printing, nothing else."""

import logging
import sys

from swarmfield.cli.commands import app
from swarmfield.errors import DivergenceError, InputError, WorkerError
from swarmfield.notes import LOGGER, printable


class _Notes(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        # Looked up each time, since a progress bar stands in for stderr while it is shown.
        print(f"Note: {record.getMessage()}", file=sys.stderr)


def main(arguments: list[str] | None = None) -> None:
    """Exit with 0, with 2 for bad input, or with 1 for a run that failed."""
    notes = _Notes()
    LOGGER.addHandler(notes)
    try:
        app(arguments, prog_name="swarmfield")
    except (InputError, DivergenceError, WorkerError) as error:
        message = " ".join([str(error), *getattr(error, "__notes__", [])])
        print(f"Error: {printable(message)}", file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) else 1)
    finally:
        LOGGER.removeHandler(notes)
