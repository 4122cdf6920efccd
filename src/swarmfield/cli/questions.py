"""The commands that ask about a law: its formula, its individuals, and how treatments change it."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument

import swarmfield as sf
from swarmfield.cli.flags import JSON, LONG_WORK, Flag, Given, takes
from swarmfield.cli.output import show, tell
from swarmfield.cli.recordings import READING, Paths

ModelFolder = Annotated[str, Argument(metavar="MODEL", help="The folder that fit wrote.")]


@takes(
    out=Flag(Path, "MODEL", "Save the formula there, as a model."),
    **LONG_WORK,
    json=JSON,
    reading=READING,
)
def formula(model: ModelFolder, paths: Paths, json: bool, reading: Given, **keywords: Any) -> None:
    """Find the shortest formula that matches a model's law where the recordings have data."""
    found = sf.formula(model, sf.read(paths, **reading), **keywords)
    if "out" in keywords:
        tell(f"Wrote the model to {keywords['out']}.")
    show(found, found.to_dict(), json)
