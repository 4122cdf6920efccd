"""A tracker's format takes one new file, and no change to any other."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import swarmfield as sf

ANTCAM = '''
"""AntCam's table: the columns shot, ant, east and north, in millimetres at 25 fps."""

from dataclasses import replace

from swarmfield.data.assembly import Observations
from swarmfield.io.formats import File, Format, ReadOptions
from swarmfield.io.tables import text

HEADINGS = {"frame": "shot", "id": "ant", "x": "east", "y": "north"}


def recognises(file: File) -> bool:
    return text.header_with(file, *HEADINGS.values()) is not None


def read(file: File, options: ReadOptions) -> Observations:
    rows = text.read(file, replace(options, headings=HEADINGS))
    return replace(rows, units=replace(rows.units, length="mm"), frame_rate=25)


FORMAT = Format(priority=125, recognises=recognises, read=read)
'''


def test_one_file_adds_a_format(tmp_path):
    package = shutil.copytree(Path(sf.__file__).parent, tmp_path / "swarmfield")
    (package / "io" / "trackers" / "antcam.py").write_text(ANTCAM)
    (tmp_path / "a.csv").write_text("shot;ant;east;north\n0;7;1,5;2\n1;7;2,5;2\n")

    def run(*flags):
        command = [sys.executable, "-m", "swarmfield", "inspect", "a.csv", *flags]
        environment = os.environ | {"PYTHONPATH": str(tmp_path)}
        return subprocess.run(
            command, cwd=tmp_path, env=environment, capture_output=True, text=True
        )

    audit = json.loads(run("--json").stdout)
    assert (audit["sources"][0]["format"], audit["length_unit"]) == ("antcam", "mm")
    assert (audit["observations"], audit["frame_interval"]) == (2, 0.04)
    assert "petrack, antcam, wide" in run("--format", "unknown").stderr
