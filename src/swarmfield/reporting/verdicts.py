"""A report's verdict: its findings in plain words."""

import html
import math
from collections.abc import Iterator, Sequence

import pandas as pd

from swarmfield.analysis.crowd_checks import CLEAR, JUDGED, CrowdCheck
from swarmfield.analysis.realism import ALIKE, DEPARTS, UNCLEAR
from swarmfield.core.scores import DETECTION_THRESHOLD, Scores, loss_to_baseline
from swarmfield.dynamics.baselines import USUAL
from swarmfield.notes import counted, printable
from swarmfield.reporting.findings import Findings
from swarmfield.reporting.plots.axes import duration
from swarmfield.reporting.plots.distributions import COMPARED

_HEADLINES = {
    "detected": "The model forecasts the motion, and neighbours matter.",
    "no effect": "The model forecasts the motion, and neighbours have little or no effect on it.",
    "inconclusive": (
        "The model forecasts the motion, but there was too little data or time to tell whether "
        "neighbours matter."
    ),
    "not tested": "The model forecasts the motion. Interaction was not tested.",
}
_HONEST_COVERAGE = (0.85, 0.95)
_LOST, _LED = 0.2, 0.5  # the shares of tracks, and of rows, above which a replay says little


class Verdict(str):
    """The main finding on the first line, and a reason on each of the others."""

    def _repr_html_(self) -> str:
        headline, *reasons = html.escape(self).splitlines()
        return f"<b>{headline}</b><ul>{''.join(f'<li>{each}</li>' for each in reasons)}</ul>"


def verdict(found: Findings) -> Verdict:
    reasons = [
        _skill(found),
        _doubt(found.deciding),
        _coverage(found.deciding),
        _here(found),
        _interaction(found),
        _shuffled(found) if found.outcome == "detected" else None,
        _unfinished(found),
        *_crowd(found),
        *_long_run(found),
        _memory(found),
        _pairwise(found),
    ]
    return Verdict("\n".join([_headline(found), *filter(None, reasons)]))


def percent(share: float) -> str:
    """Never rounded to all or nothing."""
    if 0.995 <= share < 1:
        return f"{share:.2%}" if share < 0.99995 else "over 99.99%"
    return f"{share:.1%}" if abs(share) < 0.1 else f"{share:,.0%}"


def _skill_of(scores: Scores | None) -> float | None:
    if scores is None:
        return None
    return scores.transport_skill if scores.skill is None else scores.skill


def _headline(found: Findings) -> str:
    scores = found.deciding
    skill, here = _skill_of(scores), _skill_of(found.scores)
    if scores is None or skill is None:
        return "This recording cannot test the model's forecasts."
    if skill <= 0 or (scores.skill_interval is not None and scores.skill_interval[0] <= 0):
        return (
            "The model does not clearly forecast better than doing nothing, so do not rely on it."
        )
    if here is not None and here <= 0:
        return "The model does not hold for this recording: doing nothing forecasts it as well."
    if loss := loss_to_baseline(scores):
        return f"The model has {loss}, so it gives no verdict on interaction."
    if found.outcome == "detected" and _gain_survives(found):
        return "The model forecasts the motion, but its gain from neighbours is in doubt."
    return _HEADLINES[found.outcome]


def _interaction(found: Findings) -> str | None:
    """What was found, and what the test needs."""
    if (scores := found.deciding) is None or found.outcome in ("not tested", "loses"):
        return None
    return f"The social gain is {percent(scores.social_gain or 0.0)}. {found.interaction.reason}"


def _unfinished(found: Findings) -> str | None:
    if not found.still_improving:
        return None
    return "The fit was still improving when its training ended, so a longer one may do better."


def _compared(share: float) -> str:
    return f"{percent(abs(share))} {'less' if share >= 0 else 'more'}"


def _skill(found: Findings) -> str | None:
    if (scores := found.deciding) is None or (skill := _skill_of(scores)) is None:
        return None
    data = "On data held out from the fit" if found.held_out else "On this recording"
    ahead = f"{duration(scores.horizon or 0.0, found.tracks.units)} ahead"
    if scores.skill is None:
        return f"{data}, clouds forecast {ahead} are {_compared(skill)} off than unmoved ones."
    baseline = scores.baseline or USUAL[found.order]
    rivals = baseline if baseline in USUAL.values() else f"the {baseline}"
    if scores.linear_skill is not None:
        rivals += f", and {_compared(scores.linear_skill)} than a linear regression"
    return f"{data}, forecasts {ahead} have {_compared(skill)} squared error than {rivals}."


def _doubt(scores: Scores | None) -> str | None:
    """Why a skill that looks good may not count."""
    if scores is None or scores.skill is None or scores.skill_interval is None:
        return None
    low, high = scores.skill_interval
    if not low <= 0 < scores.skill:
        return None
    return (
        f"That skill may be chance, as its 95% interval runs from {low:.2g} to {high:.2g}. The "
        "test needs a lower end above 0, which a longer recording may give."
    )


