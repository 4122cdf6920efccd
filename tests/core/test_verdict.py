import pytest

from swarmfield import Scores
from swarmfield.core.scores import verdict_of


def scores(low, high, **others):
    given = {"skill": 0.5, "social_gain": (low + high) / 2, "social_gain_interval": (low, high)}
    return Scores(**given | others)


@pytest.mark.parametrize(
    ("found", "outcome", "interaction", "words"),
    [
        (scores(0.02, 0.1), "detected", "detected", "2.0% to 10.0%"),
        (scores(0.002, 0.13), "inconclusive", "not detected", "needs a lower end above 1%"),
        (scores(-0.01, 0.01), "no effect", "not detected", "at most 1.0%"),
        (scores(-0.3, -0.1), "inconclusive", "not detected", "too little data or time"),
        (scores(0, 1, social_gain_interval=None), "inconclusive", "not detected", "10 frames"),
        (scores(0.1, 0.3, skill=-0.38), "loses", None, "1.38 times the error of the baseline"),
        (scores(0.1, 0.3, skill=-0.01), "loses", None, "1.0% more error than the baseline"),
        (scores(-0.01, 0.01, skill=-0.01), "no effect", "not detected", "at most"),
        (
            scores(0.1, 0.3, linear_skill=-0.3, linear_skill_interval=(-0.4, -0.2)),
            "loses",
            None,
            "1.3 times the error of a linear regression",
        ),
        (
            scores(0.1, 0.3, linear_skill=-0.1, linear_skill_interval=(-0.3, 0.1)),
            "detected",
            "detected",
            "10.0% to 30.0%",
        ),
        (scores(0.1, 0.3, skill=-0.6, baseline="mean of the past"), "loses", None, "Nothing moves"),
        (Scores(skill=1.0), "not tested", None, "no non-interacting baseline"),
    ],
)
def test_the_verdict_and_its_reason(found, outcome, interaction, words):
    verdict = verdict_of(found)
    assert (verdict.outcome, verdict.interaction) == (outcome, interaction)
    assert words in verdict.reason


def test_a_fit_that_was_cut_short_does_not_claim_that_there_is_no_effect():
    verdict = verdict_of(scores(-0.01, 0.01), still_improving=True)
    assert verdict.outcome == "inconclusive"
    assert "too little time" in verdict.reason


def test_the_data_that_would_settle_it_grows_as_the_square_of_the_interval():
    # The interval reaches 9 points below a gain that is 3 above the threshold.
    assert "About 9 times" in verdict_of(scores(-0.049, 0.129)).reason
