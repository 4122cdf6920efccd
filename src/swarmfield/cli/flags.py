"""How a command declares its flags, and the flags that many commands share.

A flag is a keyword of the library function that has the command's name. It is declared once, in
`@takes`, and reaches that function through the command's `**keywords`.
"""

import inspect
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from typer import Option
from typer.core import TyperCommand

import swarmfield as sf

Command = Callable[..., None]
Given = dict[str, Any]  # the flags of a Group that are on the command line, by keyword

# In `class Mlp(..., name="mlp")`, in a class's `name = "mlp"`, or in a table's `"mlp": Mlp,`.
_NAME = re.compile(r'^(?:class .*name=|    name = |    (?=".*": [\w.]+,$))"([a-z\d-]+)"', re.M)


@dataclass(frozen=True)
class Flag:
    """`help` may list what the library offers: {models}, {systems}, {formats} or {experiments}."""

    kind: Any
    metavar: str | None
    help: str
    default: object = None  # None leaves it to the library, and ... makes the flag required

    def parameter(self, name: str, panel: str | None = None) -> inspect.Parameter:
        option = Option(spelled(name), metavar=self.metavar, help=self.help, rich_help_panel=panel)
        default = inspect.Parameter.empty if self.default is ... else self.default
        annotation = Annotated[self.kind, option]  # type: ignore[name-defined]
        return inspect.Parameter(
            name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=annotation
        )


@dataclass(frozen=True)
class Group:
    """Flags that have a panel of their own in the help, and reach a command as one dictionary."""

    title: str
    flags: Mapping[str, Flag]

    def pop_given(self, values: dict[str, Any]) -> Given:
        own = {name: values.pop(name) for name in self.flags}
        return {name: value for name, value in own.items() if value != self.flags[name].default}


def switch(help: str) -> Flag:
    return Flag(bool, None, help, False)


def spelled(keyword: str) -> str:
    return "--" + keyword.replace("_", "-")


def takes(**flags: Flag | Group) -> Callable[[Command], Command]:
    """Give a command these flags, after the arguments in its own signature.

    A flag that the command names as a parameter is passed to it. The others go to its `**keywords`,
    unless they are None.
    """
    groups = {name: each for name, each in flags.items() if isinstance(each, Group)}

    def decorate(command: Command) -> Command:
        named = inspect.signature(command).parameters

        def run(**values: Any) -> None:
            values |= {name: group.pop_given(values) for name, group in groups.items()}
            command(**{name: v for name, v in values.items() if name in named or v is not None})

        shown = [p for p in named.values() if p.name not in flags and p.kind != p.VAR_KEYWORD]
        shown += [each.parameter(name) for name, each in flags.items() if isinstance(each, Flag)]
        for group in groups.values():
            shown += [each.parameter(name, group.title) for name, each in group.flags.items()]
        run.__name__, run.__doc__ = command.__name__, command.__doc__
        run.__signature__ = inspect.Signature(shown)  # type: ignore[attr-defined]
        run.__annotations__ = {each.name: each.annotation for each in shown}
        return run

    return decorate


class ListingCommand(TyperCommand):
    """Fills in the lists in its help, and only when the help is asked for."""

    def format_help(self, ctx: Any, formatter: Any) -> None:
        from swarmfield.io import FORMATS

        offered = {
            "formats": ", ".join(FORMATS),
            "models": _names_in("models/**/*.py"),
            "systems": _names_in("systems/*.py"),
            "experiments": _names_in("papers/reproduction.py"),
        }
        for parameter in map(vars, self.params):
            parameter["help"] = parameter["help"].format(**offered)
        super().format_help(ctx, formatter)


def _names_in(files: str) -> str:
    """They are read from the source, since importing it would load torch and take seconds."""
    source = "".join(path.read_text("utf-8") for path in Path(sf.__file__).parent.glob(files))
    return ", ".join(sorted(_NAME.findall(source)))


OUT_TABLE = Flag(Path, "TABLE", "The .csv or .parquet file to write.", ...)
AS_READ = switch("Write positions as the input had them: unscaled, y down, or in degrees.")
HORIZON = Flag(float, "T", "How far ahead to forecast. The default suits the data.")
JSON = switch("Print one JSON object.")
COMPUTING = {
    "seed": Flag(int, None, "The seed of all random draws.", 0),
    "device": Flag(str, "auto|cpu|cuda", "Where to compute.", "auto"),
}
LONG_WORK = {**COMPUTING, "quiet": switch("Show no progress.")}
