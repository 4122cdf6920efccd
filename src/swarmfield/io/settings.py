"""The keywords of `read`, checked. A study's row may override them."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from swarmfield.errors import InputError, require_choice, require_positive
from swarmfield.geometry.arenas import Regions
from swarmfield.io import FORMATS
from swarmfield.io.calibration import Kinds, Scale, parse_kinds, parse_missing, parse_scale
from swarmfield.io.decoding import require_encoding
from swarmfield.io.formats import Columns, ReadOptions
from swarmfield.io.tables.dates import DATE_ORDERS


@dataclass
class Settings:
    fps: float | None
    format: str | None
    columns: Columns | None
    point: str | None
    y_down: bool
    cut_duplicates: bool
    periodic: str | Sequence[float | None] | None
    arena: str | None
    exit: Regions | None
    sphere: bool
    normalise: bool
    encoding: str | None
    dates: str | None
    missing: str | float | Sequence[float] | None
    resample: float | None
    scale: str | None
    variable: str | Sequence[str] | None
    axes: str | Sequence[str] | None
    kinds: Kinds | None
    inputs: tuple[str, ...]

    options: ReadOptions = field(init=False)
    calibration: Scale | None = field(init=False)
    kind_of: dict[str, str] = field(init=False)

    def __post_init__(self) -> None:
        require_positive("`fps`", self.fps)
        require_positive("`resample`", self.resample)
        if self.format is not None:
            require_choice("`format`", self.format, FORMATS)
        if self.dates is not None:
            require_choice("`dates`", self.dates, DATE_ORDERS)
        if self.encoding is not None:
            require_encoding(self.encoding)
        self.options = ReadOptions(
            self.fps,
            point=self.point,
            space_given=self.periodic is not None,
            encoding=self.encoding,
            dates=self.dates,
            missing=() if self.missing is None else parse_missing(self.missing),
            variable=_listed(self.variable),
            axes=_listed(self.axes),
            inputs=self.inputs,
        ).with_columns(self.columns)
        self.calibration = None if self.scale is None else parse_scale(self.scale)
        self.kind_of = {} if self.kinds is None else parse_kinds(self.kinds)
        if self.arena is not None and self.spherical:
            raise InputError("An arena cannot lie on the sphere. Drop `arena` or `sphere`.")
        if self.exit is not None and self.spherical:
            raise InputError("The sphere has no way out. Drop `exit` or `sphere`.")

    @property
    def spherical(self) -> bool:
        return self.sphere or self.normalise


def _listed(names: str | Sequence[str] | None) -> str | None:
    return names if names is None or isinstance(names, str) else ",".join(map(str, names))
