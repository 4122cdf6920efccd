import json
from functools import cache

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import swarmfield as sf
from benchmarks import truths
from swarmfield.analysis import encounters
from swarmfield.analysis.contrasts import significance
from swarmfield.cli import main
from swarmfield.io.levels import levels_of_trials

QUICK = {"model": "pair-kernel", "width": 12, "steps": 1, "quiet": True}


@cache
def experiment(attraction=(1, 1), alignment=(1, 1), trials=6, scatter=0.0, spread=(1, 1)):
    """Smooth trials at each level, whose laws are scaled by their own random factors too."""
    rng, level = np.random.default_rng(0), np.arange(len(attraction)).repeat(trials)
    own = np.exp(scatter * rng.standard_normal(len(level)))
    pull, align, size = (np.take(e, level)[:, None, None] for e in (attraction, alignment, spread))

    def law(x, v):
        social = pull * truths.differences(x).mean(-2) / 2 + 2 * align * truths.flock(x, v)
        return own[:, None, None] * social

    x, v = truths.solve(law, *size * rng.normal(0, 0.7, (2, len(level), 8, 2)), 0.1, 25)
    table = truths.table(x, v, every=0.1)
    return table.assign(treatment=np.take(["control", "drug", "sham"], level)[table.trial])


def contrast(table, **flags):
    return sf.contrast(table, by="treatment", **QUICK | flags)


def test_a_stronger_interaction_is_detected_and_measured():
    found = contrast(experiment((1, 1.3), (1, 1.3), scatter=0.05))
    low, high = found.interaction_ratio_interval
    drawn = np.exp(0.05 * np.random.default_rng(0).standard_normal(12)).reshape(2, 6).mean(1)
    assert (found.difference, low < 1.3 < high, high - low < 0.25) == ("detected", True, True)
    assert found.interaction_ratio == pytest.approx(1.3 * drawn[1] / drawn[0], abs=0.015)