def _coverage(scores: Scores | None) -> str | None:
    if scores is None or scores.coverage is None or not scores.noise:
        return None
    said = (
        f"The forecasts' 90% intervals hold {percent(scores.coverage)} of the recorded coordinates"
    )
    if scores.coverage < _HONEST_COVERAGE[0]:
        return f"{said}, so they are too narrow."
    return f"{said}, so they are too wide." if scores.coverage > _HONEST_COVERAGE[1] else f"{said}."


def _here(found: Findings) -> str | None:
    skill, here = _skill_of(found.held_out), _skill_of(found.scores)
    if skill is None or here is None or here > skill - 0.1:
        return None
    return f"The model does worse on this recording, where its skill is {here:.2g}."


def _gain_survives(found: Findings) -> bool:
    return found.gains is not None and bool(found.gains.lower.iloc[-1] > DETECTION_THRESHOLD)


def _shuffled(found: Findings) -> str | None:
    if found.gains is None or not found.gains.lower.iloc[0] > DETECTION_THRESHOLD:
        return None
    if not _gain_survives(found):
        return "That gain is lost with neighbours from another time, as it should be."
    return (
        f"Neighbours from another time still gain {percent(found.gains.social_gain.iloc[-1])}. "
        "That much may come from a pattern that all frames share, such as a wall or a current, or "
        "from a pull towards the middle of the group. This test cannot tell them apart."
    )


def _long_run(found: Findings) -> Iterator[str]:
    """Every statistic is named. For a kind, only those that depart and are not yet named."""
    if found.diverged:
        yield "A long simulation diverges, so use the model for short forecasts only."
    if found.realism is None:
        return
    table = found.realism.departures
    whole = table[table.kind == ""]
    departing, unclear, alike = (whole[whole.finding == each] for each in (DEPARTS, UNCLEAR, ALIKE))
    if len(departing):
        yield f"A long simulation departs from the recording's {_listed(departing)}."
    more = table[(table.finding == DEPARTS) & ~table.quantity.isin(departing.quantity)]
    for kind, rows in more.groupby("kind", sort=False):
        yield f"For the kind '{_on_one_line(kind)}', a long simulation departs in {_listed(rows)}."
    rest = [f"keeps the recording's {_listed(alike)}"] if len(alike) else []
    if len(unclear):
        rest.append(f"differs in {_listed(unclear)}, though that may be chance")
    if rest:
        yield f"{'It' if len(departing) + len(more) else 'A long simulation'} {'. It '.join(rest)}."


def _listed(departures: pd.DataFrame) -> str:
    return listed([COMPARED[quantity][0] for quantity in departures.quantity])


def listed(names: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))


def _on_one_line(label: object) -> str:
    return " ".join(printable(str(label)).splitlines())


def _crowd(found: Findings) -> Iterator[str]:
    checks = found.crowds or []
    faults = [(check, list(_crowd_faults(check))) for check in checks]
    for check, own in faults:
        if own:
            trial = f"trial '{_on_one_line(check.trial)}'"
            which = trial if found.tracks.trial_count > 1 else "the crowd"
            yield f"In a replay of {which}, {listed(own)}."
    if any(check.lost > _LOST * check.value("people", "recording") for check in checks):
        yield (
            "Many recorded tracks end away from any exit, and those people stay in the replay, so "
            "its crowd may differ for that reason alone."
        )
    if not checks or any(own or check.led > _LED for check, own in faults):
        return
    if kept := [q.replace("_", " ") for q in JUDGED if all(c.is_judged(q) for c in checks)]:
        yield f"A replay of the crowd does not clearly depart from the recorded {listed(kept)}."


def _crowd_faults(check: CrowdCheck) -> Iterator[str]:
    ways = {"flow": ("lower", "higher"), "travel_time": ("shorter", "longer")}
    changes = {quantity: check.change(quantity) for quantity in JUDGED if check.departs(quantity)}
    for quantity, change in changes.items():
        if not math.isnan(change):
            way = ways[quantity][change > 0]
            yield f"the {quantity.replace('_', ' ')} is {percent(abs(change))} {way} than recorded"
    if lacking := [q.replace("_", " ") for q, change in changes.items() if math.isnan(change)]:
        yield f"too few people get through to give a {' or a '.join(lacking)}"
    out, recorded = check.value("out", "simulation"), check.value("out", "recording")
    if check.value("out", "upper") < min((1 - CLEAR) * recorded, recorded - 1):
        yield f"the number who get out falls from {recorded:,.0f} to {out:,.0f}"


def _memory(found: Findings) -> str | None:
    if found.model is None or not (steps := found.memory):
        return None
    lasting = duration(steps * (found.model.step or 0.0), found.tracks.units)
    return f"Each particle remembers the last {lasting} of its path, in {counted(steps, 'step')}."


def _pairwise(found: Findings) -> str | None:
    share = None if found.probes is None else found.probes.non_pairwise[0]
    if share is None or found.outcome not in ("detected", "not tested"):
        return None
    if share < 0.005:
        return "The interaction is a sum of effects between pairs."
    return f"Of the interaction, {percent(share)} goes beyond effects between pairs."
