"""All that a report measured, and its verdict: the findings in plain words."""

import html
from dataclasses import dataclass

import pandas as pd

from swarmfield.analysis.probing import Probes
from swarmfield.analysis.statistics import Statistics
from swarmfield.core.scores import DETECTION_THRESHOLD, Scores
from swarmfield.data import Tracks
from swarmfield.models import Model

_ORDERS = ("polarisation", "rotation")  # from -1 or 0 to 1, so compared by their difference
_SIZES = ("speed", "nearest_distance", "radius")
_ORDER_GAP, _SIZE_GAP = 0.15, 0.2
_WORDS = {"nearest_distance": "spacing", "radius": "group radius"}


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
        terms = self.model.formula() if self.model else None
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


class Verdict(str):
    """The main finding on the first line, and a reason on each of the others."""

    def _repr_html_(self) -> str:
        headline, *reasons = html.escape(self).splitlines()
        return f"<b>{headline}</b><ul>{''.join(f'<li>{each}</li>' for each in reasons)}</ul>"


def verdict(found: Findings) -> Verdict:
    """Held-out scores decide where there are any, since these tracks may have been trained on."""
    scores = found.held_out or found.scores
    reasons = [
        _skill(found, scores),
        _gain(scores),
        _here(found),
        _shuffled(found) if scores and scores.interaction == "detected" else None,
        _long_run(found),
        _pairwise(found),
    ]
    return Verdict("\n".join([_headline(found, scores), *filter(None, reasons)]))


def percent(share: float) -> str:
    """Never rounded to all or nothing."""
    if 0.995 <= share < 1:
        return f"{share:.2%}" if share < 0.99995 else "over 99.99%"
    return f"{share:.1%}" if abs(share) < 0.1 else f"{share:,.0%}"


def _skill_of(scores: Scores | None) -> float | None:
    if scores is None:
        return None
    return scores.transport_skill if scores.skill is None else scores.skill


def _headline(found: Findings, scores: Scores | None) -> str:
    skill, here = _skill_of(scores), _skill_of(found.scores)
    if scores is None or skill is None:
        return "This recording cannot test the model's forecasts."
    if skill <= 0 or (scores.skill_interval is not None and scores.skill_interval[0] <= 0):
        return (
            "The model does not clearly forecast better than doing nothing, so do not rely on it."
        )
    if here is not None and here <= 0:
        return "The model does not hold for this recording: doing nothing forecasts it as well."
    if scores.interaction == "detected" and _gain_survives(found):
        return "The model forecasts the motion, but its gain from neighbours is in doubt."
    return {
        "detected": "The model forecasts the motion, and neighbours matter.",
        "not detected": "The model forecasts the motion, but no interaction was detected.",
    }.get(scores.interaction or "", "The model forecasts the motion. Interaction was not tested.")


def _compared(share: float) -> str:
    return f"{percent(abs(share))} {'less' if share >= 0 else 'more'}"


def _skill(found: Findings, scores: Scores | None) -> str | None:
    if scores is None or (skill := _skill_of(scores)) is None:
        return None
    data = "On data held out from the fit" if found.held_out else "On this recording"
    ahead = f"{scores.horizon:.3g} {found.tracks.units.time or 'time units'} ahead"
    if scores.skill is None:
        return f"{data}, clouds forecast {ahead} are {_compared(skill)} off than unmoved ones."
    baseline = "standing still" if found.order == 1 else "constant velocity"
    return f"{data}, forecasts {ahead} have {_compared(skill)} squared error than {baseline}."


def _gain(scores: Scores | None) -> str | None:
    if scores is None or scores.social_gain is None:
        return None
    interval = scores.social_gain_interval
    bounds = "" if interval is None else " (95%: {} to {})".format(*map(percent, interval))
    gain = percent(scores.social_gain)
    if scores.social_gain <= 0:
        return f"Neighbours remove none of the error: their gain is {gain}{bounds}."
    return f"Neighbours remove {gain} of the error left without them{bounds}."


def _here(found: Findings) -> str | None:
    skill, here = _skill_of(found.held_out), _skill_of(found.scores)
    if skill is None or here is None or here > skill - 0.1:
        return None
    return f"It does worse on this recording, where its skill is {here:.2g}."


def _gain_survives(found: Findings) -> bool:
    return found.gains is not None and bool(found.gains.lower.iloc[-1] > DETECTION_THRESHOLD)


def _shuffled(found: Findings) -> str | None:
    if found.gains is None or not found.gains.lower.iloc[0] > DETECTION_THRESHOLD:
        return None
    if not _gain_survives(found):
        return "That gain is lost with neighbours from another time, as it should be."
    return (
        f"Neighbours from another time still gain {percent(found.gains.social_gain.iloc[-1])}, so "
        "that much comes from a pattern that all frames share, and not from a response to others."
    )


def _long_run(found: Findings) -> str | None:
    table = found.comparison()
    if table.empty:
        return None
    if found.diverged:
        return "A long simulation diverges, so use the model for short forecasts only."
    names = [_WORDS.get(name, name) for name in table.index[~table.alike | bool(table.alike.all())]]
    listed = " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))
    verb = "keeps" if table.alike.all() else "departs from"
    return f"A long simulation {verb} the recording's {listed}."


def _pairwise(found: Findings) -> str | None:
    share = None if found.probes is None else found.probes.non_pairwise[0]
    scores = found.held_out or found.scores
    if share is None or (scores is not None and scores.interaction == "not detected"):
        return None
    if share < 0.005:
        return "The interaction is a sum of effects between pairs."
    return f"Of the interaction, {percent(share)} goes beyond effects between pairs."
