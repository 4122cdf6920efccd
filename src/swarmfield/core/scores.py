"""Scores: how well a Field forecasts, and whether its neighbours help."""

from dataclasses import asdict, dataclass

from swarmfield.notes import Tabulated

DETECTION_THRESHOLD = 0.01


@dataclass(frozen=True)
class Scores(Tabulated):
    """Forecast scores. One that does not apply is None.

    Attributes:
        horizon: How far ahead the forecasts reach, in the data's time unit.
        forecasts: How many positions were forecast and compared.
        skill: 1 - MSE / that of constant velocity, or of standing still at order 1.
        coasting_skill: The skill of no force at all, which a better velocity alone can earn.
        social_gain: 1 - MSE / that of the same model fitted without neighbours.
        skill_interval, social_gain_interval: 95%, from resampling trials or time blocks.
        interaction: "detected" when the gain's interval lies above 0.01, else "not detected".
        noise: The field's noise strength, in the data's units.
        transport_skill: For snapshots without ids, 1 - W1 / that of the cloud standing still.
    """

    horizon: float | None = None
    forecasts: int = 0
    mse: float | None = None
    baseline_mse: float | None = None
    skill: float | None = None
    skill_interval: tuple[float, float] | None = None
    coasting_skill: float | None = None
    social_gain: float | None = None
    social_gain_interval: tuple[float, float] | None = None
    interaction: str | None = None
    noise: float | None = None
    transport_skill: float | None = None

    def to_dict(self) -> dict[str, object]:
        return asdict(self)

    def lines(self) -> dict[str, str]:
        lines = {
            "horizon": _shown(self.horizon),
            "forecasts": f"{self.forecasts:,}",
            "skill": _shown(self.skill, self.skill_interval),
            "skill with no force": _shown(self.coasting_skill),
            "social gain": _shown(self.social_gain, self.social_gain_interval),
            "interaction": self.interaction or "not tested",
            "noise": "none" if self.noise is None else _shown(self.noise),
        }
        if self.transport_skill is not None:
            lines["transport skill"] = _shown(self.transport_skill)
        return lines


def _shown(value: float | None, interval: tuple[float, float] | None = None) -> str:
    if value is None:
        return "does not apply"
    bounds = "  (95%: {} to {})".format(*map(_shown, interval)) if interval else ""
    return f"{value:.{7 if 0.999 < value < 1 else 4}g}{bounds}"
