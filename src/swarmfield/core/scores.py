"""Scores: how well a Field forecasts, and whether its neighbours help."""

import math
from dataclasses import asdict, dataclass, field
from typing import Literal, NamedTuple

from swarmfield.notes import Tabulated

DETECTION_THRESHOLD = 0.01
IN_PLACE = "mean of the past"  # the baseline for particles that go nowhere
_NEGLIGIBLE_GAIN = 0.03
_MARGIN = 0.05  # a loss of less than this share of a baseline's error is a tie
# So is a loss of less skill than this to the regression, which is nearly exact on smooth tracks.
_NEGLIGIBLE_SKILL = 0.02


@dataclass(frozen=True)
class LeadScores:
    """The mean squared errors at one time on the way to the horizon."""

    lead: float
    mse: float
    baseline_mse: float
    linear_mse: float | None


@dataclass(frozen=True)
class KindScores:
    """The entries of `Scores`, for the particles of one kind."""

    forecasts: int
    mse: float
    baseline_mse: float
    linear_mse: float | None
    skill: float | None
    linear_skill: float | None
    social_gain: float | None
    ade: float
    baseline_ade: float
    linear_ade: float | None
    fde: float
    baseline_fde: float
    linear_fde: float | None


@dataclass(frozen=True)
class Scores(Tabulated):
    """How well a field forecasts a recording, and whether the neighbours help.

    `evaluate` returns Scores, and a fitted Model has them as `scores`. A score that does not apply
    is None. The field's forecast is its expected path. It is compared with a baseline that has no
    force, and with a linear regression on the same past.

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
        interaction: "detected" if that interval lies above 0.01, and otherwise "not detected". It
            is None for a model that loses to the baseline, or clearly to the regression.
        noise: The strength of the field's random forcing, in the recording's units.
        transport_skill: The skill for a recording without ids. It is 1 - the W1 error of the
            forecast group / that of a group that stands still.
        interaction_reason: A sentence on why `interaction` is what it is.
        baseline: "constant velocity", or at order 1 "standing still". Where noise in the positions
            dominates those, it is "mean of the past", "line through the past" or "standing still".
        linear_mse: The mean squared error of the linear regression.
        linear_skill: 1 - `mse` / `linear_mse`.
        linear_skill_interval: A 95% interval for `linear_skill`.
        energy_skill: 1 - the energy score of the field's draws / the baseline's mean distance
            from the recorded positions.
        coverage: How often a coordinate lies in the central 90% interval of the field's draws.
        ade: The mean distance from the recorded positions, over the frames up to the horizon.
        baseline_ade: The same for the baseline.
        linear_ade: The same for the regression.
        fde: The mean distance from the recorded positions at the horizon.
        baseline_fde: The same for the baseline.
        linear_fde: The same for the regression.
        by_lead: For each of some times up to the horizon, its `lead`, `mse`, `baseline_mse` and
            `linear_mse`.
        by_kind: For the name of each kind, its own errors, skills and social gain.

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
    interaction_reason: str | None = None
    baseline: str | None = None
    linear_mse: float | None = None
    linear_skill: float | None = None
    linear_skill_interval: tuple[float, float] | None = None
    energy_skill: float | None = None
    coverage: float | None = None
    ade: float | None = None
    baseline_ade: float | None = None
    linear_ade: float | None = None
    fde: float | None = None
    baseline_fde: float | None = None
    linear_fde: float | None = None
    by_lead: tuple[LeadScores, ...] | None = None
    by_kind: dict[str, KindScores] | None = field(default=None, hash=False)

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
            "baseline": self.baseline,
            "skill": _shown(self.skill, self.skill_interval),
            "skill with no force": _shown(self.coasting_skill),
            "skill over linear": _if_any(self.linear_skill, self.linear_skill_interval),
            "energy skill": _if_any(self.energy_skill),
            "coverage of 90%": _if_any(self.coverage),
            "MSE": _beside(self.mse, self.baseline_mse, self.linear_mse),
            "ADE": _beside(self.ade, self.baseline_ade, self.linear_ade),
            "FDE": _beside(self.fde, self.baseline_fde, self.linear_fde),
        }
        leads = self.by_lead or ()
        for at in (leads[n] for n in sorted({0, len(leads) // 2 - 1}) if 0 <= n < len(leads) - 1):
            lines[f"MSE at {at.lead:.4g}"] = _beside(at.mse, at.baseline_mse, at.linear_mse)
        for kind, own in (self.by_kind or {}).items():
            lines[f"MSE of {kind}"] = _beside(own.mse, own.baseline_mse, own.linear_mse)
        untested = "not tested" if self.social_gain is None else "no verdict"
        lines |= {
            "social gain": _shown(self.social_gain, self.social_gain_interval),
            "interaction": self.interaction or untested,
            "reason": self.interaction_reason,
            "noise": "none" if self.noise is None else _shown(self.noise),
            "transport skill": _if_any(self.transport_skill),
        }
        return {name: line for name, line in lines.items() if line is not None}


class Verdict(NamedTuple):
    """What the scores say about interaction, and a sentence that says why."""

    outcome: Literal["detected", "no effect", "inconclusive", "loses", "not tested"]
    reason: str

    @property
    def interaction(self) -> str | None:
        if self.outcome in ("loses", "not tested"):
            return None
        return "detected" if self.outcome == "detected" else "not detected"


def verdict_of(scores: Scores, still_improving: bool = False) -> Verdict:
    """It tells "no effect" from "inconclusive", which is too little data or too short a fit."""
    gain, needed = scores.social_gain, f"a lower end above {DETECTION_THRESHOLD:.0%}"
    if gain is None:
        return Verdict("not tested", "There is no non-interacting baseline to compare with.")
    if loss := loss_to_baseline(scores):
        remedy = "A longer fit, or one to more data like this, may give one."
        if scores.baseline == IN_PLACE:
            remedy = "Nothing moves but for jitter about fixed places, so there may be no law."
        return Verdict(
            "loses", f"The model has {loss}, so it gives no verdict on interaction. {remedy}"
        )
    if scores.social_gain_interval is None:
        return Verdict(
            "inconclusive",
            f"There is too little data to tell. The test needs an interval with {needed}, and an "
            "interval needs at least 10 frames to forecast from.",
        )
    low, high = scores.social_gain_interval
    found = f"The neighbours remove {low:.1%} to {high:.1%} of the error (95% interval)"
    if low > DETECTION_THRESHOLD:
        return Verdict("detected", f"{found}, and the test needs {needed}.")
    if high < 0 and gain < -_MARGIN:
        return Verdict(
            "inconclusive",
            f"The model has {-gain:.0%} more error with neighbours than without, so the fit had "
            "too little data or time to tell whether they matter.",
        )
    if high < _NEGLIGIBLE_GAIN:
        at_most = f"The neighbours remove at most {max(high, 0):.1%} of the error"
        if still_improving:
            return Verdict(
                "inconclusive",
                f"{at_most}, but the fit was still improving, so it had too little time to tell. "
                f"The test needs an interval with {needed}.",
            )
        return Verdict(
            "no effect",
            f"{at_most}, so this fit finds little or no effect of them at this horizon. The test "
            f"needs an interval with {needed}.",
        )
    return Verdict(
        "inconclusive",
        f"{found}, and the test needs {needed}. There was too little data or time to tell. "
        f"{_more_data(gain, low, high)} should settle it, and a longer fit may.",
    )


def loss_to_baseline(scores: Scores) -> str | None:
    """Words for how much more error the field has than a baseline, if it clearly has."""
    if scores.skill is None:
        return None
    # A tie may stand behind "not detected", but a claim of interaction needs some skill.
    claims = (scores.social_gain_interval or (0.0, 0.0))[0] > DETECTION_THRESHOLD
    if scores.skill < (0.0 if claims else -_MARGIN):
        rival = f"the baseline ({scores.baseline})" if scores.baseline else "the baseline"
        return f"{_worse(1 - scores.skill)} {rival}"
    if scores.linear_skill is None or scores.linear_skill_interval is None:
        return None
    ratio = 1 - scores.linear_skill
    clear = scores.linear_skill_interval[1] < -_MARGIN
    if clear and (1 - scores.skill) * (1 - 1 / ratio) > _NEGLIGIBLE_SKILL:
        return f"{_worse(ratio)} a linear regression on the same past"
    return None


def _worse(ratio: float) -> str:
    return f"{ratio:.3g} times the error of" if ratio > 1.1 else f"{ratio - 1:.1%} more error than"


def _more_data(gain: float, low: float, high: float) -> str:
    """If the gain stays as it is, while its interval narrows as the root of the data."""
    ends = ((gain - low, gain - DETECTION_THRESHOLD), (high - gain, _NEGLIGIBLE_GAIN - gain))
    times = min((reach / room) ** 2 for reach, room in ends if room > 0)
    if times > 100:
        return "Only over 100 times as much data"
    return f"About {max(math.ceil(times), 2)} times as much data"


def _beside(own: float | None, baseline: float | None, linear: float | None) -> str | None:
    if own is None or baseline is None:
        return None
    regression = "" if linear is None else f", linear {linear:.4g}"
    return f"{own:.4g}  (baseline {baseline:.4g}{regression})"


def _if_any(value: float | None, interval: tuple[float, float] | None = None) -> str | None:
    return None if value is None else _shown(value, interval)


def _shown(value: float | None, interval: tuple[float, float] | None = None) -> str:
    if value is None:
        return "does not apply"
    bounds = "  (95%: {} to {})".format(*map(_shown, interval)) if interval else ""
    return f"{value:.{7 if 0.999 < value < 1 else 4}g}{bounds}"
