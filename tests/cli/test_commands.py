import json
import re
import shlex
import signal
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import swarmfield as sf
from swarmfield.cli import main
from tests.samples import flock_table


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    flock_table(runs=8, particles=5).to_csv("flock.csv", index=False)

    def run(command):
        with pytest.raises(SystemExit) as done:
            main(shlex.split(command))
        return done.value.code, *capsys.readouterr()

    return run


def test_from_a_recording_to_a_scored_and_simulated_model(run):
    status, out, _ = run("inspect flock.csv --json")
    counts = {"observations": 1240, "individuals": 40, "trials": 8, "frames": 248, "dimensions": 2}
    assert status == 0
    assert json.loads(out).items() >= counts.items()

    assert run("convert flock.csv --out flock.parquet")[0] == 0
    status, out, err = run("fit flock.parquet --out m --steps 20 --neighbours 3 --json")
    assert (status, json.loads(out)["neighbours"]) == (0, 3)
    assert "the horizon is" in err
    scores = json.loads(run("evaluate m flock.csv --horizon 0.5 --json")[1])
    assert {"skill", "social_gain", "social_gain_interval", "interaction", "noise"} <= set(scores)
    assert scores["horizon"] == 0.5

    assert run("predict m flock.csv --out a.csv")[0] == 0
    assert list(pd.read_csv("a.csv")) == [*pd.read_csv("flock.csv"), "ax", "ay"]
    assert run("simulate m --initial flock.csv --until 1 --every 0.5 --out b.csv")[0] == 0
    assert pd.read_csv("b.csv").time.unique().tolist() == [3, 3.5, 4]
    assert run("simulate m --particles 50 --runs 2 --until 1 --every 1 --out c.parquet")[0] == 0
    assert len(pd.read_parquet("c.parquet")) == 200


def test_a_fit_can_be_limited_by_time(run):
    status, out, _ = run("fit flock.csv --out m --seconds 1 --neighbours 3 --json")
    assert (status, json.loads(out)["neighbours"]) == (0, 3)


def test_a_known_system_takes_parameters(run):
    assert json.loads(run("evaluate cucker-smale flock.csv --json")[1])["skill"] > 0.9999
    out = run("evaluate cucker-smale flock.csv --set H=-1 --set b=2 --json")[1]
    assert json.loads(out)["skill"] < 0


@pytest.mark.parametrize(
    ("command", "wrong", "before"),
    [
        ("compare", "flock.csv --models none", "Any of"),
        ("evaluate", "none flock.csv", "system"),
        ("inspect", "flock.csv --format none", "One of"),
        ("reproduce", "none --out new", "One of"),
    ],
)
def test_the_help_lists_just_what_the_library_offers(run, command, wrong, before, monkeypatch):
    monkeypatch.setattr("typer.rich_utils.MAX_WIDTH", 600)
    offered = re.search(r"(?:from|one of): ([\w, -]+)", run(f"{command} {wrong}")[2])[1]
    shown = re.search(rf"{before}: ([\w, -]+)", run(f"{command} --help")[1])[1]
    assert sorted(shown.split(", ")) == sorted(offered.split(", "))


def test_every_command_has_a_help_with_its_lists_filled_in(run):
    commands = re.findall(r"^│ ([a-z]+) ", re.sub(r"\x1b\[[\d;]*m", "", run("--help")[1]), re.M)
    assert len(commands) >= 13
    for command in commands:
        status, out, _ = run(f"{command} --help")
        assert (status, "{" in out.partition("╭")[2]) == (0, False)


@pytest.mark.parametrize(
    ("flags", "keywords"),
    [
        ("", {}),
        ("--order 1", {"order": 1}),
        ("--model cucker-smale --set s=1 --set V=[[2]]", {"set": {"s": 1.0, "V": [[2]]}}),
    ],
)
def test_fit_passes_on_order_and_set_only_when_they_are_given(run, flags, keywords, monkeypatch):
    def fit(tracks, **given):
        assert {name: given[name] for name in given.keys() & {"order", "set"}} == keywords
        raise sf.InputError("The keywords are right.")

    monkeypatch.setattr(sf, "fit", fit)
    assert "keywords are right" in run(f"fit flock.csv --out new {flags}")[2]


