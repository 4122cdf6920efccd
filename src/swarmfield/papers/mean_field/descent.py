"""Figure 1: a learned field trains fresh two-layer networks, and computes no gradient."""

from collections.abc import Iterator
from dataclasses import asdict

import numpy as np
import torch
from torch import Tensor

import swarmfield as sf
from swarmfield.papers.experiment import Result, Setup
from swarmfield.papers.mean_field.figures import quartile_bands
from swarmfield.papers.mean_field.protocol import Dataset, published_transformer
from swarmfield.papers.mean_field.scales import SCALES
from swarmfield.systems.two_layer import TwoLayer

_RATE = 1e-3
_SHOWN_EVERY = 5
_TRUTH, _BASELINE = "gradient descent", "frozen weights"


def figure_1(setup: Setup) -> Result:
    scale, law = SCALES[setup.scale], TwoLayer({"teacher": setup.seed})
    models = _models(setup, law)
    start = _networks(setup, law, scale.trials, stream=2)
    steps = np.arange(0, scale.descent_steps + 1, _SHOWN_EVERY, dtype=np.float64)
    runs = {
        name: torch.stack(list(_descend(field, start, scale.descent_steps, _SHOWN_EVERY)))
        for name, field in {_TRUTH: law, **models}.items()
    }
    true = runs[_TRUTH]
    runs[_BASELINE] = start.expand_as(true)

    travelled = (true[-1] - start).flatten(1).norm(dim=1)
    curves = {}
    for series, run in runs.items():
        for quantity, held_out in (("training loss", False), ("test loss", True)):
            errors = [law.errors(sf.Cloud(weights), held_out) for weights in run]
            curves[quantity, series] = torch.stack(errors).square().mean(-1)
        if series != _TRUTH:
            gaps = (run - true).flatten(2)
            curves["mean square gap in a weight", series] = gaps.square().mean(-1)
            curves["gap over distance travelled", series] = gaps.norm(dim=-1) / travelled
    arrays = {key: curve.cpu().numpy() for key, curve in curves.items()}
    title = f"Figure 1: median and quartiles of {scale.trials} fresh networks"
    settings = {
        "system": law.constants,
        "training_networks": scale.networks,
        "steps": scale.descent_steps,
        "step_size": _RATE,
        "trials": scale.trials,
        "paper-transformer": asdict(scale.descent),
        "linear-attention": scale.fit_for_figures,
    }
    return Result(*quartile_bands(arrays, "step", steps, _BASELINE, title), settings)


def _models(setup: Setup, law: TwoLayer) -> dict[str, "sf.Field"]:
    scale = SCALES[setup.scale]
    start = _networks(setup, law, scale.networks, stream=1)
    paths = torch.stack(list(_descend(law, start, scale.descent_steps, 1)), dim=1).cpu().numpy()
    tracks = sf.read(paths[:, :-1], fps=1 / _RATE)
    dataset = Dataset(tracks, 1, np.diff(paths, axis=1).reshape(len(tracks), -1) / _RATE)
    settings = {"model": "linear-attention", "order": 1, "symmetry": "none"} | scale.fit_for_figures
    return {
        "paper-transformer": published_transformer(setup, "descent-paper", dataset, scale.descent),
        "linear-attention": setup.fit("descent", tracks, **settings),
    }


def _networks(setup: Setup, law: TwoLayer, count: int, stream: int) -> Tensor:
    neurons = law.default_states(count * law.width, np.random.default_rng([setup.seed, stream]))
    return torch.as_tensor(neurons.reshape(count, law.width, -1), device=setup.device)


@torch.no_grad()
def _descend(field: "sf.Field", weights: Tensor, steps: int, every: int) -> Iterator[Tensor]:
    """Steps of gradient descent, with the field standing for minus the gradient."""
    yield weights
    for step in range(1, steps + 1):
        weights = weights + _RATE * field(0.0, sf.Cloud(weights))
        if step % every == 0:
            yield weights