def test_noisy_positions_give_the_ratio_too():
    rng, scales = np.random.default_rng(0), np.repeat([1, 1.5], 5)[:, None, None]
    starts = rng.normal(0, 0.7, (2, 10, 10, 2))
    law = lambda x, v: scales * truths.cohesive(x, v)  # noqa: E731
    table = truths.table(truths.solve_noisy(law, *starts, 1.0, 0.04, 500, rng)[0], every=0.04)
    found = contrast(table.assign(treatment=table.trial // 5), own_term="none", steps=20)
    assert (found.difference, found.interaction_ratio) == ("detected", pytest.approx(1.5, abs=0.13))


@pytest.mark.parametrize("design", [{"scatter": 0.3}, {"spread": (1, 1.5)}])
def test_trials_that_differ_among_themselves_or_in_their_states_are_no_finding(design):
    found = contrast(experiment(**design))
    low, high = found.interaction_ratio_interval
    assert (found.difference, found.p_value > 0.05) == ("not detected", True)
    assert low - 0.01 < 1 < high + 0.01


def test_opposite_effects_that_the_joint_fit_averages_away_are_found_and_drawn(monkeypatch):
    monkeypatch.setattr(encounters, "_MOST", 3000)
    found = contrast(experiment(attraction=(0.5, -0.5)))
    curves = found.probes.curves.dropna().query("0.5 < distance < 2")
    pull = curves.query("quantity == 'attraction'")
    assert found.difference == "detected"
    slopes = (pull.value / pull.distance).groupby(pull.level).median()
    assert slopes.to_dict() == pytest.approx({"control": 0.25, "drug": -0.25}, abs=0.02)
    legend = sf.plots.alignment(found.probes).get_legend()
    assert [text.get_text() for text in legend.get_texts()] == ["control", "drug"]


@pytest.mark.parametrize("trials", [1, 3])
def test_too_few_trials_are_said_to_be_so_however_large_the_effect(trials, caplog):
    table = experiment((1, 3), (1, 3)).query(f"trial % 6 < {trials}")
    found = contrast(table)
    assert (found.difference, found.p_value >= 0.1) == ("not detected", True)
    assert "too few trials" in found.reason
    assert "too few trials" in caplog.text
    assert found.interaction_ratio == pytest.approx(3, rel=0.15 / trials)
    assert (found.interaction_ratio_interval is None) == (trials == 1)
    json.dumps(found.to_dict(), allow_nan=False)


def test_two_species_are_compared_although_a_fit_would_give_each_its_own_law():
    table = experiment((1, 2), (1, 2)).rename(columns={"treatment": "kind"})
    found = sf.contrast(table, by="kind", **QUICK)
    assert (found.difference, found.interaction_ratio) == ("detected", pytest.approx(2, abs=0.03))


@pytest.mark.parametrize(("dimension", "trap", "social"), [(2, 3, 0.03), (1, 0, 1)])
def test_a_doubling_is_detected_beside_a_strong_trap_and_on_a_line(dimension, trap, social):
    scales = social * np.repeat([1, 2], 4)[:, None, None]
    starts = np.random.default_rng(0).normal(0, 0.7, (2, 8, 6, dimension))
    x, v = truths.solve(lambda x, v: scales * truths.cohesive(x, v) - trap * x, *starts, 0.1, 20)
    table = truths.table(x, v, every=0.1)
    found = contrast(table.assign(treatment=table.trial // 4))
    assert (found.difference, found.interaction_ratio) == ("detected", pytest.approx(2, abs=0.2))


def test_three_levels_each_have_a_ratio_to_the_first():
    found = contrast(experiment((1, 1, 2), (1, 1, 2), trials=4, spread=(1, 1, 1)))
    assert (found.difference, found.interaction_ratio) == ("detected", None)
    assert found.levels.ratio.tolist() == pytest.approx([1, 1, 2], abs=0.03)


def test_a_known_system_can_be_the_joint_fit():
    table = experiment(attraction=(0, 0), alignment=(1, 2))
    found = sf.contrast(table, by="treatment", model="cucker-smale", set={"s": 1}, quiet=True)
    assert found.interaction_ratio == pytest.approx(2, rel=0.03)


def test_the_test_is_welch_s_and_holds_its_level(monkeypatch):
    monkeypatch.setattr(significance, "MARGIN", 0.0)
    monkeypatch.setattr(significance, "_PERMUTATIONS", 200)
    rng, levels = np.random.default_rng(0), np.repeat([0, 1], [4, 9])
    values = rng.normal(size=(300, 13, 3)) * np.where(levels, 1, 3)[:, None]
    assert np.mean([significance.p_value(each, levels, rng) < 0.05 for each in values]) <= 0.06
    theirs = stats.ttest_ind(values[0, :4, 0], values[0, 4:, 0], equal_var=False).pvalue
    assert significance._welch(values[0, :, :1], levels[None]) == pytest.approx(2 * theirs)


@pytest.mark.parametrize(
    ("sizes", "least"), [([3, 3], 0.1), ([4, 4], 1 / 35), ([2, 5], 1 / 21), ([2, 2, 2], 1 / 15)]
)
def test_the_least_p_value_is_that_of_a_permutation_test(sizes, least):
    assert significance.least_p_value(np.array(sizes)) == pytest.approx(least)


def test_a_study_goes_to_json_a_figure_and_a_report(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(encounters, "_MOST", 1500)
    table = experiment((1, 1.3), (1, 1.3), trials=4)
    for trial, rows in table.groupby("trial"):
        rows.drop(columns=["trial", "treatment"]).to_csv(f"{trial}.csv", index=False)
    names = ["<b>$a$"] * 4 + ["drug"] * 4
    study = pd.DataFrame({"path": [f"{n}.csv" for n in range(8)], "Treatment": names})
    study.to_csv("study.csv", sep=";", index=False)
    words = "contrast study.csv --by treatment --model pair-kernel --steps 1 --json --out m"
    with pytest.raises(SystemExit, match=r"^0$"):
        main([*words.split(), "--figure", "f.svg"])
    found = json.loads(capsys.readouterr().out)
    assert (found["difference"], found["p_value"]) == ("detected", pytest.approx(1 / 35, abs=0.005))
    assert found["interaction_ratio"] == pytest.approx(1.3, abs=0.02)
    assert "<svg" in (tmp_path / "f.svg").read_text()
    sf.report("m", "study.csv", "r.html", quiet=True)
    page = (tmp_path / "r.html").read_text()
    assert "interaction, drug over &lt;b&gt;$a$" in page
    assert "alignment-by-level.svg" in page


def levels_in(cells, tmp_path, separator=","):
    rows = pd.DataFrame({"trial": np.arange(len(cells)) // 2, "time": np.arange(len(cells)) % 2})
    rows.assign(id=1, x=0, **{" Dose (mg)": cells}).to_csv(tmp_path / "a.csv", sep=separator)
    return levels_of_trials(sf.read(tmp_path / "a.csv"), "dose")


def test_levels_are_read_as_people_type_them(tmp_path):
    levels = levels_in(["10", "", "0,5", "0,50", "2", "2"], tmp_path, ";")
    assert (list(levels), list(levels.categories)) == (["10", "0.5", "2"], ["0.5", "2", "10"])
    levels = levels_in(["Drug ", "Drug", "", "control"], tmp_path)
    assert list(levels.categories) == ["control", "Drug"]


@pytest.mark.parametrize(
    ("cells", "words"),
    [
        (["a", "b", "b", "b"], "trial '0' has several values"),
        (["a", "a", "", ""], "trial '1' has no 'dose'"),
        (["drug", "drug", "Drug", "Drug"], "only in letter case"),
    ],
)
def test_ambiguous_levels_are_refused(cells, words, tmp_path):
    with pytest.raises(sf.InputError, match=words):
        levels_in(cells, tmp_path)


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ({"by": "dose"}, "no column 'dose'.*'treatment'"),
        ({"by": "tank"}, "has 1 level"),
        ({"by": "day"}, "has 12 levels"),
        ({"by": "treatment", "individuals": True}, "must not know the levels"),
        ({"by": "treatment", "inputs": "day"}, "'day' tells the levels"),
        ({"by": "treatment", "model": "paper-transformer"}, "no one interaction"),
    ],
)
def test_what_cannot_be_compared_is_refused_before_the_fit(flags, words):
    table = experiment()
    with pytest.raises(sf.InputError, match=words):
        sf.contrast(table.assign(tank="A", day=table.trial), **flags)
