"""`demo`: learn a small flock, and roll out a much larger one beside the truth."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

import swarmfield as sf
from swarmfield.arrays import rms
from swarmfield.files import PathLike, replacing, require_writable
from swarmfield.models.store.folder import require_model_path
from swarmfield.reporting.rollouts import draw_rollouts

_SMALL = 20
_UNTIL, _EVERY = 5.0, 0.1


@dataclass(frozen=True)
class DemoResult:
    model: "sf.Model"
    particles: int
    field_error: float
    rollout_error: float
    baseline_error: float
    picture: Path
    report: Path

    def __str__(self) -> str:
        return (
            f"Learned a Cucker-Smale flock from runs of {_SMALL} particles:\n{self.model}\n\n"
            f"On a fresh flock of {self.particles:,} particles:\n"
            f"relative error of the acceleration  {self.field_error:.3%}  (no force: 100%)\n"
            f"mean position error at t = {_UNTIL:g}        {self.rollout_error:.1e}  "
            f"(constant velocity: {self.baseline_error:.2g})\n\n"
            f"The picture is {self.picture}, and the report {self.report}."
        )


def demo(
    out: PathLike = "swarmfield-demo",
    *,
    particles: int = 500,
    steps: int = 1500,
    seed: int = 0,
    device: str = "auto",
) -> DemoResult:
    """Write `demo.png`, `flock.model` and `report.html` into `out`, and return the errors."""
    picture, folder = Path(out, "demo.png"), Path(out, "flock.model")
    page = Path(out, "report.html")
    require_writable(picture)
    require_writable(page)
    require_model_path(folder)
    law = sf.system("cucker-smale")
    recordings = sf.simulate(law, until=_UNTIL, every=_EVERY, particles=_SMALL, runs=100, seed=seed)
    model = sf.fit(recordings, out=folder, steps=steps, seed=seed, device=device)

    truth = sf.simulate(law, until=_UNTIL, every=_EVERY, particles=particles, seed=seed + 1)
    start = truth.select(truth.time == 0)
    rollout = sf.simulate(model, start, until=_UNTIL, every=_EVERY, device=device)
    exact, predicted = (sf.predict(f, start)[["ax", "ay"]].to_numpy() for f in (law, model))

    times = truth.frame_times
    true, learned = (run.positions.reshape(len(times), particles, 2) for run in (truth, rollout))
    coasting = true[0] + times[:, None, None] * start.states(order=2)[:, 2:]
    error, baseline = (np.linalg.norm(x - true, axis=-1).mean(axis=1) for x in (learned, coasting))
    title = f"Trained on flocks of {_SMALL}, simulated with {particles:,}"
    curves = {"learned law": error, "constant velocity": baseline}
    with replacing(picture) as scratch:
        draw_rollouts(times, true, learned, curves, title).savefig(scratch, format="png", dpi=130)
    field_error = rms(predicted - exact) / rms(exact)
    sf.report(folder, recordings, page, seed=seed, device=device)
    return DemoResult(model, particles, field_error, error[-1], baseline[-1], picture, page)
