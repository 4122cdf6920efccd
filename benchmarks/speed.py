"""How soon a fit is good, on one process and on two, and how soon the command line answers."""

import subprocess
import sys
import tempfile
import time
from pathlib import Path
from unittest.mock import patch

import numpy as np

import swarmfield as sf
from benchmarks import truths
from benchmarks.mean_field import paper_runs, paper_table
from benchmarks.measuring import fastest
from benchmarks.simulated import Figures, field_error, flock_recording
from swarmfield.training import fitting

_TARGET, _TIMES = 1e-5, 30


def quick_flock(seed: int) -> Figures:
    rng = np.random.default_rng(seed)
    flags = {"symmetry": "galilean", "neighbours": "all", "seconds": 20}
    model = sf.fit(flock_recording(rng), seed=seed, **flags)
    return {
        f"relative error, {size} particles": field_error(
            model, truths.flock, *rng.random((2, clouds, size, 2))
        )
        for clouds, size in ((200, 20), (4, 1000))
    }


def time_to_error(seed: int) -> Figures:
    """Training time is what `seconds` bounds: the baseline and the choices, but not scoring."""
    runs = paper_runs(np.random.default_rng(seed))
    tracks, states = sf.read(paper_table(runs[:450])), np.concatenate([z for _, z in runs[450:]])
    exact = truths.flock(*np.split(states, 2, axis=-1))

    figures: Figures = {"no force: MSE": float(np.square(exact).mean() / 2)}

    def attempt(model: str, seconds: float) -> tuple[float, float]:
        marks, train = [time.perf_counter()], fitting.train

        def timed(*arguments: object) -> object:
            marks.append(time.perf_counter())
            fitted = train(*arguments)
            marks.append(time.perf_counter())
            return fitted

        with patch.object(fitting, "train", timed):
            fitted = sf.fit(tracks, model=model, seconds=seconds, seed=seed, quiet=True)
        figures[f"{model}: the whole of fit, s"] = time.perf_counter() - marks[0]
        taken = figures[f"{model}: training, s"] = marks[2] - marks[1]
        found = fitted(0.0, sf.Cloud(states)).numpy()
        error = figures[f"{model}: MSE"] = float(np.square(found - exact).mean() / 2)
        return taken, error

    for seconds in (0.5, 1, 2, 4, 8, 16):
        taken, error = attempt("transformer", seconds)
        if error <= _TARGET:
            break
    attempt("paper-transformer", _TIMES * taken)
    return figures


def two_processes(seed: int) -> Figures:
    rng, figures = np.random.default_rng(seed), {}
    recording, fresh = flock_recording(rng), rng.random((2, 200, 20, 2))
    torchrun = "-m torch.distributed.run --nproc-per-node 2 --master-addr 127.0.0.1"
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        sf.write(recording, folder / "flock.parquet")

        def timed(launcher: str, command: str) -> float:
            words = [sys.executable, *f"{launcher} -m swarmfield {command} --quiet".split()]
            return fastest(lambda: subprocess.run(words, cwd=folder, check=True, stdout=2), 1)

        for count, launcher in ((1, ""), (2, torchrun)):
            flags = f"--model linear-attention --seconds 40 --seed {seed}"
            timed(launcher, f"fit flock.parquet --out {count}.model {flags}")
            error = field_error(sf.load(folder / f"{count}.model"), truths.flock, *fresh)
            run = f"simulate 1.model --particles 100000 --until 2 --every 1 --out {count}.parquet"
            figures[f"{count} process(es): relative error of the fit"] = error
            figures[f"{count} process(es): simulation, s"] = timed(launcher, run)
        one, two = (sf.read(folder / f"{count}.parquet").states(2) for count in (1, 2))
    return figures | {
        "largest difference of states, over their RMS": float(
            np.abs(one - two).max() / np.sqrt(np.square(one).mean())
        )
    }


def start_up(seed: int) -> Figures:
    own, torch = (
        fastest(
            lambda w=words: subprocess.run([sys.executable, *w], check=True, capture_output=True), 7
        )
        for words in (["-m", "swarmfield", "--help"], ["-c", "import torch"])
    )
    return {"swarmfield --help, s": own, "import torch, s": torch, "ratio": own / torch}
