"""The findings in plain words, the main one first."""

from swarmfield.core.scores import DETECTION_THRESHOLD, Scores
from swarmfield.reporting.findings import Findings

_WORDS = {"nearest_distance": "spacing", "radius": "group radius"}


def verdict(found: Findings) -> list[str]:
    """Held-out scores decide where there are any, since these tracks may have been trained on."""
    scores = found.held_out or found.scores
    reasons = [
        _skill(found, scores),
        _gain(scores),
        _here(found),
        _strangers(found) if scores and scores.interaction == "detected" else None,
        _long_run(found),
        _pairwise(found),
    ]
    return [_headline(found, scores), *filter(None, reasons)]


def percent(share: float) -> str:
    """Never rounded to all or nothing."""
    if 0.995 <= share < 1:
        return f"{share:.2%}" if share < 0.99995 else "over 99.99%"
    return f"{share:.1%}" if abs(share) < 0.1 else f"{share:,.0%}"


def _skill_of(scores: Scores | None) -> float | None:
    return (
        None if scores is None else scores.transport_skill if scores.skill is None else scores.skill
    )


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


def _strangers(found: Findings) -> str | None:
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
