import base64
import io
import os
import re
import shutil
import subprocess
from dataclasses import replace
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import swarmfield as sf
from swarmfield.analysis.realism import Realism
from swarmfield.cli import main
from swarmfield.reporting.findings import Findings
from swarmfield.reporting.verdicts import verdict
from tests.reporting.recordings import FORMS
from tests.samples import flock_table

KEPT = Path(__file__).parents[1] / "models" / "format_2"
HOSTILE = ["<b>x</b></script>", "=1+$1$"]


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data

    def tables(self):
        links = {a["download"]: a["href"] for _, a in self.tags if "csv" in a.get("download", "")}
        return {
            name.removesuffix(".csv"): pd.read_csv(io.BytesIO(base64.b64decode(link.split(",")[1])))
            for name, link in links.items()
        }


@pytest.fixture(scope="module")
def flock_report(flock_model, tmp_path_factory):
    folder = tmp_path_factory.mktemp("report")
    table = flock_table(runs=12, frames=16, seed=3)
    table = table.assign(kind=np.array(HOSTILE)[table.id % 2])
    sf.write(pd.concat([table, table[:1]]), folder / "<i>flock.csv")
    flock_model.save(folder / "a.model")
    words = ["report", folder / "a.model", folder / "<i>flock.csv", "--out", folder / "a.html"]
    with pytest.raises(SystemExit, match=r"^0$"):
        main(list(map(str, words)))
    return folder / "a.html"


def test_one_offline_page_gives_the_verdict_first_and_keeps_text_as_text(flock_report):
    page = Page(flock_report)
    headings = ["neighbours matter", "and simulation", "disprove", "learned law", "Scores"]
    headings += ["skill over linear", "energy skill", "ADE", "By kind", "Audit", "exclusions"]
    places = [page.text.index(heading) for heading in headings]
    assert places == sorted(places)
    assert all(text in page.text for text in [*HOSTILE, "<i>flock.csv", "1 exactly repeated row"])
    assert str(flock_report.parent) not in page.text
    assert not {"b", "i"} & {tag for tag, _ in page.tags}
    links = [
        value for _, each in page.tags for key, value in each.items() if key in ("src", "href")
    ]
    assert len(links) > 30 and all(link.startswith("data:") for link in links)
    tables = page.tables()
    assert {"speed-distribution", "velocity_autocorrelation", "fan-1", "leads"} <= tables.keys()
    alignment = tables["alignment"].dropna(subset="value")
    assert np.allclose(alignment.value, 1 / (1 + alignment.distance**2), rtol=0.05)


@pytest.mark.parametrize(
    ("name", "dimension", "film", "maps"),
    [
        pytest.param("cucker-smale", 1, True, False, marks=pytest.mark.extended),
        pytest.param("motsch-tadmor", 3, True, True, marks=pytest.mark.extended),
        pytest.param("swirl", 3, True, False, marks=pytest.mark.extended),
        ("aggregation", 5, False, False),
    ],
)
def test_a_report_draws_what_can_be_drawn(name, dimension, film, maps, tmp_path):
    law = sf.system(name, dimension=dimension)
    run = sf.simulate(law, until=2, every=0.1, particles=8, runs=3)
    assert "keeps the recording's" in sf.report(law, run, tmp_path / "a.html")
    page = Page(tmp_path / "a.html")
    assert ("canvas" in dict(page.tags), "turning" in page.tables()) == (film, maps)
    assert "attraction" in page.tables()


@pytest.mark.parametrize("form", FORMS)
def test_a_report_takes_whatever_read_takes_and_shows_in_a_notebook(form, tmp_path):
    recording = FORMS[form](np.random.default_rng(0).random((1, 3, 2)), tmp_path)
    verdict = sf.report("aggregation", recording, tmp_path / "a.html", quiet=True)
    assert isinstance(verdict, str)
    assert verdict._repr_html_().startswith("<b>This recording cannot test")
    assert re.search(r"observations\s*3\b", Page(tmp_path / "a.html").text)


def test_the_commands_page_lists_its_notes_with_flags(tmp_path):
    np.save(tmp_path / "a.npy", np.random.default_rng(0).random((1, 3, 2)))
    with pytest.raises(SystemExit, match=r"^0$"):
        main(["report", "aggregation", str(tmp_path / "a.npy"), "--out", str(tmp_path / "a.html")])
    assert "Pass --fps for seconds" in Page(tmp_path / "a.html").text


def test_a_steered_model_on_a_single_frame_says_what_is_left_out(tmp_path):
    states = pd.read_csv(KEPT / "steered.csv")
    assert "cannot test" in sf.report(KEPT / "steered.model", states, tmp_path / "a.html")
    assert "single frame" in Page(tmp_path / "a.html").text


def gain(value, *interval):
    return {"skill": 0.5, "social_gain": value, "social_gain_interval": interval}


