"""All that a report measured, and why any part is missing."""

from collections.abc import Callable
from dataclasses import dataclass, field

import pandas as pd

from swarmfield.analysis.probing import Probes
from swarmfield.analysis.statistics import Statistics
from swarmfield.core.scores import Scores
from swarmfield.data.tracks import Tracks
from swarmfield.errors import DivergenceError, InputError
from swarmfield.models.model import Model
from swarmfield.notes import printable

_ORDERS = ("polarisation", "rotation")  # from -1 or 0 to 1, so compared by their difference
_SIZES = ("speed", "nearest_distance", "radius")
_ORDER_GAP, _SIZE_GAP = 0.15, 0.2


@dataclass
class Findings:
    model: Model | None
    tracks: Tracks
    order: int
    probes: Probes | None = None
    scores: Scores | None = None  # on these tracks
    horizons: pd.DataFrame | None = None
    gains: pd.DataFrame | None = None
    runs: dict[str, Statistics] | None = None
    diverged: bool = False
    left_out: dict[str, str] = field(default_factory=dict)

    def attempt(self, name: str, find: Callable[[], object], required: bool) -> None:
        try:
            setattr(self, name, find())
        except (InputError, DivergenceError) as error:
            if required:
                raise
            self.left_out[name] = printable(str(error))

    @property
    def held_out(self) -> Scores | None:
        """The fit's own scores, if it has any."""
        scores = self.model.scores if self.model else Scores()
        return scores if scores.forecasts or scores.transport_skill is not None else None

    @property
    def errors(self) -> str:
        """What `steer` or `distil` measured."""
        record = self.model and self.model.record
        return str(record.steering or record.distillation or "") if record else ""

    @property
    def formula(self) -> dict[str, str]:
        terms = self.model.field.formula() if self.model else None
        return {name: f"{size:+.5g}" for name, size in (terms or {}).items()}

    def comparison(self) -> pd.DataFrame:
        """Means over the second half of the long run, and whether the two are `alike`.

        Rotation is unsigned here, since a noisy mill may turn either way.
        """
        if self.runs is None:
            return pd.DataFrame(columns=["recording", "simulation", "alike"])
        times = self.runs["simulation"].frames.time
        middle, means = (times.min() + times.max()) / 2, {}
        for name, each in self.runs.items():
            late = each.frames[each.frames.time.between(middle, times.max())]
            means[name] = late[[*_ORDERS, *_SIZES]].abs().mean()
        table = pd.DataFrame(means).dropna()
        allowed = (_SIZE_GAP * table.recording).mask(table.index.isin(_ORDERS), _ORDER_GAP)
        return table.assign(alike=(table.simulation - table.recording).abs() <= allowed)
