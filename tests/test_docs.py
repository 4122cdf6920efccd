import re
from pathlib import Path

import pytest

import swarmfield as sf
from tests.samples import flock_table

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.mark.parametrize(
    "page", ["README.md", "docs/python.md", "docs/theory.md", "docs/steering.md"]
)
def test_the_python_examples_run(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    table = flock_table(runs=6, particles=5, velocities=False)
    table = table.assign(frame=(table.pop("time") * 10).round())
    for name in ("school.csv", "other_day.csv"):
        table.to_csv(name, index=False)
    fit = sf.fit
    monkeypatch.setattr(sf, "fit", lambda tracks: fit(tracks, steps=30, symmetry="galilean"))
    steer = sf.steer
    monkeypatch.setattr(sf, "steer", lambda *a, seconds, **k: steer(*a, steps=1, **k))
    exec("\n".join(re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.S)), {})
    assert re.search("skill|Theorem|W1", capsys.readouterr().out)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text()):
        assert (page.parent / target).exists(), target


def test_every_public_name_is_documented():
    reference = (ROOT / "docs" / "python.md").read_text()
    assert [name for name in sf.__all__ if f"`{name}" not in reference] == []