@pytest.mark.parametrize(
    ("scores", "words"),
    [
        ({"skill": -0.2}, "do not rely on it.* 1 time unit ahead have 20% more squared error"),
        ({"skill": 0.1, "skill_interval": (-0.1, 0.3)}, "do not rely on it.*chance.*-0.1 to 0.3"),
        (gain(0.07, 0.002, 0.13), r"^[^\n]*too little data or time.*0.2% to 13.0%.*needs.* 1%"),
        (gain(0.0, -0.01, 0.01), r"^[^\n]*little or no effect.*at most 1.0%.*needs.* 1%"),
        (
            gain(0.3, 0.2, 0.4) | {"linear_skill": -0.3, "linear_skill_interval": (-0.4, -0.2)},
            r"^[^\n]*1.3 times the error of a linear regression[^\n]*no verdict",
        ),
        ({"skill": 0.5, "baseline": "mean of the past"}, "than the mean of the past"),
        ({"skill": 0.5, "coverage": 0.6, "noise": 1.0}, "60% .* too narrow"),
        ({"skill": 0.999999}, "not tested.*over 99.99% less"),
    ],
)
def test_the_verdict_follows_the_scores(scores, words):
    found = Findings(None, sf.read(flock_table(runs=1)), 2, scores=sf.Scores(horizon=1, **scores))
    assert re.search(words, verdict(found), re.S)


def test_a_fit_that_was_cut_short_cannot_show_that_there_is_no_effect(flock_model):
    scores = sf.Scores(horizon=1, forecasts=9, **gain(0.0, -0.01, 0.01))
    record = replace(flock_model.record, scores=scores, still_improving=True)
    model = sf.Model(replace(flock_model.parts, record=record))
    said = verdict(Findings(model, sf.read(flock_table(runs=1)), 2))
    assert re.search(r"^[^\n]*too little data or time.*still improving", said, re.S)


def test_the_verdict_names_every_statistic_that_departs_and_for_which_kind():
    rows = [
        ("speed", "", "departs"),
        ("turning_angle", "", "departs"),
        ("polarisation", "", "may be chance"),
        ("nearest_distance", "", "alike"),
        ("nearest_distance", "a\ndog", "departs"),
    ]
    table = pd.DataFrame(rows, columns=["quantity", "kind", "finding"])
    found = Findings(None, sf.read(flock_table(runs=1)), 2, realism=Realism(table, table, 1, 3, 1))
    _, group, kind, rest = verdict(found).splitlines()
    assert group.endswith("departs from the recording's speed and turning angle.")
    assert re.search("'a dog'.*departs in spacing", kind)
    assert re.search("keeps the recording's spacing.*polarisation.*may be chance", rest)


def test_a_gain_that_shuffled_neighbours_give_too_is_put_in_doubt():
    scores = sf.Scores(horizon=1, **gain(0.3, 0.2, 0.4))
    gains = pd.DataFrame({"social_gain": [0.3, 0.25], "lower": [0.2, 0.15]})
    found = Findings(None, sf.read(flock_table(runs=1)), 2, scores=scores, gains=gains)
    assert re.search("in doubt.*still gain 25%.*middle of the group", verdict(found), re.S)


def test_a_report_that_cannot_be_made_touches_nothing(flock_model, tmp_path):
    with pytest.raises(sf.InputError, match=r"end in \.html"):
        sf.report(flock_model, flock_table(runs=1), tmp_path / "a.pdf")
    with pytest.raises(sf.InputError, match="dimensions"):
        sf.report(flock_model, np.ones((3, 2, 3)), tmp_path / "a.html")
    assert not list(tmp_path.iterdir())


def test_the_page_plays_in_chromium(flock_report, tmp_path):
    if (chromium := shutil.which("chromium") or shutil.which("google-chrome")) is None:
        stop = pytest.fail if os.environ.get("CI") else pytest.skip
        stop("Chromium is not on the PATH. Install it, as with `sudo apt-get install chromium`.")
    page = tmp_path / "a.html"
    check = """<script>setTimeout(() => {
      const inked = (c) => c.getContext("2d").getImageData(0, 0, 900, 900).data.some(Boolean);
      document.title = ["seen", [...document.querySelectorAll("canvas")].map(inked),
        [...document.images].every((image) => image.naturalWidth > 0),
        document.getElementById("frame").valueAsNumber > 0].join(" ");
    }, 500)</script>"""
    page.write_text(flock_report.read_text(encoding="utf-8") + check, encoding="utf-8")
    flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-sync --dump-dom"
    flags += " --disable-background-networking --disable-component-update"
    flags += " --virtual-time-budget=2000 --enable-logging=stderr"
    flags += " --no-sandbox" * (hasattr(os, "geteuid") and os.geteuid() == 0)
    words = [chromium, *flags.split(), f"--user-data-dir={tmp_path / 'profile'}", page.as_uri()]
    done = subprocess.run(words, capture_output=True, text=True, check=True, timeout=120)
    assert "<title>seen true,true true true</title>" in done.stdout
    assert "CONSOLE" not in done.stderr
