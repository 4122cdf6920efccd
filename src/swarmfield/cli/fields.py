"""FIELD, and the flags that shape it."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

import swarmfield as sf
from swarmfield.cli.options import flags_of
from swarmfield.errors import InputError

if TYPE_CHECKING:
    from swarmfield.core.binding import FieldLike

FieldName = Annotated[
    str,
    Argument(
        metavar="FIELD",
        help="A model folder, or a known system: cucker-smale, motsch-tadmor, dorsogna, "
        "vicsek, aggregation, two-layer, self-attention, unnormalised-attention, swirl.",
    ),
]


def _flag(*names: str, metavar: str, help: str) -> Any:
    return Option(*names, metavar=metavar, help=help, rich_help_panel="The field")


@dataclass(frozen=True)
class FieldChoice:
    parameters: Annotated[
        list[str] | None,
        _flag(
            "--set", metavar="NAME=VALUE", help="A parameter of a known system. Repeat for more."
        ),
    ] = None
    lift: Annotated[
        int | None,
        _flag(metavar="N", help="Use the expected transformer, with N context particles."),
    ] = None
    lift_samples: Annotated[
        int | None, _flag(metavar="M", help="Sequences behind each of its values; 32 by default.")
    ] = None
    lift_estimator: Annotated[
        str | None, _flag(metavar="auto|literal|grouped", help="How they are drawn.")
    ] = None

    def __call__(self, name: str, seed: int) -> "FieldLike":
        field = _system(name, self.parameters) if self.parameters else name
        given = {"samples": self.lift_samples, "estimator": self.lift_estimator}
        options: dict[str, Any] = {key: value for key, value in given.items() if value is not None}
        if self.lift is None:
            if options:
                raise InputError(f"--lift-{next(iter(options))} is for --lift N. Give that too.")
            return field
        from swarmfield.core.binding import as_field
        from swarmfield.core.devices import choose_device

        model = as_field(field, choose_device("cpu"))
        return sf.ExpectedTransformer(model, self.lift, seed=seed, **options)


takes_field = flags_of(FieldChoice, "choose")


def _system(name: str, parameters: list[str]) -> "sf.Field":
    from swarmfield.systems import SYSTEMS

    if name not in SYSTEMS and Path(name).exists():
        raise InputError(f"--set is for known systems, and {name} is a path. Drop --set.")
    values = {}
    for setting in parameters:
        key, _, value = setting.partition("=")
        try:
            values[key.strip()] = json.loads(value) if "[" in value else float(value)
        except ValueError:
            raise InputError(
                f"--set is {setting!r}. Give NAME=NUMBER, as in b=0.5, or a matrix, as in "
                "V=[[0,1],[1,0]]."
            ) from None
    return sf.system(name, **values)
