"""Arguments and flags that several commands share."""

import functools
import inspect
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import swarmfield as sf
from swarmfield.errors import InputError

Command = Callable[..., None]

Paths = Annotated[
    list[Path], Argument(metavar="PATH...", help="Tables, arrays, or a tracker's files or folder.")
]
OutTable = Annotated[Path, Option(metavar="TABLE", help="The .csv or .parquet file to write.")]
Horizon = Annotated[
    float | None,
    Option(metavar="T", help="How far ahead to forecast. The default suits the data."),
]
Json = Annotated[bool, Option("--json", help="Print one JSON object.")]
Quiet = Annotated[bool, Option("--quiet", help="Show no progress.")]
Seed = Annotated[int, Option(help="The seed of all random draws.")]
Device = Annotated[str, Option(metavar="auto|cpu|cuda", help="Where to compute.")]

# Spelled out, so that --help does not load the readers.
_FORMATS = (
    "csv, xlsx, parquet, wide, numpy, matlab, idtrackerai, trex, sleap, deeplabcut, trackmate, "
    "trackpy, petrack, lammps, katz"
)


def _reading_flag(*names: str, help: str, metavar: str | None = None) -> Any:
    return Option(*names, help=help, metavar=metavar, rich_help_panel="Reading")


@dataclass(frozen=True)
class Reader:
    """The flags of every command that reads recordings; they are the keywords of `read`."""

    fps: Annotated[float | None, _reading_flag(help="Frames a second; overrides the file's.")] = (
        None
    )
    format: Annotated[
        str | None, _reading_flag(metavar="NAME", help=f"Detected by default. One of: {_FORMATS}.")
    ] = None
    columns: Annotated[
        str | None,
        _reading_flag(help="Names in order (id,frame,x,y), or a mapping (x=PosX,id=Fish)."),
    ] = None
    point: Annotated[
        str | None,
        _reading_flag(metavar="NAME", help="The body point to follow, not the mean of a pose."),
    ] = None
    y_down: Annotated[bool, _reading_flag("--y-down", help="y points down; negate it.")] = False
    cut_duplicates: Annotated[
        bool, _reading_flag("--cut-duplicates", help="Cut a track that is in two places at once.")
    ] = False
    periodic: Annotated[
        str | None, _reading_flag(metavar="LX,LY", help="Each axis's period, or none.")
    ] = None
    arena: Annotated[
        str | None,
        _reading_flag(metavar="SHAPE", help="Walls: box:X0,Y0,X1,Y1, circle:CX,CY,R or FILE.wkt."),
    ] = None
    sphere: Annotated[
        bool, _reading_flag("--sphere", help="The points are on the unit sphere.")
    ] = False
    normalise: Annotated[
        bool, _reading_flag("--normalise", help="Scale every point onto the unit sphere.")
    ] = False

    def require_source(self, flag: str, path: Path | None, but: "Reader | None" = None) -> None:
        """Refuse reading flags, other than those of `but`, when there is nothing to read."""
        if path is None and self != (but or Reader()):
            raise InputError(f"The reading flags describe {flag}, which is not given. Drop them.")

    def __call__(self, paths: Path | Sequence[Path]) -> "sf.Tracks":
        return sf.read(paths, **asdict(self))


def flags_of(group: type, argument: str) -> Callable[[Command], Command]:
    """Show a command's `argument` to Typer as the flags that make up the dataclass `group`."""
    flags = inspect.signature(group).parameters

    def decorate(command: Command) -> Command:
        signature = inspect.signature(command)
        own = [each for name, each in signature.parameters.items() if name != argument]

        @functools.wraps(command)
        def with_group(**arguments: Any) -> None:
            arguments[argument] = group(**{name: arguments.pop(name) for name in flags})
            command(**arguments)

        parameters = [*own, *flags.values()]
        with_group.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
        with_group.__annotations__ = {each.name: each.annotation for each in parameters}
        return with_group

    return decorate


reads_recordings = flags_of(Reader, "read")
