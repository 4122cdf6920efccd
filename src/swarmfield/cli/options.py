"""Arguments and flags that several commands share."""

import functools
import inspect
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

import swarmfield as sf
from swarmfield.errors import InputError

if TYPE_CHECKING:
    from swarmfield.models.binding import FieldLike

Paths = Annotated[list[Path], Argument(metavar="PATH...", help="Tables or arrays of tracks.")]
FieldName = Annotated[
    str,
    Argument(
        metavar="FIELD",
        help="A model folder, or a known system: cucker-smale, motsch-tadmor, dorsogna, "
        "aggregation, two-layer.",
    ),
]
Parameters = Annotated[
    list[str] | None,
    Option("--set", metavar="NAME=VALUE", help="A parameter of a known system. Repeat for more."),
]
OutTable = Annotated[Path, Option(metavar="TABLE", help="The .csv or .parquet file to write.")]
Horizon = Annotated[
    float | None,
    Option(metavar="T", help="How far ahead to forecast. The default suits the data."),
]
Json = Annotated[bool, Option("--json", help="Print one JSON object.")]
Seed = Annotated[int, Option(help="The seed of all random draws.")]
Device = Annotated[str, Option(metavar="auto|cpu|cuda", help="Where to compute.")]


def _reading_flag(*names: str, help: str, metavar: str | None = None) -> Any:
    return Option(*names, help=help, metavar=metavar, rich_help_panel="Reading")


@dataclass(frozen=True)
class Reader:
    """The flags of every command that reads recordings; they are the keywords of `read`."""

    fps: Annotated[float | None, _reading_flag(help="Frames a second, if time is in frames.")] = (
        None
    )
    format: Annotated[
        str | None, _reading_flag(metavar="csv|parquet|numpy", help="Detected by default.")
    ] = None
    columns: Annotated[
        str | None,
        _reading_flag(help="Names in order (id,frame,x,y), or a mapping (x=PosX,id=Fish)."),
    ] = None
    y_down: Annotated[bool, _reading_flag("--y-down", help="y points down; negate it.")] = False
    cut_duplicates: Annotated[
        bool, _reading_flag("--cut-duplicates", help="Cut a track that is in two places at once.")
    ] = False
    periodic: Annotated[
        str | None, _reading_flag(metavar="LX,LY", help="Each axis's period, or none.")
    ] = None

    def __call__(self, paths: Path | Sequence[Path]) -> "sf.Tracks":
        return sf.read(paths, **asdict(self))


def reads_recordings(command: Callable[..., None]) -> Callable[..., None]:
    """Show the command's `read` parameter to Typer as the Reader's flags."""
    flags = inspect.signature(Reader).parameters
    signature = inspect.signature(command)
    own = [parameter for name, parameter in signature.parameters.items() if name != "read"]

    @functools.wraps(command)
    def with_reader(**arguments: Any) -> None:
        reader = Reader(**{name: arguments.pop(name) for name in flags})
        command(read=reader, **arguments)

    parameters = [*own, *flags.values()]
    with_reader.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
    with_reader.__annotations__ = {each.name: each.annotation for each in parameters}
    return with_reader


def chosen_field(name: str, parameters: list[str] | None) -> "FieldLike":
    if not parameters:
        return name
    from swarmfield.systems import SYSTEMS

    if name not in SYSTEMS and Path(name).exists():
        raise InputError(f"--set is for known systems, and {name} is a path. Drop --set.")
    values = {}
    for setting in parameters:
        key, _, value = setting.partition("=")
        try:
            values[key.strip()] = float(value)
        except ValueError:
            raise InputError(f"--set is {setting!r}. Give NAME=NUMBER, as in b=0.5.") from None
    return sf.system(name, **values)