def test_notes_spell_flags_and_leave_the_users_own_text_alone(run):
    name, label = "my `seed` run.csv", "a `fps` b"
    Path(name).write_text(f"trial,frame,x\n{label},0,1\n{label},1,2\nz,0,1\n")
    status, _, err = run(f"animate '{name}' --out a.gif")
    assert status == 0
    assert f"{name} states no frame rate, so time is in frames. Pass --fps for" in err
    assert f"Showing trial '{label}' of 2; --trial names another." in err
    with pytest.raises(sf.InputError, match="`fps` is 0"):
        sf.read(name, fps=0)


def test_lift_predicts_with_standard_errors_and_simulates(run):
    pd.read_csv("flock.csv").query("time == 0").to_csv("start.csv", index=False)
    assert run("predict cucker-smale start.csv --out a.csv")[0] == 0
    assert run("predict cucker-smale start.csv --lift 3 --lift-samples 900 --out b.csv")[0] == 0
    exact, lifted = pd.read_csv("a.csv"), pd.read_csv("b.csv")
    assert ((lifted.ax - exact.ax * 3 / 4).abs() < 4 * lifted.se_ax).all()
    assert len(sf.read("b.csv")) == 40
    assert (
        run("simulate two-layer --lift 4 --particles 9 --until 1e-3 --every 1e-3 --out c.csv")[0]
        == 0
    )
    assert sf.read("c.csv").positions.shape == (18, 11)


def test_from_a_target_to_controls_and_a_steered_run(run):
    assert run("simulate swirl --particles 30 --until 0.5 --every 0.1 --out flow.csv")[0] == 0
    pd.read_csv("flow.csv").query("time == 0")[["x", "y", "z"]].mul(2).to_csv(
        "far.csv", index=False
    )
    status, out, _ = run("steer flow.csv --out m --pieces 2 --steps 60 --heads 3 --width 4 --json")
    assert (status, json.loads(out)["pieces"]) == (0, 2)
    assert np.load("m/controls.npz")["V"].shape == (2, 3, 4, 3)

    status, _, err = run("simulate m --initial far.csv --until 0.5 --every 0.5 --out a.csv")
    assert (status, "by up to 1 " in err, "--normalise" in err) == (2, True, True)
    assert (
        run("simulate m --initial far.csv --normalise --until 0.5 --every 0.5 --out a.csv")[0] == 0
    )
    status, _, err = run("simulate m --particles 99 --until 0.6 --every 0.5 --out a.csv")
    assert (status, "last control" in err) == (2, True)
    command = (
        "steer self-attention --set V=[[0,1,0],[-1,0,0],[0,0,0]] --initial far.csv --normalise"
    )
    status, out, _ = run(f"{command} --until 0.2 --pieces 1 --steps 1 --out m")
    assert (status, "whole sphere" in out) == (0, True)


def test_compare_prints_a_table_or_one_object(run):
    command = "compare flock.csv --models pair-kernel,weak-form --seeds 1 --steps 1"
    rows = json.loads(run(f"{command} --json")[1])["rows"]
    assert [row["model"] for row in rows] == ["pair-kernel", "constant velocity", "weak-form"]
    assert [row["skill"] for row in rows] == [pytest.approx(1), 0, None]
    status, out, _ = run(f"{command} --out table.csv")
    assert status == 0
    assert "Give --order 1" in out
    assert "Give --order 1" in rows[2]["note"] == pd.read_csv("table.csv").note[2]
    assert pd.read_csv("table.csv").mse[0] == pytest.approx(rows[0]["mse"])


