"""What every experiment is given, and what it returns."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd
import torch
from matplotlib.figure import Figure

import swarmfield as sf
from swarmfield.core.progress import Monitor
from swarmfield.io.reading import Recording
from swarmfield.training.checkpoint import Checkpoint, beside

SCALES = ("quick", "cpu", "paper")


@dataclass(frozen=True, eq=False)
class Study:
    scale: str
    seed: int
    data: Recording | None
    folder: Path  # for data and models, which experiments share and a later run takes up
    device: torch.device
    monitor: Monitor

    @property
    def checkpoint(self) -> Checkpoint:
        return Checkpoint(self.folder)

    def fit(self, name: str, tracks: "sf.Tracks", **settings: Any) -> "sf.Model":
        """`fit`, resumed or taken from the folder where it can be."""
        out = self.folder / f"{name}.model"
        if not out.exists() or sf.load(out).record.interrupted:
            self.monitor.say(f"Fitting {name}.")
            settings = {"seed": self.seed, "resume": beside(out).work() is not None} | settings
            model = sf.fit(tracks, out=out, device=self.device.type, quiet=True, **settings)
            if model.record.interrupted:
                raise KeyboardInterrupt
        return sf.load(out).to(self.device)


@dataclass(frozen=True)
class Result:
    figure: Figure
    numbers: pd.DataFrame  # all that the figure shows
    summary: pd.DataFrame  # the few to print
    settings: dict[str, object]
    animate: Callable[[Path], None] | None = None  # writes a GIF
