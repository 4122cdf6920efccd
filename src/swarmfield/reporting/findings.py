"""All that a report measured."""

from dataclasses import dataclass

import pandas as pd

from swarmfield.analysis.contrasts.contrast import Contrast
from swarmfield.analysis.crowd_checks import CrowdCheck
from swarmfield.analysis.fans import Fan
from swarmfield.analysis.probing import Probes
from swarmfield.analysis.realism import Realism
from swarmfield.analysis.replays import Replay
from swarmfield.analysis.statistics import Statistics
from swarmfield.core import describe
from swarmfield.core.scores import Scores, Verdict, verdict_of
from swarmfield.data import Tracks
from swarmfield.models import Model
from swarmfield.models.model import written_out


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
    realism: Realism | None = None
    fans: list[Fan] | None = None
    crowds: list[CrowdCheck] | None = None
    replay: Replay | None = None
    individuals: pd.DataFrame | None = None
    contrast: Contrast | None = None

    @property
    def held_out(self) -> Scores | None:
        """The fit's own scores, if it has any."""
        scores = self.model.scores if self.model else Scores()
        return scores if scores.forecasts or scores.transport_skill is not None else None

    @property
    def deciding(self) -> Scores | None:
        """Held-out scores where there are any, since these tracks may have been trained on."""
        return self.held_out or self.scores

    @property
    def memory(self) -> int:
        """In steps."""
        return describe(self.model).memory if self.model else 0

    @property
    def still_improving(self) -> bool:
        return self.model is not None and self.model.record.still_improving

    @property
    def interaction(self) -> Verdict:
        return verdict_of(self.deciding or Scores(), self.still_improving)

    @property
    def outcome(self) -> str:
        return self.interaction.outcome

    @property
    def errors(self) -> str:
        """What `steer` or `distil` measured."""
        record = self.model and self.model.record
        return str(record.steering or record.distillation or "") if record else ""

    @property
    def formula(self) -> dict[str, str]:
        return written_out(self.model) if self.model else {}
