"""`demo`: learn a small flock, and roll out a much larger one beside the truth."""

import html
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

import swarmfield as sf
from swarmfield.arrays import Floats, rms
from swarmfield.files import PathLike, replacing, require_writable
from swarmfield.models.store.folder import require_model_path
from swarmfield.reporting.plots.axes import BLUE, GREY, VERMILION, html_image

_SMALL = 20
_UNTIL, _EVERY = 5.0, 0.1
_MOST_TRAILS = 200


@dataclass(frozen=True)
class DemoResult:
    """What `demo` measured, and where it wrote."""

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

    def _repr_html_(self) -> str:
        picture = html_image(self.picture, "The true flock, the learned flock, and the error")
        return f"{picture}<pre>{html.escape(str(self))}</pre>"


def demo(
    out: PathLike = "swarmfield-demo",
    *,
    particles: int = 500,
    steps: int = 1500,
    seed: int = 0,
    device: str = "auto",
) -> DemoResult:
    """Learn a flock's law from small groups, and test it on a much larger group.

    The training data are 100 simulated runs of 20 particles under the Cucker-Smale law.

    Args:
        out: The folder to write `demo.png`, `flock.model` and `report.html` into.
        particles: The size of the larger group.
        steps: How many steps to train for.
        seed: The seed of all random draws.
        device: Where to compute: "cpu", "cuda", or "auto" for a GPU if there is one.

    Returns:
        The fitted `model`, the paths of the `picture` and the `report`, and three errors on the
        larger group. `field_error` is the relative error of the acceleration, `rollout_error` is
        the mean distance from the true positions at the end, and `baseline_error` is that
        distance for particles that keep their velocities.

    Examples:
        >>> import swarmfield as sf
        >>> result = sf.demo("demo", particles=30, steps=20)
        >>> bool(result.rollout_error < result.baseline_error)
        True
    """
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
    figure = _draw_rollouts(times, true, learned, error, baseline)
    with replacing(picture) as scratch:
        figure.savefig(scratch, format="png", dpi=130)
    field_error = rms(predicted - exact) / rms(exact)
    sf.report(folder, recordings, page, seed=seed, device=device)
    return DemoResult(model, particles, field_error, error[-1], baseline[-1], picture, page)


def _draw_rollouts(
    times: Floats, true: Floats, learned: Floats, error: Floats, baseline: Floats
) -> Figure:
    """Positions are (times, particles, 2). The errors are the model's and the baseline's."""
    figure = Figure(figsize=(11, 3.9), layout="constrained")
    figure.suptitle(f"Trained on flocks of {_SMALL}, simulated with {true.shape[1]:,}")
    left = figure.add_subplot(1, 3, 1)
    middle = figure.add_subplot(1, 3, 2, sharex=left, sharey=left)
    _draw_trails(left, true, BLUE, "True law")
    _draw_trails(middle, learned, VERMILION, "Learned law")

    right = figure.add_subplot(1, 3, 3, xlabel="time", ylabel="mean position error", title="Error")
    right.semilogy(times[1:], error[1:], color=VERMILION, label="learned law")
    right.semilogy(times[1:], baseline[1:], color=GREY, label="constant velocity")
    right.legend(frameon=False)
    return figure


def _draw_trails(axes: Axes, positions: Floats, colour: str, title: str) -> None:
    trails = np.moveaxis(positions[:, :_MOST_TRAILS], -1, 0)
    axes.plot(*trails, color=colour, alpha=0.25, linewidth=0.5)
    axes.scatter(positions[0, :, 0], positions[0, :, 1], s=2, color=GREY, label="start", zorder=3)
    axes.scatter(positions[-1, :, 0], positions[-1, :, 1], s=4, color=colour, label="end", zorder=3)
    axes.set(title=title, xlabel="x", ylabel="y", aspect="equal")
    axes.legend(frameon=False, loc="upper left", markerscale=2.5)