@pytest.mark.parametrize(
    ("command", "words"),
    [
        ("fit absent.csv --out new", "absent.csv does not exist"),
        ("fit flock.csv --out .", "not overwritten"),
        ("fit flock.csv --out old.csv", "is a file"),
        ("fit flock.csv --out old.csv/new", "cannot be written"),
        ("fit flock.csv --out new --symmetry round", "Choose from"),
        ("fit flock.csv --out new --model mlp --neighbours 3", "whole group"),
        ("compare flock.csv --models transformer,oracle", "Choose from"),
        ("compare flock.csv --grid old.csv", "not TOML"),
        ("compare flock.csv --out flock.csv", "also an input"),
        ("predict cucker-smale flock.csv --lift 0 --out old.csv", "--lift is 0"),
        ("predict cucker-smale flock.csv --lift-samples 9 --out old.csv", "--lift N"),
        (
            "predict cucker-smale flock.csv --lift 2 --lift-samples 1 --out a.csv",
            "--lift-samples is",
        ),
        (
            "predict cucker-smale flock.csv --lift 2 --lift-estimator x --out a.csv",
            "--lift-estimator",
        ),
        ("fit flock.csv --out new --model cucker-smale --set H", "NAME=NUMBER"),
        ("fit flock.csv --out new --model mlp --radius 1", "no --pooling sum. Use --model transf"),
        ("inspect flock.csv --fps 0", "--fps is 0"),
        ("reproduce table-2 --out new", "Choose from"),
        ("reproduce table-1 --out new --data absent.csv", "does not exist"),
        ("reproduce figure-2 --out new --data flock.csv", "Drop --data"),
        ("convert old.csv --out flock.csv", "no column 'x'"),
        ("convert flock.csv --out flock.csv", "also an input"),
        ("convert flock.csv --out new.xlsx", "must end in"),
        ("evaluate boids flock.csv", "neither a model folder nor a known system"),
        ("evaluate . flock.csv", "holds no model.json"),
        ("evaluate cucker-smale flock.csv --set H", "NAME=NUMBER"),
        ("predict cucker-smale flock.csv --set dimension=3 --out old.csv", "2 dimensions"),
        ("simulate dorsogna --until 1 --every 1 --fps 3 --out old.csv", "--initial"),
        ("simulate dorsogna --until 1e4 --every 1 --out old.csv/new.csv", "cannot be written"),
    ],
)
def test_bad_input_exits_2_with_one_message_and_touches_nothing(run, command, words):
    Path("old.csv").write_text("precious\n")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    status, out, err = run(command)
    assert (status, out, err.count("\n")) == (2, "", 1)
    assert words in err
    assert not re.search(r"`(?!fit`|steer`)\w+[`=]", err)
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_a_diverging_run_exits_1_and_keeps_its_finite_part(run):
    command = "simulate dorsogna --set beta=-1 --particles 1 --until 9 --every 0.05 --out a.csv"
    status, _, err = run(command)
    assert status == 1
    assert "diverged at t = " in err
    assert "finite part is in a.csv" in err
    assert 0 < sf.read("a.csv").time.max() < 9


def test_labels_reach_the_terminal_as_text(run):
    Path("a.csv").write_text("time,id,x\n0,[red]\x1b[2J,1\n0,[red]\x1b[2J,2\n")
    assert "[red]\\x1b[2J" in run("inspect a.csv")[2]


def test_no_output_replaces_a_file_of_an_input_folder(run):
    Path("day/deep").mkdir(parents=True)
    Path("day/deep/a.csv").write_text("precious\n")
    status, _, err = run("convert day --out day/deep/a.csv")
    assert (status, "in the input folder" in err) == (2, True)


def test_the_reading_flags_reach_the_reader_and_results_go_back(run):
    Path("a.csv").write_bytes(
        "time,id,x,y\n04/03/2024,ψ,4,2\n05/03/2024,ψ,8,6\n06/03/2024,ψ,-1,-1\n".encode("cp1253")
    )
    flags = "--encoding cp1253 --dates day-first --missing -1,-1 --scale '2=1 cm' --y-down"
    flags += " --kinds ψ=cod --resample 43200"
    assert run(f"convert a.csv {flags} --out b.csv")[0] == 0
    assert Path("b.csv").read_text("utf-8").splitlines()[::2] == [
        "time,id,x,y,length_unit,kind",
        "43200.0,ψ,3.0,-2.0,cm,cod",
    ]
    assert run(f"convert a.csv {flags} --as-read --out b.csv")[0] == 0
    assert pd.read_csv("b.csv").y.tolist() == [2, 4, 6]


def test_a_replaced_output_keeps_its_permissions(run):
    Path("b.csv").touch(mode=0o600)
    assert run("convert flock.csv --out b.csv")[0] == 0
    assert Path("b.csv").stat().st_mode & 0o777 == 0o600


def test_a_terminated_command_leaves_nothing_behind(run, monkeypatch):
    monkeypatch.setattr(
        pd.DataFrame, "to_csv", lambda *_, **__: signal.raise_signal(signal.SIGTERM)
    )
    assert run("convert flock.csv --out b.csv")[0] == 128 + signal.SIGTERM
    assert [path.name for path in Path().iterdir()] == ["flock.csv"]
