"""Scores: how well a Field forecasts, and whether its neighbours help."""

from dataclasses import asdict, dataclass

from swarmfield.notes import Tabulated

DETECTION_THRESHOLD = 0.01


@dataclass(frozen=True)
class Scores(Tabulated):
    """How well a field forecasts a recording, and whether the neighbours help.

    `evaluate` returns Scores, and a fitted Model has them as `scores`. A score that does not apply
    is None. The baseline forecast keeps every particle's velocity, or at order 1 its position.

    Attributes:
        horizon: How far ahead the forecasts reach, in the recording's unit of time.
        forecasts: How many positions were forecast and compared.
        mse: The mean squared error of those positions.
        baseline_mse: The mean squared error of the baseline forecast.
        skill: 1 - `mse` / `baseline_mse`. So 1 is perfect, and 0 is no better than the baseline.
        skill_interval: A 95% interval for `skill`, from resampling trials or stretches of time.
        coasting_skill: The skill of a forecast with no force at all. It shows how much is due
            merely to a better estimate of the starting velocity.
        social_gain: The share of the error that the neighbours remove, compared with the same model
            fitted without them.
        social_gain_interval: A 95% interval for `social_gain`, found in the same way.
        interaction: "detected" if that interval lies above 0.01, and otherwise "not detected".
        noise: The strength of the field's random forcing, in the recording's units.
        transport_skill: The skill for a recording without ids. It is 1 - the W1 error of the
            forecast group / that of a group that stands still.

    Examples:
        >>> import swarmfield as sf
        >>> run = sf.simulate("cucker-smale", until=2, every=0.1, particles=8)
        >>> scores = sf.evaluate("cucker-smale", run, horizon=0.5)  # the law that made the run
        >>> scores.horizon, round(scores.skill, 4), scores.social_gain
        (0.5, 1.0, None)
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
        """Return the scores as a dictionary.

        Returns:
            Every attribute by its name, including those that are None.
        """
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
