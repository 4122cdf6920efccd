import json
import re

import numpy as np
import pandas as pd
import pytest

import swarmfield as sf
from swarmfield.analysis import encounters
from swarmfield.analysis.challenges import replay_of
from swarmfield.analysis.crowd_checks import crowd_checks
from swarmfield.cli import main
from swarmfield.reporting.findings import Findings
from swarmfield.reporting.verdicts import verdict
from tests.outside import herd, stream, two_corridors, walking
from tests.reporting.test_report import Page


@pytest.fixture(autouse=True)
def few_encounters(monkeypatch):
    monkeypatch.setattr(encounters, "_MOST", 1500)


def film_of(path):
    return json.loads(re.search(r'application/json">(.*?)</script>', path.read_text())[1])


def test_pictures_have_the_walls_and_the_exit_of_their_own_trial(tmp_path):
    study = two_corridors(tmp_path)
    checks = sf.challenge(walking(), study, horizon=1)
    for trial, y in (("low", 1), ("high", 11)):
        for ax in (sf.plots.snapshot(study, trial=trial), sf.plots.fan(checks, trial=trial)):
            [shaded] = [each for each in ax.collections if type(each).__name__ == "PolyCollection"]
            assert shaded.get_paths()[0].get_extents().bounds == (8, y - 1, 2, 2)
            assert abs(np.mean(ax.get_ylim()) - y) < 1
    assert sf.animate(study, tmp_path / "a.gif", trial="high", frames=2).path.exists()


def test_a_slow_crowd_is_named_in_the_verdict(tmp_path):
    table = stream().assign(trial="<b>a</b>")
    table = pd.concat([table, stream(6).assign(trial="b")])
    tracks = sf.read(table, arena="box:0,0,10,2", exit="box:8,0,10,2")
    said = sf.report(walking(0.5), tracks, out := tmp_path / "a.html", horizon=1, quiet=True)
    assert "In a replay of trial '<b>a</b>', the travel time is 100% longer than recorded." in said
    page = Page(out)
    assert "pace (a number)" in page.text and "too few people to tell" in page.text
    assert "b" not in {tag for tag, _ in page.tags}
    assert page.tables()["crowd-1-count"].groupby("group")["count"].max().tolist() == [12, 12]
    film = film_of(out)
    recorded, simulated = (each["sizes"] for each in film["films"])
    assert (recorded[-1], simulated[-1], len(film["exits"])) == (0, 1, 1)


@pytest.mark.parametrize(
    ("pace", "words"),
    [
        (1.1, "does not clearly depart from the recorded flow and travel time."),
        (0.0, "a flow or a travel time and the number who get out falls from 12 to 0."),
    ],
)
def test_the_verdict_on_a_crowd(pace, words):
    tracks = sf.read(stream(), exit="box:8,0,10,2")
    crowds = crowd_checks(replay_of(sf.challenge(walking(pace), tracks)), {})
    assert words in verdict(Findings(None, tracks, 1, crowds=crowds))


def test_the_command_measures_a_crowd_where_it_is_told_to(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    stream().to_csv("a.csv", index=False)
    words = ["report", "cucker-smale", "a.csv", "--out", "a.html", "--start-line", "2,0,2,2"]
    with pytest.raises(SystemExit, match=r"^2$"):
        main(words)
    assert "Give --line" in capsys.readouterr().err
    with pytest.raises(SystemExit, match=r"^0$"):
        main([*words, "--line", "6,0,6,2", "--area", "box:3,0,5,2"])
    page = Page(tmp_path / "a.html")
    np.testing.assert_allclose(page.tables()["crowd-1-travel_time"].travel_time, 4)
    assert "nobody leaves the replay" in page.text and "who got out" not in page.text
    assert "stay in the replay, so its crowd may differ" in page.text


def test_the_page_names_the_driven_kind_the_inputs_and_the_conditions(tmp_path):
    table = herd(trials=4).replace({"kind": {"dog": "<i>dog"}}).eval("light = time / 3")
    flags = {"model": "transformer", "order": 1, "steps": 3, "horizon": 0.3, "quiet": True}
    model = sf.fit(table, driven="<i>dog", inputs="light,time", **flags)
    sf.report(model, table, out := tmp_path / "a.html", quiet=True)
    page = Page(out)
    assert "light (a number), time (the clock)" in page.text and "left out." not in page.text
    assert all(f"{each.name}{each}" in page.text for each in model.record.seen.conditions)
    assert "i" not in {tag for tag, _ in page.tags}
    assert film_of(out)["kinds"] == ["<i>dog (driven)", "sheep"]
    assert set(page.tables()["attraction"].kind) == {"sheep"}
