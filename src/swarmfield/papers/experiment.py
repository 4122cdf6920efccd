"""What every experiment is given, and what it returns."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd
import torch
from matplotlib.figure import Figure

import swarmfield as sf
from swarmfield.arrays import Floats
from swarmfield.core import Monitor
from swarmfield.io.reading import Recording
from swarmfield.notes import silenced
from swarmfield.training.checkpoint import Checkpoint, beside

SCALES = ("quick", "cpu", "paper")


@dataclass(frozen=True, eq=False)
class Setup:
    """The scale, the seed and the working folder of one call of `reproduce`."""

    scale: str
    seed: int
    data: Recording | None
    folder: Path  # for data and models, which experiments share and a later run takes up
    device: torch.device
    monitor: Monitor

    @property
    def checkpoint(self) -> Checkpoint:
        return Checkpoint(self.folder)

    def model(self, name: str, make: Callable[[Path], "sf.Model"]) -> "sf.Model":
        """From the folder. `make` first saves it there, unless an earlier run finished it."""
        out = self.folder / f"{name}.model"
        if (not out.exists() or sf.load(out).record.interrupted) and make(out).record.interrupted:
            raise KeyboardInterrupt
        return sf.load(out).to(self.device)

    def fit(self, name: str, tracks: "sf.Tracks", **settings: Any) -> "sf.Model":
        """`fit`, resumed or taken from the folder where it can be."""

        def make(out: Path) -> "sf.Model":
            self.monitor.say(f"Fitting {name}.")
            options: dict[str, Any] = {"seed": self.seed, "resume": beside(out).work() is not None}
            options |= settings
            return sf.fit(tracks, out=out, device=self.device.type, quiet=True, **options)

        return self.model(name, make)

    def flow(self, field: "sf.Field", starts: Floats, times: Floats) -> Floats:
        """From clouds (clouds, particles, d) to their states at even times from 0, time first."""
        with silenced():
            start, clock = sf.read(starts[:, None], fps=1), {"until": times[-1], "every": times[1]}
            run = sf.simulate(field, start, **clock, device=self.device.type, quiet=True)
        states: Floats = run.positions.reshape(len(starts), len(times), *starts.shape[1:])
        return states.swapaxes(0, 1)


@dataclass(frozen=True)
class Result:
    figure: Figure
    numbers: pd.DataFrame  # all that the figure shows
    summary: pd.DataFrame  # the few to print
    settings: dict[str, object]
    animate: Callable[[Path], None] | None = None  # writes a GIF
