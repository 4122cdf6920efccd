"""Each example of docs/extending.md takes one new file, and no change to any other."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import swarmfield as sf

PAGE = (Path(__file__).parents[1] / "docs" / "extending.md").read_text()
FILES = dict(re.findall(r"`([\w/]+\.py)`:\n\n```python\n(.*?)```", PAGE, re.S))


@pytest.fixture
def python_with(tmp_path):
    def run(file, *arguments):
        package = shutil.copytree(
            Path(sf.__file__).parent, tmp_path / "swarmfield", dirs_exist_ok=True
        )
        (package / file).write_text(FILES[file])
        environment = os.environ | {"PYTHONPATH": str(tmp_path), "COLUMNS": "300"}
        command = [sys.executable, *arguments]
        done = subprocess.run(
            command, cwd=tmp_path, env=environment, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        return done.stdout

    return run


def test_one_file_adds_a_format(python_with, tmp_path):
    (tmp_path / "a.csv").write_text("shot;ant;east;north\n0;7;1,5;2\n1;7;2,5;2\n")
    command = ["io/trackers/antcam.py", "-m", "swarmfield", "inspect"]
    audit = json.loads(python_with(*command, "a.csv", "--json"))
    assert (audit["sources"][0]["format"], audit["length_unit"]) == ("antcam", "mm")
    assert (audit["observations"], audit["frame_interval"]) == (2, 0.04)
    assert "antcam" in python_with(*command, "--help")


def test_one_file_adds_a_model(python_with):
    script = """
import swarmfield as sf
runs = sf.simulate("aggregation", until=2, every=0.1, particles=8, runs=12)
sf.fit(runs, model="radial-pull", order=1, steps=200, out="a.model")
print(sf.evaluate("a.model", runs).skill)
"""
    assert float(python_with("models/radial_pull.py", "-c", script)) > 0.99
    assert "radial-pull" in python_with(
        "models/radial_pull.py", "-m", "swarmfield", "fit", "--help"
    )


def test_one_file_adds_a_column(python_with):
    script = """
import swarmfield as sf, swarmfield.models
law = sf.CallableField(lambda t, cloud, at: at.columns["group_size"][..., None], order=1)
lifted = sf.ExpectedTransformer(law, 2)
print(sf.simulate(lifted, sf.Cloud([[0.0]] * 7), until=1, every=1).positions[-1, 0])
"""
    assert float(python_with("models/group_size.py", "-c", script)) == pytest.approx(7)
