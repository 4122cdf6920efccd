import ast
import subprocess
import sys
import venv
from pathlib import Path

import pytest

import swarmfield as sf

ROOT = Path(__file__).parents[1]
LAYERS = "geometry data io core dynamics systems models training analysis control reporting"
LAYERS += " papers cli"


def test_every_public_name_resolves_and_has_a_docstring():
    assert all(getattr(sf, name).__doc__ for name in sf.__all__)
    with pytest.raises(AttributeError):
        _ = sf.nothing


def test_a_package_imports_only_from_those_before_it():
    layers = LAYERS.split()
    source = ROOT / "src" / "swarmfield"
    assert {path.parent.name for path in source.glob("*/*.py")} == set(layers)
    for path in source.glob("*/**/*.py"):
        package = path.relative_to(source).parts[0]
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("swarmfield."):
                later = layers[layers.index(package) + 1 :]
                assert node.module.split(".")[1] not in later, path


@pytest.mark.parametrize("command", ["--help", "inspect a.csv", "convert a.csv --out b.parquet"])
def test_reading_never_imports_torch(command, tmp_path):
    (tmp_path / "a.csv").write_text("time,id,x\n0,1,0\n1,1,1\n")
    arguments = [sys.executable, "-X", "importtime", "-m", "swarmfield", *command.split()]
    done = subprocess.run(arguments, cwd=tmp_path, capture_output=True, text=True, check=True)
    imported = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert "swarmfield.cli" in imported
    assert "torch" not in imported


@pytest.mark.extended
@pytest.mark.parametrize("route", ["wheel", "git"])
def test_an_install_runs_outside_the_checkout(route, tmp_path):
    target = f"git+{ROOT.as_uri()}"
    if route == "wheel":
        subprocess.run([sys.executable, "-m", "build", "--outdir", tmp_path, ROOT], check=True)
        [target] = tmp_path.glob("*.whl")
    venv.create(tmp_path / "env", with_pip=True)
    programs = tmp_path / "env" / "bin"
    install = [programs / "pip", "install", "--quiet", "-c", ROOT / "constraints.txt", target]
    subprocess.run(install, check=True)
    for command in (
        "simulate cucker-smale --until 2 --every 0.1 --particles 8 --runs 8 --out a.parquet",
        "fit a.parquet --steps 20 --out a.model",
    ):
        subprocess.run([programs / "swarmfield", *command.split()], cwd=tmp_path, check=True)
    assert (tmp_path / "a.model" / "model.json").exists()
