"""The commands that only read recordings."""

import swarmfield as sf
from swarmfield.cli.options import (
    Json,
    OutTable,
    Paths,
    Reader,
    reads_recordings,
)
from swarmfield.cli.output import require_output, show, tell
from swarmfield.notes import counted


@reads_recordings
def inspect(read: Reader, paths: Paths, as_json: Json = False) -> None:
    """Audit recordings: what they hold, their faults, and where a fit would cut them."""
    audit = sf.inspect(read(paths))
    show(audit, audit.to_dict(), as_json)


@reads_recordings
def convert(read: Reader, paths: Paths, out: OutTable) -> None:
    """Write recordings as one table with the standard columns."""
    require_output(out, *paths)
    tracks = read(paths)
    sf.write(tracks, out)
    tell(f"Wrote {counted(len(tracks), 'row')} to {out}.")
